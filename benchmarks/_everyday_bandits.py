"""Nearest-neighbour bandit predictions, against MABWiser on all cores."""

import numpy as np

from benchmarks.harness import CORES, Benchmark

LOGGED, QUERIES, FEATURES, ARMS, NEIGHBOURS = 50_000, 2_000, 16, 8, 100


def prepare(folder):
    rng = np.random.default_rng(0)
    contexts, arms = rng.normal(size=(LOGGED, FEATURES)), rng.integers(ARMS, size=LOGGED)
    tastes = rng.normal(size=(ARMS, FEATURES))
    rewards = (contexts * tastes[arms]).sum(axis=1) + rng.normal(size=LOGGED)
    np.savez(folder / "log.npz", contexts, arms, rewards, rng.normal(size=(QUERIES, FEATURES)))
    return (
        f"Fit and predict: {QUERIES:,} queries, each by LinUCB on its {NEIGHBOURS} nearest of "
        f"{LOGGED:,} generated rows, with {FEATURES} features and {ARMS} arms."
    )


def ours(folder):
    from shoal.tasks.bandits import Bandit

    contexts, arms, rewards, queries = np.load(folder / "log.npz").values()
    bandit = Bandit("linucb", n_neighbors=NEIGHBOURS)
    return lambda: bandit.fit(contexts, arms, rewards).predict(queries)


def theirs(folder):
    from mabwiser.mab import MAB, LearningPolicy, NeighborhoodPolicy

    contexts, arms, rewards, queries = np.load(folder / "log.npz").values()
    policies = LearningPolicy.LinUCB(), NeighborhoodPolicy.KNearest(NEIGHBOURS)
    bandit = MAB(list(range(ARMS)), *policies, n_jobs=CORES)

    def call():
        bandit.fit(arms, rewards, contexts)
        return np.array(bandit.predict(queries))

    return call


def check(ours, theirs, folder):
    np.testing.assert_array_equal(ours, theirs)
    return "Every query gets the same arm."


BENCHMARKS = [
    Benchmark("Bandits: nearest neighbours", prepare, ours, theirs, "mabwiser", check, repeats=1)
]
