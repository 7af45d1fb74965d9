"""The textbook formulas on dense float64 arrays, and inputs to try them on."""

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import ThreadpoolController


def random_confidence(rows, columns, density=0.2, seed=0):
    rng = np.random.default_rng(seed)
    stored = rng.random((rows, columns)) < density
    return sparse.csr_array(stored * (1.0 + rng.geometric(0.3, stored.shape)))


CONFIDENCE = random_confidence(40, 25)
PLAYS = pd.DataFrame(
    {"who": ["bo", "ann", "ann", "007", "Zoë"], "song": [-1, -1, 20, 30, 20], "n": [1, 2, 3, 4, 5]}
)


def weights_and_preferences(confidence):
    cells = sparse.coo_array(confidence)
    values, weights = cells.toarray().astype(float), np.ones(cells.shape)
    weights[cells.coords] = np.abs(values[cells.coords])
    return weights, (values > 0).astype(float)


@ThreadpoolController().wrap(limits=1)  # On a busy machine, BLAS threads wait for each other.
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


def best_items(users, items, seen, n, allowed=None):
    """Return each user's best unseen items by a stable sort, padded with -1."""
    allowed = range(len(items)) if allowed is None else sorted(allowed)
    lists = []
    for scores, own in zip(users @ items.T, sparse.lil_array(seen).rows, strict=True):
        best = sorted((i for i in allowed if i not in own), key=lambda item: -scores[item])[:n]
        lists.append(best + [-1] * (n - len(best)))
    return np.array(lists)


def assert_close(found, expected, tolerance):
    """Compare relative to the largest value, since single factors may be near zero."""
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale + 1e-30)
