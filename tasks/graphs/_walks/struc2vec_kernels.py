"""struc2vec's rings of degrees around each node, and the distances between two nodes' rings."""

import numpy as np

from shoal.tasks._jit import kernel


@kernel
def find_rings(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    classes: np.ndarray,
    degrees: np.ndarray,
    node: int,
    seen_from: np.ndarray,
    sizes: np.ndarray,
    entries: np.ndarray,
) -> tuple[int, int]:
    """Write each ring's (degree, count) entries and its size. Return how many of both there are.

    `degrees` are the distinct ones, ascending, and `classes` is each node's place among them.
    There are at most as many rings as `sizes` has room for.
    """
    queue, counts = np.empty(len(classes) + 1, np.uint32), np.zeros(len(degrees), np.uint32)
    queue[0], seen_from[node] = node, node
    head, tail, n_rings, n_entries = 0, 1, 0, 0
    while head < tail and n_rings < len(sizes):
        end, first = tail, n_entries
        for place in range(head, end):
            inner = queue[place]
            counts[classes[inner]] += 1
            if n_rings + 1 < len(sizes) and tail < len(classes):
                for arc in range(np.uint64(offsets[inner]), np.uint64(offsets[inner + 1])):
                    outer = neighbours[arc]
                    if seen_from[outer] != node:
                        seen_from[outer], queue[tail] = node, outer
                        tail += 1
        for kind in range(len(degrees)):
            if counts[kind]:
                entries[n_entries, 0], entries[n_entries, 1] = degrees[kind], counts[kind]
                counts[kind] = 0
                n_entries += 1
        sizes[n_rings] = n_entries - first
        head, n_rings = end, n_rings + 1
    return n_rings, n_entries


@kernel
def add_up_warps(
    first_rings: np.ndarray,
    offsets: np.ndarray,
    entries: np.ndarray,
    longest: int,
    pairs: np.ndarray,
    distances: np.ndarray,
) -> None:
    """For each pair and each ring that both have, write the exact DTW costs summed so far."""
    best, costs, written = np.empty(longest + 1), np.empty(longest), 0
    degrees, counts = np.empty(longest), np.empty(longest)
    for pair in range(len(pairs)):
        left, right = first_rings[pairs[pair, 0]], first_rings[pairs[pair, 1]]
        depth = min(first_rings[pairs[pair, 0] + 1] - left, first_rings[pairs[pair, 1] + 1] - right)
        total = 0.0
        for ring in range(depth):
            start = offsets[right + ring]
            width = offsets[right + ring + 1] - start
            for column in range(width):
                degrees[column] = entries[start + column, 0] + 0.5
                counts[column], best[column] = entries[start + column, 1], np.inf
            corner = 0.0
            for entry in range(offsets[left + ring], offsets[left + ring + 1]):
                degree, count = entries[entry, 0] + 0.5, np.float64(entries[entry, 1])
                for column in range(width):  # Apart from the recurrence, so that it is vectorised.
                    ratio = max(degree, degrees[column]) / min(degree, degrees[column])
                    costs[column] = (ratio - 1) * max(count, counts[column])
                beside = np.inf
                for column in range(width):
                    above = best[column]
                    beside = costs[column] + min(min(above, corner), beside)
                    best[column], corner = beside, above
                corner = np.inf
            total += best[width - 1]
            distances[written] = total
            written += 1
