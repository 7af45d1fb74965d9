"""Making an array's chunks of the pieces that workers have written.

A piece that is exactly a chunk is only renamed. Every other chunk is put together by one task, so
two never race for it.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr.codecs import Coding
from shoal.pipeline.sinks.zarr.lock import OutputLocation

_TASK_BYTES, _TASK_CHUNKS = 8 << 20, 256

Shape = tuple[int, ...]


class Array(NamedTuple):
    """One array of a store."""

    #: Empty if the store is this array, and no group.
    path: str
    shape: Shape
    chunks: Shape
    coding: Coding
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = {}
    #: What separates the numbers in a chunk's name.
    separator: str = "."

    def chunk_name(self, numbers: Iterable[int]) -> str:
        return f"{self.path}/{self.separator.join(['c', *map(str, numbers)])}".lstrip("/")

    def chunks_under(self, start: Shape, shape: Shape) -> Iterator["Piece"]:
        """Yield the chunks that hold a region. Their files' sizes are not known."""
        spans = zip(start, shape, self.chunks, strict=True)
        for numbers in product(
            *(range(a // n, -(-(a + b) // n)) if b else () for a, b, n in spans)
        ):
            corner = tuple(map(math.prod, zip(numbers, self.chunks, strict=True)))
            sides = zip(corner, self.chunks, self.shape, strict=True)
            own = tuple(min(side, whole - at) for at, side, whole in sides)
            yield Piece(self.chunk_name(numbers), 0, self.coding, corner, own, self.chunks)


class Piece(NamedTuple):
    """A file that holds a region of an array."""

    name: str
    size: int
    coding: Coding
    start: Shape
    shape: Shape
    #: The file's own shape, which is larger if it is padded.
    padded: Shape


class Repack(NamedTuple):
    """A file to make, and the pieces that overlap it."""

    target: Piece
    sources: list[Piece]


def arrange(array: Array, pieces: Iterable[Piece]) -> tuple[dict[str, Piece], list[Repack]]:
    """Return the pieces that are chunks already, by the chunks' names, and the other chunks."""
    sources: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        for chunk in array.chunks_under(piece.start, piece.shape):
            sources[chunk.name].append(piece)
    whole, repacks = {}, []
    for chunk in array.chunks_under((0,) * len(array.shape), array.shape):
        own = sources[chunk.name]
        if len(own) == 1 and own[0]._replace(name=chunk.name, size=0) == chunk:
            whole[chunk.name] = own[0]
        else:
            repacks.append(Repack(chunk, own))
    return whole, repacks


def in_tasks(repacks: Iterable[Repack]) -> list[list[Repack]]:
    """Put small neighbours together, since they often come from one file."""
    tasks: list[list[Repack]] = []
    nbytes = _TASK_BYTES
    for each in repacks:
        if nbytes >= _TASK_BYTES or len(tasks[-1]) == _TASK_CHUNKS:
            tasks.append([])
            nbytes = 0
        tasks[-1].append(each)
        nbytes += math.prod(each.target.padded) * each.target.coding.dtype.itemsize
    return tasks


def repack(task: list[Repack], source: StoreFolder, location: OutputLocation) -> dict[str, int]:
    """Write files from the pieces in `source`, and return their sizes."""

    @functools.lru_cache(1)
    def read(piece: Piece) -> np.ndarray:
        return piece.coding.decode(source.read(piece.name)).reshape(piece.padded)

    sizes = {}
    with location.writing():
        for target, pieces in task:
            values = target.coding.blank(target.padded)
            for piece in pieces:
                overlap = read(piece)[_within(piece, target)]
                values[_within(target, piece)] = target.coding.converted(overlap, piece.coding)
            location.write(target.name, content := target.coding.encode(values))
            sizes[target.name] = len(content)
    return sizes


def _within(piece: Piece, other: Piece) -> tuple[Any, ...]:
    """Return the part of a piece that another covers. It is an array even with no axes."""
    spans = zip(piece.start, piece.shape, other.start, other.shape, strict=True)
    return *(slice(max(b - a, 0), min(b + m - a, n)) for a, n, b, m in spans), ...
