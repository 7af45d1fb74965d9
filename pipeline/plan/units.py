"""A stage's units, by position: items, a stream of items, or batches of rows."""

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from itertools import islice, repeat
from time import monotonic
from typing import Any

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.errors import Failure, describe
from shoal.pipeline.plan.balance import checked_costs
from shoal.pipeline.plan.nodes import Batching, Map
from shoal.pipeline.serialize.memmaps import writable_map_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.worker.copying.common_parts import as_yielded, without_common_generator
from shoal.pipeline.worker.copying.copies import are_immutable
from shoal.pipeline.worker.functions import Safeguards
from shoal.pipeline.worker.verbs import DROPPED

_BATCHES = 64
_MOST_ROWS = 1 << 17
_MOST_NAMES, _LONGEST_NAME = 1 << 14, 1024


class Once:
    """An iterator, which only one run can draw from, unless it was listed first."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator: Iterator[Any] | None = iterator
        self._listed: list[Any] | None = None
        self.is_constant = isinstance(iterator, repeat)

    def __iter__(self) -> Iterator[Any]:
        if self._listed is not None:
            return iter(self._listed)
        iterator, self._iterator = self._iterator, None
        if iterator is None:
            raise InputError(
                "This job's items came from a generator, which an earlier run has used up. "
                "Build the job again, or give it a list."
            )
        return iterator

    def keep(self, items: list[Any]) -> None:
        self._listed = items


def as_column(items: Any) -> Any:
    """Return one iterable of `map` as a sequence where that costs no work, else as an iterable."""
    if isinstance(items, Iterator):
        return Once(items)
    if type(items) in (tuple, range) or (is_a(items, "numpy", "ndarray") and items.ndim):
        return items
    if isinstance(items, list | deque | Set | Mapping | type({}.values())):
        return list(items)
    if is_a(items, "pandas", "Series", "Index", "DataFrame"):
        return list(items)
    if isinstance(items, Iterable) or (isinstance(items, Sized) and hasattr(items, "__getitem__")):
        return items
    raise InputError(f"The items must be iterable, not {describe(items)}.")


def is_sequence(column: Any) -> bool:
    return isinstance(column, Sequence) or is_a(column, "numpy", "ndarray")


class Units:
    """Units that can be had by position."""

    #: How many units there are, once that is known.
    length: int | None = None
    #: What ended a generator behind them, if it raised.
    error: BaseException | None = None
    #: The dimension along which batches are cut, or the `Grid` of tiles.
    dim: Any = None

    @property
    def expected(self) -> int | None:
        """How many there should be. None if they may never end."""
        return self.length

    def items(self, positions: Sequence[int]) -> Any:
        """Return units as something that can be sliced, iterated and pickled."""
        raise TypeError(f"{type(self).__name__} units exist only inside tasks.")

    def item(self, position: int) -> Any:
        return self.items([position])[0]

    def each(self, positions: Sequence[int]) -> Iterable[Any]:
        """Return units one at a time, where all at once might be too large."""
        return map(self.item, positions)

    def label(self, position: int) -> Any:
        """Return what to show of a unit."""
        return self.item(position)

    def culprit(self, position: int) -> Any:
        """Return a unit that has failed, or a description if it is too large to fetch."""
        return self.item(position)

    def source_of(self, position: int) -> Any:
        """Return the first item behind a unit, such as a file, also once the unit is done."""
        return None

    def failures(self, positions: Sequence[int]) -> dict[int, Failure]:
        """Return the units that are, or hold, an earlier stage's failure."""
        return {}

    def release(self, positions: Sequence[int]) -> None:
        """Hear that these units are done."""

    def snapshot(self, positions: Sequence[int]) -> tuple[Any, int]:
        """Return what `restore` needs once these units are released, and its size."""
        return None, 0

    def restore(self, positions: Sequence[int], snapshot: Any) -> None:
        """Have some of a snapshot's units again, because their results were lost."""

    def costs(self, stage: Map, positions: Sequence[int]) -> list[float] | None:
        if stage.cost is None:
            return None
        if callable(stage.cost):
            return [_cost_of(stage, self.item(position), position) for position in positions]
        count = max(self.length or 0, positions[-1] + 1 if positions else 0)
        check_cost_count(stage.cost, count, may_be_more=self.length is None)
        return [stage.cost[position] for position in positions]


