"""The matrix of confidences as a fit holds it: by user and by item, in blocks of rows.

Blocks follow from the matrix alone, so a fit has the same bits however its input was cut.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shoal import pipeline
from shoal.pipeline import Job
from shoal.tasks.factors import halfstep
from shoal.tasks.factors.data import checks
from shoal.tasks.factors.halfstep import Block, RowBlock
from shoal.tasks.factors.kernels import sorting
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.settings import Settings


class Blocks(NamedTuple):
    """One side's rows."""

    ranges: list[Block]
    #: Gives a job of a `RowBlock` for each range. It takes a `name` for a step that it must add.
    job: Callable[..., Job]

    @classmethod
    def of_rows(cls, rows: Rows, settings: Settings) -> "Blocks":
        """For rows that are in memory, and so are sent to each machine once."""
        ranges = ranges_of(np.diff(rows.starts), settings)
        places, shared = list(enumerate(ranges)), {"rows": rows}
        return cls(ranges, partial(pipeline.map, _cut, places, shared=shared, releases_gil=True))

    @classmethod
    def of_job(cls, blocks: Job, ranges: list[Block]) -> "Blocks":
        """For rows that the workers make, and keep."""
        kept = blocks.kept()
        return cls(ranges, lambda name=None: kept)

    def map(self, fn: Callable[..., Any], name: str, **shared: Any) -> Job:
        return self.job(name=name).map(fn, name=name, shared=shared)

    def turned(self, counts: np.ndarray, settings: Settings) -> "Blocks":
        """Return the other side's rows, which have these counts of entries."""
        ranges = ranges_of(counts, settings)
        return dealt_to(ranges, self.map(_turned, "factors_turn"), settings.dtype, _by_row, {})

    def recut(self, ranges: list[Block]) -> "Blocks":
        """Return the same rows in these blocks."""
        if ranges == self.ranges:
            return self
        pieces = self.map(_overlaps, "factors_recut", ranges=ranges).unsaved()
        return Blocks.of_job(
            pieces.transposed(len(ranges), _stacked, name="factors_blocks"), ranges
        )


class Matrix(NamedTuple):
    shape: tuple[int, int]
    #: The users' blocks and the items'.
    sides: tuple[Blocks, Blocks]
    #: All of it by user, for the model.
    seen: Rows
    #: Of any cell's confidence, without its sign.
    extremes: tuple[float, float]
    #: The users' ids and the items', or None for a bare matrix.
    ids: tuple[Any, Any] = (None, None)

    @classmethod
    def of(cls, matrix: sparse.csr_array, settings: Settings, *ids: Any) -> "Matrix":
        """For a checked matrix in memory."""
        seen = Rows.of(matrix)
        sides = Blocks.of_rows(seen, settings), Blocks.of_rows(Rows.of(matrix.T.tocsr()), settings)
        return cls(matrix.shape, sides, seen, checks.extremes_of(matrix.data), ids or (None, None))


def ranges_of(counts: np.ndarray, settings: Settings) -> list[Block]:
    return halfstep.solving_blocks(counts, settings.factors, is_exact=settings.solver == "exact")


def dealt_to(
    ranges: list[Block], entries: Job, dtype: Any, build: Any, shared: dict[str, Any]
) -> Blocks:
    """Send entries, with values of `dtype`, to their rows' blocks. Each is `build` of its own."""
    sizes = [stop - first for first, stop in ranges]
    owners = np.repeat(np.arange(len(ranges), dtype=np.int32), sizes)
    pieces = entries.map(_deal, shared={"owners": owners, "count": len(ranges)}).unsaved()
    shared = {"ranges": ranges, "dtype": dtype, "build": build, **shared}
    blocks = pieces.transposed(len(ranges), _gather, shared=shared, name="factors_blocks")
    return Blocks.of_job(blocks, ranges)


def _cut(place: tuple[int, Block], *, rows: Rows) -> RowBlock:
    return RowBlock(place[0], place[1][0], rows.between(*place[1]))


def _turned(block: RowBlock) -> np.ndarray:
    starts, columns, values = block.rows
    rows = np.repeat(np.arange(block.first, block.stop, dtype=np.int32), np.diff(starts))
    return sorting.entries_of(columns, rows, values, values.dtype)


def _deal(entries: np.ndarray, *, owners: np.ndarray, count: int) -> list[tuple[int, bytes]]:
    """As bytes, since the pieces are many, and an array of records is slow to pickle."""
    ordered, starts = sorting.sorted_by(entries, owners.take(entries["row"]), count)
    spans = enumerate(pairwise(starts.tolist()))
    return [(number, ordered[start:stop].tobytes()) for number, (start, stop) in spans]


def _gather(
    pieces: list[tuple[int, bytes]], *, ranges: list[Block], dtype: Any, build: Any, **shared: Any
) -> RowBlock:
    first, stop = ranges[number := pieces[0][0]]
    entries = sorting.joined([content for _, content in pieces], dtype)
    return RowBlock(number, first, build(entries, first, stop - first, **shared))


def _overlaps(block: RowBlock, *, ranges: list[Block]) -> list[RowBlock | None]:
    def overlap(number: int, first: int, stop: int) -> RowBlock | None:
        first, stop = max(first, block.first), min(stop, block.stop)
        if first >= stop:
            return None
        return RowBlock(number, first, block.rows.between(first - block.first, stop - block.first))

    return [overlap(number, *own) for number, own in enumerate(ranges)]


def _stacked(pieces: list[RowBlock | None]) -> RowBlock:
    blocks = [piece for piece in pieces if piece is not None]
    starts, columns, values = zip(*(block.rows for block in blocks), strict=True)
    ends = np.cumsum(np.concatenate([np.diff(own) for own in starts]))
    rows = Rows(np.append(0, ends), np.concatenate(columns), np.concatenate(values))
    return blocks[0]._replace(rows=rows)


def _by_row(entries: np.ndarray, first: int, count: int) -> Rows:
    """For entries of distinct cells that come in the order of their columns."""
    entries, starts = sorting.sorted_by(entries, entries["row"] - first, count)
    return Rows(starts, entries["column"].copy(), entries["value"].copy())
