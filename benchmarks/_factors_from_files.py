"""Fit Parquet files of plays with one library, in a process of its own.

Usage: python -m benchmarks._factors_from_files FOLDER LIBRARY ITERATIONS
"""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks._factors_contenders import FACTORS, REGULARIZATION, implicit_fit, megabytes
from benchmarks.harness import CORES


def by_shoal(files, iterations):
    from shoal.tasks.factors import ALS

    model = ALS(FACTORS, regularization=REGULARIZATION, iterations=iterations).fit(files)
    users, items = model.user_factors_, model.item_factors_
    return users["user"].values, users.values, items["item"].values, items.values


def _confidences(files):
    """Read a column at a time, which is what takes the least memory."""
    import pyarrow as pa
    from pyarrow import parquet
    from scipy import sparse

    def column(name):
        return parquet.read_table(files, columns=[name])[name]

    def numbered(name):
        chunks = column(name).dictionary_encode().chunks
        pa.default_memory_pool().release_unused()
        return np.concatenate([x.indices for x in chunks]), chunks[-1].dictionary.to_numpy()

    (rows, users), (columns, items) = numbered("user"), numbered("item")
    counts = np.concatenate([x.to_numpy() for x in column("count").chunks], dtype=np.float32)
    pa.default_memory_pool().release_unused()
    matrix = sparse.csr_matrix((counts, (rows, columns)))
    matrix.data += 1
    return matrix, users, items


def by_implicit(files, iterations):
    matrix, users, items = _confidences(files)
    user_factors, item_factors = implicit_fit(matrix, "cg", iterations, CORES)
    return users, user_factors, items, item_factors


def main(folder, library, iterations):
    fit = {"shoal": by_shoal, "implicit": by_implicit}[library]
    with ExitStack() as stack:
        if library == "shoal":
            import shoal

            stack.enter_context(shoal.connect("local", quiet=True))
        fit(Path(folder, "few"), 1)  # Loads all that is needed.
        start = time.perf_counter()
        answer = fit(Path(folder, "plays"), int(iterations))
        seconds, peak = time.perf_counter() - start, megabytes("VmHWM")
    np.savez(Path(folder, f"{library}.npz"), *answer, seconds=seconds, peak=peak)


if __name__ == "__main__":
    main(*sys.argv[1:])
