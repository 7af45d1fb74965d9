"""Hawkes likelihoods from the definitions, with dense arrays."""

import itertools

import numpy as np
from scipy.special import logit, softmax
from scipy.stats import norm

from shoal.tasks import hawkes


def logistic_normal(lags, max_lag, mu, tau):
    inside = (lags > 0) & (lags < max_lag)
    lags = np.where(inside, lags, max_lag / 2)
    slope = max_lag / (lags * (max_lag - lags))
    return inside * slope * norm.pdf(logit(lags / max_lag), mu, tau**-0.5)


def filtered(counts, impulse):
    """Return F[bin, sender, shape]."""
    shapes = impulse.shapes / impulse.shapes.sum(axis=1, keepdims=True) / impulse.dt
    result = np.zeros((*counts.shape, len(shapes)))
    for lag in range(1, shapes.shape[1] + 1):
        result[lag:] += counts[:-lag, :, None] * shapes[:, lag - 1]
    return result


def column_log_likelihoods(recording, network, j, states):
    impulse, size = network.impulse, len(network.background)
    if isinstance(impulse, hawkes.Basis):
        x = (filtered(recording, impulse) * impulse.mixture[:, j]).sum(axis=2)
        counts, totals = recording[:, j], recording.sum(axis=0)
        duration = len(recording) * impulse.dt
    else:
        times, senders, duration = recording
        lags = times[senders == j, None] - times
        each = logistic_normal(
            lags, impulse.max_lag, impulse.mu[senders, j], impulse.tau[senders, j]
        )
        x, counts = each @ np.eye(size)[senders], np.ones(len(lags))
        totals = np.bincount(senders, minlength=size)
    weights, background = states * network.weights[:, j], network.background[j]
    return np.log(background + weights @ x.T) @ counts - background * duration - weights @ totals


def exact(recordings, network, prior):
    """Return the edges' posterior probabilities, by going through each column's states."""
    size = len(network.background)
    states = np.array(list(itertools.product([0, 1], repeat=size)))
    probabilities = np.zeros((size, size))
    for j in range(size):
        total = sum(column_log_likelihoods(x, network, j, states) for x in recordings)
        with np.errstate(divide="ignore"):
            total += np.log(np.where(states, prior[:, j], 1 - prior[:, j])).sum(axis=1)
        probabilities[:, j] = softmax(total) @ states
    return probabilities


def log_likelihoods(recordings, network):
    return [
        sum(column_log_likelihoods(x, network, j, column) for x in recordings)
        for j, column in enumerate(network.adjacency.T)
    ]


def random_network(binned, size, seed=0):
    rng, square = np.random.default_rng(seed), (size, size)
    if binned:
        impulse = hawkes.Basis(rng.random((2, 4)), 0.5, rng.dirichlet([1, 1], square))
    else:
        impulse = hawkes.LogisticNormal(2.0, rng.normal(size=square), rng.uniform(0.5, 2, square))
    weights = rng.uniform(0, 1.4 / size, square)
    return hawkes.Network(rng.uniform(0.5, 1, size), weights, impulse, rng.random(square) < 0.5)
