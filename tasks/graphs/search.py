"""A search from one source, by hops or by lengths."""

import numpy as np

from shoal.tasks._jit import frozen, kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks.graphs.adjacency import Adjacency, prefetch_row

#: What a source, or a node that it does not reach, has for the node before it.
NO_NODE = -1

_LOOK_AHEAD = 4
#: Children of a node of the heap. Four halve its depth, and are compared without a branch.
_FAN = 4


@kernel(allocates=False)
def _breadth_first(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    source: int,
    distances: np.ndarray,
    previous: np.ndarray,
    order: np.ndarray,
) -> None:
    """Fill each node's hops from the source, and the node before it on a shortest path."""
    distances[:], previous[:] = np.inf, NO_NODE
    order[0], distances[source], head, tail = source, 0, 0, 1
    while head < tail:
        prefetch(offsets, order[min(head + 2 * _LOOK_AHEAD, tail - 1)])
        prefetch_row(neighbours, offsets[order[min(head + _LOOK_AHEAD, tail - 1)]])
        node = order[head]
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            other = neighbours[arc]
            if distances[other] == np.inf:
                distances[other], previous[other], order[tail] = distances[node] + 1, node, other
                tail += 1
        head += 1


@kernel(allocates=False)
def _dijkstra(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    lengths: np.ndarray,
    source: int,
    distances: np.ndarray,
    previous: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
    heap: np.ndarray,
    slots: np.ndarray,
) -> int:
    """Do the same by lengths. Fill `order` with the nodes reached, nearest first, and count them.

    The heap is `keys` and `heap`, which have `_FAN` spare places. `slots` has each node's place.
    """
    distances[:], previous[:], keys[:] = np.inf, NO_NODE, np.inf
    distances[source], keys[0], heap[0], size, count = 0, 0, source, np.uint64(1), 0
    while size:
        node, distance = heap[0], keys[0]
        order[count] = node
        count, size = count + 1, size - np.uint64(1)
        _refill_top(keys, heap, slots, size)
        # Most often, the node now at the top is the next to be settled.
        prefetch_row(neighbours, offsets[heap[0]])
        for ahead in range(0, 24, 8):
            prefetch(lengths, offsets[heap[0]] + ahead)
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            other, reach = neighbours[arc], distance + lengths[arc]
            if reach < distances[other]:
                is_new = distances[other] == np.inf
                slot = size if is_new else np.uint64(slots[other])
                size += np.uint64(is_new)
                distances[other], previous[other] = reach, node
                _raise(keys, heap, slots, slot, other, reach)
    return count


@kernel(inline=True, allocates=False)
def _raise(
    keys: np.ndarray, heap: np.ndarray, slots: np.ndarray, slot: np.uint64, node: int, key: float
) -> None:
    """Put a node in the heap, at a free slot or above it."""
    while slot:
        parent = (slot - np.uint64(1)) // np.uint64(_FAN)
        if keys[parent] <= key:
            break
        keys[slot], heap[slot], slots[heap[parent]] = keys[parent], heap[parent], slot
        slot = parent
    keys[slot], heap[slot], slots[node] = key, node, slot


@kernel(inline=True, allocates=False)
def _refill_top(keys: np.ndarray, heap: np.ndarray, slots: np.ndarray, size: np.uint64) -> None:
    """Sink the hole at the top to a leaf, and raise the last node from there (Floyd, 1964)."""
    node, key, keys[size] = heap[size], keys[size], np.inf
    slot, first, one, two = np.uint64(0), np.uint64(1), np.uint64(1), np.uint64(2)
    while first < size:
        left = first + np.uint64(keys[first + one] < keys[first])
        right = first + two + np.uint64(keys[first + two + one] < keys[first + two])
        child = left + (right - left) * np.uint64(keys[right] < keys[left])
        keys[slot], heap[slot], slots[heap[child]] = keys[child], heap[child], slot
        slot, first = child, child * np.uint64(_FAN) + one
    if size:
        _raise(keys, heap, slots, slot, node, key)


@kernel(allocates=False)
def _mark_ancestors(previous: np.ndarray, targets: np.ndarray, is_marked: np.ndarray) -> None:
    for target in targets:
        node = np.int64(target)
        while node != NO_NODE and not is_marked[node]:
            is_marked[node], node = True, np.int64(previous[node])


class Search:
    """A graph's rows, with room for one search at a time."""

    def __init__(self, adjacency: Adjacency, lengths: np.ndarray | None) -> None:
        n_nodes, lengths = adjacency.n_nodes, frozen([] if lengths is None else lengths)
        self.rows = adjacency.offsets, adjacency.neighbours, lengths
        self.distances, self.previous = np.empty(n_nodes), np.empty(n_nodes, np.int32)
        self.order, heap, slots = np.empty((3, n_nodes + _FAN), np.uint32)
        self._heap = np.empty(n_nodes + _FAN), heap, slots

    def by_hops(self, source: int) -> None:
        _breadth_first(*self.rows[:2], int(source), self.distances, self.previous, self.order)

    def by_lengths(self, source: int) -> np.ndarray:
        """Return the nodes reached, nearest first."""
        found = self.distances, self.previous, self.order
        return self.order[: _dijkstra(*self.rows, int(source), *found, *self._heap)]

    def on_the_way_to(self, targets: np.ndarray) -> np.ndarray:
        """Return the nodes of the last search's paths to the targets, ascending."""
        is_marked = np.zeros(len(self.previous), np.bool_)
        _mark_ancestors(self.previous, frozen(targets, np.int64), is_marked)
        return np.flatnonzero(is_marked).astype(np.int32)
