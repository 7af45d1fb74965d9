"""Seeded collections in the list form, and their statistics by a plain loop."""

import numpy as np


def random_collection(count, seed=0):
    rng = np.random.default_rng(seed)
    items = []
    for number in range(count):
        size = rng.integers(1, 7)
        matrix = np.triu(rng.integers(0, 3, (size, size)))
        edges = zip(*matrix.nonzero(), strict=True)
        labels = {edge: [int(rng.integers(4)), number // 50] for edge in edges}
        items.append(((matrix, np.ones((size, 2)), labels), rng.normal([1e9, 0], 1)))
    return items


def assert_matches_loop(found, items):
    degrees = {int(total) for (matrix, _, _), _ in items for total in matrix.sum(axis=0)}
    labels = {label for (_, _, edges), _ in items for given in edges.values() for label in given}
    targets = np.array([target for _, target in items])
    assert found.degrees.values.tolist() == sorted(degrees)
    assert found.edge_labels.values.tolist() == sorted(labels)
    np.testing.assert_allclose(found.target_mean, targets.mean(axis=0), rtol=1e-10)
    np.testing.assert_allclose(found.target_std, targets.std(axis=0), rtol=1e-6)
