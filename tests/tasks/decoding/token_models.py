"""Models of characters and of pieces, trained on text that is sampled from a model of words."""

import gzip
import math
import random
from collections import Counter, defaultdict
from itertools import accumulate

import numpy as np


def sample_sentences(arpa, count):
    """Walk the 2-grams of an ARPA file."""
    with gzip.open(arpa, "rt") as file:
        section = file.read().partition("\\2-grams:\n")[2].partition("\n\n")[0]
    following = defaultdict(dict)
    for line in section.splitlines():
        log10p, first, second = line.split()[:3]
        if second != "<unk>":
            following[first][second] = 10 ** float(log10p)
    tables = {word: ([*x], [*accumulate(x.values())]) for word, x in following.items()}
    rng, sentences = random.Random(0), []
    while len(sentences) < count:
        words = ["<s>"]
        while words[-1] in tables and len(words) < 60:  # Some pairs lead only to each other.
            choices, sums = tables[words[-1]]
            words += rng.choices(choices, cum_weights=sums)
        if words := [word for word in words[1:] if word != "</s>"]:
            sentences.append(words)
    return sentences


def estimate(sentences, order, discount=0.75):
    """Return {tokens: (log10p, backoff)} by interpolated absolute discounting."""
    padded = [("<s>", *sentence, "</s>") for sentence in sentences]
    chances, backoffs = {("<s>",): 1e-99, ("<unk>",): 1e-7}, {}
    for length in range(1, order + 1):
        counts = Counter()
        for tokens in padded:
            counts.update(zip(*(tokens[n:] for n in range(length)), strict=False))
        del counts["<s>",]
        totals, kinds = Counter(), Counter(gram[:-1] for gram in counts)
        for gram, count in counts.items():
            totals[gram[:-1]] += count
        backoffs |= {context: discount * kinds[context] / totals[context] for context in totals}
        for gram, count in counts.items():
            shorter = chances[gram[1:]] if length > 1 else 1 / len(counts)
            chances[gram] = (count - discount) / totals[gram[:-1]] + backoffs[gram[:-1]] * shorter
    return {
        gram: (round(math.log10(chance), 4), round(math.log10(backoffs.get(gram, 1)), 4))
        for gram, chance in chances.items()
    }


def in_tokens(unit, sentences, labels):
    """Spell sentences in wav2vec2's labels, or in the pieces that `as_pieces` makes of them."""
    if unit == "character":
        return map("|".join, sentences)
    tokens = {x: chr(n + 100) if unit == "nemo" else x for n, x in enumerate(_pieces(labels))}
    return [[tokens[x] for w in words for x in ("▁" + w[0], *w[1:])] for words in sentences]


def as_pieces(emissions, labels):
    """Recast wav2vec2's emissions and labels as pieces such as ▁T and T, with the blank last."""
    return {name: _split(x, labels.index("|")) for name, x in emissions.items()}, _pieces(labels)


def _pieces(labels):
    letters = labels[labels.index("|") + 1 :]
    return [*("▁" + letter for letter in letters), *letters]


def _split(log_chances, bar):
    chances = np.exp(log_chances.astype(float))
    letters, quiet = chances[:, bar + 1 :], chances[:, :bar].sum(axis=1)
    first, after_bar, previous = np.empty_like(letters), 1.0, 0.0
    for frame in range(len(chances)):
        first[frame] = previous = letters[frame] * np.minimum(after_bar + previous, 1)
        after_bar = chances[frame, bar] + after_bar * quiet[frame]
    return np.column_stack([first, letters - first, quiet + chances[:, bar]])
