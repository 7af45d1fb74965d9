"""Growth of screening a CSV file that gains rows, and one that gains columns."""

import numpy as np
import pandas as pd

from benchmarks.harness import Growth


def _write(folder, rows, groups):
    rng, columns = np.random.default_rng(0), {}
    for group in range(groups):
        columns[f"ticket{group}"] = [f"T{n}" for n in range(rows)]
        columns[f"size{group}"] = rng.normal(size=rows).round(3)
        columns[f"won{group}"] = rng.integers(2, size=rows)
        columns[f"site{group}"] = "A"
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    return f"{rows:,} rows of {len(columns)} columns"


def screen(folder):
    from shoal.pipeline.io.tables import read_table
    from shoal.tasks import columns
    from shoal.tasks.columns.files import typed

    def run():
        report = columns.screen(typed(read_table(folder / "table.csv"))).compute()
        return report[["constant", "binary", "identifier"]].mean().tolist()

    return run


def _check(shares, folder):
    assert shares == [0.25] * 3


CASES = [
    Growth(
        "Screening a CSV file, more rows", lambda at, n: _write(at, 50_000 * n, 3), screen, _check
    ),
    Growth(
        "Screening a CSV file, more columns", lambda at, n: _write(at, 500, 25 * n), screen, _check
    ),
]
