"""The definitions, written the slow way, in 64 bits."""

import math
from collections import defaultdict
from itertools import product

import numpy as np
from scipy.special import rel_entr


def frame_distances(a, x, metric):
    eps = np.finfo(a.dtype).eps if metric == "kl" else 0
    p, q = (np.asarray(s, np.float64).reshape(len(s), -1) for s in (a, x))
    if metric in ("kl", "js", "sqrt_js", "hellinger"):
        p, q = (s / s.sum(1, keepdims=True) + eps for s in (p, q))
        p, q = (s / s.sum(1, keepdims=True) for s in (p, q))
    p, q = p[:, None], q[None]
    if metric == "angular":
        sizes = np.linalg.norm(p, axis=2), np.linalg.norm(q, axis=2)
        with np.errstate(invalid="ignore"):
            angles = np.arccos(np.clip((p * q).sum(2) / (sizes[0] * sizes[1]), -1, 1)) / np.pi
        zeros = (sizes[0] == 0).astype(int) + (sizes[1] == 0)
        return np.where(zeros, 2 - zeros, angles)
    if metric in ("js", "sqrt_js"):
        divergence = (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum(2).clip(0) / 2
        return divergence if metric == "js" else np.sqrt(divergence)
    return {
        "euclidean": lambda: np.linalg.norm(p - q, axis=2),
        "kl": lambda: (rel_entr(p, q) + rel_entr(q, p)).sum(2) / 2,
        "hellinger": lambda: np.linalg.norm(np.sqrt(p) - np.sqrt(q), axis=2) / np.sqrt(2),
        "discrete": lambda: (p != q).any(2).astype(float),
    }[metric]()


def align(a, x, metric="angular", normalize=True, band=None):
    """Return the distance and the path, by a full table and a walk back through it."""
    costs, n, m = frame_distances(a, x, metric).tolist(), len(a), len(x)
    totals = defaultdict(lambda: math.inf, {(-1, -1): 0.0})
    for i, j in product(range(n), range(m)):
        if band is None or min(0, n - m) - band <= i - j <= max(0, n - m) + band:
            totals[i, j] = costs[i][j] + min(
                totals[i - 1, j - 1], totals[i, j - 1], totals[i - 1, j]
            )
    path = [(n - 1, m - 1)]
    while path[-1] != (0, 0):
        i, j = path[-1]
        path.append(min([(i - 1, j - 1), (i, j - 1), (i - 1, j)], key=totals.__getitem__))
    return totals[n - 1, m - 1] / (len(path) if normalize else 1), path[::-1]


def distances(sequences, pairs, **options):
    return np.array([align(sequences[a], sequences[x], **options)[0] for a, x in pairs])


def abx_cells(items, distance, on, by=(), across=()):
    """Return {(on of A, on of B, across of A and of X in turn, by): (score, n)}, by listing."""
    rows, cells = items.to_dict("records"), defaultdict(list)
    for (i, a), (k, x) in product(enumerate(rows), repeat=2):
        if i == k or any(a[c] != x[c] for c in (on, *by)) or any(a[c] == x[c] for c in across):
            continue
        for j, b in enumerate(rows):
            if b[on] != a[on] and all(a[c] == b[c] for c in (*by, *across)):
                sides = [item[c] for c in across for item in (a, x)]
                to_a, to_b = distance(i, k), distance(j, k)
                key = (a[on], b[on], *sides, *(a[c] for c in by))
                cells[key].append(1 if to_a < to_b else 0.5 if to_a == to_b else 0)
    return {key: (sum(scores) / len(scores), len(scores)) for key, scores in cells.items()}


def as_cells(table):
    return {tuple(row[:-2]): tuple(row[-2:]) for row in table.itertuples(index=False)}
