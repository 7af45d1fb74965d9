"""Putting a stage's results together: as a list, as one array or table, or as a reduction."""

import copy
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from shoal._errors import InputError
from shoal._imported import is_a, loaded_classes
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.plan.nodes import NO_INITIAL, Each, Gives, Stage
from shoal.pipeline.plan.tiles import Grid, Index
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.partitions import Partition
from shoal.pipeline.worker.reduction import tree_for
from shoal.pipeline.worker.verbs import DROPPED


class Piece(NamedTuple):
    """Results of some units: a value for each position, or a reduction's subtrees over them."""

    positions: Sequence[int]
    values: list[Any]
    nbytes: int = 0


class Combiner:
    """Takes pieces in any order, and gives the one result."""

    def __init__(self, stage: Stage, dim: Any = None, row_counts: Sequence[int] = ()) -> None:
        self._name, self._initial = stage.name, stage.initial
        self._gives, self._has_gaps = stage.gives, stage.has_gaps
        self._op, self._dim = stage.functions.op, dim
        self._tree = None if self._op is None else tree_for(self._op)
        self.takes_records = stage.gives == "records" and self._op is None
        self._pieces: list[Piece] = []
        self._rows = _RowsInPlace(row_counts) if len(row_counts) > 1 else None

    def add(self, piece: Piece) -> None:
        if self._tree is None:
            if self._rows:
                piece = piece._replace(values=[*map(self._rows.put, piece.positions, piece.values)])
            self._pieces.append(piece)
            return
        with single_threaded():
            self._tree.add(piece.values)

    def result(self) -> Any:
        if self._rows and not self._rows.missing:
            return self._rows.whole
        if self._tree is None:
            values = in_position_order(self._pieces)
            return joined(values, self._gives, self._has_gaps, self._dim, self._name)
        has_initial = not (type(self._initial) is tuple and self._initial == NO_INITIAL)
        with single_threaded():
            if (root := self._tree.root()) is not DROPPED:
                return self._op(copy.deepcopy(self._initial), root) if has_initial else root
        if has_initial:
            return self._initial
        raise InputError(f"{self._name!r} has no items to reduce. Give reduce an initial value.")


class _RowsInPlace:
    """Copies batches' arrays into one as they arrive, while each gives a row for a row.

    The result is then held once and not twice, and nothing is left to join at the end.
    """

    def __init__(self, row_counts: Sequence[int]) -> None:
        self._starts = [0, *accumulate(row_counts)]
        self.missing = len(row_counts)
        self.whole: Any = None
        self._given_up = False

    def put(self, position: int, value: Any) -> Any:
        """Return the value, or an equal view of the whole."""
        start, stop = self._starts[position : position + 2]
        if self._given_up or not self._fits(value, stop - start):
            self._given_up = True
            return value
        self.whole[start:stop] = value
        self.missing -= 1
        return self.whole[start:stop]

    def _fits(self, value: Any, rows: int) -> bool:
        if type(value) not in loaded_classes("numpy", "ndarray") or value.shape[:1] != (rows,):
            return False
        import numpy as np

        if not (value.flags.c_contiguous and value.dtype.isnative and value.dtype.kind in "biufc"):
            return False
        if self.whole is None:
            try:
                self.whole = np.empty((self._starts[-1], *value.shape[1:]), value.dtype)
            except MemoryError:  # The rows may have matched by chance.
                return False
        return value.dtype == self.whole.dtype and value.shape[1:] == self.whole.shape[1:]


def in_position_order(pieces: Iterable[Piece]) -> list[Any]:
    pieces = list(pieces)
    values: list[Any] = [None] * sum(len(piece.positions) for piece in pieces)
    for positions, part, _ in pieces:
        if isinstance(positions, range):
            values[positions.start : positions.stop] = part
        else:
            for position, value in zip(positions, part, strict=True):
                values[position] = value
    return values


def joined(values: list[Any], gives: Gives, has_gaps: bool, dim: Any, name: str) -> Any:
    """Return a stage's whole result, given each unit's."""
    if gives == "receipts":
        return values, dim
    if gives == "batches" and isinstance(dim, Grid):
        tiles = {dim.index(n): value for n, value in enumerate(values) if value is not DROPPED}
        return _tiled(tiles, dim, name) if tiles else []
    if has_gaps or gives == "records":
        values = flattened(values)
    return concatenate(values, dim, name) if gives == "batches" and values else values


def taken(node: Each, value: Any) -> Any:
    """Return what remains of a unit's result, once the driver has had it."""
    return value if node.fn is None else list(map(node.fn, flattened([value])))


def whole_of(node: Each, results: list[Any], dim: Any) -> Any:
    """Join what `taken` gave for each unit."""
    if node.fn is None:
        return joined(results, node.source.gives, node.source.has_gaps, dim, node.name)
    return [result for own in results for result in (own if isinstance(own, list) else [own])]


