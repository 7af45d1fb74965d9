"""A transform's input, cut into blocks that travel to the workers."""

import itertools
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.plan.zarr_sources import urls_behind
from shoal.pipeline.sinks.zarr.transform.schema import ROWS, nested

_PART_BYTES = 32 << 20

#: Its number, and then its samples or one `_Slice`. It is flat so that a checkpoint watches the
#: files that samples name.
Block = tuple[Any, ...]


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


class Samples:
    """Any iterable, the rows of an array or a DataFrame, or those of an xarray object."""

    def __init__(self, given: Any) -> None:
        self.sources = urls_behind(given)
        if _library(given) == "zarr" and hasattr(given, "shape"):
            import dask.array

            given = dask.array.from_zarr(given)
        if _library(given) == "dask" and hasattr(given, "chunks"):
            import xarray

            if given.dtype.kind in "iu":  # Told of a mask, xarray would make floats of them.
                given = type(given)(given.dask, given.name, given.chunks, given.dtype)
            given = xarray.DataArray(given)
        self._data = given
        self._dim = _row_dimension(given) if _library(given) == "xarray" else None
        self._is_lazy = self._dim is not None and given.__dask_graph__() is not None
        self._is_sliced = self._dim is not None or (
            isinstance(given, np.ndarray) or hasattr(given, "iloc")
        )
        if (
            (isinstance(given, str | bytes | Set | Mapping) and not self._is_sliced)
            or getattr(given, "ndim", 1) == 0
            or _library(given) in ("dask", "zarr")
            or not (isinstance(given, Iterable) or hasattr(given, "__getitem__"))
        ):
            raise InputError(
                f"The samples must be a list, an iterator, an array, a DataFrame or a dataset, not "
                f"{describe(given)}. For files use shoal.files, and for a store open_store."
            )
        if hasattr(given, "iloc") and given.ndim == 2 and not given.columns.is_unique:
            raise InputError("Two of the samples' columns have one name.")
        self._is_used_up = False

    @property
    def count(self) -> int | None:
        if self._dim is not None:
            return int(self._data.sizes[self._dim])
        return len(self._data) if hasattr(self._data, "__len__") else None

    @property
    def rows_read_together(self) -> int:
        """Rows in a chunk of the largest lazy variable, which is read whole or not at all."""
        if not self._is_lazy:
            return 1
        lazy = [x for x in _variables(self._data, self._dim).values() if x.chunks]
        return max(max(lazy, key=lambda x: x.nbytes).chunksizes[self._dim]) or 1 if lazy else 1

    def lazy_data(self) -> "LazyData | None":
        """Return what the blocks of a chunked dataset refer to, for sending once."""
        if not self._is_lazy:
            return None
        import cloudpickle

        unit = self.rows_read_together
        unit_bytes = unit * self._data.nbytes // max(self.count or 0, 1)
        step = unit * max(1, _PART_BYTES // max(unit_bytes, 1))
        return LazyData(cloudpickle.dumps(self._data), step)

    def blocks(self, rows: int) -> Iterable[Block]:
        if self._is_sliced:
            starts = enumerate(range(0, self.count or 0, rows))
            return [(number, self._slice(start, start + rows)) for number, start in starts]
        blocks = _LazyBlocks(self, rows)
        return list(blocks) if isinstance(self._data, Sequence) else blocks

    def _iter_blocks(self, rows: int) -> Iterator[Block]:
        if self._is_used_up:
            raise InputError("The samples came from an iterator, which an earlier run has used up.")
        self._is_used_up = isinstance(self._data, Iterator)
        samples = iter(self._data)
        for number in itertools.count():
            if not (batch := tuple(itertools.islice(samples, rows))):
                return
            yield number, *batch

    def _slice(self, start: int, stop: int) -> "_Slice":
        stop = min(stop, self.count or 0)
        if self._is_lazy:
            return _Slice(start, stop, self._dim, None)
        if self._dim is not None:
            return _Slice(start, stop, self._dim, self._data.isel({self._dim: slice(start, stop)}))
        return _Slice(start, stop, None, getattr(self._data, "iloc", self._data)[start:stop])


@dataclass(frozen=True)
class _LazyBlocks:
    """Blocks that each run reads anew from the samples, as it needs them."""

    samples: Samples
    rows: int

    def __iter__(self) -> Iterator[Block]:
        return self.samples._iter_blocks(self.rows)


@dataclass
class LazyData:
    """A chunked dataset, pickled so that the builder neither computes nor digests its values."""

    content: bytes
    #: Rows to read at a time.
    step: int

    @cached_property
    def data(self) -> Any:
        return pickle.loads(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyData, (self.content, self.step)


@dataclass(frozen=True, repr=False)
class _Slice:
    start: int
    stop: int
    dim: Any
    #: None for a part of the `LazyData`.
    data: Any

    def __repr__(self) -> str:
        return f"samples {self.start} to {self.stop - 1}"


def parts_of(block: Block, lazy: LazyData | None) -> Iterator[Sequence[Any]]:
    """Yield a block's samples, in lists that fit in memory."""
    piece = block[1]
    if not isinstance(piece, _Slice):
        yield block[1:]
    elif lazy is not None:
        cuts = range(piece.start - piece.start % lazy.step + lazy.step, piece.stop, lazy.step)
        for start, stop in itertools.pairwise([piece.start, *cuts, piece.stop]):
            part = lazy.data.isel({piece.dim: slice(start, stop)})
            is_dataset = hasattr(part, "data_vars")
            yield _rows_of(part.compute(scheduler="sync") if is_dataset else part, piece.dim)
    elif piece.dim is not None:
        yield _rows_of(piece.data, piece.dim)
    elif isinstance(piece.data, np.ndarray):
        yield list(exact.array(piece.data).copy("K"))  # The function may write to its sample.
    else:
        yield piece.data.to_dict("records") if piece.data.ndim == 2 else piece.data.tolist()


def _variables(data: Any, dim: Any) -> dict[Any, Any]:
    if not hasattr(data, "data_vars"):
        return {None: data.variable}
    return {name: x for name, x in data.variables.items() if dim in x.dims}


def _rows_of(data: Any, dim: Any) -> list[Any]:
    columns = {n: _values(x.transpose(dim, ...)) for n, x in _variables(data, dim).items()}
    if None in columns:
        return list(columns[None])
    return [
        nested(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    ]


def _values(variable: Any) -> np.ndarray:
    """Return a copy. xarray's `values` makes floats of integers that are masked or nullable."""
    if variable.chunks is not None:
        values = variable.data.compute(scheduler="sync")
    else:
        values = variable.data if variable.dtype.kind in "iu" else variable.values
    return exact.array(values, objects=True).copy("K")


def _row_dimension(data: Any) -> Any:
    if ROWS in data.dims:
        return ROWS
    arrays = data.data_vars.values() if hasattr(data, "data_vars") else [data]
    firsts = {array.dims[0] for array in arrays if array.dims}
    if len(firsts) != 1:
        raise InputError(
            f"The samples' variables must begin with one dimension, or have one named {ROWS!r}. "
            f"Their dimensions are {list(data.dims)}."
        )
    return firsts.pop()
