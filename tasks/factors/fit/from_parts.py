"""The job that makes a fit's matrix from a table's parts. No process holds all its entries."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal._garbage import release_freed
from shoal.pipeline import Job
from shoal.tasks.factors import limits
from shoal.tasks.factors.data import checks
from shoal.tasks.factors.data.ids import ascending, places_among
from shoal.tasks.factors.data.on_disk import ArrayFile
from shoal.tasks.factors.data.parts import Counted, Encoded, Parts, Tally
from shoal.tasks.factors.fit.matrix import Blocks, Matrix, dealt_to, ranges_of
from shoal.tasks.factors.halfstep import RowBlock
from shoal.tasks.factors.kernels import sorting
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.settings import Settings

#: Workers pool the parts' ids in so many shares, so that each id reaches the driver only once.
_ID_SHARES = 32


class Numbering(NamedTuple):
    """One side's ids as the parts spell them, in ascending order, and the row of each."""

    spelled: pd.Index
    rows: np.ndarray

    def of(self, own: Counted, codes: np.ndarray) -> np.ndarray:
        return self.rows.take(places_among(own.ids, self.spelled)).take(codes)


def matrix_of(parts: Parts, settings: Settings) -> Job:
    """Return a job that gives a `Matrix`, whose blocks last as long as the run."""
    encoded = parts.encoded.kept()
    pieces = encoded.map(_tallies_of, name="factors_ids", releases_gil=True).unsaved()
    tallies = pieces.transposed(_ID_SHARES, _joined).unsaved()
    return tallies.then(_joined).then(partial(_by_user, parts, encoded, settings))


def _tallies_of(part: Encoded) -> list[Tally]:
    return part.tally.split(_ID_SHARES)


def _joined(tallies: list[Tally | None]) -> Tally | None:
    """None stands for no parts."""
    return Tally.joined(found) if (found := list(filter(None, tallies))) else None


def _by_user(parts: Parts, encoded: Job, settings: Settings, tally: Tally | None) -> Job:
    if tally is None or not len(tally.users.ids):
        raise InputError(f"{parts.source} has no rows.")
    sides = tally.users.ids, tally.items.ids
    if parts.headless and any(ids.name in ids for ids in sides):  # No header's word comes again.
        return matrix_of(parts.headless(), settings)
    (user_rows, users), (item_rows, items) = (ascending(ids, parts.is_text) for ids in sides)
    limits.check_shape(parts.source, (len(users), len(items)), int(tally.users.counts.sum()))
    limits.check_factors(
        len(users) + len(items), settings.factors, np.dtype(settings.dtype).itemsize
    )
    shared = {
        "users": Numbering(sides[0], user_rows),
        "items": Numbering(sides[1], item_rows),
        "dtype": np.dtype(np.float32 if tally.are_singles else np.float64),
    }
    entries = encoded.map(_entries, shared=shared, name="factors_number", releases_gil=True)
    rows = np.bincount(user_rows, tally.users.counts).astype(np.int64)
    terms = {"item_count": len(items), "settings": settings}
    by_user = dealt_to(ranges_of(rows, settings), entries, shared["dtype"], _confidences, terms)
    seen = _Seen(rows, len(items), settings.dtype)
    release_freed()
    return (
        by_user.job()
        .then_each(seen.take)
        .then(partial(_both_sides, by_user, seen, (users, items), settings))
    )


def _entries(part: Encoded, *, users: Numbering, items: Numbering, dtype: np.dtype) -> np.ndarray:
    rows, columns = users.of(part.tally.users, part.users), items.of(part.tally.items, part.items)
    return sorting.entries_of(rows, columns, 1 if part.values is None else part.values, dtype)


def _confidences(
    entries: np.ndarray, first: int, count: int, *, item_count: int, settings: Settings
) -> Rows:
    matrix = sorting.as_rows(entries, first, (count, item_count))
    if (highest := sorting.add_up(matrix)) is not None and settings.like_threshold is not None:
        matrix.data = highest
    try:
        values = checks.sparse_matrix("X", matrix, settings.dtype)
        return Rows.of(checks.weighted(values, settings, from_table=True))
    except InputError:
        raise InputError(
            f"A pair's confidence is too large for {settings.dtype}. Scale the values down."
        ) from None


class _Seen:
    """Copies the users' blocks to files for the model, as they are made, and counts entries."""

    def __init__(self, rows: np.ndarray, item_count: int, dtype: str) -> None:
        #: Where each user's entries would begin, if no pair had two rows.
        self._places = np.append(0, np.cumsum(rows))
        self._files = ArrayFile(np.int32), ArrayFile(dtype)
        self.counts = np.zeros(len(rows), np.int64), np.zeros(item_count, np.int64)
        self.extremes = 1.0, 1.0

    def take(self, block: RowBlock) -> tuple[int, int]:
        """Return where the block's entries are in the files, and how many there are."""
        place, (starts, columns, values) = int(self._places[block.first]), block.rows
        for file, array in zip(self._files, (columns, values), strict=True):
            file.write(place, array)
        self.counts[0][block.first : block.stop] = np.diff(starts)
        np.add.at(self.counts[1], columns, 1)
        least, most = checks.extremes_of(values)
        self.extremes = min(self.extremes[0], least), max(self.extremes[1], most)
        return place, len(columns)

    def rows(self, spans: list[tuple[int, int]]) -> Rows:
        starts = np.append(0, np.cumsum(self.counts[0]))
        return Rows(starts, *(file.mapped(spans) for file in self._files))


def _both_sides(
    by_user: Blocks,
    seen: _Seen,
    ids: tuple[pd.Index, pd.Index],
    settings: Settings,
    spans: list[tuple[int, int]],
) -> Matrix:
    by_item = by_user.turned(seen.counts[1], settings)
    # They were cut by the table's rows, which are more than the pairs if some are repeated.
    by_user = by_user.recut(ranges_of(seen.counts[0], settings))
    shape = len(ids[0]), len(ids[1])
    release_freed()  # The factors come next.
    return Matrix(shape, (by_user, by_item), seen.rows(spans), seen.extremes, ids)
