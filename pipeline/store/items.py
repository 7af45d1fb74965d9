"""A chunk's items as receipts for an earlier stage's results, which only the chunk opens."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shoal.pipeline.serialize.pickles import Pickled, unpickled
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Damaged, Receipt


class Excerpt(NamedTuple):
    """Some of the results that a receipt stands for."""

    receipt: Receipt
    offsets: Sequence[int]


def picked(results: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
    if isinstance(offsets, range):
        return list(results[offsets.start : offsets.stop])
    return [results[offset] for offset in offsets]


class StoredItems(NamedTuple):
    #: For each of the function's arguments, its values in order: excerpts, or lists of values.
    columns: list[list[Excerpt | Pickled | list[Any]]]
    #: The user's classes that the excerpts name, which must be here before those are opened.
    code: Pickled | None = None
    #: Whether all the values together are the one item.
    is_whole: bool = False

    def receipts(self) -> Iterator[Receipt]:
        return (x.receipt for column in self.columns for x in column if isinstance(x, Excerpt))

    def with_receipts(self, change: Callable[[Receipt], Receipt]) -> "StoredItems":
        """Change each receipt once. `Damaged` is raised for all those that it is true of."""
        changed = _for_each(change, self.receipts())
        columns = [
            [
                x._replace(receipt=changed[x.receipt]) if isinstance(x, Excerpt) else x
                for x in column
            ]
            for column in self.columns
        ]
        return self._replace(columns=columns)

    @property
    def are_apart(self) -> bool:
        """Whether each item is made anew when it is loaded, and shares nothing with another."""
        parts = (part for column in self.columns for part in column)
        singles = {x.receipt for x in parts if isinstance(x, Excerpt) and len(x.offsets) == 1}
        return len(singles) == sum(map(len, self.columns))

    def load(self) -> list[Any]:
        _code = unpickled(self.code)  # Held until the values are there.
        loaded = _for_each(lambda x: values.load(x, mapped=not self.is_whole), self.receipts())
        columns: list[list[Any]] = [[] for _ in self.columns]
        for column, parts in zip(columns, self.columns, strict=True):
            for x in parts:
                column += (
                    picked(loaded[x.receipt], x.offsets) if isinstance(x, Excerpt) else unpickled(x)
                )
        if self.is_whole:
            return columns
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _for_each(
    function: Callable[[Receipt], Any], receipts: Iterator[Receipt]
) -> dict[Receipt, Any]:
    found, damage = {}, []
    for receipt in dict.fromkeys(receipts):
        try:
            found[receipt] = function(receipt)
        except Damaged as error:
            damage.append(error)
    if damage:
        raise Damaged(str(damage[0]), frozenset().union(*(error.checksums for error in damage)))
    return found
