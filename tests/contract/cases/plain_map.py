import math
import operator

import numpy as np
import pytest

import shoal
from tests.contract.case import Case


def score(row, weights, rng):
    return float(row @ weights) * 10.0 ** rng.integers(9)


def build(rows, weights, seed):
    return shoal.map(score, rows, shared={"weights": weights}, seed=seed).reduce(operator.add)


def inputs():
    rng = np.random.default_rng(0)
    return {"rows": rng.random((60, 40_000)), "weights": rng.random(40_000), "seed": 3}


def check(result, rows, weights, seed):
    streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(len(rows)))
    terms = [score(row, weights, rng) for row, rng in zip(rows, streams, strict=True)]
    assert result == pytest.approx(math.fsum(terms), rel=1e-12)


CASES = [Case("shoal.map", inputs, build, check, lambda: [({"seed": "three"}, "seed")])]
