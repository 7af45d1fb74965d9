import mmap
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shoal.pipeline import InputError, ItemError
from shoal.tasks import factors
from shoal.tasks._jit.vectors import register_bytes
from shoal.tasks.factors import halfstep
from shoal.tasks.factors.kernels.arrays import Rows
from tests.tasks.factors import oracle

both_solvers = pytest.mark.parametrize("solver", ["exact", "cg"])


def solve(fixed, confidence, regularization=0.5, **arguments):
    job = factors.recompute(fixed, confidence, regularization=regularization, **arguments)
    return job.compute(scheduler="sync")


def normal(*shape, dtype=np.float64, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@both_solvers
@pytest.mark.parametrize(
    ("dtype", "tolerance", "count"),
    [(np.float32, 1e-4, count) for count in (1, 16, 17, 100)]
    + [(np.float64, 1e-10, count) for count in (1, 16, 17)],
)
def test_agrees_with_least_squares(solver, dtype, tolerance, count):
    confidence = oracle.random_confidence(20, 150, density=0.4)
    fixed, prior = normal(150, count, dtype=dtype), normal(20, count, seed=2)
    found = solve(fixed, confidence, prior=prior, solver=solver)
    assert found.dtype == dtype
    oracle.assert_close(found, oracle.half_step(fixed, confidence, 0.5, prior), tolerance)


@both_solvers
@given(
    rows=st.integers(0, 9),
    columns=st.integers(0, 80),
    count=st.integers(1, 32),
    density=st.floats(0, 1),
    regularization=st.floats(0.01, 100),
    seed=st.integers(0, 999),
)
def test_any_shape_and_any_sign(solver, rows, columns, count, density, regularization, seed):
    confidence = oracle.random_confidence(rows, columns, density, seed)
    confidence.data = np.random.default_rng(seed).choice([-4, 0, 0.3, 1, 2, 40], confidence.nnz)
    fixed = normal(columns, count, seed=seed)
    found = solve(fixed, confidence, regularization, solver=solver)
    oracle.assert_close(found, oracle.half_step(fixed, confidence, regularization), 1e-8)


@both_solvers
def test_a_row_longer_than_the_cache(solver):
    confidence, fixed = oracle.random_confidence(2, 3000, density=0.9), normal(3000, 5)
    found = solve(fixed, confidence, solver=solver)
    oracle.assert_close(found, oracle.half_step(fixed, confidence, 0.5), 1e-10)


@both_solvers
def test_an_empty_row_is_zero_or_the_priors_pull(solver):
    confidence, fixed, prior = [[0, 0, 0], [2, 0, 3]], normal(3, 4), normal(2, 4, seed=2)
    assert not solve(fixed, confidence, solver=solver)[0].any()
    pull = 0.5 * np.linalg.solve(fixed.T @ fixed + 0.5 * np.eye(4), prior[0])
    oracle.assert_close(solve(fixed, confidence, prior=prior, solver=solver)[0], pull, 1e-10)


@both_solvers
@pytest.mark.parametrize(("most", "regularization"), [(1e9, 0.5), (2, 1e-7)])
def test_float32_survives_bad_conditioning(solver, most, regularization):
    confidence, fixed = sparse.eye_array(12) * most, normal(12, 20, dtype=np.float32)
    found = solve(fixed, confidence, regularization, solver=solver)
    assert found.dtype == np.float32
    oracle.assert_close(found, oracle.half_step(fixed, confidence, regularization), 1e-4)


def with_int64_indices(matrix):
    wide = matrix.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    return wide


@pytest.mark.parametrize(
    "respell",
    [
        with_int64_indices,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_array,
        sparse.dok_array,
        lambda matrix: matrix.astype(np.uint8),
        lambda matrix: matrix.toarray(),
        lambda matrix: matrix.toarray().tolist(),
    ],
)
def test_every_spelling_of_a_matrix_gives_the_same_bits(respell):
    confidence, fixed = oracle.random_confidence(30, 30), normal(30, 5)
    np.testing.assert_array_equal(solve(fixed, respell(confidence)), solve(fixed, confidence))


@pytest.mark.parametrize(("parts", "dtype"), [([2, 3], float), ([200, 100], np.uint8)])
def test_a_cell_stored_twice_is_its_sum_and_the_input_is_untouched(parts, dtype):
    values, fixed = np.array([parts[0], 7, parts[1]], dtype), normal(2, 3)
    for twice in (
        sparse.csr_array((values, [1, 0, 1], [0, 3])),
        sparse.coo_array((values, ([0, 0, 0], [1, 0, 1]))),
    ):
        np.testing.assert_array_equal(solve(fixed, twice), solve(fixed, [[7, sum(parts)]]))
        assert twice.data.tolist() == [parts[0], 7, parts[1]]
        assert twice.data.flags.writeable


def test_a_stored_zero_leaves_its_cell_out():
    confidence, fixed = sparse.csr_array(([0.0, 3.0], [0, 1], [0, 2]), (1, 3)), normal(3, 2)
    oracle.assert_close(solve(fixed, confidence), solve(fixed[1:], [[3, 0]]), 1e-12)


def damaged(part, place, value):
    matrix = sparse.csr_array(np.ones((2, 3)))
    getattr(matrix, part)[place] = value
    return matrix


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fixed": np.ones((2, 2))}, r"needs 3 rows.*confidence\.T"),
        ({"fixed": np.ones(3)}, "fixed must have two dimensions"),
        ({"fixed": np.ones((3, 0))}, "at least one column"),
        ({"fixed": [[1, 2], [3], [4]]}, "differ in length"),
        ({"fixed": np.ones((3, 2), complex)}, "real numbers"),
        ({"fixed": sparse.eye_array(3)}, "dense"),
        ({"fixed": [[1, 1], [1, np.inf], [1, 1]]}, r"fixed\[1, 1\] is inf"),
        ({"confidence": damaged("data", 4, np.nan)}, r"confidence\[1, 1\] is nan"),
        ({"confidence": damaged("indices", 4, 3)}, "not a valid sparse matrix"),
        ({"confidence": damaged("indices", 4, -1)}, "not a valid sparse matrix"),
        ({"confidence": damaged("indptr", 1, 9)}, "not a valid sparse matrix"),
        ({"confidence": damaged("indptr", 2, 0)}, "not a valid sparse matrix"),
        ({"confidence": pd.DataFrame(np.ones((2, 3)))}, "interactions"),
        ({"confidence": "ratings.csv"}, "not a str"),
        ({"prior": np.ones((3, 2))}, r"prior must have shape \(2, 2\)"),
        ({"prior": np.full((2, 2), np.nan)}, r"prior\[0, 0\] is nan"),
        ({"regularization": -1}, "regularization"),
        ({"regularization": 0, "fixed": np.ones((3, 4))}, "singular"),
        ({"solver": "cholesky"}, "'cg', 'exact'"),
    ],
)
def test_bad_input_is_refused_when_the_job_is_built(change, message):
    arguments = {"fixed": np.ones((3, 2)), "confidence": np.ones((2, 3)), "regularization": 1}
    with pytest.raises(InputError, match=message):
        factors.recompute(**arguments | change)


