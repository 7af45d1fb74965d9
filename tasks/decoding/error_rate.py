"""Word error rate."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shoal.cluster.errors import InputError
from shoal.tasks._jit import kernel


def word_error_rate(truths: Any, hypotheses: Any, *, ignore_case: bool = True) -> float:
    """Return the word edits that turn the truths into the hypotheses, over the truths' words.

    Parameters
    ----------
    truths : str, sequence of str, or mapping
        The right texts, in the hypotheses' order or by their ids.
    hypotheses : str, sequence of str or Transcript, or mapping
        What was recognised.
    ignore_case : bool
        Whether words that differ only in case are equal. Punctuation always counts.

    Returns
    -------
    float
        A fraction, which insertions can raise above 1.

    Examples
    --------
    >>> word_error_rate(["the cat sat", "down"], ["the bat sat", "down"])
    0.25
    """
    numbers: dict[str, int] = {}

    def words(text: Any, argument: str, name: Any) -> np.ndarray:
        if not isinstance(text := getattr(text, "text", text), str):
            raise InputError(f"{argument} must hold texts, but {name!r} is {text!r:.100}.")
        split = unicodedata.normalize("NFC", text.casefold() if ignore_case else text).split()
        return np.array([numbers.setdefault(word, len(numbers)) for word in split], np.int64)

    errors = total = 0
    for name, truth, hypothesis in _pairs(truths, hypotheses):
        wanted, found = words(truth, "truths", name), words(hypothesis, "hypotheses", name)
        errors += _edit_distance(wanted, found, np.arange(len(found) + 1))
        total += len(wanted)
    if not total:
        raise InputError("The truths hold no words, so there is no word error rate.")
    return errors / total


def _pairs(truths: Any, hypotheses: Any) -> list[tuple[Any, Any, Any]]:
    if isinstance(hypotheses, Mapping):
        named = list(hypotheses.items())
    else:
        named = [(getattr(each, "id", n), each) for n, each in enumerate(_listed(hypotheses))]
    if isinstance(truths, Mapping):
        if missing := [name for name, _ in named if name not in truths]:
            raise InputError(f"truths has no text for utterance {missing[0]!r}.")
        truths = [truths[name] for name, _ in named]
    truths = _listed(truths)
    if len(truths) != len(named):
        raise InputError(f"There are {len(truths)} truths, but {len(named)} hypotheses.")
    return [(name, truth, each) for truth, (name, each) in zip(truths, named, strict=True)]


def _listed(texts: Any) -> list[Any]:
    return list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]


@kernel(allocates=False)
def _edit_distance(left: np.ndarray, right: np.ndarray, row: np.ndarray) -> int:
    """Return the Levenshtein distance. `row` starts as 0, 1, ... len(right)."""
    for i in range(len(left)):
        diagonal, row[0] = row[0], i + 1
        for j in range(len(right)):
            cheapest = min(diagonal + (left[i] != right[j]), min(row[j], row[j + 1]) + 1)
            diagonal, row[j + 1] = row[j + 1], cheapest
    return row[len(right)]
