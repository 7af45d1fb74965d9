"""Sizes that sweeps, Hawkes processes, bandits and spikes refuse before they fill the memory."""

import pytest

from tests.support import capped

SETUP = """
    import itertools
    import numpy as np
    from sklearn.dummy import DummyRegressor
    from sklearn.model_selection import LeaveOneOut, LeavePOut
    from shoal.tasks import hawkes, spikes, sweep
    from shoal.tasks.bandits import Bandit
    from shoal.tasks.hawkes import Basis, Events, LogisticNormal, Network

    wide, rows = dict.fromkeys("abcdefghijkl", range(10)), np.zeros((100_000, 1))
    impulse, many = LogisticNormal(1.0), np.arange(200_000)
    few, small = Events([0, 1], [0, 1], 2), Network([1, 1], 0.1, impulse)
"""
CAUSES = {
    "sweep.table(dict, wide)": "1,000,000,000,000 points",
    "sweep.dataset(dict, wide)": "1,000,000,000,000 points",
    "sweep.timings(dict, {str(n): range(9) for n in range(5000)})": "about 1e4771 points",
    "sweep.table(dict, {'a': 1}, repeats=10**12)": "1,000,000,000,000 repeats",
    "sweep.dataset(dict, {'a': []}, repeats=10**12)": "1,000,000,000,000 repeats",
    "sweep.table(dict, {'a': range(10**30), 'b': []})": "The axis 'a'",
    "sweep.table(dict, {'a': itertools.repeat(1)})": "The axis 'a'",
    "sweep.table(dict, itertools.repeat({'a': 1}))": "The grid has more values",
    "sweep.cross_validate(DummyRegressor(), wide, rows, rows)": "5 folds",
    "sweep.cross_validate(DummyRegressor(), {}, rows, cv=LeavePOut(2))": "4,999,950,000 folds",
    "sweep.cross_validate(DummyRegressor(), {}, rows, cv=LeaveOneOut())": "fewer folds",
    "hawkes.simulate(small, 1e12, seed=0)": "Too many events",
    "hawkes.simulate(Network([1e300], 0.5, impulse), 1e300, seed=0)": "Too many events",
    "hawkes.simulate(Network([1], 0.999999, impulse), 1e6, seed=0)": "Too many events",
    "hawkes.simulate(Network([99, 1], [[0, 1e12], [0, 0]], impulse), 1, seed=0)": "many events",
    "hawkes.simulate(Network([1], 0, Basis([1], 1e-300)), 1e10, seed=0)": "Too many counts",
    "hawkes.simulate(Network(many + 1, 0, impulse), 1, seed=0)": "Too many processes",
    "hawkes.sample(np.ones((2, 200_000)), Basis([1]), seed=0)": "(bins, processes)",
    "hawkes.sample([[1e15], [1]], Basis([1]), seed=0)": "Too many events",
    "hawkes.sample(Events(many, many % 2, 1e6), LogisticNormal(1e6), seed=0)": "max_lag=1e+06",
    "hawkes.sample(few, impulse, burn=10**400, seed=0)": "Too many sweeps",
    "hawkes.sample(few, impulse, chains=10**9, seed=0)": "Too many chains",
    "hawkes.sample(np.ones((9, 5000)), Basis([1]), seed=0)": "Keep fewer draws",
    "hawkes.resample(few, small, draws=10**12, seed=0)": "Too many sweeps",
    "Bandit('greedy').fit(None, [0, 1], [0, 1]).predict(10**30)": "several calls",
    "Bandit().fit(rows.T, [0], [1])": "100,000 features",
    "Bandit(n_neighbors=1).fit(rows.T, [0], [1])": "100,000 features",
    "spikes.ChannelPCA().fit(np.zeros((4, 100_000, 2)))": "100,000 samples",
    "spikes.PeakFeatures(0).fit(np.zeros((4, 2, 100_000)))": "30,000 channels",
    "spikes.match(*[{n: [n] for n in range(20_000)}] * 2, delta=1)": "20,000 units",
    "spikes.match(*[{0: np.arange(10**6)}] * 2, delta=10**6)": "Give delta in frames",
}


@pytest.mark.slow
def test_what_would_explode_is_refused(tmp_path):
    messages = dict(zip(CAUSES, capped(tmp_path, SETUP, *CAUSES), strict=True))
    assert {call: text for call, text in messages.items() if CAUSES[call] not in text} == {}
