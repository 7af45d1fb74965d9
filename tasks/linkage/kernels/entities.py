"""From matched pairs to entities: clusters, and one-to-one matchings."""

import heapq

import numpy as np

from shoal.tasks._jit import kernel

# The neighbours that two records share are estimated from this many.
_SAMPLED_NEIGHBOURS = 48


@kernel
def components(left: np.ndarray, right: np.ndarray, nodes: int) -> np.ndarray:
    """Return the lowest node that each node is connected with."""
    heads = np.arange(nodes)
    for edge in range(len(left)):
        a, b = left[edge], right[edge]
        while heads[a] != heads[b]:
            if heads[a] < heads[b]:
                a, b = b, a
            above = heads[a]
            heads[a] = heads[b]
            a = b if above == a else above
    for node in range(nodes):
        heads[node] = heads[heads[node]]
    return heads


@kernel
def adjacency(left: np.ndarray, right: np.ndarray, nodes: int) -> tuple[np.ndarray, ...]:
    """Return where each node's links start, and each link's other node and edge."""
    starts = np.zeros(nodes + 2, np.int64)
    for edge in range(len(left)):
        starts[left[edge] + 2] += 1
        starts[right[edge] + 2] += 1
    for node in range(nodes):
        starts[node + 2] += starts[node + 1]
    others, edges = np.empty(2 * len(left), np.uint32), np.empty(2 * len(left), np.uint32)
    for edge in range(len(left)):
        for node, other in ((left[edge], right[edge]), (right[edge], left[edge])):
            others[starts[node + 1]], edges[starts[node + 1]] = other, edge
            starts[node + 1] += 1
    return starts[:-1], others, edges


@kernel
def embeddedness(starts: np.ndarray, others: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return for each edge the Jaccard overlap of its ends' neighbours, themselves included."""
    overlaps, marks = np.zeros(len(edges) // 2), np.zeros(len(starts), np.int64)
    for node in range(len(starts) - 1):
        degree = starts[node + 1] - starts[node]
        for at in range(starts[node], starts[node + 1]):
            marks[others[at]] = node + 1
        for at in range(starts[node], starts[node + 1]):
            other = others[at]
            theirs = starts[other + 1] - starts[other]
            if theirs < degree or (theirs == degree and other < node):
                step = (theirs + _SAMPLED_NEIGHBOURS - 1) // _SAMPLED_NEIGHBOURS
                common = 0
                for link in range(starts[other], starts[other + 1], step):
                    common += marks[others[np.uint64(link)]] == node + 1
                shared = min(common * step, theirs - 1) + 2
                overlaps[edges[at]] = shared / (degree + theirs + 2 - shared)
    return overlaps


@kernel
def agglomerate(
    left: np.ndarray,
    right: np.ndarray,
    support: np.ndarray,
    order: np.ndarray,
    links: tuple[np.ndarray, np.ndarray, np.ndarray],
    heads: np.ndarray,
    fixed: int,
    split: int,
    density: float,
    enough: float,
) -> None:
    """Merge clusters along the edges in `order`, where the support between them is dense enough.

    They need support from a share `density` of the pairs between them, or `enough` for each record
    of the smaller. If nodes before `split` are of another table, only pairs across tables count.
    An edge's support is infinite if it must join, and minus that if it must not. `heads` names each
    node's cluster by one of its nodes, and is updated. Clusters that hold one of the first `fixed`
    nodes never merge with each other.
    """
    starts, others, edges = links
    nodes = len(heads)
    following, sizes = np.arange(nodes), np.zeros(nodes, np.int64)  # Each cluster is a ring.
    lefts, is_fixed = np.zeros(nodes, np.int64), np.zeros(nodes, np.bool_)
    for node in range(nodes):
        head = heads[node]
        sizes[head] += 1
        lefts[head] += node < split
        is_fixed[head] = node < fixed or is_fixed[head]
        if head != node:
            following[node], following[head] = following[head], node
    refused = np.zeros(nodes, np.int64)  # Spares a recount for each edge between two big clusters.
    for edge in order:
        small, large = heads[left[edge]], heads[right[edge]]
        if sizes[small] > sizes[large]:
            small, large = large, small
        attempt = large << 32 | sizes[small] + sizes[large]
        if small == large or (is_fixed[small] and is_fixed[large]) or refused[small] == attempt:
            continue
        total, node = 0.0, small
        for _ in range(sizes[small]):
            for at in range(starts[node], starts[node + 1]):
                if heads[others[at]] == large:
                    total += support[edges[at]]
            node = following[node]
        pairs = sizes[small] * sizes[large]
        if split:
            pairs = lefts[small] * (sizes[large] - lefts[large])
            pairs += lefts[large] * (sizes[small] - lefts[small])
        if not total >= min(density * pairs, enough * sizes[small]):
            refused[small] = attempt
            continue
        for _ in range(sizes[small]):
            heads[node], node = large, following[node]
        following[small], following[large] = following[large], following[small]
        sizes[large] += sizes[small]
        lefts[large] += lefts[small]
        is_fixed[large] |= is_fixed[small]


@kernel
def match_greedily(
    left: np.ndarray, right: np.ndarray, order: np.ndarray, nodes: int
) -> np.ndarray:
    """Mark each edge, in `order`, whose ends are both still free."""
    taken, chosen = np.zeros((2, nodes), np.bool_), np.zeros(len(left), np.bool_)
    for edge in order:
        if not (taken[0, left[edge]] or taken[1, right[edge]]):
            chosen[edge] = taken[0, left[edge]] = taken[1, right[edge]] = True
    return chosen


@kernel
def assign(starts: np.ndarray, columns: np.ndarray, costs: np.ndarray, width: int) -> np.ndarray:
    """Give each sparse row a column of its own at the least total cost, and return the entries.

    This is the Hungarian method by shortest paths. Each row must have a column that no other has,
    so a search ends close to where it began, however large the table is.
    """
    held = np.empty(len(starts) - 1, np.int64)
    owners, prices = np.zeros(width, np.int64) - 1, np.zeros(width)
    distances, reached, done = np.zeros(width), np.zeros(width, np.int64), np.zeros(width, np.int64)
    via_rows, via_entries = np.empty(width, np.int64), np.empty(width, np.int64)
    scanned = np.empty(width, np.int64)
    for first in range(len(held)):
        queue = [(0.0, 0, 0)]
        queue.pop()
        row, base, count, column = first, 0.0, 0, 0
        while row >= 0:
            for entry in range(starts[row], starts[row + 1]):
                to = columns[entry]
                distance = base + costs[entry] - prices[to]
                if done[to] <= first and (reached[to] <= first or distance < distances[to]):
                    distances[to], reached[to] = distance, first + 1
                    via_rows[to], via_entries[to] = row, entry
                    heapq.heappush(queue, (distance, owners[to], to))  # In a tie, free ones first.
            column = heapq.heappop(queue)[2]
            while done[column] > first:
                column = heapq.heappop(queue)[2]
            done[column], scanned[count], row = first + 1, column, owners[column]
            count += 1
            if row >= 0:
                base = distances[column] - costs[held[row]] + prices[column]
        for at in range(count):
            prices[scanned[at]] += distances[scanned[at]] - distances[column]
        while row != first:
            row = owners[column] = via_rows[column]
            entry = via_entries[column]
            if row != first:
                column = columns[held[row]]
            held[row] = entry
    return held
