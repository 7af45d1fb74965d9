"""How the labels become a language model's tokens.

A model given the wrong tokens still gives text, only worse. So a pair that does not fit is refused
or warned of.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from shoal._errors import InputError, one_of
from shoal.tasks.decoding._ctc.kernels.prefixes import Tokens
from shoal.tasks.decoding._ctc.lm_fit import (
    LEAST_ALPHABET,
    MOST,
    NEARLY_ALL,
    NEMO_OFFSET,
    SOME,
    Fit,
)
from shoal.tasks.decoding._ctc.lm_scorer import Fold, model_case
from shoal.tasks.decoding.io.emissions import Utterance
from shoal.tasks.decoding.lm.kernels import ABSENT
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.scripts import is_unspaced
from shoal.tasks.decoding.vocabulary import Alphabet

_UNITS = {
    "word": "words",
    "piece": "word pieces",
    "nemo": "NeMo's word pieces",
    "character": "characters",
}
# So many utterances, and so many labels, are enough to judge the rest by.
_HEARD, _TRIED = 20, 200
_OTHER_TOKENIZER = "Was it trained with this model's tokenizer?"
_OTHER_LANGUAGE = "Are the two for the same language?"


def pair_with_model(
    alphabet: Alphabet,
    lm: NgramModel | None,
    unit: Any,
    utterances: Sequence[Utterance] = (),
    *,
    by_label: bool = False,
) -> tuple[Fold, Tokens | None]:
    """Return what puts labels in the model's case, and their tokens unless it counts words.

    With `by_label`, a model of the labels themselves scores each label, even if they are letters.
    """
    if unit is not None:
        one_of("lm_unit", unit, tuple(_UNITS))
    if lm is None:
        if unit is not None:
            raise InputError("lm_unit says what a language model counts, so it needs lm.")
        return str, None
    fit = Fit(alphabet, lm)
    if by_label and unit in (None, "piece") and _is_model_of_labels(fit):
        return str, _pieces(fit, list(alphabet.labels))
    seen, is_given = fit.unit(), unit is not None
    if not is_given and seen is None:
        raise InputError(
            "The words of lm are nearly all single letters or labels, and it has no known token "
            'between words, so its unit is unclear. Set lm_unit to "character" or "piece" if it '
            'was trained on spelt-out text, to "nemo" if NeMo trained it, or else to "word".'
        )
    unit = unit or seen
    if seen not in (None, unit) and len(fit.chances) >= LEAST_ALPHABET:
        _warn(f"lm_unit is {unit!r}, but lm looks like a model of {_UNITS[str(seen)]}.", 5)
    if unit == "word":
        return _words(fit, is_given, utterances), None
    if unit == "character":
        return _characters(fit)
    if unit == "nemo":
        return str, _nemos_pieces(fit)
    return str, _pieces(fit, [*map(fit.as_pieces[0], alphabet.labels)])


def _is_model_of_labels(fit: Fit) -> bool:
    """Tell a model whose words are the labels themselves, with their marks."""
    if fit.lm.counts[0] > 2 * len(fit.alphabet.labels) + 3:
        return False
    words = set(fit.lm._words())
    known = [label for label in fit.alphabet.labels if label in words]
    is_marked = any(fit.texts.get(label, label).strip() != label for label in known)
    return is_marked and len(known) > MOST * len(words)


def _words(fit: Fit, is_given: bool, utterances: Sequence[Utterance]) -> Fold:
    alphabet = fit.alphabet
    has_pieces = any(len(text.strip()) > 1 for text in fit.texts.values())
    if not is_given and has_pieces and fit.share(str.isdecimal) >= NEARLY_ALL:
        raise InputError(
            "The words of lm are numbers, as if it was trained on the labels' columns. Train it on "
            'the labels themselves, or set lm_unit to "word" if numbers are all that is said.'
        )
    if fit.unspaced > SOME and (alphabet.has_bytes or any(map(is_unspaced, fit.letters))):
        _check_text_is_cut(fit, is_given, utterances)
    fold = model_case(alphabet, fit.lm)
    if alphabet.has_bytes and fit.share(fit.spells(fold)) < MOST:
        _warn(f"The labels can spell most words of lm only byte by byte. {_OTHER_LANGUAGE}")
    return fold


def _check_text_is_cut(fit: Fit, is_given: bool, utterances: Sequence[Utterance]) -> None:
    """A model of Chinese words needs a speech model that says where each word ends."""
    if heard := [word for word in _best_words(fit.alphabet, utterances) if is_unspaced(word)]:
        usual = sum(len(x) * p for x, p in fit.chances.items() if is_unspaced(x)) / fit.unspaced
        run_on = [word for word in heard if len(word) > 2 * usual and word not in fit.lm]
        is_cut = len("".join(run_on)) < MOST * len("".join(heard))
    else:  # Any other separator may be there only for English words.
        is_cut = is_given or any(fit.texts.get(name) == " " for name in "| ")
    problem = (
        "lm counts words of a script without spaces, such as Chinese, but the speech model does "
        "not seem to separate them, so a whole sentence would be one unknown word. Train lm on "
        "the same text with a space between all characters."
    )
    if not is_cut and not is_given:
        raise InputError(f'{problem} If the words are separated, set lm_unit to "word".')
    if not is_cut:
        _warn(problem, 7)


def _best_words(alphabet: Alphabet, utterances: Sequence[Utterance]) -> list[str]:
    """Return the words of the first utterances' best paths."""
    words = []
    for utterance in utterances[:_HEARD]:
        with suppress(InputError):  # It fails alone, when it is decoded.
            path = utterance.load().argmax(axis=1).tolist()
            words += alphabet.text(column for column, _ in groupby(path)).split()
    return words


