"""Sweeps of a Hawkes adjacency, against NumPy with a joblib task for each column.

Every contender starts from the events, and draws the same uniforms, so the samples must be equal.
"""

from functools import partial

import numpy as np

from benchmarks.harness import CORES, Benchmark

PROCESSES, DURATION, SWEEPS = 200, 20_000, 10
BACKGROUND, MAX_LAG, MU, TAU, PRIOR = 0.035, 1.0, -1.0, 1.0, 0.1


def prepare(peer, folder):
    from shoal.tasks import hawkes

    rng = np.random.default_rng(0)
    weights = rng.gamma(2, 0.0075, (PROCESSES, PROCESSES))
    network = network_of(weights)._replace(adjacency=rng.random(weights.shape) < PRIOR)
    times, processes, _ = hawkes.simulate(network, DURATION, seed=0)
    np.savez(folder / "events.npz", times, processes, weights)
    return f"{len(times):,} simulated events of {PROCESSES} processes. {peer}"


def network_of(weights):
    from shoal.tasks import hawkes

    impulse = hawkes.LogisticNormal(MAX_LAG, MU, TAU)
    return hawkes.Network(np.full(PROCESSES, BACKGROUND), weights, impulse, adjacency=False)


def with_shoal(folder, sweeps):
    from shoal.tasks import hawkes

    times, processes, weights = np.load(folder / "events.npz").values()
    events, network = hawkes.Events(times, processes, DURATION), network_of(weights)

    def call():
        job = hawkes.resample(events, network, prior=PRIOR, draws=sweeps, seed=0)
        return job.compute().adjacency.values

    return call


def excitation(j, times, processes):
    """Return the (senders, events of j) sums of impulses."""
    own = times[processes == j]
    first, last = times.searchsorted(own - MAX_LAG, "right"), times.searchsorted(own)
    rows = np.repeat(np.arange(len(own)), last - first)
    parents = np.arange(len(rows)) + (last - np.cumsum(last - first))[rows]
    lags = own[rows] - times[parents]
    bell = np.exp(-TAU / 2 * (np.log(lags / (MAX_LAG - lags)) - MU) ** 2)
    impulses = np.sqrt(TAU / (2 * np.pi)) * MAX_LAG / (lags * (MAX_LAG - lags)) * bell
    cells = processes[parents] * len(own) + rows
    return np.bincount(cells, impulses, PROCESSES * len(own)).reshape(PROCESSES, -1)


def by_likelihoods(x, weights, charges, thresholds):
    on = np.zeros(PROCESSES)

    def log_likelihood(i, value):
        on[i] = value
        return np.log(BACKGROUND + (on * weights) @ x).sum() - on @ charges

    for sweep in thresholds:
        for i in range(PROCESSES):
            on[i] = log_likelihood(i, 1) - log_likelihood(i, 0) > sweep[i]
        yield on > 0


def by_running_rate(x, weights, charges, thresholds):
    on, shares = np.zeros(PROCESSES, bool), weights[:, None] * x
    rate = np.full(x.shape[1], BACKGROUND)
    for sweep in thresholds:
        for i, share in enumerate(shares):
            if on[i]:
                rate -= share
            on[i] = np.log1p(share / rate).sum() - charges[i] > sweep[i]
            if on[i]:
                rate += share
        yield on.copy()


def column(method, j, times, processes, weights, totals, sweeps):
    uniforms = np.random.default_rng(np.random.SeedSequence(0, spawn_key=[j])).random(
        (sweeps, PROCESSES)
    )
    thresholds = np.log(uniforms / (1 - uniforms)) - np.log(PRIOR / (1 - PRIOR))
    return list(method(excitation(j, times, processes), weights, weights * totals, thresholds))


def with_numpy(folder, method, sweeps):
    from joblib import Parallel, delayed

    times, processes, weights = np.load(folder / "events.npz").values()

    def call():
        totals = np.bincount(processes)
        columns = Parallel(n_jobs=CORES)(
            delayed(column)(method, j, times, processes, weights[:, j], totals, sweeps)
            for j in range(PROCESSES)
        )
        return np.stack(columns, axis=-1)

    return call


def one_ours(folder):
    return with_shoal(folder, 1)


def one_theirs(folder):
    return with_numpy(folder, by_likelihoods, 1)


def many_ours(folder):
    return with_shoal(folder, SWEEPS)


def many_theirs(folder):
    return with_numpy(folder, by_running_rate, SWEEPS)


def check(ours, theirs, folder):
    np.testing.assert_array_equal(ours, theirs)
    return f"All {ours.size:,} draws are equal, and {ours.mean():.1%} of them are edges."


BENCHMARKS = [
    Benchmark(
        "Hawkes: one sweep",
        partial(prepare, "NumPy computes a column's likelihood with and without each edge."),
        one_ours,
        one_theirs,
        "pandas-joblib",
        check,
        repeats=2,
    ),
    Benchmark(
        f"Hawkes: {SWEEPS} sweeps, against tuned NumPy",
        partial(prepare, "NumPy keeps a running rate, and runs all sweeps in one task a column."),
        many_ours,
        many_theirs,
        "pandas-joblib",
        check,
        repeats=2,
    ),
]