def _cost_of(stage: Map, item: Any, position: int) -> float:
    assert callable(stage.cost)
    if item is DROPPED:
        return 0.0
    try:
        cost = float(stage.cost(*item) if stage.functions.spread else stage.cost(item))
    except Exception as error:
        what = f"{stage.unit} {position} ({describe(item)})"
        raise InputError(f"The cost of {what} could not be found: {error}") from error
    if not 0 <= cost < float("inf"):
        raise InputError(f"The cost of item {position} must be finite and at least 0, not {cost}.")
    return cost


def check_cost_count(costs: Sized, count: int, may_be_more: bool = False) -> None:
    if len(costs) < count or (len(costs) > count and not may_be_more):
        raise InputError(f"cost has {len(costs):,} values for {count:,} items. Give one for each.")


class Items(Units):
    """Sequences, zipped if there are several."""

    length: int

    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = columns
        self.length = min(map(len, columns))

    def items(self, positions: Sequence[int]) -> Any:
        picked = [pick(column, positions) for column in self._columns]
        return picked[0] if len(picked) == 1 else list(zip(*picked, strict=True))

    def each(self, positions: Sequence[int]) -> Iterable[Any]:
        has_arrays = any(is_a(column, "numpy", "ndarray") for column in self._columns)
        return super().each(positions) if has_arrays else self.items(positions)

    def source_of(self, position: int) -> Any:
        return self.item(position)

    def failures(self, positions: Sequence[int]) -> dict[int, Failure]:
        pairs = (zip(positions, pick(x, positions), strict=True) for x in self._columns)
        return {n: value for pair in pairs for n, value in pair if isinstance(value, Failure)}


def pick(column: Any, positions: Sequence[int]) -> Any:
    is_array = is_a(column, "numpy", "ndarray")
    if isinstance(positions, range) and (is_array or type(column) in (list, tuple, range)):
        return off_the_file(column[positions.start : positions.stop])
    return off_the_file(column[list(positions)]) if is_array else [column[n] for n in positions]


def off_the_file(rows: Any) -> Any:
    """Rows that we cut from a writable `numpy.memmap` are the function's own, like any others."""
    return rows if writable_map_of(rows) is None else rows.copy()


