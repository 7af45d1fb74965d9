"""Sweeps, bandits, Hawkes processes and spikes, on generated data."""

import numpy as np

from benchmarks.harness import Growth


def _save(folder, **arrays):
    np.savez(folder / "input.npz", **arrays)


def _load(folder):
    return dict(np.load(folder / "input.npz"))


def prepare_sweep(folder, scale):
    _save(folder, x=np.arange(50 * scale), y=np.arange(100))
    return f"{5_000 * scale:,} points"


def _add(x, y):
    return x + y


def run_sweep(folder):
    from shoal.tasks import sweep

    grid = {name: values.tolist() for name, values in _load(folder).items()}
    return lambda: sweep.table(_add, grid).compute()["value"].to_numpy()


def check_sweep(values, folder):
    np.testing.assert_array_equal(values, np.add.outer(*_load(folder).values()).ravel())


def prepare_bandit(folder, scale):
    rng, rows = np.random.default_rng(0), 50_000 * scale
    contexts, arms = rng.normal(size=(rows, 16)), rng.integers(8, size=rows)
    _save(folder, contexts=contexts, arms=arms, rewards=contexts[np.arange(rows), arms])
    return f"{rows:,} logged rows, 2,000 queries"


def run_bandit(folder):
    from shoal.tasks.bandits import Bandit

    log, bandit = _load(folder), Bandit("lingreedy", n_neighbors=200)
    return lambda: bandit.fit(**log).predict(log["contexts"][:2000])


def check_bandit(arms, folder):
    assert (arms == _load(folder)["contexts"][:2000, :8].argmax(axis=1)).mean() > 0.7


def prepare_hawkes(folder, scale):
    from shoal.tasks import hawkes

    ring = np.roll(np.eye(10), 1, axis=1)
    network = hawkes.Network([0.1] * 10, 0.5 * ring, hawkes.LogisticNormal(1.0))
    events = hawkes.simulate(network, 5_000 * scale, seed=0)
    _save(folder, times=events.times, processes=events.processes, ring=ring)
    return f"{len(events.times):,} events of 10 processes"


def run_hawkes(folder):
    from shoal.tasks import hawkes

    times, processes, _ = _load(folder).values()
    given = hawkes.Events(times, processes, times[-1]), hawkes.LogisticNormal(1.0)

    def call():
        samples = hawkes.sample(*given, draws=100, burn=100, seed=0).compute()
        return (samples.adjacency * samples.weights).mean(["chain", "draw"]).to_numpy()

    return call


def check_hawkes(effects, folder):
    np.testing.assert_allclose(effects, 0.5 * _load(folder)["ring"], atol=0.1)


def prepare_spikes(folder, scale):
    rng = np.random.default_rng(0)
    _save(folder, trains=rng.integers(1, 6_000, (100, 5_000 * scale)).cumsum(axis=1))
    return f"{500_000 * scale:,} spikes of 100 units"


def run_spikes(folder):
    from shoal.tasks import spikes

    trains = _load(folder)["trains"]
    sortings = dict(enumerate(trains)), dict(enumerate(trains + 3))
    return lambda: spikes.match(*sortings, delta=12).compute().accuracy.data


def check_spikes(accuracy, folder):
    assert (accuracy == 1).all()


CASES = [
    Growth("Sweep: a table", prepare_sweep, run_sweep, check_sweep),
    Growth("Bandits: nearest neighbours", prepare_bandit, run_bandit, check_bandit),
    Growth("Hawkes: 200 sweeps", prepare_hawkes, run_hawkes, check_hawkes),
    Growth("Spikes: matching two sortings", prepare_spikes, run_spikes, check_spikes),
]
