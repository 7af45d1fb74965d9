"""`group_by` for the rows of tables, by some of their columns.

Nothing is converted until a bucket is merged. Every chunk then has a say in its types, which so
depend neither on the chunks nor on what else is in the bucket.
"""

import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.exact.frames import level_values
from shoal.pipeline.exact.kinds import by_kind, examples_of, joined
from shoal.pipeline.exact.plain import has_labels
from shoal.pipeline.worker.copying.copies import are_immutable, copy_of
from shoal.pipeline.worker.group_keys import checked_key, hashes_of, mixed
from shoal.pipeline.worker.hash_ranges import (
    Largest,
    commonest,
    places_by_bucket,
    places_within,
    slice_bounds,
)


class Bucket(NamedTuple):
    """Some of a chunk's rows, in a frame for each kind of table that it had."""

    frames: list[pd.DataFrame]
    #: If there are several, where each one's rows were in the chunk.
    numbers: list[np.ndarray]
    #: Rows of each kind, pickled, that stand for all the chunk's in a join.
    examples: bytes

    def at(self, places: Sequence[np.ndarray]) -> "Bucket":
        frames, numbers = list(map(_taken, self.frames, places)), self.numbers
        if len(frames) > 1:
            numbers = list(map(np.take, numbers, places))
        return Bucket(frames, numbers, self.examples)

    def order(self) -> np.ndarray:
        if len(self.frames) == 1:
            return np.arange(len(self.frames[0]))
        return np.argsort(np.concatenate(self.numbers))


class Groups(Sequence[tuple[Any, pd.DataFrame]]):
    """Groups as runs of one frame's rows, which is far quicker to store than a frame for each."""

    def __init__(self, keys: list[Any], rows: pd.DataFrame, bounds: list[int]) -> None:
        self._keys, self._rows, self._bounds = keys, rows, bounds

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[number] for number in range(len(self))[place]]
        key, start, stop = self._keys[place], self._bounds[place], self._bounds[place + 1]
        group = self._rows.iloc[start:stop]
        if not self._has_labels:
            group.index = pd.RangeIndex.from_range(range(stop - start))
        return key, copy_of(group) if self._has_mutable_cells else group

    @cached_property
    def _has_labels(self) -> bool:
        return has_labels(self._rows.index)

    @cached_property
    def _has_mutable_cells(self) -> bool:
        """Other groups may have the same objects."""
        return not all(
            are_immutable(x.tolist()) for _, x in self._rows.items() if x.dtype == object
        )


def check_columns(table: Any, by: Any) -> None:
    for name in _names(by):
        if name in table.columns and table[name].ndim > 1:
            raise InputError(f"Cannot group by {name!r}, since several columns have that name.")
        if name not in table.columns and name not in getattr(table.index, "names", ()):
            raise InputError(
                f"There is no column {name!r} to group by, only {describe(list(table.columns))}."
            )


def scattered(tables: list[Any], by: Any, count: int) -> tuple[list[Any], Largest | None]:
    for table in tables:
        if not isinstance(table, pd.DataFrame):
            raise InputError(
                f"Only DataFrames can be grouped by the column {by!r}, not {describe(table)}. "
                "For other values, give group_by a function."
            )
    if not (tables := [table for table in tables if len(table)]):
        return [], None
    for table in tables:
        check_columns(table, by)
    kinds, numbers = by_kind(tables)
    frames = list(map(joined, kinds))
    hashes = [_hashes(frame, by) for frame in frames]
    examples = pickle.dumps(list(map(examples_of, frames)), 5)
    sources = np.repeat(numbers, list(map(len, tables))) if len(kinds) > 1 else np.zeros(0)
    whole = Bucket(frames, [np.flatnonzero(sources == n) for n in range(len(kinds))], examples)
    shares = zip(*(places_by_bucket(own, count) for own in hashes), strict=True)
    most = max(range(len(frames)), key=lambda n: len(frames[n]))
    place, records = commonest(hashes[most])
    (key,) = _Keys(frames[most].iloc[[place]], by).at([0])
    largest = Largest(int(hashes[most][place]), describe(key), records)
    return list(map(whole.at, shares)), largest


def selected(bucket: Bucket, by: Any, hashes: range) -> Bucket:
    return bucket.at([places_within(_hashes(x, by), hashes) for x in bucket.frames])


