from functools import partial

import numpy as np
import pytest

from shoal.tasks import factors
from shoal.tasks.factors.fit.job import State, alternate
from shoal.tasks.factors.fit.matrix import Matrix
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.recommend import job
from shoal.tasks.factors.settings import Settings
from tests.contract.case import Case
from tests.tasks.factors import oracle


def half_step_inputs(solver):
    rng = np.random.default_rng(0)
    return {
        "fixed": rng.normal(size=(400, 20)).astype(np.float32),
        "confidence": oracle.random_confidence(1000, 400, density=0.7),
        "regularization": 2.0,
        "prior": rng.normal(size=(1000, 20)),
        "solver": solver,
    }


def check_half_step(result, *, fixed, confidence, regularization, prior, solver):
    oracle.assert_close(result, oracle.half_step(fixed, confidence, regularization, prior), 1e-4)


def bad_half_steps():
    return [
        ({"fixed": np.ones((7, 20))}, "fixed needs 400 rows"),
        ({"prior": np.full((1000, 20), np.nan)}, r"prior\[0, 0\] is nan"),
        ({"regularization": -1}, "regularization"),
    ]


def fit_inputs():
    rng = np.random.default_rng(0)
    return {
        "matrix": oracle.random_confidence(1000, 400, density=0.7).astype(np.float32),
        "items": rng.normal(size=(400, 20)).astype(np.float32),
        "solver": "cg",
    }


def build_fit(*, matrix, items, solver):
    estimator = factors.ALS(20, regularization=2, iterations=2, solver=solver)
    start = State(0, (None, items))
    settings = Settings.checked(estimator.get_params())
    return alternate(Matrix.of(matrix, settings), start, settings)


def check_fit(result, *, matrix, items, solver):
    found, exact = oracle.loss(matrix, *result.factors, 2), oracle.alternate(matrix, items, 2, 2)
    assert result.losses[-1] == pytest.approx(found, rel=1e-5)
    assert found == pytest.approx(oracle.loss(matrix, *exact, 2), rel=1e-3)


def ranking_inputs():
    rng = np.random.default_rng(0)
    return {
        "users": rng.normal(size=(4200, 5)),
        "items": rng.normal(size=(60, 5)),
        "seen": oracle.random_confidence(4200, 60),
    }


def build_ranking(*, users, items, seen):
    return job.rank(np.arange(len(users)), users, items, n=5, seen=Rows.of(seen))


def check_ranking(result, *, users, items, seen):
    np.testing.assert_array_equal(result[0], oracle.best_items(users, items, seen, 5))


CASES = [
    *(
        Case(
            f"factors.recompute ({solver})",
            partial(half_step_inputs, solver),
            factors.recompute,
            check_half_step,
            bad_half_steps,
        )
        for solver in ("exact", "cg")
    ),
    # The jobs that `ALS.recommend` and `ALS.fit` compute.
    Case("factors.ALS.recommend", ranking_inputs, build_ranking, check_ranking, list),
    Case(
        "factors.ALS.fit",
        fit_inputs,
        build_fit,
        check_fit,
        lambda: [({"solver": "lu"}, "solver")],
        essence=lambda fitted: [*fitted.factors, list(fitted.losses)],
    ),
]
