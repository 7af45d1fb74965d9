"""joblib's backend and the Executor, beside the pools that they stand in for."""

import tempfile

from benchmarks.harness import CORES, Benchmark

CALLS = 100_000


def write_table(folder):
    import numpy as np

    rng = np.random.default_rng(0)
    X = rng.normal(size=(250_000, 100))
    np.savez(folder / "table.npz", X=X, y=X @ rng.normal(size=100) + rng.normal(size=len(X)))
    return "40 values of Ridge's alpha and 5 splits of a 200 MB table. A fit takes about 50 ms."


def searching(folder, configured):
    """`configured` takes the table, and returns the block in which the search runs."""
    import numpy as np
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, ShuffleSplit

    X, y = np.load(folder / "table.npz").values()
    splits = ShuffleSplit(5, train_size=40_000, test_size=10_000, random_state=0)
    search = GridSearchCV(Ridge(), {"alpha": np.logspace(-2, 5, 40)}, cv=splits, refit=False)

    def run():
        with configured(X, y):
            results = search.fit(X, y).cv_results_
        return results["mean_test_score"].tolist(), float(results["mean_fit_time"].mean())

    return run


def search_ours(folder):
    import joblib

    import shoal.joblib  # noqa: F401

    def configured(X, y):
        return joblib.parallel_config("shoal", checkpoint=tempfile.mkdtemp(dir=folder))

    return searching(folder, configured)


def search_on_loky(folder):
    import joblib

    return searching(folder, lambda X, y: joblib.parallel_config("loky", n_jobs=CORES))


def on_dask(folder, scatters):
    import joblib
    from distributed import Client

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    client = Client(n_workers=CORES, threads_per_worker=1, silence_logs=50, **loopback)

    def configured(X, y):
        return joblib.parallel_config("dask", client=client, scatter=[X, y] if scatters else None)

    return searching(folder, configured)


def search_on_dask(folder):
    return on_dask(folder, scatters=False)


def search_on_dask_scattered(folder):
    return on_dask(folder, scatters=True)


def check_search(ours, theirs, folder):
    assert ours[0] == theirs[0]
    return f"The scores have the same bits. The peer's mean fit took {1000 * theirs[1]:.0f} ms."


def trivial(x):
    return x + 1


def mapping(pool):
    """The pool is kept, so that its processes are started by the untimed call."""
    return lambda: list(pool.map(trivial, range(CALLS)))


def map_ours(folder):
    import shoal

    return mapping(shoal.Executor())


def map_theirs(folder):
    from concurrent.futures import ProcessPoolExecutor

    return mapping(ProcessPoolExecutor(CORES))


def check_map(ours, theirs, folder):
    assert ours == theirs == list(range(1, CALLS + 1))
    return "The results are equal."


def describe_map(folder):
    return "x + 1. The peer is the standard library's ProcessPoolExecutor, at its defaults."


BENCHMARKS = [
    *(
        Benchmark(title, write_table, search_ours, theirs, "sklearn-joblib", check_search)
        for title, theirs in [
            ("A search with a checkpoint, beside loky without one", search_on_loky),
            ("The same beside joblib's Dask backend", search_on_dask),
            ("The same, when that is told to scatter the table first", search_on_dask_scattered),
        ]
    ),
    Benchmark("Executor.map", describe_map, map_ours, map_theirs, "joblib", check_map),
]
