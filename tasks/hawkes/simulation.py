"""Simulating a network, a generation of events at a time."""

from typing import Any

import numpy as np
from scipy.special import expit

from shoal._errors import InputError, real_number, whole_number
from shoal.tasks.hawkes.limits import MOST_CELLS, MOST_EVENTS, check_size
from shoal.tasks.hawkes.model import Basis, Network, checked_network
from shoal.tasks.hawkes.recordings import Events

_FORESEEN_GENERATIONS = 1000


def simulate(network: Network, duration: float, *, seed: int) -> Any:
    """Draw one recording of a network.

    Parameters
    ----------
    network
        The spectral radius of its weights must be below 1, or the events multiply without end.
    duration
        The length of the recording.
    seed
        Fixes every draw.

    Returns
    -------
    Events or ndarray
        For a `Basis`, the (bins, processes) counts in duration / dt bins.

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
    if isinstance(impulse, Basis):
        cells = duration / unit * max(size, 1)
        check_size("Too many counts", cells, MOST_CELLS, "Widen dt, or shorten the duration")
    _check_events(_fewest_expected(network, strengths, duration))
    end = round(duration / unit) if isinstance(impulse, Basis) else duration
    owners = np.repeat(np.arange(size), rng.poisson(network.background * end * unit))
    times = rng.random(len(owners)) * end
    generations, made = [(times, owners)], len(times)
    while len(times):
        # The children along an edge are Poisson in all, and each has any of the senders' events.
        sizes = np.bincount(owners, minlength=size)
        expected = sizes[:, None] * strengths
        _check_events(made + expected.sum())
        edges = np.repeat(np.arange(size * size), rng.poisson(expected).ravel())
        senders, receivers = np.divmod(edges, size)
        parents = (np.cumsum(sizes) - sizes)[senders] + rng.integers(sizes[senders])
        times = times[np.argsort(owners, kind="stable")[parents]]
        times = times + _lags(impulse, senders, receivers, rng)
        times, owners = times[times < end], receivers[times < end]
        generations.append((times, owners))
        made += len(times)
    times, owners = map(np.concatenate, zip(*generations, strict=True))
    if isinstance(impulse, Basis):
        places = times.astype(np.int64) * size + owners
        return np.bincount(places, minlength=int(end) * size).reshape(int(end), size)
    order = np.argsort(times, kind="stable")
    return Events(times[order], owners[order], duration)


def _check_events(expected: float) -> None:
    advice = "Lower the background, the weights or the duration, or simulate several recordings"
    check_size("Too many events are expected", expected, MOST_EVENTS, advice)


def _fewest_expected(network: Network, strengths: np.ndarray, duration: float) -> float:
    """Count the first generations' events that fall in the recording even at the longest lags."""
    impulse, rates, total = network.impulse, network.background, 0.0
    reach = impulse.dt * impulse.shapes.shape[1] if isinstance(impulse, Basis) else impulse.max_lag
    with np.errstate(over="ignore", invalid="ignore"):
        for generation in range(_FORESEEN_GENERATIONS):
            more = rates.sum() * max(duration - generation * reach, 0)
            total, rates = total + more, rates @ strengths
            if not more >= 1:
                break
    return total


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
