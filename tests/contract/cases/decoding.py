import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from shoal.tasks import decoding
from tests.contract.case import Case
from tests.tasks.decoding.oracles import (
    TableNetwork,
    arpa_text,
    enumerate_sentences,
    enumerate_texts,
    random_ngrams,
    sentence_log10,
)
from tests.tasks.decoding.token_models import estimate

SPELLINGS = ["", " ", "A", "B"]
CHARACTERS = estimate(["A|B", "AB|BAA", "B|A|AB"], 3)


@cache
def ngrams():
    return random_ngrams(np.random.default_rng(0), ["A", "B", "AB", "BAA"], 3)


def inputs():
    rng = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "words.arpa")
        path.write_text(arpa_text(ngrams()))
        lm = decoding.NgramModel.load(path)
    return {
        "emissions": {f"u{n}": rng.dirichlet([0.5] * 4, 2 + n % 4) for n in range(24)},
        "labels": ["<pad>", "|", "A", "B"],
        "lm": lm,
        "beam_width": 1000,
        "label_cutoff": None,
        "beam_threshold": None,
    }


def check(result, emissions, **_):
    assert [transcript.id for transcript in result] == list(emissions)
    for transcript in result:
        scores = enumerate_texts(emissions[transcript.id], SPELLINGS, ngrams())
        assert transcript.text == max(scores, key=scores.get)
        assert transcript.score == pytest.approx(scores[transcript.text], abs=1e-5)


def bad_inputs():
    return [
        ({"emissions": {"broken": np.full((3, 4), np.nan)}}, "'broken' holds NaN"),
        ({"emissions": [np.ones((4, 9))]}, "transpose"),
        ({"emissions": "absent.npz"}, "absent.npz"),
        ({"beam_width": 0}, "beam_width"),
    ]


def essence(result):
    return [[each.id, [list(vars(beam).values()) for beam in each.beams]] for each in result]


def character_inputs():
    given = inputs()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "characters.arpa")
        path.write_text(arpa_text(CHARACTERS))
        return given | {"lm": decoding.NgramModel.load(path), "alpha": 0.5, "beta": 0}


def check_characters(result, emissions, **_):
    for transcript, frames in zip(result, emissions.values(), strict=True):
        scores = {
            text: score + 0.5 * np.log(10) * sentence_log10(CHARACTERS, text.replace(" ", "|"))
            for text, score in enumerate_texts(frames, SPELLINGS).items()
        }
        assert transcript.text == max(scores, key=scores.get)
        assert transcript.score == pytest.approx(scores[transcript.text], abs=1e-5)


def tuning_inputs():
    rng, given = np.random.default_rng(2), inputs()
    truths = {name: " ".join(rng.choice(["A", "B", "AB"], 2)) for name in given["emissions"]}
    return given | {"truths": truths, "alphas": [0, 1], "betas": [-2, 0, 3]}


def check_tuning(result, emissions, truths, alphas, betas, **_):
    for alpha, beta in product(alphas, betas):
        errors = 0
        for name, frames in emissions.items():
            scores = enumerate_texts(frames, SPELLINGS, ngrams(), alpha, beta)
            errors += Levenshtein.distance(
                truths[name].split(), max(scores, key=scores.get).split()
            )
        assert result.grid.sel(alpha=alpha, beta=beta) == errors / (2 * len(truths))
    assert result.wer == result.grid.min() == result.grid.sel(alpha=result.alpha, beta=result.beta)


def attention_inputs():
    return {
        "inputs": list(range(12)),
        "labels": ["<blank>", "A", "B", "<eos>"],
        "network": TableNetwork,
        "start": "<eos>",
        "end": "<eos>",
        "beam_width": 50,
        "n_best": 3,
        "ctc_weight": 0.4,
    }


def check_attention(result, inputs, **_):
    for seed, transcript in zip(inputs, result, strict=True):
        scores = enumerate_sentences(seed, ctc_weight=0.4)
        assert [beam.tokens for beam in transcript.beams] == sorted(scores, key=scores.get)[:-4:-1]
        assert transcript.score == pytest.approx(max(scores.values()), abs=1e-5)


CASES = [
    Case(
        "decoding.ctc",
        lambda: inputs() | {"n_best": 3, "word_times": True},
        decoding.ctc,
        check,
        bad_inputs,
        essence,
    ),
    Case(
        "decoding.ctc-characters",
        character_inputs,
        decoding.ctc,
        check_characters,
        lambda: [({"lm_unit": "letter"}, "lm_unit"), ({"language": "eng"}, "by language")],
        essence,
    ),
    Case(
        "decoding.tune",
        tuning_inputs,
        decoding.tune,
        check_tuning,
        lambda: [
            ({"alphas": []}, "alphas is empty"),
            ({"alphas": [-1]}, "alphas"),
            ({"lm": None}, "needs lm"),
            ({"alpha": 1}, "no option alpha"),
            ({"truths": {"u0": "A"}}, "no text for utterance 'u1'"),
            ({"truths": [""] * 24}, "no words"),
        ],
        essence=lambda result: [result.alpha, result.beta, result.grid],
    ),
    Case(
        "decoding.attention",
        attention_inputs,
        decoding.attention,
        check_attention,
        lambda: [({"end": "</s>"}, "end must be one of the labels"), ({"network": 1}, "network")],
        essence,
    ),
]
