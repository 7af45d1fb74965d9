"""Join the labels to the word model, in the form that the kernels take."""

import re
import warnings

import numpy as np

from shoal.cluster.errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.decoding.labels import Alphabet
from shoal.tasks.decoding.ngram import NgramModel
from shoal.tasks.decoding.ngram_kernel import ABSENT, CONTEXT, ROOT, Tables, edge_table
from shoal.tasks.decoding.prefix_kernel import LABEL, Scorer


def make_scorer(alphabet: Alphabet, lm: NgramModel | None, alpha: float, beta: float) -> Scorer:
    """Return the kernels' view of the labels and the model, refusing a pair that cannot work."""
    letters = [spelling.lstrip(" ") for spelling in alphabet.spellings]
    labels = np.zeros(len(letters), LABEL)
    labels["breaks"] = [spelling.startswith(" ") for spelling in alphabet.spellings]
    labels["letters"] = [len(text) for text in letters]
    if lm is not None:
        _check_model_of_words(alphabet, lm)
        letters = _in_model_case(letters, lm)
    encoded = [text.encode() for text in letters]
    labels["stop"] = np.cumsum([len(text) for text in encoded])
    labels["start"][1:] = labels["stop"][:-1]
    text = np.frombuffer(b"".join(encoded), np.uint8)
    model = _no_model() if lm is None else lm._tables
    return Scorer(frozen(labels), text, lm is not None, model, alpha, beta)


def _no_model() -> Tables:
    """Return empty tables, so that one compiled search serves with and without a model."""
    arrays = edge_table(0), np.zeros(1, bool), edge_table(0), np.zeros(1, CONTEXT)
    lexicon, is_word, ngrams, contexts = map(frozen, arrays)
    return Tables(lexicon, is_word, ngrams, contexts, ROOT, ABSENT, ABSENT)


def _check_model_of_words(alphabet: Alphabet, lm: NgramModel) -> None:
    pairs = zip(alphabet.labels, alphabet.spellings, strict=True)
    marked = [label for label, text in pairs if text and text.strip() != label and label in lm]
    if marked and 2 * sum(label in lm for label in alphabet.labels) > lm.counts[0]:
        raise InputError(
            f"lm is a model of labels, such as {marked[0]!r}. Give a model of whole words."
        )
    if not any(spelling.startswith(" ") for spelling in alphabet.spellings):
        warnings.warn(
            "No label separates words, so the model scores each utterance as one word. "
            "Name the separator if there is one.",
            stacklevel=4,
        )


def _in_model_case(letters: list[str], lm: NgramModel) -> list[str]:
    """Return the labels' letters as they are, or in the case that spells more of the words."""
    words = lm.counts[0] - sum(tag in lm for tag in ("<s>", "</s>", "<unk>", "<UNK>"))
    best, most = letters, _spellable(letters, lm)
    for fold in (str.upper, str.lower):
        folded = [fold(text) for text in letters]
        if 2 * most <= words and (count := _spellable(folded, lm)) > most:
            best, most = folded, count
    if not most:
        raise InputError(
            "The labels cannot spell any word of lm, in upper or lower case. "
            "Are the two for the same language?"
        )
    if 2 * most < words:
        warnings.warn(
            f"The labels can spell only {most:,} of the model's {words:,} words.", stacklevel=4
        )
    return best


def _spellable(letters: list[str], lm: NgramModel) -> int:
    characters = re.escape("".join(sorted(set("".join(letters)) - {"\n"})))
    return len(re.findall(f"(?m)^(?!</?s>$|<unk>$)[{characters}]++$", lm._vocabulary))
