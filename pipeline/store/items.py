"""A chunk's items as receipts for an earlier stage's results, which only the chunk opens."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shoal.pipeline.serialize.pickles import Pickled, unpickled
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Damaged, Receipt

# Each map holds a descriptor, so an item that is made of very many results has them copied.
_MOST_MAPS = 128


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
    #: With this, each column is an item, and each receipt one value, from which offsets pick.
    select: Callable[[Any, Any], Any] | None = None
    #: Whether values that were stored together are known to share nothing.
    stored_apart: bool = False
    #: By offset, a partition's saved results, to which those of its failed records are to be added.
    earlier: Mapping[int, list[Excerpt]] = {}

    def receipts(self) -> Iterator[Receipt]:
        columns: tuple[Any, ...] = (*self.columns, *self.earlier.values())
        return (x.receipt for column in columns for x in column if isinstance(x, Excerpt))

    def with_receipts(self, change: Callable[[Receipt], Receipt]) -> "StoredItems":
        """Change each receipt once. `Damaged` is raised for all those that it is true of."""
        changed = _for_each(change, self.receipts())

        def of(parts: list[Any]) -> list[Any]:
            return [
                x._replace(receipt=changed[x.receipt]) if isinstance(x, Excerpt) else x
                for x in parts
            ]

        earlier = {offset: of(parts) for offset, parts in self.earlier.items()}
        return self._replace(columns=list(map(of, self.columns)), earlier=earlier)

    @property
    def are_apart(self) -> bool:
        """Whether each item is made anew when it is loaded, and shares nothing with another."""
        if self.stored_apart or self.select:
            return True
        parts = (part for column in self.columns for part in column)
        singles = {x.receipt for x in parts if isinstance(x, Excerpt) and len(x.offsets) == 1}
        return len(singles) == sum(map(len, self.columns))

    def load(self) -> list[Any]:
        _code = unpickled(self.code)  # Held until the values are there.
        are_few = sum(map(len, self.columns)) <= _MOST_MAPS
        if select := self.select:
            return [_all_selected(excerpts, select, are_few) for excerpts in self.columns]
        columns = _loaded(self.columns, mapped=are_few or not self.is_whole)
        if self.is_whole:
            return columns
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def earlier_at(self, offset: int) -> list[Any] | None:
        return _loaded([self.earlier[offset]], mapped=True)[0] if offset in self.earlier else None


def _all_selected(excerpts: Any, select: Callable[[Any, Any], Any], mapped: bool) -> list[Any]:
    def selected(number: int) -> Any:
        receipt, offsets = excerpts[number]
        value = values.load(receipt, mapped=mapped)
        return select(value, offsets) if offsets else value

    return list(_for_each(selected, range(len(excerpts))).values())


def _loaded(columns: list[Any], *, mapped: bool) -> list[list[Any]]:
    receipts = (x.receipt for column in columns for x in column if isinstance(x, Excerpt))
    loaded = _for_each(lambda receipt: values.load(receipt, mapped=mapped), receipts)
    return [
        [
            value
            for x in column
            for value in (
                picked(loaded[x.receipt], x.offsets) if isinstance(x, Excerpt) else unpickled(x)
            )
        ]
        for column in columns
    ]


def _for_each(function: Callable[[Any], Any], receipts: Iterable[Any]) -> dict[Any, Any]:
    found, damage = {}, []
    for receipt in dict.fromkeys(receipts):
        try:
            found[receipt] = function(receipt)
        except Damaged as error:
            damage.append(error)
    if damage:
        raise Damaged(str(damage[0]), frozenset().union(*(error.checksums for error in damage)))
    return found
