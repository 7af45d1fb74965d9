"""The textbook formulas on dense float64 arrays, and inputs to try them on."""

import numpy as np
from scipy import sparse


def random_confidence(rows, columns, density=0.2, seed=0):
    rng = np.random.default_rng(seed)
    stored = rng.random((rows, columns)) < density
    return sparse.csr_array(stored * (1.0 + rng.geometric(0.3, stored.shape)))


def weights_and_preferences(confidence):
    cells = sparse.coo_array(confidence)
    values, weights = cells.toarray().astype(float), np.ones(cells.shape)
    weights[cells.coords] = np.abs(values[cells.coords])
    return weights, (values > 0).astype(float)


def half_step(fixed, confidence, regularization, prior=None):
    """Solve each row as a weighted least-squares problem, without normal equations."""
    fixed = np.asarray(fixed, float)
    count, factors = confidence.shape[0], fixed.shape[1]
    prior = np.zeros((count, factors)) if prior is None else prior
    solved = np.empty((count, factors))
    root = np.sqrt(regularization)
    for row, (weights, liked) in enumerate(zip(*weights_and_preferences(confidence), strict=True)):
        design = np.vstack([np.sqrt(weights)[:, None] * fixed, root * np.eye(factors)])
        target = np.concatenate([np.sqrt(weights) * liked, root * prior[row]])
        solved[row] = np.linalg.lstsq(design, target, rcond=None)[0]
    return solved


def alternate(confidence, items, regularization, iterations):
    for _ in range(iterations):
        users = half_step(items, confidence, regularization)
        items = half_step(users, confidence.T, regularization)
    return users, items


def loss(confidence, users, items, regularization):
    users, items = np.asarray(users, float), np.asarray(items, float)
    weights, liked = weights_and_preferences(confidence)
    penalty = regularization * (np.sum(users**2) + np.sum(items**2))
    return np.sum(weights * (liked - users @ items.T) ** 2) + penalty


def assert_close(found, expected, tolerance):
    """Compare relative to the largest value, since single factors may be near zero."""
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale + 1e-30)
