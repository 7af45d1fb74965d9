import itertools

import numpy as np

from shoal.tasks import sweep
from tests.contract.case import Case


def walk(steps, drift, scale, rng):
    path = scale * (drift + rng.normal(size=steps)).cumsum()
    return {"end": path[-1], "peak": path.max()}


def check(result, fn, grid, repeats, shared):
    trials = list(itertools.product(*grid.values(), range(repeats)))
    assert list(result[["steps", "drift", "repeat"]].itertuples(index=False, name=None)) == trials
    assert result["seed"].is_unique and result["error"].isna().all()
    for row in result.itertuples():
        expected = fn(row.steps, row.drift, shared["scale"], np.random.default_rng(row.seed))
        assert {"end": row.end, "peak": row.peak} == expected


CASES = [
    Case(
        name="sweep.table",
        inputs=lambda: {
            "fn": walk,
            "grid": {"steps": [5, 50, 500], "drift": [0.0, 0.1]},
            "repeats": 2,
            "shared": {"scale": 3.0},
        },
        build=sweep.table,
        check=check,
        bad_inputs=lambda: [
            ({"grid": {"steps": [5], "drfit": [0]}}, "drfit.* do not fit"),
            ({"grid": {"steps": {5, 6}, "drift": 0}}, "'steps' is a set"),
            ({"grid": {"repeat": [1]}}, "'repeat' has the name of a column"),
            ({"grid": {"scale": [1]}}, "'scale' has the name of a shared input"),
            ({"grid": [1, 2]}, "grid must be"),
            ({"repeats": 0}, "repeats"),
            ({"seed": -1}, "seed"),
            ({"fn": "walk"}, "fn must be"),
        ],
        essence=lambda result: result.drop(columns="seconds"),
    )
]
