"""A fit of 100 million plays from Parquet files on "local", beside implicit from the same files.

Each side runs once. The memory of shoal's processes is read once a second meanwhile.
`python -m benchmarks.factors_large 0.1` tries a tenth of the size.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from scipy import sparse

from benchmarks import factors
from benchmarks._factors_contenders import FACTORS
from benchmarks._factors_data import plays
from benchmarks.harness.measure import peer_python, seldom_tree_memory, watch

#: Users, items, rows and files. The first three are the shape of the Netflix Prize.
SIZE = (480_189, 17_770, 100_000_000, 100)
#: The default of both libraries.
ITERATIONS = 15
#: The loss is computed for the users whose ids are multiples of this, a power of two.
_EVERY = 32


def write(folder: Path, size: list[int]) -> pa.Table:
    """Return the rows of the users who are checked."""
    checked = []
    for name in ("plays", "few"):
        (folder / name).mkdir()
    for number, columns in enumerate(plays(*size)):
        table = pa.table(columns)
        parquet.write_table(table, folder / "plays" / f"{number:03}.parquet")
        checked.append(table.filter(pc.equal(pc.bit_wise_and(table["user"], _EVERY - 1), 0)))
    parquet.write_table(table[:10_000], folder / "few" / "000.parquet")
    return pa.concat_tables(checked)


def loss(checked: pa.Table, answer: list[np.ndarray]) -> float:
    user_ids, users, item_ids, items = answer
    rows, columns = (
        pc.index_in(checked[name], pa.array(ids)).to_numpy()
        for name, ids in (("user", user_ids), ("item", item_ids))
    )
    own, rows = np.unique(rows, return_inverse=True)
    counts = checked["count"].to_numpy()
    matrix = sparse.csr_matrix((counts, (rows, columns)), (len(own), len(items)), np.float64)
    matrix.data += 1
    return factors.loss(matrix, users[own], items, len(own) / len(users))


def run(folder: Path, library: str, checked: pa.Table) -> tuple[float, float, float, float]:
    """Return the seconds, the megabytes of the first process and of all, and the loss."""
    python = sys.executable if library == "shoal" else peer_python("implicit-pyarrow")
    command = [python, "-m", "benchmarks._factors_from_files", folder, library, ITERATIONS]
    # Watching would slow implicit, which is one process and can tell its own peak.
    total = watch(command, seldom_tree_memory if library == "shoal" else None) / 1e6
    with np.load(folder / f"{library}.npz") as saved:
        answer = [saved[f"arr_{number}"] for number in range(4)]
        seconds, peak = float(saved["seconds"]), float(saved["peak"])
    return seconds, peak, max(peak, total), loss(checked, answer)


def main(scale: float = 1) -> None:
    from shoal import read_table
    from shoal.tasks.factors import ALS

    users, items, rows, files = size = [round(count * scale) for count in SIZE]
    print(f'\n## ALS from Parquet, on "local"\n\n{users:,} users, {items:,} items, {rows:,} rows')
    print(f"in {files} files, {FACTORS} factors, {ITERATIONS} iterations.\n", flush=True)
    with tempfile.TemporaryDirectory(dir=".") as name:  # /tmp may not be a disk.
        checked = write(folder := Path(name).resolve(), size)
        # Fills the cache of compiled kernels, outside any measured memory.
        ALS(FACTORS, iterations=1).fit(read_table(folder / "few"), progress=False)
        ours, theirs = (run(folder, library, checked) for library in ("shoal", "implicit"))
    print("| | seconds | driver MB | MB in all |\n|---|---|---|---|")
    print(f"| implicit | {theirs[0]:.1f} | | {theirs[2]:.0f} |")
    print(f"| shoal | {ours[0]:.1f} | {ours[1]:.0f} | {ours[2]:.0f} |")
    ratio = ours[3] / theirs[3]
    print(
        f"\nWe are {theirs[0] / ours[0]:.1f}x as fast, in {ours[2] / theirs[2]:.2f} of implicit's "
        f"memory. For one user in {_EVERY}, our loss is {ratio:.4f} of implicit's."
    )
    assert 0.9 < ratio < 1.01, "the losses differ"


BENCHMARKS = [main]

if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
