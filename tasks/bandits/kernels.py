"""Finding each query's neighbours, and fitting a ridge regression to them."""

import math

import numpy as np

from shoal.tasks._jit import kernel

Array = np.ndarray
#: The rough distances that are tested at once, by SIMD.
RUN = 32
#: A pivot that elimination takes down to this share of itself has lost too many digits.
_CANCELLED = 1e-6


@kernel(allocates=False)
def _distance(queries: Array, query: int, contexts: Array, row: int) -> float:
    total = 0.0
    for feature in range(queries.shape[1]):
        gap = queries[query, feature] - contexts[row, feature]
        total += gap * gap
    return math.sqrt(total)


@kernel(allocates=False)
def _replace_worst(distances: Array, rows: Array, query: int, distance: float, row: int) -> None:
    """Put a row into a query's heap, whose top is the farthest row, and the latest of equals."""
    place, size = 0, distances.shape[1]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            left, right = distances[query, child], distances[query, child + 1]
            if left == right:
                child += rows[query, child + 1] > rows[query, child]
            else:
                child += right > left
        if distances[query, child] <= distance:  # The new row is later than any in the heap.
            break
        distances[query, place], rows[query, place] = distances[query, child], rows[query, child]
        place = child
    distances[query, place], rows[query, place] = distance, row


@kernel(allocates=False)
def sift(
    rough: Array,
    slack: Array,
    scale: float,
    queries: Array,
    contexts: Array,
    first: int,
    distances: Array,
    rows: Array,
    within: Array,
) -> None:
    """Offer the contexts from `first` on to each query, measuring only those that may be near.

    `rough[q, n] - slack[q]` is at most the square of `scale` times the true distance.
    `distances[q, 0]` is the distance to beat. If `within` has columns, that is a radius, and rows
    are marked there. Otherwise `distances` and `rows` are heaps of the nearest so far.
    """
    for query in range(len(queries)):
        line = rough[query]
        limit = np.float32((distances[query, 0] * scale) ** 2 + slack[query])
        for run in range(len(line) // RUN):
            near = np.uint32(0)
            for n in range(RUN):
                near = np.uint32(near | (line[np.uint64(run * RUN + n)] <= limit))
            if not near:
                continue
            for n in range(run * RUN, min((run + 1) * RUN, len(contexts) - first)):
                if line[np.uint64(n)] <= limit:
                    distance = _distance(queries, query, contexts, first + n)
                    if within.shape[1]:
                        within[query, first + n] = distance <= distances[query, 0]
                    elif distance < distances[query, 0]:
                        _replace_worst(distances, rows, query, distance, first + n)
                        limit = np.float32((distances[query, 0] * scale) ** 2 + slack[query])


@kernel
def ridge(
    queries: Array,
    starts: Array,
    rows: Array,
    contexts: Array,
    rewards: Array,
    regularization: float,
    means: Array,
    widths: Array,
) -> None:
    """Fill in x.beta and sqrt(x' M^-1 x) for each (query, arm), whose `rows` `starts` bounds."""
    size, arms = queries.shape[1], means.shape[1]
    # Eliminating M in [M, X'y, x] leaves both answers as sums over its pivots.
    system, diagonal = np.zeros((size, size + 2)), np.zeros(size)
    for cell in range(len(starts) - 1):
        query, arm = cell // arms, cell % arms
        for i in range(size):
            for j in range(size + 1):
                system[i, j] = 0
            system[i, i], system[i, size + 1] = regularization, queries[query, i]
        for n in range(starts[cell], starts[cell + 1]):
            row = rows[n]
            for i in range(size):
                value = contexts[row, i]
                for j in range(np.uint64(i), np.uint64(size)):
                    system[i, j] += value * contexts[row, j]
                system[i, size] += value * rewards[row]
        for i in range(size):
            diagonal[i] = system[i, i]
        mean = variance = 0.0
        for i in range(size):
            pivot = system[i, i]
            if pivot < _CANCELLED * diagonal[i]:
                own = rows[starts[cell] : starts[cell + 1]]
                mean, variance = _rotated(queries[query], own, contexts, rewards, regularization)
                break
            mean += system[i, size] * system[i, size + 1] / pivot
            variance += system[i, size + 1] * system[i, size + 1] / pivot
            for below in range(i + 1, size):
                factor = system[i, below] / pivot
                for j in range(np.uint64(below), np.uint64(size + 2)):
                    system[below, j] -= factor * system[i, j]
        means[query, arm], widths[query, arm] = mean, math.sqrt(variance)


@kernel
def _rotated(
    query: Array, rows: Array, contexts: Array, rewards: Array, regularization: float
) -> tuple[float, float]:
    """Return x.beta and x' M^-1 x by Givens rotations, which are slower but never form X'X.

    That loses the regularization beside features as large as timestamps.
    """
    size = len(query)
    triangle, line = np.zeros((size, size + 1)), np.zeros(size + 1)
    for i in range(size):
        triangle[i, i] = math.sqrt(regularization)
    for row in rows:
        for i in range(size):
            line[i] = contexts[row, i]
        line[size] = rewards[row]
        for i in range(size):
            length = math.hypot(triangle[i, i], line[i])
            cosine, sine = triangle[i, i] / length, line[i] / length
            for j in range(i, size + 1):
                upper = triangle[i, j]
                triangle[i, j] = cosine * upper + sine * line[j]
                line[j] = cosine * line[j] - sine * upper
    mean = variance = 0.0
    for i in range(size):
        rest = query[i]
        for j in range(i):
            rest -= triangle[j, i] * line[j]
        line[i] = rest / triangle[i, i]
        mean, variance = mean + line[i] * triangle[i, size], variance + line[i] * line[i]
    return mean, variance
