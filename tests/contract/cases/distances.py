from functools import cache

import numpy as np

from shoal.tasks import distances
from tests.contract.case import Case
from tests.tasks.distances import oracle
from tests.tasks.distances.samples import corpus, sequences


def pair_inputs():
    pairs = np.random.default_rng(0).integers(60, size=(1500, 2))
    return {"sequences": sequences(60, dim=2000), "pairs": pairs[pairs[:, 0] != pairs[:, 1]]}


def check_pairs(result, sequences, pairs):
    np.testing.assert_allclose(result[::5], oracle.distances(sequences, pairs[::5]), rtol=1e-11)


def task_inputs():
    items, features, _ = corpus(150, dim=200)
    labels = {"on": "phone", "by": ["room"], "across": ["speaker"]}
    return {"items": items, "features": features, "rate": 10, **labels}


def check_task(result, items, on, by, across, **_):
    parts = corpus(150, dim=200)[2]
    distance = cache(lambda a, x: oracle.align(parts[a], parts[x])[0])
    assert oracle.as_cells(result.cells) == oracle.abx_cells(items, distance, on, by, across)


CASES = [
    Case(
        "distances.dtw",
        pair_inputs,
        distances.dtw,
        check_pairs,
        lambda: [
            ({"pairs": [(0, 60)]}, "Row 0 of pairs"),
            ({"metric": "manhattan"}, "metric must be one of"),
            ({"sequences": [[np.nan]] * 60}, "sequence 0 holds NaN"),
        ],
    ),
    Case(
        "distances.abx",
        task_inputs,
        distances.abx,
        check_task,
        lambda: [
            ({"on": "vowel"}, "no column 'vowel'"),
            ({"features": {"s1": np.ones((9, 2))}}, "features lack"),
            ({"rate": 1}, "has no frames"),
        ],
        essence=lambda score: score.cells,
    ),
]
