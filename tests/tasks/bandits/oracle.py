"""Bandit scores by a loop over the queries."""

import numpy as np
from scipy.spatial.distance import cdist

ARMS = ["red", "green", "blue"]


def random_log(rows=200, features=4, queries=20):
    rng = np.random.RandomState(0)  # Its streams never change, and stored answers depend on them.
    contexts, arms = rng.normal(size=(rows, features)), rng.randint(3, size=rows)
    rewards = contexts[np.arange(rows), arms % features] + rng.normal(size=rows)
    return contexts, np.array(ARMS)[arms], rewards, rng.normal(size=(queries, features))


def neighbours(contexts, query, n_neighbors=None, radius=None, metric="euclidean"):
    distances = cdist([query], contexts, metric)[0]
    if n_neighbors:
        return np.argsort(distances, kind="stable")[:n_neighbors]
    return np.flatnonzero(distances <= radius)


def ridge(contexts, rewards, query, regularization=1):
    """Return x.beta and sqrt(x' M^-1 x)."""
    inverse = np.linalg.inv(regularization * np.eye(len(query)) + contexts.T @ contexts)
    return query @ inverse @ contexts.T @ rewards, np.sqrt(query @ inverse @ query)


def linucb(contexts, arms, rewards, queries, regularization=1, **nearby):
    scores = np.full((len(queries), len(ARMS)), np.nan)
    for n, query in enumerate(queries):
        rows = neighbours(contexts, query, **nearby) if nearby else np.arange(len(arms))
        for column, arm in enumerate(ARMS if len(rows) else []):
            own = rows[arms[rows] == arm]
            scores[n, column] = sum(ridge(contexts[own], rewards[own], query, regularization))
    return scores
