"""Join the labels to the language model, in the form that the kernels take."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from shoal._errors import InputError, real_number
from shoal.tasks._jit import frozen
from shoal.tasks.decoding._ctc.kernels.hotwords import Guide
from shoal.tasks.decoding._ctc.kernels.prefixes import LABEL, NODE, Scorer, Tokens
from shoal.tasks.decoding.lm.kernels import ABSENT, CONTEXT, ROOT, Tables, edge_table
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.vocabulary import Alphabet

Fold = Callable[[str], str]
# Far above any use, and far below where scores overflow and leave no hypothesis.
_HEAVIEST = 1e6


def checked_weight(name: str, value: Any, minimum: float | None = None) -> float:
    """Return the argument `name`, which weighs a score, or refuse it."""
    if abs(number := real_number(name, value, minimum)) > _HEAVIEST:
        raise InputError(f"{name} must be within {_HEAVIEST:,.0f} of zero, not {number:g}.")
    return number


def as_model(lm: Any) -> NgramModel | None:
    """Return the argument `lm` as a model, loading it if it is a path."""
    if lm is None or isinstance(lm, NgramModel):
        return lm
    if not isinstance(lm, str) and not hasattr(lm, "__fspath__"):
        raise InputError(f"lm must be an NgramModel or its file, not a {type(lm).__name__}.")
    return NgramModel.load(lm)


def label_table(alphabet: Alphabet, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """Return a LABEL for each column, without its limits for pruning, and the bytes they index."""
    letters = [spelling.lstrip(" ") for spelling in alphabet.spellings]
    forms = [form.encode(errors="surrogateescape") for x in letters for form in (x, fold(x))]
    bounds = np.cumsum([0, *map(len, forms)])
    labels = np.zeros(len(letters), LABEL)
    labels["breaks"] = [spelling.startswith(" ") for spelling in alphabet.spellings]
    labels["letters"] = [len(text) for text in letters]
    labels["start"], labels["middle"], labels["stop"] = bounds[:-1:2], bounds[1::2], bounds[2::2]
    return labels, np.frombuffer(b"".join(forms), np.uint8)


def assemble(
    labels: np.ndarray,
    text: np.ndarray,
    lm: NgramModel | None,
    tokens: Tokens | None,
    alpha: float,
    beta: float,
    guide: Guide,
) -> Scorer:
    """Return the kernels' argument, of one type however its parts have travelled."""
    guide = Guide._make(frozen(x) if isinstance(x, np.ndarray) else x for x in guide)
    model, hashed = (_no_model(), None) if lm is None else (lm._tables, lm._hashed)
    no_nodes = frozen(np.empty(0, NODE if lm is None else lm._state_type(NODE)))
    tokens = tokens and tokens._replace(pieces=frozen(tokens.pieces))
    of_words, labels, text = lm is not None and tokens is None, frozen(labels), frozen(text)
    return Scorer(labels, text, of_words, model, hashed, tokens, alpha, beta, guide, no_nodes)


def model_case(alphabet: Alphabet, lm: NgramModel) -> Fold:
    """Return what puts labels in the case of a model of words, refusing a pair that cannot work."""
    if not alphabet.separates_words:
        warnings.warn(
            "No label separates words, so the model scores each utterance as one word. "
            "Name the separator if there is one, or else give a model of characters.",
            stacklevel=6,
        )
    letters, characters = "".join(alphabet.spellings), lm._characters
    folds: list[Fold] = [str, str.upper, str.lower]
    if (characters.upper() == characters) != (characters.lower() == characters):
        folds = [str.upper if characters.upper() == characters else str.lower]
    if set(characters) <= set(folds[0](letters)) or alphabet.has_bytes:
        return folds[0]

    words = lm._words()
    best, most = folds[0], 0
    for fold in folds:
        if 2 * most <= len(words) and (count := _spellable(fold(letters), words)) > most:
            best, most = fold, count
    if not most:
        raise InputError(
            "The labels cannot spell any word of lm, in upper or lower case. "
            "Are the two for the same language?"
        )
    if 2 * most < len(words):
        warnings.warn(
            f"The labels can spell only {most:,} of the model's {len(words):,} words.", stacklevel=6
        )
    return best


def without_punctuation(alphabet: Alphabet, lm: NgramModel, fold: Fold) -> Fold:
    """Return a fold that also hides the punctuation that no word of the model has."""
    unused = set("".join(alphabet.spellings)) - set(lm._characters)
    hidden = dict.fromkeys(ord(x) for x in unused if unicodedata.category(x).startswith("P"))
    return lambda text: fold(text.translate(hidden))


def _spellable(letters: str, words: list[str]) -> int:
    characters = re.escape("".join(sorted(set(letters))))
    return len(re.findall(f"(?m)^[{characters}]++$", "\n".join(words)))


@cache
def _no_model() -> Tables:
    """Return empty tables, so that one compiled search serves with and without a model."""
    arrays = edge_table(0), np.zeros(1, np.uint32), edge_table(0), np.zeros(1, CONTEXT)
    lexicon, outlooks, ngrams, contexts = map(frozen, arrays)
    return Tables(lexicon, outlooks, ngrams, contexts, ROOT, ABSENT, ABSENT)
