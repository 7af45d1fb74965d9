import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from shoal.tasks import decoding
from tests.contract.case import Case
from tests.tasks.decoding.oracles import arpa_text, enumerate_texts, random_ngrams

SPELLINGS = ["", " ", "A", "B"]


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


CASES = [
    Case(
        "decoding.ctc",
        inputs,
        decoding.ctc,
        check,
        bad_inputs,
        essence=lambda result: [[each.id, each.text, each.score] for each in result],
    )
]