def test_no_regularization_needs_independent_factors():
    fixed, confidence = normal(9, 2), oracle.random_confidence(4, 9, density=0.5)
    oracle.assert_close(solve(fixed, confidence, 0), oracle.half_step(fixed, confidence, 0), 1e-10)
    with pytest.raises(InputError, match="singular"):
        solve(fixed[:, [0, 0]], confidence, 0)


def test_a_row_without_a_solution_is_named():
    nothing_counts = sparse.csr_array(([2.0, 0.0], [0, 0], [0, 1, 2]))
    with pytest.raises(ItemError, match="Row 1 has no finite solution"):
        solve([[1.0]], nothing_counts, 0)


def test_blocks_are_cut_by_cost_and_cover_every_row():
    costs = np.concatenate([np.full(100, 1e6), np.full(100_000, 1e3)])
    blocks = halfstep.cut_blocks(costs)
    assert [row for block in blocks for row in range(*block)] == list(range(len(costs)))
    totals = [costs[first:stop].sum() for first, stop in blocks]
    assert len(blocks) > 8
    assert max(totals) < 1.2 * np.mean(totals)


@pytest.mark.slow
def test_kernels_are_right_for_another_kind_of_processor(tmp_path):
    """Use the register width that this one has not, and only instructions that every one has."""
    script = f"""
import numpy as np
from shoal.tasks._jit import vectors
assert vectors.register_bytes() == 32
vectors.register_bytes = lambda: {32 if register_bytes() == 64 else 64}
from tests.tasks.factors import test_recommend, test_recompute
for solver in ("exact", "cg"):
    test_recompute.test_agrees_with_least_squares(solver, np.float32, 1e-4, 17)
test_recommend.test_a_short_item_that_points_the_right_way_is_not_skipped()
"""
    plain = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain | path, check=True)


def test_a_row_beyond_two_to_the_31_elements_is_addressed_in_64_bits():
    """Only the page with the last row is ever touched, so the 8 GB are never really held."""
    count, width = 2**31 // 16 + 1, 16
    try:
        memory = mmap.mmap(-1, count * width * 4, mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("the system will not lend that many addresses")
    factors = np.frombuffer(memory, np.float32).reshape(count, width)
    factors[-1] = normal(width)
    last = factors[-1:].astype(float)
    rows = Rows(np.array([0, 1]), np.int32([count - 1]), np.float32([3]))
    for steps in (None, 20):
        problem = halfstep.Problem(width, 0.5, steps, 1, 3)
        fixed = halfstep.hold_fixed(factors, halfstep.base_of(last.T @ last, problem), problem)
        found = halfstep.solve_block((0, 1), rows=rows, fixed=fixed, problem=problem)
        oracle.assert_close(found, oracle.half_step(last, np.array([[3]]), 0.5), 1e-4)
