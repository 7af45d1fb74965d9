"""Simulating a network, a generation of events at a time."""

from typing import Any

import numpy as np
from scipy.special import expit

from shoal.cluster.errors import real_number, whole_number
from shoal.pipeline import InputError
from shoal.tasks.hawkes.model import Basis, Network, checked_network
from shoal.tasks.hawkes.recordings import Events


def simulate(network: Network, duration: float, *, seed: int) -> Any:
    """Return one recording: `Events`, or for a `Basis` the counts in duration / dt bins.

    Examples
    --------
    >>> simulate(Network([1.0, 2.0], 0.2, Basis([1, 1], dt=0.5)), 50, seed=0).shape
    (100, 2)
    """
    network, duration = checked_network(network), real_number("duration", duration, 0)
    rng = np.random.default_rng(whole_number("seed", seed))
    impulse, size = network.impulse, len(network.background)
    strengths = network.weights * network.adjacency
    if (radius := np.abs(np.linalg.eigvals(strengths)).max(initial=0)) >= 1 - 1e-12:
        raise InputError(
            f"The events would multiply without end: the spectral radius of the weights is "
            f"{radius:.3g}, and must be below 1."
        )
    unit = impulse.dt if isinstance(impulse, Basis) else 1.0
    end = round(duration / unit) if isinstance(impulse, Basis) else duration
    owners = np.repeat(np.arange(size), rng.poisson(network.background * end * unit))
    times = rng.random(len(owners)) * end
    generations = [(times, owners)]
    while len(times):
        # The children along an edge are Poisson in all, and each has any of the senders' events.
        sizes = np.bincount(owners, minlength=size)
        edges = np.repeat(np.arange(size * size), rng.poisson(sizes[:, None] * strengths).ravel())
        senders, receivers = np.divmod(edges, size)
        parents = (np.cumsum(sizes) - sizes)[senders] + rng.integers(sizes[senders])
        times = times[np.argsort(owners, kind="stable")[parents]]
        times = times + _lags(impulse, senders, receivers, rng)
        times, owners = times[times < end], receivers[times < end]
        generations.append((times, owners))
    times, owners = map(np.concatenate, zip(*generations, strict=True))
    if isinstance(impulse, Basis):
        cells = times.astype(np.int64) * size + owners
        return np.bincount(cells, minlength=int(end) * size).reshape(int(end), size)
    order = np.argsort(times, kind="stable")
    return Events(times[order], owners[order], duration)


def _lags(impulse: Any, senders: np.ndarray, receivers: np.ndarray, rng: Any) -> np.ndarray:
    if not isinstance(impulse, Basis):
        mu, tau = impulse.mu[senders, receivers], impulse.tau[senders, receivers]
        return impulse.max_lag * expit(rng.normal(mu, tau**-0.5))
    chosen = rng.multinomial(1, impulse.mixture[senders, receivers]).argmax(axis=1)
    lags = np.zeros(len(senders))
    for number, shape in enumerate(impulse.shapes):
        which = chosen == number
        lags[which] = 1 + rng.choice(len(shape), which.sum(), p=shape / shape.sum())
    return lags
