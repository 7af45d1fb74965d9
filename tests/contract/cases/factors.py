from functools import partial

import numpy as np
import pytest

from shoal.tasks import factors
from shoal.tasks.factors.graph import alternate
from tests.contract.case import Case
from tests.tasks.factors import oracle


def half_step_inputs(solver):
    rng = np.random.default_rng(0)
    return {
        "fixed": rng.normal(size=(400, 20)).astype(np.float32),
        "confidence": oracle.random_confidence(800, 400, density=0.4),
        "regularization": 2.0,
        "prior": rng.normal(size=(800, 20)),
        "solver": solver,
    }


def check_half_step(result, *, fixed, confidence, regularization, prior, solver):
    oracle.assert_close(result, oracle.half_step(fixed, confidence, regularization, prior), 1e-4)


def bad_half_steps():
    return [
        ({"fixed": np.ones((7, 20))}, "fixed needs 400 rows"),
        ({"prior": np.full((800, 20), np.nan)}, r"prior\[0, 0\] is nan"),
        ({"regularization": -1}, "regularization"),
    ]


def fit_inputs():
    return {
        "matrix": oracle.random_confidence(800, 400, density=0.4).astype(np.float32),
        "item_factors": np.random.default_rng(0).normal(size=(400, 20)).astype(np.float32),
        "regularization": 2.0,
        "iterations": 2,
        "solver": "cg",
    }


def check_fit(result, *, matrix, item_factors, regularization, iterations, solver):
    found = oracle.loss(matrix, result.user_factors, result.item_factors, regularization)
    exact = oracle.alternate(matrix, item_factors, regularization, iterations)
    assert result.loss == pytest.approx(found, rel=1e-5)
    assert found == pytest.approx(oracle.loss(matrix, *exact, regularization), rel=1e-3)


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
    # The job that `ALS.fit` computes.
    Case(
        "factors.ALS.fit",
        fit_inputs,
        alternate,
        check_fit,
        lambda: [({"solver": "lu"}, "solver")],
        essence=lambda fitted: fitted._asdict(),
    ),
]