def _pieces(fit: Fit, names: list[str]) -> Tokens:
    share = fit.share(set(names).__contains__)
    problem = (
        f"{1 - share:.0%} of the probability in lm is for pieces that are not among the labels."
    )
    if share < MOST:
        raise InputError(f"{problem} {_OTHER_TOKENIZER}")
    if share < NEARLY_ALL:
        _warn(f"{problem} {_OTHER_TOKENIZER}")
    elif _splits_labels(fit, names):
        _warn(f"lm was trained on smaller pieces than the labels. {_OTHER_TOKENIZER}")
    return _tokens(fit.lm, names)


def _nemos_pieces(fit: Fit) -> Tokens:
    lm, names = fit.lm, [chr(column + NEMO_OFFSET) for column in range(len(fit.alphabet.labels))]
    words = lm._words()
    if strays := len(set(words) - set(names)):
        raise InputError(
            f"lm is taken for a model of NeMo's word pieces, but {strays:,} of its {len(words):,} "
            f"are not among the labels. {_OTHER_TOKENIZER}"
        )
    # NeMo's codes fit any labels of the right number. But a sentence must start with a word, which
    # all but byte-level tokenizers mark there too.
    starts = {x for x, text in zip(names, fit.alphabet.spellings, strict=True) if text[:1] == " "}
    gains = {x: max(10 ** lm.score(x, eos=False) - lm._chances[x], 0) for x in fit.chances}
    inside = sum(gain for name, gain in gains.items() if name not in starts)
    is_marked = starts and not any(label.startswith("Ġ") for label in fit.texts)
    if is_marked and len(gains) >= LEAST_ALPHABET and inside > SOME:
        _warn(f"By these labels, lm starts its sentences inside a word. {_OTHER_TOKENIZER}")
    return _tokens(lm, names)


def _splits_labels(fit: Fit, names: list[str]) -> bool:
    """Tell a smaller tokenizer from a small corpus: it wrote the labels that lm lacks in halves."""
    lm, pairs = fit.lm, zip(fit.alphabet.spellings, names, strict=True)
    named = {text: name for text, name in pairs if text and not name.startswith("<0x")}
    lacking = [text for text, name in named.items() if name not in lm][:_TRIED]

    def follows(first: str, second: str) -> bool:
        if first not in lm or second not in lm:
            return False
        texts = first, second, f"{first} {second}"
        alone, after, both = (lm.score(text, bos=False, eos=False) for text in texts)
        return both > alone + after + 1e-3  # Beyond rounding.

    split = sum(
        any(follows(named.get(x[:n], ""), named.get(x[n:], "")) for n in range(1, len(x)))
        for x in lacking
    )
    return len(lacking) >= LEAST_ALPHABET and split > MOST * len(lacking)


def _tokens(lm: NgramModel, names: list[str]) -> Tokens:
    ids = np.array([lm._id(name) for name in names], np.int64)
    return Tokens(np.where(ids == ABSENT, lm._tables.unknown, ids))


def _characters(fit: Fit) -> tuple[Fold, Tokens]:
    lm, (fold, share), boundary = fit.lm, fit.as_characters, fit.boundary
    spells = fit.spells(fold)
    if not fit.alphabet.has_bytes and not fit.share(lambda x: x.isalpha() and spells(x)):
        raise InputError(
            "lm is a model of characters, but has none of the labels' letters, in upper or lower "
            f"case. {_OTHER_LANGUAGE}"
        )
    if share < MOST:
        _warn(
            f"The labels' characters have only {share:.0%} of lm's probability. {_OTHER_LANGUAGE}"
        )
    tokens = Tokens(np.zeros(0, np.int64))
    if boundary is None:
        return fold, tokens
    # SentencePiece also writes it before the first word, and fairseq after the last.
    opens = 10 ** lm.score(boundary, eos=False) > MOST
    ending = lm.score(boundary, bos=False) - lm.score(boundary, bos=False, eos=False)
    closes = 10 ** (ending - lm.score("", bos=False)) > 1 + SOME
    return fold, tokens._replace(boundary=lm._id(boundary), opens=opens, closes=closes)


def _warn(message: str, depth: int = 6) -> None:
    warnings.warn(message, stacklevel=depth)
