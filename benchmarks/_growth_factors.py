"""Growth of an ALS fit on a matrix, and of reading the table that a fit begins with."""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks._factors_data import generate
from benchmarks.harness import Growth


def _plays(scale):
    return generate(20_000 * scale, 6000 * scale, 1_000_000 * scale)


def _matrix(folder, scale):
    matrix = _plays(scale)
    sparse.save_npz(folder / "plays.npz", matrix, compressed=False)
    return f"{matrix.nnz:,} entries"


def _table(folder, scale):
    cells = _plays(scale).tocoo()
    table = pd.DataFrame({"user": cells.row, "item": cells.col, "plays": cells.data.astype(int)})
    table.to_csv(folder / "plays.csv", index=False)
    np.save(folder / "total.npy", table.plays.sum())
    return f"{len(table):,} rows"


def fit(folder):
    from shoal.tasks.factors import ALS

    matrix = sparse.load_npz(folder / "plays.npz")
    return lambda: ALS(64, iterations=5).fit(matrix, progress=False).losses_


def read(folder):
    from shoal.tasks.factors import interactions

    return lambda: interactions(folder / "plays.csv").values.sum()


def _check_losses(losses, folder):
    assert np.all(np.diff(losses) < 0)


def _check_total(total, folder):
    assert total == np.load(folder / "total.npy")


CASES = [
    Growth("ALS fit, 64 factors, 5 iterations", _matrix, fit, _check_losses),
    Growth("Interactions from a CSV file", _table, read, _check_total),
]
