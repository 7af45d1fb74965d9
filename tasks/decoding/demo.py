"""Decode generated speech in an invented language, whose true text and word model are known."""

import string
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._demo import DemoResult
from shoal.tasks.decoding import NgramModel, ctc, word_error_rate

LABELS = ["<pad>", "|", *string.ascii_uppercase]
_SUCCESSORS = 8
_BACKOFF_MASS = 0.05


class Speech(NamedTuple):
    """Emissions over `LABELS`, their true texts, and a 2-gram model as the text of an ARPA file."""

    emissions: dict[str, np.ndarray]
    truths: dict[str, str]
    arpa: str


def generate(utterances: int, *, words: int = 300, misheard: float = 0.06, seed: int = 0) -> Speech:
    """Make speech in which a wrong letter is the likeliest for a share `misheard` of letters."""
    rng = np.random.default_rng(seed)
    drawn = ("".join(rng.choice(LABELS[2:], rng.integers(2, 9))) for _ in range(words))
    vocabulary = sorted(set(drawn))
    successors = [rng.choice(len(vocabulary), _SUCCESSORS, replace=False) for _ in vocabulary]
    emissions, truths = {}, {}
    for number in range(utterances):
        sentence = [rng.integers(len(vocabulary))]
        for _ in range(rng.integers(4, 30)):
            sentence.append(rng.choice(successors[sentence[-1]]))
        name = f"utterance-{number:04}"
        truths[name] = " ".join(vocabulary[word] for word in sentence)
        emissions[name] = _noisy_emissions(truths[name], misheard, rng)
    return Speech(emissions, truths, _arpa(vocabulary, successors))


def run(**options: Any) -> list[DemoResult]:
    """Check that the word model repairs nearly all that greedy decoding gets wrong."""
    speech = generate(400)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "words.arpa")
        path.write_text(speech.arpa)
        lm = NgramModel.load(path)
    greedy_job = ctc(speech.emissions, LABELS, beam_width=1)
    beam_job = ctc(speech.emissions, LABELS, lm=lm)
    greedy, beam = (
        word_error_rate(speech.truths, job.compute(**options)) for job in (greedy_job, beam_job)
    )
    return [
        DemoResult(
            data=f"{len(speech.truths)} noisy utterances",
            measure="word error rate",
            found=f"{beam:.1%} (greedy {greedy:.1%})",
            truth="at most 2%",
            passed=beam <= 0.02 < greedy,
        )
    ]


def _noisy_emissions(text: str, misheard: float, rng: np.random.Generator) -> np.ndarray:
    """Return log-probabilities with a frame for each character, and two blank ones after it."""
    spoken = np.array([LABELS.index(character) for character in text.replace(" ", "|")])
    logits = rng.normal(size=(3 * len(spoken), len(LABELS)))
    voiced = 3 * np.arange(len(spoken))
    logits[voiced, spoken] = logits[voiced + 1, 0] = logits[voiced + 2, 0] = 7.5
    confused = voiced[(spoken > 1) & (rng.random(len(spoken)) < misheard)]
    logits[confused, rng.integers(2, len(LABELS), len(confused))] = 8.5
    return (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))).astype(np.float32)


def _arpa(vocabulary: list[str], successors: list[np.ndarray]) -> str:
    uniform, backoff = -np.log10(len(vocabulary) + 2), np.log10(_BACKOFF_MASS)
    likely = np.log10((1 - _BACKOFF_MASS) / _SUCCESSORS)
    unigrams = ["-99\t<s>\t0", f"{uniform:.4f}\t</s>\t0", f"{uniform:.4f}\t<unk>\t0"]
    unigrams += [f"{uniform:.4f}\t{word}\t{backoff:.4f}" for word in vocabulary]
    bigrams = [
        f"{likely:.4f}\t{word} {vocabulary[successor]}"
        for word, following in zip(vocabulary, successors, strict=True)
        for successor in following
    ]
    header = ["\\data\\", f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}"]
    sections = [header, ["\\1-grams:", *unigrams], ["\\2-grams:", *bigrams], ["\\end\\\n"]]
    return "\n\n".join("\n".join(section) for section in sections)
