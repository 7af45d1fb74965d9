"""Time one library at one piece of work, in a process of its own. The peers' Pythons run this too.

Usage: python -m benchmarks._factors_contenders FOLDER LIBRARY WORK ITERATIONS CORES REPEATS
"""

import itertools
import os
import pickle
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

FACTORS, REGULARIZATION = 64, 1.0


def shoal_fit(matrix, solver, iterations, cores):
    from shoal.tasks.factors import ALS

    model = ALS(FACTORS, regularization=REGULARIZATION, iterations=iterations, solver=solver)
    model.fit(matrix)
    return model.user_factors_, model.item_factors_


def implicit_fit(matrix, solver, iterations, cores):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    # As implicit asks: its own threads use the cores, and threaded BLAS would fight them.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            FACTORS,
            regularization=REGULARIZATION,
            iterations=iterations,
            use_cg=solver == "cg",
            num_threads=cores,
            random_state=0,
        )
        model.fit(matrix, show_progress=False)
    return model.user_factors, model.item_factors


def irspack_fit(surplus, solver, iterations, cores):
    from irspack import IALSRecommender

    model = IALSRecommender(
        surplus,
        n_components=FACTORS,
        alpha0=1,
        reg=REGULARIZATION,
        nu=0,
        loss_type="ORIGINAL",
        solver_type="CG" if solver == "cg" else "CHOLESKY",
        n_threads=cores,
    )
    model.start_learning()
    for _ in range(iterations):
        model.run_epoch()
    return model.get_user_embedding().copy(), model.get_item_embedding().copy()


def shoal_queries(folder, cores):
    """Each takes a user or an item, or many users, and their rows of the matrix."""
    from shoal.tasks.factors import ALS

    model = ALS.load(folder / "model.npz")
    return {
        "user": lambda users, _: model.recommend(users, n=10).scores,
        "history": lambda _, row: model.recommend(0, n=10, history=row).scores,
        "similar": lambda item, _: model.similar_items(item, n=10).similarities,
    }


def implicit_queries(folder, cores):
    import numpy as np
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # It warns otherwise. Its scoring then gets every core.
        model = AlternatingLeastSquares(FACTORS, regularization=REGULARIZATION, num_threads=cores)
    with np.load(folder / "model.npz") as saved:
        model.user_factors, model.item_factors = saved["user_factors"], saved["item_factors"]
    return {
        "user": lambda users, rows: model.recommend(users, rows, N=10)[1],
        "history": lambda _, row: model.recommend(0, row, N=10, recalculate_user=True)[1],
        "similar": lambda item, _: model.similar_items(item, N=11)[1][1:],  # It is its own first.
    }


def calls(folder, library, work, iterations, cores):
    """Return a small call that loads and compiles all that is needed, and the call to time."""
    import numpy as np
    from scipy import sparse

    matrix = sparse.load_npz(folder / "confidence.npz")
    if work not in ("cg", "exact"):
        queries = {"shoal": shoal_queries, "implicit": implicit_queries}[library](folder, cores)
        if work == "top":
            rank, users = queries["user"], np.arange(matrix.shape[0])
            return lambda: rank(users[:1100], matrix[:1100]), lambda: rank(users, matrix)
        asked = itertools.cycle([(number, matrix[number]) for number in range(256)])
        return (lambda: queries[work](*next(asked)),) * 2
    fit = {"shoal": shoal_fit, "implicit": implicit_fit, "irspack": irspack_fit}[library]
    matrix.data -= library == "irspack"  # It adds alpha0 to each value.
    corner = matrix[:1000, :1000]
    return lambda: fit(corner, work, 1, cores), lambda: fit(matrix, work, iterations, cores)


def megabytes(field):
    """Return the resident memory now ("VmRSS") or at its highest ("VmHWM"), on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def main(folder, contender, work, iterations, cores, repeats):
    # Before any library counts the cores. Child processes inherit this.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    library, _, cluster = contender.partition(":")
    with ExitStack() as stack:
        if cluster:
            import shoal

            stack.enter_context(shoal.connect(cluster, quiet=True))
        warm_up, call = calls(Path(folder), library, work, int(iterations), int(cores))
        warm_up()
        before, seconds, peak = megabytes("VmRSS"), [], 0
        for _ in range(int(repeats)):
            start = time.perf_counter()
            answer = call()
            seconds.append(time.perf_counter() - start)
            peak = peak or megabytes("VmHWM")
    outcome = statistics.median(seconds), peak, peak - before, answer
    Path(folder, "outcome.pickle").write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
