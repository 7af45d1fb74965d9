"""The workers' part in storing: write a block's chunks, and then its receipt.

A block's first `block_rows` rows go where they belong if every sample gives one row. Any more go to
the staging folder. If the counts turn out otherwise, `repack` moves all rows to their places.
"""

import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoal import pipeline
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.sinks.zarr.digests import digester_like, samples_digest
from shoal.pipeline.sinks.zarr.folder import StoreFolder
from shoal.pipeline.sinks.zarr.inputs import Block, LazyData, parts_of
from shoal.pipeline.sinks.zarr.layout import Layout, decode, encode, rows_that_fit
from shoal.pipeline.sinks.zarr.lock import STAGING, OutputLocation
from shoal.pipeline.sinks.zarr.reads import are_unchanged, hidden_from_checkpoint, tracing
from shoal.pipeline.sinks.zarr.schema import is_text, memory_type
from shoal.pipeline.sinks.zarr.steps import Step, rows_of
from shoal.pipeline.tracing.states import States

#: Written last. Until then, no Zarr reader finds a store.
ROOT = "zarr.json"


class RowFile(NamedTuple):
    """A file that holds some of a field's rows, perhaps followed by padding."""

    name: str
    rows: int
    size: int


class Receipt(NamedTuple):
    """The record of a written block: its samples' digest, its rows and each field's files."""

    samples: str
    rows: int
    pieces: dict[str, list[RowFile]]
    #: What the transforms read. The first release did not note it.
    reads: States | None = None


def write_block(
    block: Block,
    steps: Sequence[Step],
    layout: Layout,
    location: OutputLocation,
    lazy: LazyData | None,
) -> Receipt:
    """Write a block, unless it is there already. In a finished store, only digest its samples."""
    if location.folder.size(ROOT) is not None:
        return Receipt(_digest_of(block, lazy, location.samples), 0, {})
    with hidden_from_checkpoint(), location.writing():
        folder, record = location.folder, f"{STAGING}/done/{block[0]}"
        if earlier := _receipt_in(folder, record):
            now = _digest_of(block, lazy)
            is_older = len(earlier.samples) != len(now)
            then = _digest_of(block, lazy, earlier.samples) if is_older else now
            if earlier.samples == then and _is_intact(folder, earlier):
                return earlier._replace(samples=now)
            folder.remove([record])
        receipt = _write_chunks(block, steps, layout, location, lazy)
        location.write(record, json.dumps(receipt).encode())
    pipeline.count(rows=receipt.rows)
    return receipt


def _digest_of(block: Block, lazy: LazyData | None, like: str = "") -> str:
    digests = [samples_digest(part, like) for part in parts_of(block, lazy)]
    return digester_like(like).digest(digests).hex()


def _write_chunks(
    block: Block,
    steps: Sequence[Step],
    layout: Layout,
    location: OutputLocation,
    lazy: LazyData | None,
) -> Receipt:
    number = block[0]
    columns = {path: _Column(location, layout, path, number) for path in layout.fields}
    digests, count, positions = [], 0, itertools.count(number * layout.block_rows)
    reads: States = {}
    for part in parts_of(block, lazy):
        digests.append(samples_digest(part))  # First, since the function may change them.
        with tracing(steps, location, part, reads):
            for row in rows_of(steps, zip(part, positions, strict=False)):
                for path, value in row.items():
                    columns[path].add(value)
                count += 1
    samples = Digester().digest(digests).hex()
    return Receipt(samples, count, {path: x.close() for path, x in columns.items()}, reads)


def _receipt_in(folder: StoreFolder, name: str) -> Receipt | None:
    try:
        samples, rows, listed, *reads = folder.read_json(name)
        pieces = {path: [RowFile(*x) for x in listed[path]] for path in listed}
        return Receipt(samples, rows, pieces, *reads)
    except (TypeError, ValueError):
        return None


def _is_intact(folder: StoreFolder, receipt: Receipt) -> bool:
    pieces = [piece for column in receipt.pieces.values() for piece in column]
    is_whole = all(folder.size(piece.name) == piece.size for piece in pieces)
    return is_whole and are_unchanged(receipt.reads or {})


class _Column:
    """One field of one block. It holds a single chunk in memory, however long the block is."""

    def __init__(self, location: OutputLocation, layout: Layout, path: str, block: int) -> None:
        self._location, self._layout, self._path, self._block = location, layout, path, block
        self._field = layout.fields[path]
        self._chunks = layout.block_rows // layout.chunk_rows[path]
        self._pieces: list[RowFile] = []
        self._filled = 0
        self._allocate(layout.chunk_rows[path])

    def add(self, value: np.ndarray) -> None:
        self._rows[self._filled, ...] = value
        self._filled += 1
        if self._filled == len(self._rows):
            self._flush()

    def extend(self, values: np.ndarray) -> None:
        while len(values):
            count = min(len(values), len(self._rows) - self._filled)
            self._rows[self._filled : self._filled + count] = values[:count]
            self._filled, values = self._filled + count, values[count:]
            if self._filled == len(self._rows):
                self._flush()

    def close(self) -> list[RowFile]:
        if self._filled:
            self._flush()
        return self._pieces

    def _allocate(self, rows: int) -> None:
        self._rows = np.empty((rows, *self._field.shape), memory_type(self._field))

    def _flush(self) -> None:
        number = len(self._pieces)
        if number < self._chunks:
            name = self._layout.chunk_name(self._path, self._block * self._chunks + number)
            self._rows[self._filled :] = "" if is_text(self._field) else 0  # Chunks are whole.
            content = encode(self._field, self._rows)
        else:
            name = f"{STAGING}/more/{self._path}/{self._block}.{number}"
            content = encode(self._field, self._rows[: self._filled])
        self._location.write(name, content)
        self._pieces.append(RowFile(name, self._filled, len(content)))
        self._filled = 0
        if len(self._pieces) == self._chunks:
            self._allocate(rows_that_fit(self._field))


#: A block's number, and for each field the (file, first row, last row + 1) that make it up.
Move = tuple[int, dict[str, list[tuple[str, int, int]]]]


def repack(move: Move, layout: Layout, location: OutputLocation) -> dict[str, int]:
    """Write a block from rows that are already stored, and return its files' sizes."""
    number, sources = move
    sizes: dict[str, int] = {}
    with location.writing():
        for path, field in layout.fields.items():
            column = _Column(location, layout, path, number)
            for name, start, stop in sources[path]:
                column.extend(decode(field, location.folder.read(name))[start:stop])
            sizes |= {piece.name: piece.size for piece in column.close()}
    return sizes
