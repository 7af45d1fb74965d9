"""A whole ALS fit with each solver, against implicit."""

from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.harness import CORES, Benchmark

FACTORS, REGULARIZATION = 64, 1.0
#: Users, items, plays and iterations. The exact fit is smaller, to keep the peer's run short.
SIZES = {"cg": (100_000, 30_000, 6_000_000, 4), "exact": (20_000, 6_000, 1_200_000, 3)}


def _prepare(folder: Path, solver: str) -> str:
    from shoal.tasks.factors.demo import generate

    users, items, plays, iterations = SIZES[solver]
    confidence = generate(users, items, plays).confidence
    sparse.save_npz(folder / "confidence.npz", confidence, compressed=False)
    return (
        f"{users:,} users, {items:,} items, {confidence.nnz:,} generated entries, "
        f"{FACTORS} factors, {iterations} iterations, float32."
    )


def _load(folder: Path) -> sparse.csr_matrix:
    return sparse.csr_matrix(sparse.load_npz(folder / "confidence.npz"))


def _ours(folder: Path, solver: str):
    from shoal.tasks.factors import ALS

    confidence = _load(folder)

    def fit():
        model = ALS(
            FACTORS, regularization=REGULARIZATION, iterations=SIZES[solver][3], solver=solver
        ).fit(confidence)
        return model.user_factors_, model.item_factors_

    return fit


def _theirs(folder: Path, solver: str):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    # As implicit asks: its own threads use the cores, and threaded BLAS would fight them.
    threadpool_limits(1, "blas")
    confidence = _load(folder)

    def fit():
        model = AlternatingLeastSquares(
            FACTORS,
            regularization=REGULARIZATION,
            iterations=SIZES[solver][3],
            use_cg=solver == "cg",
            num_threads=CORES,
            random_state=0,
        )
        model.fit(confidence, show_progress=False)
        return model.user_factors, model.item_factors

    return fit


def _loss(confidence: sparse.csr_matrix, users: np.ndarray, items: np.ndarray) -> float:
    users, items = users.astype(np.float64), items.astype(np.float64)
    total = np.sum((users.T @ users) * (items.T @ items))
    for row, x in enumerate(users):
        entries = slice(*confidence.indptr[row : row + 2])
        scores = items[confidence.indices[entries]] @ x
        total += confidence.data[entries] @ (1 - scores) ** 2 - scores @ scores
    return total + REGULARIZATION * (np.sum(users**2) + np.sum(items**2))


def check(ours, theirs, folder: Path) -> str:
    confidence = _load(folder)
    ratio = _loss(confidence, *ours) / _loss(confidence, *theirs)
    assert ratio < 1.01, f"our loss is {ratio:.4f} of implicit's"
    return f"Computed from the factors, our loss is {ratio:.4f} of implicit's."


def prepare_cg(folder: Path) -> str:
    return _prepare(folder, "cg")


def prepare_exact(folder: Path) -> str:
    return _prepare(folder, "exact")


def our_cg(folder: Path):
    return _ours(folder, "cg")


def our_exact(folder: Path):
    return _ours(folder, "exact")


def their_cg(folder: Path):
    return _theirs(folder, "cg")


def their_exact(folder: Path):
    return _theirs(folder, "exact")


BENCHMARKS = [
    Benchmark("ALS fit, conjugate gradients", prepare_cg, our_cg, their_cg, "implicit", check),
    Benchmark("ALS fit, exact", prepare_exact, our_exact, their_exact, "implicit", check),
]
