"""`write_rows`: a job's results, streamed in order to a table."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline import Failure, Job, Run
from shoal.pipeline.errors import describe, item_error
from shoal.pipeline.exact.columns import as_column
from shoal.pipeline.exact.frames import level_values
from shoal.pipeline.exact.plain import by_name, has_labels
from shoal.pipeline.exact.rows import as_frame, named_cells, series_frame, tables_in
from shoal.pipeline.io.tables.write import table_writer
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.plan.nodes import map_behind


@dataclasses.dataclass(frozen=True)
class Written:
    """What `write_rows` returns.

    Attributes
    ----------
    rows : int
        How many were written.
    side_outputs : list
        In the rows' order. Those that were lists are joined into this one.
    failures : list of Failure
        With `skip_failures`, the items that have no row and no side outputs.
    """

    rows: int
    side_outputs: list[Any]
    failures: list[Failure]


def write_rows(
    results: Job | Iterable[Any],
    url: Url,
    *,
    columns: Sequence[str] | None = None,
    many: bool | None = None,
    side_outputs: bool = False,
    skip_failures: bool = False,
    storage_options: StorageOptions = None,
    **options: Any,
) -> Written:
    """Run a job and write its results as a table, in input order, whole or not at all.

    Parameters
    ----------
    results
        A job, a run or any iterable. Each result is a row: a dict, dataclass, named tuple, list,
        1-d array or single value. A DataFrame gives all its rows, with an index that is data.
    url
        Ends in .csv, .tsv or .jsonl, perhaps with .gz, .bz2 or .xz, or in .parquet.
    columns
        The columns' names and order. By default the first row's, if it has names.
    many
        Each result is any number of rows, such as a batch's. By default, so for batches.
    side_outputs
        Each result is a pair: the row, and something to return, such as paths that were written.
    skip_failures
        Leave out failed items, and return them. Otherwise a failure means no table.
    storage_options
        For the file system of `url`.
    **options
        Those of `Job.compute`.

    Returns
    -------
    Written
        With `rows`, a count, and the lists `side_outputs` and `failures`.

    Notes
    -----
    Rows wait in a temporary file until the end, so the table needs room for two copies. NaN is
    blank in CSV and null in JSON Lines, where infinity is 1e999. If rows have no names, CSV has no
    header and JSON Lines has arrays.
    """
    shape = _Shape(columns)
    if not isinstance(results, Job | Iterable | pa.Table) or isinstance(
        results, str | bytes | Mapping
    ):
        raise InputError(f"write_rows needs a job or an iterable, not {describe(results)}.")
    if options and not isinstance(results, Job):
        raise InputError(f"{min(options)} is an option for running a job, and this is not one.")
    last_map = map_behind(results._node) if isinstance(results, Job | Run) else None
    is_batched = bool(last_map and last_map.gives == "batches")
    many = is_batched if many is None else many
    if skip_failures:
        options.setdefault("errors", "collect")
    count, sides = 0, list[Any]()
    failures: list[Failure] = []
    empty = None  # A frame with no rows gives the columns, if nothing else does.
    with ExitStack() as stack:
        writer = stack.enter_context(table_writer(url, storage_options))
        if isinstance(results, Job):
            results = stack.enter_context(results.submit(**options))
        for index, result in enumerate(
            [results] if isinstance(results, pd.DataFrame | pa.Table) else results
        ):
            if isinstance(result, Failure):
                failures.append(result)
                continue
            try:
                given = _without_side(result, sides) if side_outputs else result
                given = _as_table(given) if many and is_batched else given
                if (frame := _as_frame(given, many, shape.names)) is not None:
                    if len(frame):
                        frame = shape.frame(frame)
                        writer.write_frame(shape.names, frame)
                    elif frame.shape[1]:
                        empty = frame
                    count += len(frame)
                    continue
                if many and (frame := _unnamed_frame(given, is_batched)) is not None:
                    shape.check_width(frame.shape[1])
                    writer.write_frame(
                        shape.names, frame.set_axis(shape.names or frame.columns, axis=1)
                    )
                    count += len(frame)
                    continue
                if many and is_batched and _is_columns(given):
                    given = _transposed(given)
                for row in _rows_in(given, many):
                    cells = shape.cells(row)
                    writer.write(shape.names, cells)
                    count += 1
            except (TypeError, ValueError) as error:
                raise InputError(f"Cannot write result {index} to {url}: {error}") from error
        if failures and not skip_failures:
            lead = (
                f"{os.fspath(url)} was not written, as it would lack {len(failures)} failed items. "
                "skip_failures=True leaves them out. "
            )
            raise item_error(f"Item {failures[0].index}", failures, lead)
        if not count and empty is not None and set(shape.names or empty) == set(empty):
            empty = shape.frame(empty)
            writer.write_frame(shape.names, empty)
        writer.finish(shape.names)
    return Written(count, sides, failures)


def _without_side(result: Any, sides: list[Any]) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ValueError(f"it must be a pair of a row and side outputs, not {describe(result)}.")
    row, side = result
    sides.extend(side if isinstance(side, list) else [side])
    return row


def _as_table(batch: Any) -> Any:
    """Return a dict of columns as a frame, and a batch's or a group's one row in a list."""
    if isinstance(batch, Mapping):
        (table,) = tables_in([batch], are_batches=True)
        return table if isinstance(table, pd.DataFrame) else [batch]
    is_row = hasattr(batch, "_asdict") and not any(map(np.ndim, batch))
    return [batch] if is_row or dataclasses.is_dataclass(batch) or np.isscalar(batch) else batch


def _unnamed_frame(rows: Any, is_batched: bool) -> pd.DataFrame | None:
    """Return columns of numbers that have no names as a frame, which is written far faster."""
    are_fields = is_batched and type(rows) is tuple
    fields = rows if are_fields else [rows]
    if not all(_are_numbers(x) and x.ndim in ((1,) if are_fields else (1, 2)) for x in fields):
        return None
    if len(set(map(len, fields))) != 1 or not fields[0].size:
        return None
    return as_frame(
        [tuple(map(np.asarray, fields)) if are_fields else np.asarray(rows)], are_batches=True
    )


def _are_numbers(values: Any) -> bool:
    is_plain = type(values) in (np.ndarray, pd.Series) and isinstance(values.dtype, np.dtype)
    return (
        is_plain and values.dtype.kind in "biuf" and values.dtype not in (np.float16, np.longdouble)
    )


def _as_frame(result: Any, many: bool, wanted: list[str] | None) -> pd.DataFrame | None:
    """Return a frame, or many rows with labels, with the labels and text for names."""
    if isinstance(result, pa.Table | pa.RecordBatch) or _is_record_array(result):
        result = as_frame([result], are_batches=True)
    if many and isinstance(result, pd.Series) and has_labels(result.index):
        if wanted is not None and len(wanted) == 1:
            return None
        result = series_frame(result)
    if not isinstance(result, pd.DataFrame):
        return None
    names = result.columns
    if names.inferred_type == "string" and names.is_unique and not has_labels(result.index):
        return result
    columns = {name: column.reset_index(drop=True) for name, column in by_name(result).items()}
    return pd.DataFrame(
        _labels(result.index, columns, wanted) | columns, range(len(result)), copy=False
    )


def _is_record_array(result: Any) -> bool:
    if not (type(result) is np.ndarray and result.ndim == 1 and (names := result.dtype.names)):
        return False
    return all(_are_numbers(result[name]) and result[name].ndim == 1 for name in names)


def _labels(index: pd.Index, columns: dict[str, Any], wanted: list[str] | None) -> dict[str, Any]:
    """Return the levels of an index that are data, and that no column repeats."""
    labels = {}
    for number, given in enumerate(index.names):
        level = level_values(index, number)
        name = str(given) if given is not None else f"level_{number}" if number else "index"
        if given is None and not (has_labels(level) and name in (wanted or [name])):
            continue
        if name not in columns:
            labels[name] = as_column(level)
        elif not as_column(level).astype(object).equals(columns[name].astype(object)):
            raise ValueError(f"its index and its column {name!r} differ. Rename or drop one.")
    return labels


def _is_columns(result: Any) -> bool:
    """Tell a tuple of columns, which `map_batches` would join field by field."""
    return isinstance(result, tuple) and all(isinstance(x, np.ndarray | pd.Series) for x in result)


def _transposed(fields: tuple[Any, ...]) -> Iterator[Any]:
    if len(set(map(len, fields))) > 1:
        raise ValueError("its fields have different numbers of rows.")
    return map(getattr(fields, "_make", tuple), zip(*fields, strict=True))


def _rows_in(result: Any, many: bool) -> Iterator[Any]:
    if not (many or (isinstance(result, np.ndarray) and result.ndim and result.dtype.names)):
        yield result
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping):
        yield from result
    else:
        raise ValueError(f"with many=True it must be a list of rows, not {describe(result)}.")


class _Shape:
    """The columns that every row must have."""

    def __init__(self, columns: Sequence[str] | None) -> None:
        self.names = None if columns is None else [str(name) for name in columns]
        self._width = None if self.names is None else len(self.names)
        if isinstance(columns, str) or self._width == 0 or self._has_repeats():
            raise InputError(f"columns must be a list of different names, not {columns!r:.80}.")

    def cells(self, row: Any) -> list[Any]:
        if (named := named_cells(row)) is not None:
            cells = self._in_order(by_name(named))
        elif getattr(row, "ndim", 0) > 1:
            raise ValueError(
                f"it has shape {row.shape}. Flatten it for one row, or pass many=True for several."
            )
        else:
            row = row[()] if isinstance(row, np.ndarray) and not row.ndim else row
            if isinstance(row, np.ndarray) and row.dtype in (np.int64, np.float64):
                row = row.tolist()  # Quicker, and Python's own types are the same.
            cells = list(row) if isinstance(row, list | tuple | range | np.ndarray) else [row]
        self.check_width(len(cells))
        return cells

    def check_width(self, width: int) -> None:
        self._width = width if self._width is None else self._width
        if not width:
            raise ValueError("it has no values. For results that may have no rows, pass many=True.")
        if width != self._width:
            raise ValueError(f"it has {width} values, and the table {self._width} columns.")

    def frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        order = self._in_order({name: n for n, name in enumerate(frame.columns.tolist())})
        if not order:
            raise ValueError("it has no columns.")
        return frame if order == sorted(order) else frame.iloc[:, order]

    def _has_repeats(self) -> bool:
        return self.names is not None and len(set(self.names)) < len(self.names)

    def _in_order(self, named: dict[str, Any]) -> list[Any]:
        if self._width is None:
            self.names, self._width = list(named), len(named)
        if self.names is None:
            raise ValueError("it names its columns, and the rows before it did not.")
        if missing := [name for name in self.names if name not in named]:
            raise ValueError(f"it lacks the column {missing[0]!r}.")
        if len(named) > len(self.names):
            extra = next(name for name in named if name not in self.names)
            raise ValueError(f"it has a column {extra!r}, which the table does not.")
        return [named[name] for name in self.names]
