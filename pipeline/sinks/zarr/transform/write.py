"""The workers' part in storing: write a block's chunks, and then its receipt.

A block's first `block_rows` rows go where they belong if every sample gives one row. Any more go to
the staging folder. If the counts turn out otherwise, the commit moves all rows to their places.
"""

import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoal import pipeline
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr.lock import DONE, STAGING, OutputLocation
from shoal.pipeline.sinks.zarr.metadata import ROOT
from shoal.pipeline.sinks.zarr.transform.digests import digester_like, samples_digest
from shoal.pipeline.sinks.zarr.transform.inputs import Block, LazyData, parts_of
from shoal.pipeline.sinks.zarr.transform.layout import Layout, rows_that_fit
from shoal.pipeline.sinks.zarr.transform.reads import are_unchanged, hidden_from_checkpoint, tracing
from shoal.pipeline.sinks.zarr.transform.rows import Step, rows_of
from shoal.pipeline.tracing.states import States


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
        folder, record = location.folder, f"{DONE}/{block[0]}"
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
        self._location, self._array, self._block = location, layout.array(path, 0), block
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

    def close(self) -> list[RowFile]:
        if self._filled:
            self._flush()
        return self._pieces

    def _flush(self) -> None:
        number, array = len(self._pieces), self._array
        if number < self._chunks:
            name = array.chunk_name(
                [self._block * self._chunks + number, *[0] * len(self._field.shape)]
            )
            rest = self._rows[self._filled :]
            rest[...] = array.coding.blank(rest.shape)  # Chunks are whole.
            content = array.coding.encode(self._rows)
        else:
            name = f"{STAGING}/more/{array.path}/{self._block}.{number}"
            content = array.coding.encode(self._rows[: self._filled])
        self._location.write(name, content)
        self._pieces.append(RowFile(name, self._filled, len(content)))
        self._filled = 0
        if len(self._pieces) == self._chunks:
            self._allocate(rows_that_fit(self._field))

    def _allocate(self, rows: int) -> None:
        self._rows = np.empty((rows, *self._field.shape), self._array.coding.dtype)
