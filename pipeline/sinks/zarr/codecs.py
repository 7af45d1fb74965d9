"""A chunk's bytes.

Chunks are coded by Zarr's codecs, but not through its arrays, which add about 1 ms of CPU time to
each. A chunk of 1 MiB would take 1.7 times as long, and one of labels 20 to 40 times.
"""

from typing import Any, NamedTuple

import numpy as np

from shoal.pipeline.sinks.zarr.packing import pack, unpack

#: A chunk is held in memory, and Zstandard's older bindings take no more.
MOST_CHUNK_BYTES = 2**31 - 1


class Coding(NamedTuple):
    """How values are held in a file."""

    #: Little-endian. Objects are text of any length.
    dtype: np.dtype
    compress: bool = True
    #: As JSON, the CF attributes by which a reader turns them into other values, if any.
    packing: str = ""

    def encode(self, values: np.ndarray) -> Any:
        from numcodecs import VLenUTF8, Zstd  # type: ignore[import-untyped]

        flat = np.ascontiguousarray(values).reshape(-1)
        content = VLenUTF8().encode(flat) if self.dtype.hasobject else flat.view("u1").data
        return Zstd(level=0).encode(content) if self.compress else content

    def decode(self, content: bytes) -> np.ndarray:
        from numcodecs import VLenUTF8, Zstd

        content = Zstd().decode(content) if self.compress else content
        if self.dtype.hasobject:
            return VLenUTF8().decode(content)
        return np.frombuffer(content, self.dtype)

    def converted(self, values: np.ndarray, coding: "Coding") -> np.ndarray:
        """Return values that are held by another coding as this one holds them."""
        if coding.packing != self.packing:
            values = unpack(values, coding.packing) if coding.packing else values
            values = pack(values, self.packing, self.dtype) if self.packing else values
        return values.astype(self.dtype, copy=False)

    def blank(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return a chunk with no values yet: NaN or NaT, where its type has them."""
        blanks = {"f": np.nan, "c": np.nan, "M": "NaT", "m": "NaT", **dict.fromkeys("OSU", "")}
        return np.full(shape, blanks.get(self.dtype.kind, 0), self.dtype)