class StreamedItems(Units):
    """Items drawn from iterators as they are wanted, and held until they are done."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = columns
        self._iterator: Iterator[Any] | None = None
        self._held: dict[int, Any] = {}
        self.drawn = 0
        #: An item is copied as it is drawn, since a generator may change it and yield it again.
        self.safeguards = Safeguards(copies=True, own_draws=True)
        #: Whether an item that could change is done before the next is drawn.
        self.in_turn = False
        self._awaited = -1
        #: If this is set, the latest items that may name files stay here once they are done.
        self.names: dict[int, Any] | None = None
        sized = all(isinstance(column, Sized) for column in columns)
        self._expected: int | None = min(map(len, columns)) if sized else None

    @property
    def expected(self) -> int | None:
        return self._expected

    @property
    def must_wait(self) -> bool:
        return self._awaited in self._held

    def draw(self, count: int, seconds: float = float("inf")) -> None:
        """Draw up to `count` more items. Another thread may use each as soon as it is drawn."""
        start, deadline = self.drawn, monotonic() + seconds
        try:
            if self._iterator is None:
                columns = [self._as_yielded(column) for column in self._columns]
                self._iterator = (
                    iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=False)
                )
            held, in_turn, clock = self._held, self.in_turn, monotonic  # Locals are quicker.
            for position, item in enumerate(islice(self._iterator, count), start):
                held[position] = item
                self.drawn = position + 1
                if in_turn and not are_immutable([item]):
                    self._awaited = position
                    return
                if clock() > deadline:
                    return
        except Exception as error:
            self.error = error
        if self.drawn < start + count:
            self.length = self.drawn

    def _as_yielded(self, column: Any) -> Iterator[Any]:
        items = without_common_generator(column) if self.safeguards.own_draws else column
        is_fixed = isinstance(column, Sequence) or getattr(column, "is_constant", False)
        return as_yielded(items) if self.safeguards.copies and not is_fixed else iter(items)

    def listed(self) -> Items:
        """Draw every item, for a graph that is built in advance."""
        self.draw(sys.maxsize)
        if self.error:
            raise self.error
        items = list(self._held.values())
        if len(self._columns) == 1:
            columns = [items]
        else:
            columns = [[item[n] for item in items] for n in range(len(self._columns))]
        for original, column in zip(self._columns, columns, strict=True):
            if isinstance(original, Once):
                original.keep(column)
        return Items(columns)

    def items(self, positions: Sequence[int]) -> Any:
        return list(map(self._held.__getitem__, positions))

    each = items

    def failures(self, positions: Sequence[int]) -> dict[int, Failure]:
        is_zipped = len(self._columns) > 1
        held = ((n, self._held[n] if is_zipped else [self._held[n]]) for n in positions)
        return {n: value for n, item in held for value in item if isinstance(value, Failure)}

    def source_of(self, position: int) -> Any:
        return self._held.get(position, (self.names or {}).get(position))

    def release(self, positions: Sequence[int]) -> None:
        items = list(map(self._held.pop, positions))
        if self.names is not None and items and isinstance(items[0], str | os.PathLike):
            pairs = zip(positions, items, strict=True)
            self.names.update(pair for pair in pairs if sys.getsizeof(pair[1]) < _LONGEST_NAME)
            if len(self.names) > 2 * _MOST_NAMES:
                self.names = dict(list(self.names.items())[-_MOST_NAMES:])

    def snapshot(self, positions: Sequence[int]) -> tuple[Any, int]:
        items = self.items(positions)
        return (positions, items), size_of(items)

    def restore(self, positions: Sequence[int], snapshot: Any) -> None:
        items = dict(zip(*snapshot, strict=True))
        self._held.update((position, items[position]) for position in positions)


class RowBatches(Units):
    """Row slices of data in memory. Their bounds depend on the data and `batch_size` alone."""

    length: int

    def __init__(self, data: Any, batching: Batching) -> None:
        self._data, self.dim = data, batch_dimension(data, batching.dim)
        if is_a(data, "scipy.sparse", "spmatrix", "sparray"):
            self._data = data.tocsr()
        self.rows = _count_rows(data, self.dim)
        # A power of two, so that a few more rows leave the bounds, and a checkpoint, as they were.
        default = min(1 << max(-(-self.rows // _BATCHES) - 1, 0).bit_length(), _MOST_ROWS)
        self._size = batching.size if isinstance(batching.size, int) else default
        # No rows still make one batch, so that the result has the function's type and shape.
        self.length = max(1, -(-self.rows // self._size))

    @property
    def row_counts(self) -> tuple[int, ...]:
        full = self.length - 1
        return (self._size,) * full + (self.rows - self._size * full,)

    def bounds(self, position: int) -> slice:
        return slice(position * self._size, min((position + 1) * self._size, self.rows))

    def items(self, positions: Sequence[int]) -> Any:
        if self.dim is not None:
            return [self._data.isel({self.dim: self.bounds(n)}) for n in positions]
        rows = getattr(self._data, "iloc", self._data)
        return [off_the_file(rows[self.bounds(position)]) for position in positions]

    def costs(self, stage: Map, positions: Sequence[int]) -> list[float] | None:
        if not isinstance(stage.cost, list):
            return super().costs(stage, positions)
        check_cost_count(stage.cost, self.rows)
        return checked_costs(sum(stage.cost[self.bounds(position)]) for position in positions)


def batch_dimension(data: Any, dim: Any) -> Any:
    """Return the dimension to cut an xarray object along, and None for other data."""
    if not is_a(data, "xarray", "DataArray", "Dataset"):
        if dim is not None:
            raise InputError(
                f"A name as dim is for xarray objects. A {type(data).__name__} is cut by rows, "
                "or if it is an array, along the axes whose numbers are given."
            )
        return None
    dims = list(data.sizes)
    if dim is None and dims and (len(dims) == 1 or is_a(data, "xarray", "DataArray")):
        return dims[0]
    if dim not in dims:
        raise InputError(f"dim must name the dimension to cut, one of {dims}, not {dim!r}.")
    return dim


def _count_rows(data: Any, dim: Any) -> int:
    if dim is not None:
        return int(data.sizes[dim])
    shape = getattr(data, "shape", None)
    if shape:
        return int(shape[0])
    if shape is None and isinstance(data, Sequence):
        return len(data)
    raise InputError(
        "map_batches needs a list, array, sparse matrix, or a pandas or xarray object, "
        f"not {describe(data)}. For other iterables, use map."
    )
