"""Combining results where they are made: in the one tree of every reduction, or run by run."""

import functools
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker.partitions import Partition
from shoal.pipeline.worker.verbs import DROPPED

_RUN_BYTES = 16 << 20

#: A whole subtree: its height, its place among those of that height, and its value.
Subtree = tuple[int, int, Any]


class Tree:
    """Combines values at positions 2k and 2k + 1 as both arrive, then their parents likewise."""

    def __init__(self, op: Callable[[Any, Any], Any]) -> None:
        self._op = op
        self._waiting: dict[tuple[int, int], Any] = {}

    def add(self, subtrees: Iterable[Subtree]) -> None:
        op, waiting = self._combined, self._waiting
        for height, place, value in subtrees:
            while (height, place ^ 1) in waiting:
                sibling = waiting.pop((height, place ^ 1))
                value = op(sibling, value) if place & 1 else op(value, sibling)
                height, place = height + 1, place >> 1
            waiting[height, place] = value

    def add_leaves(self, positions: Iterable[int], values: Iterable[Any]) -> None:
        pairs = zip(positions, values, strict=True)
        self.add((0, n, self._folded(x) if type(x) is Partition else x) for n, x in pairs)

    def subtrees(self) -> list[Subtree]:
        """Return what could not be combined further, from left to right."""
        places = sorted(self._waiting, key=lambda node: node[1] << node[0])
        return [(*node, self._waiting[node]) for node in places]

    def take(self) -> list[Subtree]:
        subtrees, self._waiting = self.subtrees(), {}
        return subtrees

    def root(self) -> Any:
        """Return the whole reduction, once every position has been added. It may be `DROPPED`."""
        value = DROPPED
        for _, _, left in reversed(self.subtrees()):
            value = self._combined(left, value)
        return value

    def _combined(self, left: Any, right: Any) -> Any:
        return right if left is DROPPED else left if right is DROPPED else self._op(left, right)

    def _folded(self, partition: Partition) -> Any:
        return functools.reduce(self._op, partition.records) if partition.records else DROPPED


class Collect(NamedTuple):
    """In place of an operator: a function of a list of consecutive results, or records.

    Where the lists end depends on the chunks, so whoever reads what it gives must not.
    """

    fn: Callable[[list[Any]], Any]


class Runs:
    """Is to a `Collect` what a `Tree` is to an operator. The root is a list, in order."""

    def __init__(self, collect: Collect) -> None:
        self._fn = collect.fn
        self._done: list[tuple[int, Any]] = []
        self._open: list[Any] = []
        self._start = self._next = self._nbytes = 0

    def add(self, collected: Iterable[Any]) -> None:
        self._done += collected

    def add_leaves(self, positions: Iterable[int], values: list[Any]) -> None:
        each = size_of(values) // max(len(values), 1)
        for position, value in zip(positions, values, strict=True):
            if position != self._next or self._nbytes >= _RUN_BYTES:
                self._close()
                self._start = position
            self._next, self._nbytes = position + 1, self._nbytes + each
            if value is not DROPPED:
                self._open += value.records if type(value) is Partition else [value]

    def take(self) -> list[Any]:
        self._close()
        done, self._done = self._done, []
        return done

    def root(self) -> list[Any]:
        return [value for _, value in sorted(self._done, key=itemgetter(0))]

    def _close(self) -> None:
        values, self._open, self._nbytes = self._open, [], 0
        if values:
            self._done.append((self._start, self._fn(values)))


def tree_for(op: Any) -> Tree | Runs:
    return Runs(op) if isinstance(op, Collect) else Tree(op)
