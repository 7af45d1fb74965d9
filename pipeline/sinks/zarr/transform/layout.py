"""How a store is cut: rows in a task's block, and in each field's chunks."""

import math
from dataclasses import dataclass

from shoal.pipeline.sinks.zarr.chunks import Array
from shoal.pipeline.sinks.zarr.transform.schema import (
    Fields,
    Tensor,
    coding_of,
    dimensions,
    row_bytes,
)

_CHUNK_BYTES = 8 << 20
_BLOCK_BYTES = 32 << 20
_MOST_BLOCK_ROWS = 4096
_LEAST_BLOCKS = 32
_ROWS_OF_A_STREAM = 64


@dataclass(frozen=True)
class Layout:
    """A block is whole chunks of every field, because two tasks that share a chunk lose rows."""

    fields: Fields
    block_rows: int
    chunk_rows: dict[str, int]
    #: What separates the numbers in a chunk's name.
    separator: str = "."

    def array(self, path: str, rows: int) -> Array:
        field = self.fields[path]
        shapes = (rows, *field.shape), (self.chunk_rows[path], *field.shape)
        return Array(path, *shapes, coding_of(field), dimensions(path, field), {}, self.separator)


def layout_for(fields: Fields, count: int | None, least: int = 1, separator: str = ".") -> Layout:
    """Cut `count` rows, if that is known, into blocks of about `least` rows or more."""
    wanted = min(
        _ROWS_OF_A_STREAM if count is None else count // _LEAST_BLOCKS,
        _BLOCK_BYTES // sum(map(row_bytes, fields.values())),
        _MOST_BLOCK_ROWS,
    )
    rows = math.lcm(*(field.chunks or 1 for field in fields.values()))
    while 2 * rows <= wanted or rows < least:
        rows *= 2
    chunks = {
        path: field.chunks or _largest_divisor(rows, rows_that_fit(field))
        for path, field in fields.items()
    }
    return Layout(fields, rows, chunks, separator)


def rows_that_fit(field: Tensor) -> int:
    return max(1, _CHUNK_BYTES // row_bytes(field))


def _largest_divisor(number: int, most: int) -> int:
    return next(n for n in range(min(number, most), 0, -1) if number % n == 0)
