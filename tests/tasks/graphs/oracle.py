"""Slow, plain versions of a collection's statistics, of walks' chances and of struc2vec."""

import math
from collections import Counter, defaultdict
from itertools import accumulate, pairwise, product

import networkx as nx
import numpy as np
import pandas as pd
from scipy.stats import chi2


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
    degrees = Counter(int(total) for (matrix, _, _), _ in items for total in matrix.sum(axis=0))
    labels = {label for (_, _, edges), _ in items for given in edges.values() for label in given}
    targets = np.array([target for _, target in items])
    assert found.degrees.values.tolist() == sorted(degrees)
    assert found.degree_counts.values.tolist() == [degrees[degree] for degree in sorted(degrees)]
    assert found.edge_labels.values.tolist() == sorted(labels)
    np.testing.assert_allclose(found.target_mean, targets.mean(axis=0), rtol=1e-10)
    np.testing.assert_allclose(found.target_std, targets.std(axis=0), rtol=1e-6)


def assert_follows(observed, chances):
    """Assert by chi-square that {context: Counter of choices} fits `chances(context)`."""
    statistic = freedom = 0
    for context, counts in observed.items():
        weights = {choice: weight for choice, weight in chances(context).items() if weight > 0}
        assert counts.keys() <= weights.keys(), f"an impossible step after {context}"
        expected = np.array([*weights.values()]) * counts.total() / sum(weights.values())
        seen = np.array([counts[choice] for choice in weights])
        # Rare choices are pooled, and join the likeliest if they are still rare.
        cells = np.where(expected >= 5, np.arange(len(seen)), len(seen))
        if expected[expected < 5].sum() < 5:
            cells[expected < 5] = expected.argmax()
        expected, seen = np.bincount(cells, expected), np.bincount(cells, seen)
        statistic += ((seen - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
        freedom += np.count_nonzero(expected) - 1
    assert freedom > 0 and chi2.sf(statistic, freedom) > 1e-4, (statistic, freedom)


def transitions(walks, memory):
    """Count what follows each run of `memory` nodes."""
    runs = np.lib.stride_tricks.sliding_window_view(walks, memory + 1, axis=1)
    runs = runs.reshape(-1, memory + 1)
    observed = defaultdict(Counter)
    for (*context, choice), count in pd.DataFrame(runs[runs[:, -1] >= 0]).value_counts().items():
        observed[tuple(context)][choice] = count
    return observed


def node2vec_chances(matrix, p, q):
    """Return the function from the last one or two nodes to the weights of the next."""

    def chances(context):
        weights = dict(enumerate(matrix[context[-1]]))
        for node in weights if len(context) == 2 else ():
            weights[node] /= p if node == context[0] else 1 if matrix[context[0], node] else q
        return weights

    return chances


def struc2vec_distances(graph):
    """Return the picks, and {(u, v): [distance in each layer]}, for nodes numbered from 0."""
    size, degree = len(graph), dict(graph.degree)
    rings = {
        v: [sorted(Counter(map(degree.get, ring)).items()) for ring in nx.bfs_layers(graph, v)]
        for v in graph
    }
    picks = []
    for v in range(size):
        others = sorted((abs(degree[u] - degree[v]), -degree[u], u) for u in graph if u != v)
        picks += [(min(u, v), max(u, v)) for *_, u in others[: int(2 * math.log2(size)) + 1]]
    return picks, {(u, v): [*accumulate(map(_dtw, rings[u], rings[v]))] for u, v in picks}


def _dtw(left, right):
    best = defaultdict(lambda: math.inf, {(-1, -1): 0})
    for (i, (a, m)), (j, (b, n)) in product(enumerate(left), enumerate(right)):
        cost = ((max(a, b) + 0.5) / (min(a, b) + 0.5) - 1) * max(m, n)
        best[i, j] = cost + min(best[i - 1, j], best[i, j - 1], best[i - 1, j - 1])
    return best[len(left) - 1, len(right) - 1]


def struc2vec_chances(graph, stay):
    """Return the function from a whole walk so far to the chances of its next node."""
    picks, distances = struc2vec_distances(graph)
    size, depth = len(graph), max(map(len, distances.values()))
    steps, climbs = np.zeros((depth, size, size)), np.zeros((depth, size))
    for layer in range(depth):
        rows = defaultdict(list)
        for u, v in picks:
            if layer < len(distances[u, v]):
                rows[u].append((v, math.exp(-distances[u, v][layer])))
                rows[v].append((u, math.exp(-distances[u, v][layer])))
        mean = len(rows) / sum(map(len, rows.values()))
        for v, row in rows.items():
            total = sum(weight for _, weight in row)
            for u, weight in row:
                steps[layer, v, u] += weight / total
            x = math.log(sum(weight / total > mean + 1e-12 for _, weight in row) + math.e)
            climbs[layer, v] = x / (x + 1)

    def settled(v):
        """The chances of the layer in which a step from v is made, for each first layer."""
        moves = np.zeros((depth, depth))
        for layer in range(depth):
            can_climb = layer + 1 < depth and steps[layer + 1, v].any()
            moves[layer, layer + can_climb] += climbs[layer, v]
            moves[layer, max(layer - 1, 0)] += 1 - climbs[layer, v]
        return stay * np.linalg.inv(np.eye(depth) - (1 - stay) * moves)

    def chances(walk):
        layers = np.eye(depth)[0]
        for v, u in pairwise(walk):
            layers = layers @ settled(v) * steps[:, v, u]
        return dict(enumerate(layers @ settled(walk[-1]) @ steps[:, walk[-1]]))

    return chances
