"""`group_by` for the rows of tables, by some of their columns.

A bucket starts with a spare copy of its chunk's first row. So all the chunks have a say in every
group's column types, which then do not depend on what else is in a bucket.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.exact.frames import level_values
from shoal.pipeline.exact.plain import has_labels
from shoal.pipeline.worker.group_keys import checked_key, hashes_of, mixed
from shoal.pipeline.worker.hash_ranges import (
    Largest,
    commonest,
    places_by_bucket,
    places_within,
    slice_bounds,
)


class Groups(Sequence[tuple[Any, pd.DataFrame]]):
    """Groups as runs of one frame's rows, which is far quicker to store than a frame for each."""

    def __init__(self, keys: list[Any], rows: pd.DataFrame, bounds: list[int]) -> None:
        self._keys, self._rows, self._bounds = keys, rows, bounds

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[number] for number in range(len(self))[place]]
        key, group = self._keys[place], self._rows.iloc[slice(*self._bounds[place : place + 2])]
        if isinstance(group.index, pd.RangeIndex) and group.index.name is None:
            group.index = pd.RangeIndex(len(group))
        return key, group


def check_columns(table: Any, by: Any) -> None:
    for name in _names(by):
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
    rows = _joined(tables)
    keys = _Keys(rows, by)
    hashes = keys.hashes()
    buckets = [_with_spare_row(rows, places) for places in places_by_bucket(hashes, count)]
    place, records = commonest(hashes)
    return buckets, Largest(int(hashes[place]), describe(keys.at([place])[0]), records)


def selected(bucket: pd.DataFrame, by: Any, hashes: range) -> pd.DataFrame:
    return _with_spare_row(bucket, 1 + places_within(_Keys(bucket, by).hashes()[1:], hashes))


def merged(buckets: list[pd.DataFrame], by: Any) -> Iterator[Groups]:
    if not any(len(bucket) > 1 for bucket in buckets):
        return
    rows, spare = _joined(buckets), np.cumsum([0, *map(len, buckets[:-1])])
    keys, places = _Keys(rows, by), np.delete(np.arange(len(rows)), spare)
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


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    are_numbered = not any(has_labels(table.index) for table in tables)
    try:
        return exact.concat(tables, ignore_index=are_numbered)
    except ValueError as error:
        raise InputError(f"The batches to be grouped cannot be joined: {error}.") from error


def _with_spare_row(rows: pd.DataFrame, places: np.ndarray) -> pd.DataFrame:
    return _taken(rows, np.concatenate([[0], places]))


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
        if column.dtype == object:  # pandas tells True from 1, and does not look inside tuples.
            numbers: dict[Any, int] = {}
            keys = map(checked_key, column.tolist())
            codes = [-1 if x is None else numbers.setdefault(x, len(numbers)) for x in keys]
            return np.array(codes), [*numbers, None]
        found, values = pd.factorize(column)
    except (TypeError, NotImplementedError, AttributeError) as error:
        raise InputError(f"Cannot group by the column {name!r}: {error}") from error
    return found, [*values.tolist(), None]
