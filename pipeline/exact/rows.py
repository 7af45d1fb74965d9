"""A job's results as tables, whether they are frames, arrays or one row each."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal.pipeline.errors import Failure, describe
from shoal.pipeline.exact.columns import nullable
from shoal.pipeline.exact.frames import concat, index, series

#: The name of a column that came without one.
VALUE = "value"
_ARRAYS = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_COLUMNS = (list, *_ARRAYS)


class Rows(dict[Any, list[Any]]):
    """Python values by column, with None where a row lacks one."""


Table: TypeAlias = pd.DataFrame | pa.Table | Rows


def tables_in(results: Iterable[Any], *, are_batches: bool) -> Iterator[Table]:
    """Yield the results' rows in order, or raise `ValueError`. Consecutive rows are one table."""
    pieces = chain.from_iterable(map(_in_batch, results)) if are_batches else map(_piece, results)
    for are_rows, run in groupby(pieces, lambda piece: type(piece) is dict):
        if are_rows:
            rows = list(run)
            names = dict.fromkeys(chain.from_iterable(rows))
            yield Rows({name: [row.get(name) for row in rows] for name in names})
        else:
            yield from run


def as_frame(results: Iterable[Any], *, are_batches: bool) -> pd.DataFrame:
    """Join the results' rows, or raise `ValueError`."""
    tables = tables_in(results, are_batches=are_batches)
    frames = [_as_pandas(table) for table in tables] or [pd.DataFrame()]
    return frames[0] if len(frames) == 1 else concat(frames)


def named_cells(row: Any) -> Any:
    """Return a row as a mapping or a Series, or None if it does not name its columns."""
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    row = row._asdict() if hasattr(row, "_asdict") else row
    if isinstance(row, np.void | np.ma.mvoid) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    return row if isinstance(row, Mapping | pd.Series) else None


def series_frame(column: pd.Series) -> pd.DataFrame:
    """After `groupby`, a Series may have the name of its own index."""
    is_nameless = column.name is None or column.name in column.index.names
    return column.to_frame(VALUE if is_nameless else column.name)


def _as_pandas(table: Table) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, Rows):
        frame = pd.DataFrame(dict(enumerate(map(_typed, table.values()))), copy=False)
        return frame.set_axis(index(table), axis="columns")
    return table.to_pandas(integer_object_nulls=True)  # As floats, long ones would be rounded.


def _piece(result: Any) -> Any:
    """Return an item or a record as a table, or as a dict for one row."""
    if (type(result) is dict and result) or isinstance(result, pd.DataFrame | pa.Table):
        return result
    if isinstance(result, pa.RecordBatch):
        return pa.Table.from_batches([result])
    if isinstance(result, np.ndarray) and (result.ndim > 1 or (result.ndim and result.dtype.names)):
        return _array_frame(result)
    if isinstance(result, pd.Series) and result.index.inferred_type != "string":
        return series_frame(result)
    if isinstance(result, Failure):
        raise ValueError(f"it has a failure among its rows: {result!r}")
    if result is None or isinstance(result, list):
        advice = "Leave it out with filter" if result is None else "flat_map gives a list's rows"
        raise ValueError(f"{describe(result)} is neither a row nor a table. {advice}")
    if (named := named_cells(result)) is None:
        is_several = isinstance(result, tuple) or (
            isinstance(result, np.ndarray) and result.ndim > 0
        )
        named = {str(n): x for n, x in enumerate(result)} if is_several else {VALUE: result}
    if not (row := dict(named.items())) or len(row) < len(named):
        raise ValueError(f"the row {describe(result)} needs columns, with different names")
    return row


def _in_batch(batch: Any) -> Iterable[Any]:
    if isinstance(batch, pd.DataFrame):
        return [batch]
    if isinstance(batch, list):
        return ({VALUE: x} if x is None or type(x) is list else _piece(x) for x in batch)
    if isinstance(batch, pd.Series):
        return [series_frame(batch)]
    if isinstance(batch, _ARRAYS) and batch.ndim == 1 and not getattr(batch.dtype, "names", None):
        return [series_frame(_column(batch))]
    piece = _piece(batch)
    if type(piece) is dict and all(
        isinstance(x, _COLUMNS) and np.iterable(x) for x in piece.values()
    ):
        return [_frame_of(piece)]
    return [piece]


def _array_frame(array: np.ndarray) -> pd.DataFrame:
    if array.dtype.names and array.ndim == 1:
        return _frame_of({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise ValueError(f"an array of shape {array.shape} is no table. Flatten its rows")
    columns = (np.asarray(array) if isinstance(array, np.matrix) else array).T
    return _frame_of({str(number): column for number, column in enumerate(columns)})


def _frame_of(fields: dict[Any, Any]) -> pd.DataFrame:
    """Columns are matched by position. Labels are kept if all the Series have the same."""
    if len(set(map(len, fields.values()))) > 1:
        raise ValueError("its fields have different numbers of rows")
    frame = pd.DataFrame({name: _column(x) for name, x in fields.items()}, copy=False)
    labels = [x.index for x in fields.values() if isinstance(x, pd.Series)]
    if not all(own.equals(labels[0]) for own in labels):
        raise ValueError("its fields are Series with different labels. Make a DataFrame of them")
    return frame.set_axis(labels[0]) if labels else frame


def _column(values: Any) -> pd.Series:
    if isinstance(values, list) or values.ndim > 1:
        return _typed(list(values))
    if isinstance(values, np.ma.MaskedArray):
        column = _column(values.data)
        return column.astype(nullable(column.dtype)).mask(np.ma.getmaskarray(values))
    dtype = object if values.dtype == object else None
    return pd.Series(values, dtype=dtype, copy=False).reset_index(drop=True)


def _typed(cells: list[Any]) -> pd.Series:
    """pandas would make floats of integers with a gap."""
    present = [n for n, cell in enumerate(cells) if cell is not None]
    if len(present) in (0, len(cells)):
        return series(cells)
    column = series(cells[n] for n in present)
    if column.dtype == object:
        return series(cells)
    return column.astype(nullable(column.dtype)).set_axis(present).reindex(range(len(cells)))