def merged(buckets: list[Bucket], by: Any) -> Iterator[Groups]:
    if not any(len(frame) for bucket in buckets for frame in bucket.frames):
        return
    rows, places = _joined(buckets)
    keys = _Keys(rows, by)
    codes, count = keys.codes(places)
    firsts = np.empty(count, np.intp)
    firsts[codes[::-1]] = places[::-1]
    order = np.argsort(keys.hashes(firsts), kind="stable")
    ranks = np.argsort(order).astype(np.min_scalar_type(count))[codes]
    places, sizes = places[np.argsort(ranks, kind="stable")], np.bincount(ranks)
    bounds, names = np.cumsum([0, *sizes]), keys.at(firsts[order])
    each = rows.memory_usage().sum() / len(rows)
    for start, stop in slice_bounds(sizes * each):
        own = _taken(rows, places[bounds[start] : bounds[stop]])
        yield Groups(names[start:stop], own, (bounds[start : stop + 1] - bounds[start]).tolist())


def _names(by: Any) -> list[Any]:
    return by if isinstance(by, list) else [by]


def _joined(buckets: list[Bucket]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return one frame, and the places in it of the buckets' rows in input order."""
    frames = [frame for bucket in buckets for frame in bucket.frames]
    if len(by_kind(frames)[0]) == 1:
        return (rows := joined([frame for frame in frames if len(frame)])), np.arange(len(rows))
    if len({has_labels(frame.index) for frame in frames}) > 1:
        raise InputError(
            "Some of the batches to be grouped have labels in their index, and others only number "
            "their rows. Use reset_index()."
        )
    examples = [frame for bucket in buckets for frame in pickle.loads(bucket.examples)]
    try:
        rows = exact.concat(examples + frames, ignore_index=not has_labels(frames[0].index))
    except ValueError as error:
        raise InputError(f"The batches to be grouped cannot be joined: {error}.") from error
    places, start = [], sum(map(len, examples))
    for bucket in buckets:
        places.append(start + bucket.order())
        start += len(places[-1])
    return rows, np.concatenate(places)


def _hashes(rows: pd.DataFrame, by: Any) -> np.ndarray:
    """Python's hash of a count or an id is the number itself, so those need no factorizing."""
    column = None if isinstance(by, list) else rows.get(by)
    if column is not None and isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        numbers = column.to_numpy()
        if len(numbers) and numbers.min() >= 0 and numbers.max() < sys.hash_info.modulus:
            return mixed(numbers.astype(np.uint64))
    return _Keys(rows, by).hashes()


def _taken(rows: pd.DataFrame, places: np.ndarray) -> pd.DataFrame:
    """Row numbers are left behind, so that a group is the same wherever its rows stood."""
    taken = rows.take(places)
    if not has_labels(taken.index):
        taken.index = pd.RangeIndex(len(taken))
    return taken


class _Keys:
    """For each key column, its distinct values and each row's code. Missing values are the last."""

    def __init__(self, rows: pd.DataFrame, by: Any) -> None:
        self._is_tuple = isinstance(by, list)
        self._columns = [_factorized(rows, name) for name in _names(by)]

    def at(self, places: Any) -> list[Any]:
        each = [[values[n] for n in codes[places].tolist()] for codes, values in self._columns]
        return list(zip(*each, strict=True)) if self._is_tuple else each[0]

    def hashes(self, places: Any = slice(None)) -> np.ndarray:
        first, *others = [
            np.concatenate([hashes_of(values[:-1]), hashes_of([None])])[codes[places]]
            for codes, values in self._columns
        ]
        for other in others:
            first = mixed(first << np.uint64(32) | other)
        return first

    def codes(self, places: np.ndarray) -> tuple[np.ndarray, int]:
        """Number the groups as they first appear, and count them."""
        found = np.zeros(len(places), np.int64)
        for codes, values in self._columns:
            found, distinct = pd.factorize(found * len(values) + codes[places] % len(values))
        return found, len(distinct)


def _factorized(rows: pd.DataFrame, name: Any) -> tuple[np.ndarray, list[Any]]:
    if name in rows.columns:
        column = rows[name]
    else:
        column = level_values(rows.index, rows.index.names.index(name))
    try:
        # pandas tells True from 1, and does not look inside tuples. Its own floats have two gaps.
        is_nullable_float = column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype)
        if column.dtype == object or is_nullable_float:
            numbers: dict[Any, int] = {}
            keys = map(checked_key, column.tolist())
            codes = [-1 if x is None else numbers.setdefault(x, len(numbers)) for x in keys]
            return np.array(codes, np.intp), [*numbers, None]
        found, values = pd.factorize(column)
    except (TypeError, NotImplementedError, AttributeError) as error:
        raise InputError(f"Cannot group by the column {name!r}: {error}") from error
    return found, [*values.tolist(), None]
