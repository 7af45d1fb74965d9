"""Plain loops, beside joblib on the same cores."""

import random
import time

from benchmarks.harness import CORES, Benchmark


def trivial(x):
    return x + 1


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
    return seconds


def with_joblib(function, items):
    from joblib import Parallel, delayed

    return Parallel(n_jobs=CORES)(delayed(function)(item) for item in items)


def million_ours(folder):
    import shoal

    return lambda: shoal.map(trivial, range(10**6)).compute()


def million_as_parallel(folder):
    from shoal import Parallel, delayed

    return lambda: Parallel(n_jobs=CORES)(delayed(trivial)(item) for item in range(10**6))


def million_theirs(folder):
    return lambda: with_joblib(trivial, range(10**6))


def check_million(ours, theirs, folder):
    assert ours == theirs == list(range(1, 10**6 + 1))
    return "The results are equal."


def heavy_tails():
    """Return five sets of Pareto item times, each scaled to a second for every core."""
    rng = random.Random(0)
    sets = [[rng.paretovariate(1.1) for _ in range(100 * CORES)] for _ in range(5)]
    return [[CORES * share / sum(shares) for share in shares] for shares in sets]


def over_tails(loop):
    sets = heavy_tails()
    return lambda: [loop(times) for times in sets]


def tails_with_cost(folder):
    import shoal

    return over_tails(lambda times: shoal.map(spin, times, cost=times).compute())


def tails_without_cost(folder):
    import shoal

    return over_tails(lambda times: shoal.map(spin, times).compute())


def tails_theirs(folder):
    return over_tails(lambda times: with_joblib(spin, times))


def ideal_finish():
    return sum(max(sum(times) / CORES, max(times)) for times in heavy_tails())


def describe_tails(folder):
    return f"Five loops of {100 * CORES} items. The ideal finish is {ideal_finish():.3f} s."


def check_tails(ours, theirs, folder):
    assert ours == theirs == heavy_tails()
    return "The results are equal."


BENCHMARKS = [
    Benchmark(
        title,
        lambda folder: "x + 1, on processes.",
        ours,
        million_theirs,
        "joblib",
        check_million,
    )
    for title, ours in [
        ("A million trivial items", million_ours),
        ("A million trivial items, through shoal.Parallel", million_as_parallel),
    ]
] + [
    Benchmark(title, describe_tails, ours, tails_theirs, "joblib", check_tails, repeats=1)
    for title, ours in [
        ("Heavy-tailed item times, with cost", tails_with_cost),
        ("Heavy-tailed item times, without cost", tails_without_cost),
    ]
]
