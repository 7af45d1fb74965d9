"""Word and character error rates."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal._errors import InputError, as_list, one_of
from shoal._imported import is_a
from shoal.tasks._jit import kernel
from shoal.tasks.decoding.scripts import run_on

# An alignment's cost holds its edits in the high bits and its substitutions in the low ones.
_EDIT = 1 << 32


@dataclass(frozen=True)
class ErrorCounts:
    """The edits that turn the truths into the hypotheses, and the `length` of the truths.

    Counts can be added together.

    Attributes
    ----------
    substitutions, insertions, deletions : int
    length : int
        The truths' words or characters.
    """

    substitutions: int = 0
    insertions: int = 0
    deletions: int = 0
    length: int = 0

    @property
    def errors(self) -> int:
        """The sum of the three kinds of edit."""
        return self.substitutions + self.insertions + self.deletions

    @property
    def rate(self) -> float:
        """The errors over the length: a fraction, which insertions can raise above 1."""
        if not self.length:
            raise InputError("The truths hold no words, so there is no error rate.")
        return self.errors / self.length

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return ErrorCounts(*(ours + theirs for ours, theirs in pairs))


def count_errors(
    truths: Any,
    hypotheses: Any,
    *,
    unit: str = "word",
    ignore_case: bool = True,
    ignore_punctuation: bool = False,
) -> ErrorCounts:
    """Align each hypothesis with its truth, and sum the edits.

    Of the alignments with the fewest edits, the one with the most matches counts. Texts are
    compared in Unicode's composed form, with curled apostrophes as straight ones. Time grows with
    the product of a truth's and its hypothesis's lengths.

    Parameters
    ----------
    truths : str, sequence of str, mapping or Corpus
        The right texts, in the hypotheses' order or by their ids.
    hypotheses : str, sequence of str or Transcript, or mapping
        What was recognised.
    unit : "word" or "character"
        Characters include one space between words, except in scripts that are written without
        spaces, such as Chinese.
    ignore_case : bool
        Whether texts that differ only in case are equal.
    ignore_punctuation : bool
        Read punctuation as a space, except an apostrophe inside a word.

    Examples
    --------
    >>> count_errors("the cat sat", "a cat sat down")
    ErrorCounts(substitutions=1, insertions=1, deletions=0, length=3)
    """
    one_of("unit", unit, ("word", "character"))
    numbers: dict[str, int] = {}

    def units(text: Any, argument: str, name: Any) -> np.ndarray:
        if not isinstance(text := getattr(text, "text", text), str):
            raise InputError(f"{argument} must hold texts, but {name!r} is {text!r:.100}.")
        text = unicodedata.normalize("NFC", text.casefold() if ignore_case else text)
        text = text.replace("’", "'")  # Word processors curl the apostrophes that people type.
        words = _unpunctuated(text) if ignore_punctuation else text.split()
        parts = words if unit == "word" else run_on(" ".join(words))
        return np.array([numbers.setdefault(part, len(numbers)) for part in parts], np.int64)

    total = ErrorCounts()
    for name, truth, hypothesis in paired(truths, hypotheses):
        wanted, found = units(truth, "truths", name), units(hypothesis, "hypotheses", name)
        cost = _cheapest_alignment(wanted, found, np.arange(len(found) + 1) * _EDIT)
        edits, substitutions = divmod(cost, _EDIT)
        insertions = (edits - substitutions + len(found) - len(wanted)) // 2
        deletions = edits - substitutions - insertions
        total += ErrorCounts(substitutions, insertions, deletions, len(wanted))
    return total


def word_error_rate(
    truths: Any, hypotheses: Any, *, ignore_case: bool = True, ignore_punctuation: bool = False
) -> float:
    """Return the summed word edits over the truths' words. The arguments are `count_errors`'s.

    >>> word_error_rate(["the cat sat", "down"], ["the bat sat", "down"])
    0.25
    """
    return count_errors(
        truths, hypotheses, ignore_case=ignore_case, ignore_punctuation=ignore_punctuation
    ).rate


def character_error_rate(
    truths: Any, hypotheses: Any, *, ignore_case: bool = True, ignore_punctuation: bool = False
) -> float:
    """Return the summed character edits over the truths' characters, as `word_error_rate` does.

    >>> character_error_rate("a cat", "a bat")
    0.2
    """
    options = {"ignore_case": ignore_case, "ignore_punctuation": ignore_punctuation}
    return count_errors(truths, hypotheses, unit="character", **options).rate


def paired(truths: Any, hypotheses: Any) -> list[tuple[Any, Any, Any]]:
    """Return (id, truth, hypothesis) for each hypothesis."""
    if isinstance(hypotheses, Mapping):
        named = list(hypotheses.items())
    else:
        labelled = hypotheses.items() if _is_series(hypotheses) else enumerate(as_list(hypotheses))
        named = [(getattr(each, "id", label), each) for label, each in labelled]
    if _is_series(truths):
        ids = [name for name, _ in named]
        # Positions are not labels, even beside the shuffled rows of a table.
        has_labels = _is_series(hypotheses) or ids != list(range(len(ids)))
        if has_labels and truths.index.is_unique and all(name in truths for name in ids):
            truths = truths.to_dict()
    if isinstance(truths := getattr(truths, "truths", truths), Mapping):
        if missing := [name for name, _ in named if name not in truths]:
            raise InputError(f"truths has no text for utterance {missing[0]!r}.")
        truths = [truths[name] for name, _ in named]
    truths = as_list(truths)
    if len(truths) != len(named):
        raise InputError(f"There are {len(truths)} truths, but {len(named)} utterances.")
    return [(name, truth, each) for truth, (name, each) in zip(truths, named, strict=True)]


def _is_series(texts: Any) -> bool:
    return is_a(texts, "pandas", "Series")


def _unpunctuated(text: str) -> list[str]:
    marks = [mark for mark in set(text) if unicodedata.category(mark).startswith("P")]
    table = {ord(mark): " " for mark in marks if mark != "'"}
    return [bare for word in text.translate(table).split() if (bare := word.strip("'"))]


@kernel(allocates=False)
def _cheapest_alignment(left: np.ndarray, right: np.ndarray, row: np.ndarray) -> int:
    """Return the least cost of aligning two sequences. `row` starts as that of inserting each."""
    for i in range(len(left)):
        diagonal, row[0] = row[0], (i + 1) * _EDIT
        for j in range(len(right)):
            swap = diagonal + (_EDIT + 1) * (left[i] != right[j])
            diagonal, row[j + 1] = row[j + 1], min(swap, min(row[j], row[j + 1]) + _EDIT)
    return row[len(right)]
