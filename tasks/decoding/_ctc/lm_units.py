"""What a language model counts, and how the labels become its tokens.

A model given the wrong tokens still gives text, only worse. So the unit is told from the model's
own vocabulary, and a pair that does not fit is refused or warned of.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal._errors import InputError, one_of
from shoal.tasks.decoding._ctc.kernels.prefixes import Tokens
from shoal.tasks.decoding._ctc.lm_scorer import Fold, model_case
from shoal.tasks.decoding.lm.kernels import ABSENT
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.scripts import is_unspaced
from shoal.tasks.decoding.vocabulary import SEPARATORS, Alphabet

_UNITS = {
    "word": "words",
    "piece": "word pieces",
    "nemo": "NeMo's word pieces",
    "character": "characters",
}
# NeMo writes the piece in column n as the character n + 100.
_NEMO_OFFSET = 100
_FOLDS: tuple[Fold, ...] = (str, str.upper, str.lower)
_PIECE_MARKS = ("▁", "Ġ", "##")
# Fewer words than this, all of one letter, are not an alphabet.
_LEAST_ALPHABET = 20
_OTHER_TOKENIZER = "Was it trained with this model's tokenizer?"


def pair_with_model(
    alphabet: Alphabet, lm: NgramModel | None, unit: Any
) -> tuple[Fold, Tokens | None]:
    """Return what puts labels in the model's case, and their tokens unless it counts words."""
    if unit is not None:
        one_of("lm_unit", unit, tuple(_UNITS))
    if lm is None:
        return str, None
    seen = _recognise(alphabet, lm)
    if unit is None and seen is None:
        raise InputError(
            "The words of lm are single letters or labels, and it has no token between words, so "
            'its unit is unclear. Set lm_unit to "character" or "piece" if it was trained on '
            'spelt-out text, or else to "word".'
        )
    if unit is not None and seen not in (None, unit) and len(lm._sample) >= _LEAST_ALPHABET:
        _warn(f"lm_unit is {unit!r}, but lm looks like a model of {_UNITS[str(seen)]}.")
    unit = unit or seen
    if unit == "word":
        return model_case(alphabet, lm), None
    if unit == "character":
        return _characters(alphabet, lm)
    return str, _pieces(alphabet, lm, lm._words(), is_nemo=unit == "nemo")


def _recognise(alphabet: Alphabet, lm: NgramModel) -> str | None:
    """Return the unit, by a sample of the model's words, or None if two are possible."""
    words = lm._sample
    if _is_nemo(alphabet, lm, words):
        return "nemo"
    labels = {name for name, _ in _text_labels(alphabet)}
    longer = [word for word in words if len(word) > 1 and word.lower() not in SEPARATORS]
    are_labels = min(_share(words, labels.__contains__), _share(longer, labels.__contains__)) > 0.5
    # Pieces of Chinese are mostly single characters, and few of them are marked.
    if _share(words, _is_marked) > (0 if are_labels else 0.1):
        return "piece"
    if are_labels and not any(map(_is_marked, labels)):  # Such as phonemes.
        unit = "piece"
    elif 2 * len(longer) < len(words):
        unit = "character"
    else:
        return "word"
    is_run_on = not alphabet.separates_words or _share(words, is_unspaced) > 0.5
    if is_run_on or _boundary(alphabet, lm):
        return unit
    return "word" if len(words) < _LEAST_ALPHABET else None


def _is_marked(word: str) -> bool:
    return word.startswith(_PIECE_MARKS) and word not in _PIECE_MARKS


def _is_nemo(alphabet: Alphabet, lm: NgramModel, words: list[str]) -> bool:
    """Tell single characters that fill the codes from the offset on, as those of no text do."""
    if not words or any(len(word) != 1 or ord(word) < _NEMO_OFFSET for word in words):
        return False
    letters = {fold(text) for text in alphabet.spellings for fold in _FOLDS}
    if all(len(text) <= 1 for text in alphabet.spellings) and letters.issuperset(words):
        return False
    first = range(_NEMO_OFFSET, min(ord(max(words)) + 1, _NEMO_OFFSET + 100))
    return _share([chr(code) for code in first], lm.__contains__) >= 0.5


