"""Slow, plain versions of the word model and the search."""

import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np


def arpa_text(ngrams):
    """Write {words: (log10p, backoff)} as an ARPA file."""
    orders = range(1, max(map(len, ngrams)) + 1)
    lines = ["\\data\\", *(f"ngram {n}={sum(len(g) == n for g in ngrams)}" for n in orders)]
    for order in orders:
        lines += ["", f"\\{order}-grams:"]
        for words, (log10p, backoff) in ngrams.items():
            if len(words) == order:
                lines.append(f"{log10p}\t{' '.join(words)}" + (f"\t{backoff}" if backoff else ""))
    return "\n".join([*lines, "", "\\end\\", ""])


def random_ngrams(rng, words, order):
    """Return a pruned model: each n-gram's prefix is there, but often not its suffix."""
    level = [(word,) for word in ["<s>", "</s>", "<unk>", *words]]
    ngrams = {}
    for length in range(1, order + 1):
        for gram in level:
            backoff = round(rng.uniform(-1, 0.2), 3) if length < order and rng.random() < 0.8 else 0
            ngrams[gram] = (round(rng.uniform(-2, -0.01), 3), backoff)
        longer = [(*gram, word) for gram in level for word in ["</s>", "<unk>", *words]]
        level = [gram for n, gram in enumerate(longer) if n == 0 or rng.random() < 0.5]
    return ngrams


def sentence_log10(ngrams, words, bos=True, eos=True):
    order = max(map(len, ngrams))

    def conditional(gram):
        if gram in ngrams:
            return ngrams[gram][0]
        return ngrams.get(gram[:-1], (0, 0))[1] + conditional(gram[1:])

    known = [word if (word,) in ngrams else "<unk>" for word in words]
    tokens = ("<s>",) * bos + tuple(known) + ("</s>",) * eos
    return sum(conditional(tokens[: end + 1][-order:]) for end in range(bos, len(tokens)))


def occurrences(phrase, text):
    phrase, words = phrase.split(), text.split()
    return sum(words[start : start + len(phrase)] == phrase for start in range(len(words)))


def label_masses(probabilities, blank=0):
    """Return the probability of every sequence of labels, by summing over every path."""
    masses = defaultdict(float)
    for path in product(range(probabilities.shape[1]), repeat=len(probabilities)):
        labels = tuple(label for label, _ in groupby(path) if label != blank)
        masses[labels] += math.prod(probabilities[t, k] for t, k in enumerate(path))
    return masses


def enumerate_texts(probabilities, spellings, ngrams=None, alpha=0.5, beta=1.5, named=()):
    """Return the log score of every text, by summing over every path."""
    masses = defaultdict(float)
    for path in product(range(len(spellings)), repeat=len(probabilities)):
        words = "".join(spellings[label] for label, _ in groupby(path)).split()
        masses[" ".join(words)] += math.prod(probabilities[t, k] for t, k in enumerate(path))
    scores = {text: math.log(mass) for text, mass in masses.items() if mass}
    if ngrams:
        for text in scores:
            words = text.split()
            unknown = sum((word,) not in ngrams and word not in named for word in words)
            log10p = sentence_log10(ngrams, words) - 10 * unknown
            scores[text] += alpha * math.log(10) * log10p + beta * len(words)
    return scores


def plain_beam_search(probabilities, width):
    """Return the best labels and their log mass, by the textbook search. Column 0 is the blank."""
    beam = {(): (1.0, 0.0)}
    for row in probabilities:
        grown = defaultdict(lambda: [0.0, 0.0])
        for prefix, (blank, voiced) in beam.items():
            grown[prefix][0] += (blank + voiced) * row[0]
            for label in range(1, len(row)):
                repeat = prefix[-1:] == (label,)
                grown[prefix][1] += voiced * row[label] * repeat
                grown[(*prefix, label)][1] += (blank + voiced * (not repeat)) * row[label]
        beam = dict(sorted(grown.items(), key=lambda entry: -sum(entry[1]))[:width])
    prefix, masses = next(iter(beam.items()))
    return prefix, math.log(sum(masses))


def spoken(path, labels, certainty=0.97):
    """Return probabilities with a frame for each label of the path."""
    rest = (1 - certainty) / (len(labels) - 1)
    frames = np.full((len(path), len(labels)), rest)
    frames[np.arange(len(path)), [labels.index(label) for label in path]] = certainty
    return frames


def next_chances(seed, tokens):
    """A network with no structure: any history gives its own chances for four labels."""
    return np.random.default_rng([seed, *tokens]).dirichlet([1.0] * 4)


def ctc_chances(seed):
    return np.random.default_rng([seed, 99]).dirichlet([1.0] * 4, 4)


class TableNetwork:
    """Takes a seed as its input. The labels are a blank, two letters and the end."""

    def __call__(self, seed):
        from shoal.tasks.decoding import Encoded

        def step(tokens, parents):
            return np.log([next_chances(seed, row) for row in tokens.tolist()]) + 7

        return Encoded(step, frames=4, ctc=ctc_chances(seed))


def enumerate_sentences(seed, ctc_weight=0.0, lengths=range(5), language=lambda tokens: 0):
    """Return the mean step score of every sentence that `TableNetwork` can give."""
    masses, scores = label_masses(ctc_chances(seed)), {}
    for tokens in (tokens for length in lengths for tokens in product([1, 2], repeat=length)):
        steps = enumerate([*tokens, 3])
        total = sum(math.log(next_chances(seed, [3, *tokens[:n]])[label]) for n, label in steps)
        if ctc_weight:
            if not masses[tokens]:
                continue
            total = (1 - ctc_weight) * total + ctc_weight * math.log(masses[tokens])
        scores[tokens] = (total + language(tokens)) / (len(tokens) + 1)
    return scores
