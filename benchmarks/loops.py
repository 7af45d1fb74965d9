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


def uneven_items():
    import shoal

    loops = {
        "joblib": lambda times: with_joblib(spin, times),
        "shoal": lambda times: shoal.map(spin, times).compute(progress=False),
        "shoal with cost": lambda times: shoal.map(spin, times, cost=times).compute(progress=False),
    }

    def seconds(loop, times):
        start = time.perf_counter()
        assert loop(times) == times
        return time.perf_counter() - start

    # In turn, and the best of four: the differences are smaller than a shared machine's noise.
    totals, ideal = dict.fromkeys(loops, 0.0), 0.0
    for times in heavy_tails():
        rounds = [{name: seconds(loop, times) for name, loop in loops.items()} for _ in range(4)]
        totals = {name: total + min(r[name] for r in rounds) for name, total in totals.items()}
        ideal += max(sum(times) / CORES, max(times))
    print(f"\n## Heavy-tailed item times\n\nThe ideal finish is {ideal:.3f} s.\n")
    print("| | seconds | over the ideal |\n|---|---|---|")
    for name, total in totals.items():
        print(f"| {name} | {total:.3f} | {total / ideal - 1:.1%} |", flush=True)


def describe_million(folder):
    return "x + 1, on processes."


BENCHMARKS = [
    uneven_items,
    *(
        Benchmark(title, describe_million, ours, million_theirs, "joblib", check_million)
        for title, ours in [
            ("A million trivial items", million_ours),
            ("A million trivial items, through shoal.Parallel", million_as_parallel),
        ]
    ),
]
