"""A table that the workers read, and what they make of each part: its own ids, and numbers."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline import Job, exact
from shoal.pipeline.io.tables import list_table, parse_table
from shoal.pipeline.io.tables.files import TableFile, Text
from shoal.pipeline.io.urls import local_path
from shoal.tasks.factors.data import columns
from shoal.tasks.factors.data.ids import numbered

#: Files that are smaller together are read sooner here than workers could start on them.
LARGE_BYTES = 32 << 20
#: Stands for the part in a worker's errors, until the driver says which it was.
PART = "The part"
_SAMPLE_BYTES = 1 << 20


class Parts(NamedTuple):
    """A table as a job of `Encoded` parts."""

    encoded: Job
    source: str = "The table"
    #: The user's, the item's and the value's column, if the parts are files.
    columns: list[Any] | None = None
    #: Whether the ids were read as text, and may yet all prove to be integers.
    is_text: bool = False
    #: If the first row was only guessed to be a header, this gives the table without one.
    headless: "Callable[[], Parts] | None" = None


class Counted(NamedTuple):
    """Distinct ids in ascending order, named after their column, and how many rows have each."""

    ids: pd.Index
    counts: np.ndarray

    @classmethod
    def joined(cls, several: Sequence["Counted"]) -> "Counted":
        if len(filled := [each for each in several if len(each.ids)]) < 2:
            return (filled or several)[0]
        first, *others = dict.fromkeys(each.ids.name for each in filled)
        if others:
            raise InputError(
                f"Some parts have their ids in column {first!r}, and others in {others[0]!r}. "
                "Give them the same columns."
            )
        pooled = pd.Series(exact.append([each.ids for each in filled], objects=True))
        codes, ids = numbered(pooled, "The table", is_text=False, is_whole=False)
        counts = np.bincount(codes, np.concatenate([each.counts for each in filled]), len(ids))
        return cls(ids, counts.astype(np.int64))

    def split(self, count: int) -> list["Counted"]:
        """Deal the ids to at most 256 pieces, each always to the same one."""
        hashes = pd.util.hash_array(self.ids.to_numpy(), categorize=False)
        owners = (hashes % np.uint64(count)).astype(np.uint8)
        ends = np.cumsum(np.bincount(owners, minlength=count))
        pieces = np.split(np.argsort(owners, kind="stable"), ends[:-1])
        return [Counted(self.ids[own], self.counts[own]) for own in pieces]


class Tally(NamedTuple):
    """What some parts hold."""

    users: Counted
    items: Counted
    #: Whether float32 holds every value.
    are_singles: bool

    @classmethod
    def joined(cls, several: Sequence["Tally"]) -> "Tally":
        users, items, are_singles = zip(*several, strict=True)
        return cls(Counted.joined(users), Counted.joined(items), all(are_singles))

    def split(self, count: int) -> list["Tally"]:
        sides = zip(self.users.split(count), self.items.split(count), strict=True)
        return [Tally(users, items, self.are_singles) for users, items in sides]


class Encoded(NamedTuple):
    """A part's rows, with each id as its position among the part's own."""

    tally: Tally
    users: np.ndarray
    items: np.ndarray
    #: None for a value of 1 in each row.
    values: np.ndarray | None


def parts_of(X: Any, named: list[Any] | None = None) -> Parts | None:
    """Return a job of tables, a Dask frame or large files as parts, and None for anything else."""
    named = named or [None] * 4
    if isinstance(X, Job):
        return Parts(_encoded(X.map, named))
    if is_a(X, "dask.dataframe", "DataFrame"):
        return Parts(_encoded(partial(pipeline.map_batches, data=X), named))
    return _of_files(X, named) if isinstance(X, str | os.PathLike) and _is_large(X) else None


def encode(frame: Any, *, named: list[Any]) -> Encoded:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{PART} must be a DataFrame, not a {type(frame).__name__}.")
    user, item, value, _ = columns.choose(frame, named, PART)
    above = frame.index.start if isinstance(frame.index, pd.RangeIndex) else 0
    (users, user_ids), (items, item_ids) = (
        numbered(frame[name], PART, is_text=False, above=above, is_whole=False)
        for name in (user, item)
    )
    values = None if value is None else _compact(frame[value], above)
    are_singles = values is None or values.dtype == np.float32
    counted = Counted(user_ids, np.bincount(users)), Counted(item_ids, np.bincount(items))
    return Encoded(Tally(*counted, are_singles), users, items, values)


def _compact(column: pd.Series, above: int) -> np.ndarray:
    values = columns.finite_numbers(column, PART, "value", above)
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
    return singles if np.array_equal(singles, values) else values


def _encoded(step: Callable[..., Job], named: list[Any]) -> Job:
    return step(encode, shared={"named": named}, name="factors_read").unsaved()


def _is_large(source: Any) -> bool:
    total = 0
    for file in list_table(source):
        with suppress(OSError, InputError):  # Reading it here will say what is wrong.
            path = local_path(file.url)
            total += os.path.getsize(path) if path else TableFile.at(file.url, None).size or 0
        if total >= LARGE_BYTES:
            return True
    return False


def _of_files(source: Any, named: list[Any], header: bool | None = None) -> Parts | None:
    """Choose the columns by the start of the first file, as if that were the whole table."""
    first = list_table(source)[0]
    file = TableFile.at(first.url, None)
    if file.format == "workbook":
        return None
    start = _start_of(file)

    def read(*, header: bool | None) -> pd.DataFrame:
        frame = parse_table(start, first.url, header=header)
        return frame.assign(**{key: cell for key, cell in first.keys if key not in frame})

    sample = read(header=False) if header is False else columns.read_frame(read, named)
    chosen = columns.choose(sample, named, str(source))[:3]
    is_text, wanted = file.format == "text", [name for name in chosen if name is not None]
    has_header = not is_text or list(sample.columns[:2]) != ["1", "2"]
    types = dict(zip(wanted, (str, str, np.float64), strict=False)) if is_text else None
    table = pipeline.read_table(source, columns=wanted, dtype=types, header=has_header)
    is_guess = is_text and has_header and not columns.names_a_header(named)
    headless: Any = partial(_of_files, source, named, False) if is_guess else None
    return Parts(_encoded(table.map, [*chosen, None]), str(source), chosen, is_text, headless)


def _start_of(file: TableFile) -> bytes:
    """Return a file's first rows, as a file of the same format."""
    if file.format == "parquet":
        import pyarrow as pa
        from pyarrow import parquet

        with file.open() as stored, pa.BufferOutputStream() as copy:
            parquet.write_table(parquet.read_schema(stored).empty_table(), copy)
            return bytes(copy.getvalue())
    with closing(Text(file)) as text:
        start = text.read(0, _SAMPLE_BYTES)
    if len(start) < _SAMPLE_BYTES:
        return start
    start = start[: max(start.rfind(b"\n"), start.rfind(b"\r")) + 1]
    if start.count(b'"') % 2 and (row := start.rfind(b"\n", 0, start.rfind(b'"'))) > 0:
        return start[: row + 1]  # That line end was inside quotes.
    return start
