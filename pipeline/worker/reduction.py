"""The one tree that every reduction follows, whatever the chunks and their order."""

from collections.abc import Callable, Iterable
from typing import Any

#: A whole subtree: its height, its place among those of that height, and its value.
Subtree = tuple[int, int, Any]


class Tree:
    """Combines values at positions 2k and 2k + 1 as both arrive, then their parents likewise."""

    def __init__(self, op: Callable[[Any, Any], Any]) -> None:
        self._op = op
        self._waiting: dict[tuple[int, int], Any] = {}

    def add(self, subtrees: Iterable[Subtree]) -> None:
        op, waiting = self._op, self._waiting
        for height, place, value in subtrees:
            while (height, place ^ 1) in waiting:
                sibling = waiting.pop((height, place ^ 1))
                value = op(sibling, value) if place & 1 else op(value, sibling)
                height, place = height + 1, place >> 1
            waiting[height, place] = value

    def add_leaves(self, positions: Iterable[int], values: Iterable[Any]) -> None:
        self.add((0, place, value) for place, value in zip(positions, values, strict=True))

    def subtrees(self) -> list[Subtree]:
        """Return what could not be combined further, from left to right."""
        places = sorted(self._waiting, key=lambda node: node[1] << node[0])
        return [(*node, self._waiting[node]) for node in places]

    def take(self) -> list[Subtree]:
        subtrees, self._waiting = self.subtrees(), {}
        return subtrees

    def root(self) -> Any:
        """Return the whole reduction, once every position has been added."""
        *earlier, (_, _, value) = self.subtrees()
        for _, _, left in reversed(earlier):
            value = self._op(left, value)
        return value