def _pieces(alphabet: Alphabet, lm: NgramModel, words: list[str], is_nemo: bool) -> Tokens:
    names = list(alphabet.labels)
    if is_nemo:
        names = [chr(column + _NEMO_OFFSET) for column in range(len(names))]
    else:
        names = max(([*map(fold, names)] for fold in _FOLDS), key=lambda x: len({*x} & {*words}))
    strays = len(set(words) - set(names))
    if 2 * strays >= len(words) or (is_nemo and strays):
        raise InputError(
            f"lm is a model of word pieces, but {strays:,} of its {len(words):,} are not among the "
            f"labels. {_OTHER_TOKENIZER}"
        )
    spoken = {name: text for name, text in zip(names, alphabet.spellings, strict=True) if text}
    known = [name for name in spoken if name in lm]
    # SentencePiece's 256 spare bytes are seldom in a text.
    wanted = sum(not name.startswith("<0x") for name, _ in _text_labels(alphabet))
    if 10 * strays > len(words) or 4 * len(known) < 3 * wanted:
        _warn(
            f"lm and the labels share only {len(known):,} pieces, of the model's {len(words):,} "
            f"and the labels' {len(spoken):,}. {_OTHER_TOKENIZER}"
        )
    elif is_nemo and lm.order > 1 and len(known) >= _LEAST_ALPHABET:
        # NeMo's codes fit any labels of the right number. But a sentence must start with a word.
        chances = np.array([10 ** lm.score(name, eos=False) for name in known])
        starts = np.array([spoken[name].startswith(" ") for name in known])
        if starts.any() and chances[starts].sum() < 0.75 * chances.sum():
            _warn(f"By these labels, lm starts its sentences inside a word. {_OTHER_TOKENIZER}")
    ids = np.array([lm._id(name) for name in names], np.int64)
    return Tokens(np.where(ids == ABSENT, lm._tables.unknown, ids))


def _characters(alphabet: Alphabet, lm: NgramModel) -> tuple[Fold, Tokens]:
    letters = {x for x in "".join(alphabet.spellings) if x.isalpha()}
    shares = [_share([fold(x)[0] for x in letters], lm.__contains__) for fold in _FOLDS]
    if not max(shares) and not alphabet.has_bytes:
        raise InputError(
            "lm is a model of characters, but has none of the labels' letters, in upper or lower "
            "case. Are the two for the same language?"
        )
    if max(shares) < 0.5 and not alphabet.has_bytes:
        _warn(f"lm has only {max(shares):.0%} of the labels' {len(letters):,} characters.")
    fold, tokens = _FOLDS[shares.index(max(shares))], Tokens(np.zeros(0, np.int64))
    if (boundary := _boundary(alphabet, lm)) is None:
        return fold, tokens
    # SentencePiece also writes it before the first word, and fairseq after the last.
    opens = 10 ** lm.score(boundary, eos=False) > 0.5
    ending = lm.score(boundary, bos=False) - lm.score(boundary, bos=False, eos=False)
    closes = 10 ** (ending - lm.score("", bos=False)) > 1.1
    return fold, tokens._replace(boundary=lm._id(boundary), opens=opens, closes=closes)


def _boundary(alphabet: Alphabet, lm: NgramModel) -> str | None:
    """Return the token that a model of characters has between words, if any."""
    own = [name for name, text in _text_labels(alphabet) if text == " "]
    usual = [fold(name) for name in [*SEPARATORS, "_"] for fold in (str, str.upper)]
    names = [name for name in [*own, *usual] if name not in alphabet.spellings and name in lm]
    # A model of Chinese may hold a bar or an underscore as rare punctuation.
    return next((name for name in names if lm.score(name, bos=False, eos=False) > -3), None)


def _text_labels(alphabet: Alphabet) -> list[tuple[str, str]]:
    return [pair for pair in zip(alphabet.labels, alphabet.spellings, strict=True) if pair[1]]


def _share(words: list[str], test: Callable[[str], bool]) -> float:
    return sum(map(test, words)) / max(len(words), 1)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=6)
