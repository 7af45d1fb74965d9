"""How a store is cut: rows in a task's block and in each field's chunks, and a chunk's bytes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.pipeline.sinks.zarr.schema import Fields, Tensor, is_text, row_bytes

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

    def chunk_name(self, path: str, number: int) -> str:
        zeros = ["0"] * len(self.fields[path].shape)
        return f"{path}/" + self.separator.join(["c", str(number), *zeros])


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


# Chunks are coded by Zarr's codecs, but not through its arrays, which add about 1 ms of CPU time to
# each. A chunk of 1 MiB would take 1.7 times as long, and one of labels 20 to 40 times.


def encode(field: Tensor, rows: np.ndarray) -> Any:
    from numcodecs import VLenUTF8, Zstd  # type: ignore[import-untyped]

    content = (
        VLenUTF8().encode(rows.ravel()) if is_text(field) else rows.reshape(-1).view("u1").data
    )
    return Zstd(level=0).encode(content) if field.compress else content


def decode(field: Tensor, content: bytes) -> np.ndarray:
    from numcodecs import VLenUTF8, Zstd

    content = Zstd().decode(content) if field.compress else content
    flat = VLenUTF8().decode(content) if is_text(field) else np.frombuffer(content, field.dtype)
    return flat.reshape(-1, *field.shape)
