"""What each column of the emissions spells."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal.tasks.decoding.label_files.tokenizers import as_tokenizer, has_whole_words

# The likeliest first. Compared in lower case.
_PLAIN_BLANKS = ("<blank>", "[blank]", "<blk>", "<ctc_blank>", "<ctc>")
_PADS = ("<pad>", "[pad]")
_BLANKS = ("", *_PLAIN_BLANKS, *_PADS, "<eps>", "_")
SEPARATORS = (" ", "▁", "<space>", "[space]", "<spc>", "<sp>", "|")
_NOT_TEXT = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|▁?⁇▁?")
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Pieces marked in other ways.
_UNSUPPORTED = re.compile(r"_[^\W_]+|@@[^@].*|.+</w>|.*[^@]@@")
_WHITE_SPACE = re.compile(r"[ \t-\r]+")
# Byte-level BPE writes a printable byte as itself, and the others, in order, from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_BYTE_LEVEL = {256 + rank: byte for rank, byte in enumerate(_UNPRINTABLE)}


class Alphabet(NamedTuple):
    """The labels as given, with the blank added if they lacked it, and what each one spells."""

    labels: tuple[str, ...]
    #: Empty for the blank and other labels that are not text. A leading space ends a word. Bytes
    #: that are only part of a character are escaped as surrogates.
    spellings: tuple[str, ...]
    blank: int | None
    blank_added: bool

    def text(self, path: Iterable[int]) -> str:
        """Return what a sequence of columns spells, with single spaces between its words."""
        spelt = "".join([self.spellings[column] for column in path])
        text = spelt.encode(errors="surrogateescape").decode(errors="replace")
        return " ".join(filter(None, text.split(" ")))

    @property
    def separates_words(self) -> bool:
        return any(spelling.startswith(" ") for spelling in self.spellings)

    @property
    def has_bytes(self) -> bool:
        """Whether labels spell parts of characters, so that they can spell any text."""
        return any(text[-1:] >= "\udc80" and text[-1] <= "\udcff" for text in self.spellings)


def make_alphabet(
    labels: Any,
    blank: Any,
    separator: Any,
    columns: int | None,
    *,
    has_blank: bool = True,
    language: Any = None,
) -> Alphabet:
    """Interpret a user's labels. The emissions' `columns` say what a negative `blank` means."""
    source = str(labels) if isinstance(labels, str | os.PathLike) else "labels"
    tokenizer = as_tokenizer(labels, language, source)
    labels = tokenizer.get_vocab()
    names = _in_column_order(labels, source)
    special = set(map(str, getattr(tokenizer, "all_special_tokens", ())))
    # Tokenizers often add <s> and </s> after the last column of their model.
    if columns and all(name in special or _NOT_TEXT.fullmatch(name) for name in names[columns:]):
        names = names[:columns]

    index = _blank_column(blank, names, columns, tokenizer) if has_blank else None
    added = index == len(names)
    names += [""] * added
    if separator is None and (named := _token(tokenizer, "word_delimiter_token")) in names:
        separator = named
    given = None if separator is None else column_of("separator", separator, names, len(names) - 1)
    if given is not None and given == index:
        raise InputError(f"The blank and the separator are both column {index}. Name another.")

    silent = {
        column
        for column, name in enumerate(names)
        if name in special or (_NOT_TEXT.fullmatch(name) and not is_byte(name))
    }
    if blank is not None:  # The user has said that a label of padding is not the blank.
        silent -= {column for column, name in enumerate(names) if name.lower() in _PADS}
    spellings = _spell(names, index, given, silent, source, has_whole_words(tokenizer))
    if not any(spelling.strip() for spelling in spellings):
        raise InputError(f"{source} has no label that is text.")
    return Alphabet(tuple(names), spellings, index, added)


def is_byte(name: str) -> bool:
    return bool(_BYTE.fullmatch(name))


def is_tag(name: str) -> bool:
    """Tell a token such as ``<unk>`` or ``[noise]``, which spells nothing."""
    return bool(_NOT_TEXT.fullmatch(name)) and not is_byte(name) and name.lower() not in SEPARATORS


def _token(tokenizer: Any, role: str) -> str | None:
    token = getattr(tokenizer, role, None)
    return None if token is None else str(token)


def _blank_column(blank: Any, names: list[str], columns: int | None, tokenizer: Any) -> int:
    if blank is None:
        named = _first_of(_PLAIN_BLANKS, names)
        if named is None and (pad := _token(tokenizer, "pad_token")) in names:
            return names.index(pad)  # Hugging Face trains CTC models with it as the blank.
        index = _recognise_blank(names)
        # A column with no label is likelier to be the blank than an underscore among the pieces.
        is_text = index < len(names) and names[index] == "_"
        return len(names) if is_text and index and columns == len(names) + 1 else index
    if isinstance(blank, Integral) and int(blank) == -1 and columns == len(names) + 1:
        return len(names)
    return column_of("blank", blank, names, len(names))


def _spell(
    names: list[str],
    blank: int | None,
    separator: int | None,
    silent: set[int],
    source: str,
    whole_words: bool,
) -> tuple[str, ...]:
    others = [name for column, name in enumerate(names) if column not in (blank, separator)]
    byte_level = any(name.startswith("Ġ") and len(name) > 1 for name in others)
    marks_starts = byte_level or any(x[:1] in ("▁", " ") and x.strip("▁ ⁇") for x in others)
    marks_rest = not marks_starts and any(re.fullmatch(r"##.*[^#].*", name) for name in others)
    if not marks_starts and not marks_rest:
        if odd := next(filter(_UNSUPPORTED.fullmatch, others), None):
            raise InputError(
                f"{source} has the word piece {odd!r}. shoal reads pieces that start a word with "
                "'▁' or 'Ġ', or continue one with '##': rewrite the labels in one of those forms."
            )
        if separator is None:
            separator = _first_of(SEPARATORS, [x * (n != blank) for n, x in enumerate(names)])
        marks_rest = whole_words and separator is None

    def spelling(column: int, name: str) -> str:
        if column == separator:
            return " "
        if column == blank or column in silent or not name:
            return " " if column != blank and name.startswith("▁") else ""
        if byte := _BYTE.fullmatch(name):
            return _from_bytes(bytes.fromhex(byte[1]))
        if byte_level:
            return _from_bytes(name.translate(_BYTE_LEVEL).encode("latin-1", "replace"))
        if marks_rest:
            text = name[2:] if name.startswith("##") and len(name) > 2 else " " + name
        else:
            text = name.replace("▁", " ")
        if " " in (text := _WHITE_SPACE.sub(" ", text))[1:]:
            raise InputError(f"{source} has the label {name!r}, which ends a word after its start.")
        return text

    return tuple(spelling(column, name) for column, name in enumerate(names))


def _from_bytes(content: bytes) -> str:
    return _WHITE_SPACE.sub(" ", content.decode(errors="surrogateescape"))


def _recognise_blank(names: list[str]) -> int:
    """Return the blank's column, which follows the last label if none of them looks like it."""
    if (index := _first_of(_BLANKS, names)) is not None:
        return index
    return 0 if names[0] == "-" else len(names)  # A dash comes first in torchaudio's models.


def _first_of(wanted: Iterable[str], names: list[str]) -> int | None:
    lowered = [name.lower() for name in names]
    return next((lowered.index(name) for name in wanted if name in lowered), None)


def column_of(argument: str, value: Any, names: Sequence[str], last: int) -> int:
    """Return the column that an argument names, by its label or its number."""
    if isinstance(value, str) and value in names:
        return names.index(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        column = int(value) + (len(names) if int(value) < 0 else 0)
        if 0 <= column <= last:
            return column
    raise InputError(
        f"{argument} must be one of the labels, or a column from 0 to {last}, not {value!r}."
    )


def _in_column_order(labels: Any, source: str) -> list[str]:
    if isinstance(labels, Mapping):
        labels = _from_mapping(labels, source)
    if not isinstance(labels, Iterable) or isinstance(labels, str | bytes | Set):
        raise InputError(
            f"{source} must be a list of labels in column order, a mapping from label to column, "
            f"or a tokenizer, not a {type(labels).__name__}."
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