def flattened(values: Iterable[Any]) -> list[Any]:
    """Return units' results with records in place of partitions, and without the dropped."""
    kept = (value for value in values if value is not DROPPED)
    return [x for value in kept for x in (value.records if type(value) is Partition else [value])]


def concatenate(batches: list[Any], dim: Any, name: str) -> Any:
    """Join batches' results by rows. Results without rows, such as numbers, stay a list."""
    # A batch with no rows has no say, not even in whether the result is a list or an array.
    speaking = [n for n, batch in enumerate(batches) if not is_empty(batch)] or [0]
    first = batches[speaking[0]]
    form = _form_of(first)
    for number in speaking:
        if _form_of(batches[number]) is not form:
            raise InputError(
                f"The results of {name!r} cannot be joined: batch {speaking[0]} gave a "
                f"{type(first).__name__}, and batch {number} a {type(batches[number]).__name__}."
            )
    if form is None:
        return batches
    try:
        return _join([batches[number] for number in speaking], dim, name)
    except InputError:
        raise
    except (ValueError, KeyError) as error:
        reason = str(error).rstrip(".")
        if isinstance(error, exact.NoCommonType):
            reason = error.naming(lambda n: f"batch {speaking[n]}") + ". Give them one type"
        raise InputError(f"The results of {name!r} cannot be joined: {reason}.") from error


def _tiled(tiles: dict[Index, Any], grid: Grid, name: str) -> Any:
    """Join tiles' results. Those that have no dimensions to join along are joined as batches'."""
    from shoal.pipeline.plan.join_tiles import join_tiles

    (start, first), *_ = tiles.items()
    try:
        for index, tile in tiles.items():
            if _form_of(tile) is not _form_of(first) or _fields_of(tile) != _fields_of(first):
                raise ValueError(
                    f"{grid.name(start)} gave {describe(first)}, and {grid.name(index)} "
                    f"{describe(tile)}"
                )
        if is_a(first, "xarray", "DataArray", "Dataset") or (
            is_a(first, "numpy", "ndarray") and first.ndim
        ):
            return join_tiles(tiles, grid)
    except (ValueError, KeyError) as error:
        reason = str(error).rstrip(".")
        raise InputError(f"The results of {name!r} cannot be joined: {reason}.") from error
    if not isinstance(first, tuple | dict):
        return concatenate(list(tiles.values()), None, name)
    fields = {
        field: _tiled({index: tile[field] for index, tile in tiles.items()}, grid, name)
        for field in _fields_of(first)
    }
    return fields if isinstance(first, dict) else getattr(first, "_make", tuple)(fields.values())


def _fields_of(value: Any) -> Any:
    if isinstance(value, dict):
        return value.keys()
    return range(len(value) if isinstance(value, tuple) else 0)


def is_empty(result: Any) -> bool:
    """Tell whether a result is a list, array or table with no rows."""
    if isinstance(result, list):
        return not result
    if is_a(result, "xarray", "DataArray", "Dataset"):
        return False  # That depends on the dimension.
    return not isinstance(result, tuple | dict) and bool(_form_of(result)) and not result.shape[0]


def _form_of(value: Any) -> type | None:
    """Return what results must share to be joined, and None for one that has no rows."""
    if isinstance(value, list | tuple | dict):
        return type(value)
    if is_a(value, "numpy", "ndarray"):
        import numpy as np

        own = np.ndarray if isinstance(value, np.ma.MaskedArray | np.memmap) else type(value)
        return own if value.ndim else None
    forms = (
        *loaded_classes("pandas", "DataFrame", "Series", "Index"),
        *loaded_classes("xarray", "DataArray", "Dataset"),
        *loaded_classes("scipy.sparse", "spmatrix", "sparray"),
    )
    return next((form for form in forms if isinstance(value, form)), None)


def _join(batches: list[Any], dim: Any, name: str) -> Any:
    first = batches[0]
    if isinstance(first, list):
        return [value for batch in batches for value in batch]
    if isinstance(first, tuple):
        fields = [concatenate(list(x), dim, name) for x in zip(*batches, strict=True)]
        return getattr(first, "_make", tuple)(fields)
    if isinstance(first, dict):
        if any(batch.keys() != first.keys() for batch in batches):
            raise ValueError("their keys differ. To merge them, use reduce")
        return {key: concatenate([batch[key] for batch in batches], dim, name) for key in first}
    if is_a(first, "numpy", "ndarray"):
        return exact.concatenate(batches)
    if is_a(first, "pandas", "Index"):
        return exact.append(batches)
    if is_a(first, "pandas", "DataFrame", "Series"):
        return exact.concat(batches)
    if is_a(first, "xarray", "DataArray", "Dataset"):
        from shoal.pipeline.exact import labelled

        return labelled.concat(batches, next(iter(first.dims), "batch") if dim is None else dim)
    return exact.vstack(batches)
