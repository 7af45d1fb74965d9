"""What each column of the emissions spells."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any, NamedTuple

from shoal.cluster.errors import InputError
from shoal.pipeline.data.text import read_text

# The likeliest first. Compared in lower case.
_BLANKS = (
    "",
    "<blank>",
    "[blank]",
    "<blk>",
    "<ctc_blank>",
    "<ctc>",
    "<pad>",
    "[pad]",
    "<eps>",
    "_",
)
_PADS = ("<pad>", "[pad]")
_SEPARATORS = (" ", "▁", "<space>", "[space]", "<spc>", "<sp>", "|")
_NOT_TEXT = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|▁?⁇▁?")
# Pieces marked in other ways, and raw bytes.
_UNSUPPORTED = re.compile(r"Ġ.+|_[^\W_]+|@@[^@].*|.+</w>|.*[^@]@@|<0x[0-9A-Fa-f]{2}>")


class Alphabet(NamedTuple):
    """The labels as given, with the blank added if they lacked it, and what each one spells."""

    labels: tuple[str, ...]
    #: Empty for the blank and other labels that are not text. A leading space ends a word.
    spellings: tuple[str, ...]
    blank: int
    blank_added: bool

    def text(self, path: Iterable[int]) -> str:
        """Return what a sequence of columns spells, with single spaces between its words."""
        words = "".join([self.spellings[column] for column in path]).split(" ")
        return " ".join(filter(None, words))


def make_alphabet(labels: Any, blank: Any, separator: Any, columns: int | None) -> Alphabet:
    """Interpret a user's labels. The emissions' `columns` say what a negative `blank` means."""
    source = "labels"
    if isinstance(labels, str | os.PathLike):
        source, labels = str(labels), _read_vocabulary(labels)
    names = _in_column_order(labels, source)

    if blank is None:
        index = _recognise_blank(names)
    elif isinstance(blank, Integral) and int(blank) == -1 and columns == len(names) + 1:
        index = len(names)
    else:
        index = _column_of("blank", blank, names, len(names))
    added = index == len(names)
    names += [""] * added
    given = None if separator is None else _column_of("separator", separator, names, len(names) - 1)
    if given == index:
        raise InputError(f"The blank and the separator are both column {index}. Name another.")

    silent = {column for column, name in enumerate(names) if _NOT_TEXT.fullmatch(name)}
    if blank is not None:  # The user has said that a label of padding is not the blank.
        silent -= {column for column, name in enumerate(names) if name.lower() in _PADS}
    spellings = _spell(names, index, given, silent, source)
    if not any(spelling.strip() for spelling in spellings):
        raise InputError(f"{source} has no label that is text.")
    return Alphabet(tuple(names), spellings, index, added)


def _spell(
    names: list[str], blank: int, separator: int | None, silent: set[int], source: str
) -> tuple[str, ...]:
    others = [name for column, name in enumerate(names) if column not in (blank, separator)]
    for name in others:
        if _UNSUPPORTED.fullmatch(name):
            raise InputError(
                f"{source} has the word piece {name!r}. shoal reads pieces that start a word with "
                "'▁' or continue one with '##': rewrite the labels in one of those forms."
            )
    marks_starts = any(name[:1] in ("▁", " ") and name.strip("▁ ⁇") for name in others)
    marks_rest = not marks_starts and any(re.fullmatch(r"##.*[^#].*", name) for name in others)
    if separator is None and not marks_starts and not marks_rest:
        separator = _first_of(_SEPARATORS, [*names[:blank], "", *names[blank + 1 :]])

    def spelling(column: int, name: str) -> str:
        if column == separator:
            return " "
        if column == blank or column in silent or not name:
            return " " if column != blank and name.startswith("▁") else ""
        if marks_rest:
            return name[2:] if name.startswith("##") and len(name) > 2 else " " + name.lstrip()
        return re.sub(r"^[▁ \t\n]+", " ", name)

    spellings = tuple(spelling(column, name) for column, name in enumerate(names))
    for name, text in zip(names, spellings, strict=True):
        if " " in text[1:] or "▁" in text:
            raise InputError(f"{source} has the label {name!r}, which ends a word after its start.")
    return spellings


def _recognise_blank(names: list[str]) -> int:
    """Return the blank's column, which follows the last label if none of them looks like it."""
    if (index := _first_of(_BLANKS, names)) is not None:
        return index
    return 0 if names[0] == "-" else len(names)  # A dash comes first in torchaudio's models.


def _first_of(wanted: Iterable[str], names: list[str]) -> int | None:
    lowered = [name.lower() for name in names]
    return next((lowered.index(name) for name in wanted if name in lowered), None)


def _column_of(argument: str, value: Any, names: list[str], last: int) -> int:
    if isinstance(value, str) and value in names:
        return names.index(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        column = int(value) + (len(names) if int(value) < 0 else 0)
        if 0 <= column <= last:
            return column
    raise InputError(
        f"{argument} must be one of the labels, or a column from 0 to {last}, not {value!r}."
    )


def _read_vocabulary(path: str | os.PathLike[str]) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise InputError(f"{path} lists the label {repeated[0]!r} twice.")
        return dict(pairs)

    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read {path} as JSON ({error}). It must hold a list of labels, or an object "
            'such as {"<pad>": 0, "A": 1}.'
        ) from None


def _in_column_order(labels: Any, source: str) -> list[str]:
    if isinstance(labels, Mapping):
        labels = _from_mapping(labels, source)
    if not isinstance(labels, Iterable) or isinstance(labels, str | bytes | Set):
        raise InputError(
            f"{source} must be a list of labels in column order, or a mapping from label to "
            f"column, not a {type(labels).__name__}."
        )
    names = list(labels)
    if not names:
        raise InputError(f"{source} is empty.")
    for column, name in enumerate(names):
        if not isinstance(name, str) or re.search("[\ud800-\udfff]", name):
            raise InputError(f"{source}: label {column} must be text, not {name!r:.60}.")
    return [str(name) for name in names]


def _from_mapping(labels: Mapping[Any, Any], source: str) -> list[Any]:
    pairs = list(labels.items())
    if all(isinstance(name, str) and re.fullmatch(r"\d{1,9}", str(key)) for key, name in pairs):
        pairs = [(name, int(key)) for key, name in pairs]  # The other way round, as in id2label.
    names: dict[int, Any] = {}
    for name, column in pairs:
        if not isinstance(column, Integral) or isinstance(column, bool) or int(column) < 0:
            raise InputError(
                f"{source} must map each label to its column, but {name!r} has {column!r:.60}."
            )
        if names.setdefault(int(column), name) != name:
            first = names[int(column)]
            raise InputError(f"{source} gives column {column} to both {first!r} and {name!r}.")
    gaps = [column for column in range(len(names)) if column not in names]
    has_blank = _first_of(_BLANKS, [str(name) for name in names.values()]) is not None
    if gaps and (has_blank or max(names) > len(names)):  # One gap may be left for the blank.
        raise InputError(f"{source} has no label for column {gaps[0]}.")
    return [names.get(column, "") for column in range(len(names) + len(gaps))]
