"""Finding units among a version's saved results, many at a time, each result for one unit only.

Equal items each keep a result of their own, in case the function is random. A unit takes the one
that was saved at its position, or else any that is left.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shoal.pipeline.checkpoint.index import REPLACED

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NONE = -1


class Matches(NamedTuple):
    #: For each row that has some of the units: its number, their offsets and their positions.
    rows: list[tuple[int, list[int], list[int]]]
    #: The new position of each result that has moved, by row and offset.
    moves: dict[int, dict[int, int]]
    #: How many units were saved only at other positions, which their seeds rule out.
    displaced: int


class Lookup:
    """About 40 bytes for each saved result."""

    def __init__(self, rows: Sequence[tuple[int, bytes, bytes, bool]]) -> None:
        self._rows = np.array([row[0] for row in rows])
        self._starts = np.cumsum([0, *(len(row[1]) // 8 for row in rows)])
        self._positions = np.frombuffer(b"".join(row[1] for row in rows), "<i8")
        self._keys = _as_pairs([row[2] for row in rows])
        self._is_free = self._positions != REPLACED
        self._by_place = _Sorted(_places(self._keys, self._positions))

    @cached_property
    def _by_key(self) -> "_Sorted":
        return _Sorted(self._keys[:, 0])

    def take(self, keys: list[bytes], positions: Sequence[int], *, in_place: bool) -> Matches:
        """With `in_place`, a result serves only at the position that it was saved at."""
        wanted, where = _as_pairs(keys), np.array(positions, "<i8")
        starts = self._by_place.starts_of(places := _places(wanted, where))
        entries = self._by_place.order[starts]
        is_there = self._are(entries, wanted) & (self._positions[entries] == where)
        is_found = is_there & self._is_free[entries]
        self._is_free[entries[is_found]] = False
        entries[~is_found] = _NONE
        for n in np.flatnonzero(is_there & ~is_found):  # Another stage has had the first.
            entries[n] = self._next_free(self._by_place, starts[n], places[n], wanted[n])
        displaced = 0
        if (missing := np.flatnonzero(entries == _NONE)).size:
            starts = self._by_key.starts_of(wanted[missing, 0])
            is_known = self._by_key.values[starts] == wanted[missing, 0]
            displaced = int(is_known.sum()) * in_place
            for n, start in (
                zip(missing[is_known], starts[is_known], strict=True) if not in_place else ()
            ):
                entries[n] = self._next_free(self._by_key, start, wanted[n, 0], wanted[n])
        return Matches(*self._by_row(entries[entries != _NONE], where[entries != _NONE]), displaced)

    def _are(self, entries: Any, keys: Any) -> Any:
        return (self._keys[entries] == keys).all(axis=-1)

    def _next_free(self, index: "_Sorted", start: int, value: Any, key: Any) -> int:
        at = start + index.passed[start]
        while at < len(index.values) and index.values[at] == value:
            entry, at = index.order[at], at + 1
            if (
                self._is_free[entry]
                and self._keys[entry, 0] == key[0]
                and self._keys[entry, 1] == key[1]
            ):
                self._is_free[entry], index.passed[start] = False, at - start
                return int(entry)
        index.passed[start] = at - start
        return _NONE

    def _by_row(
        self, entries: Any, where: Any
    ) -> tuple[list[tuple[int, list[int], list[int]]], dict[int, dict[int, int]]]:
        order = np.argsort(entries)
        entries, where = entries[order], where[order]
        owners = np.searchsorted(self._starts, entries, "right") - 1
        numbers, offsets = self._rows[owners].tolist(), (entries - self._starts[owners]).tolist()
        positions, cuts = where.tolist(), np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
        rows = [
            (numbers[start], offsets[start:stop], positions[start:stop])
            for start, stop in zip(cuts, [*cuts[1:], len(entries)], strict=False)
        ]
        moves: dict[int, dict[int, int]] = {}
        for n in np.flatnonzero(self._positions[entries] != where).tolist():
            moves.setdefault(numbers[n], {})[offsets[n]] = positions[n]
        return sorted(rows, key=lambda row: row[2][0]), moves


class _Sorted:
    def __init__(self, values: Any) -> None:
        self.order = np.argsort(values, kind="stable")
        self.values = values[self.order]
        #: At the first of some equal values, how many of them are known to be taken.
        self.passed = np.zeros(len(values), np.int32)

    def starts_of(self, values: Any) -> Any:
        return np.searchsorted(self.values, values).clip(max=len(self.values) - 1)


def _as_pairs(keys: list[bytes]) -> Any:
    return np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)


def _places(keys: Any, positions: Any) -> Any:
    return keys[:, 0] + positions.view("<u8") * _MIXER
