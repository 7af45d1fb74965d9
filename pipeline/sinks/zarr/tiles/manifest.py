"""What a finished store says of the tiles in it, so that a checkpoint's receipts still hold.

It is a file of its own, since the store's attributes are the user's.
"""

import json
import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.pipeline.sinks.zarr.chunks import Array, Piece, Repack
from shoal.pipeline.sinks.zarr.codecs import Coding
from shoal.pipeline.sinks.zarr.lock import STAGING, OutputLocation
from shoal.pipeline.sinks.zarr.metadata import ROOT, VERSION, checked_record

MANIFEST = f"{STAGING}/tiles.json"

#: The path of an array, and the start and the shape of a region of it.
Place = tuple[str, Sequence[int], Sequence[int]]


class Manifest(NamedTuple):
    token: str
    #: Of all the values and the metadata.
    digest: str
    #: The size of each of the store's files.
    files: dict[str, int]
    #: By path, what it takes to read each array.
    arrays: dict[str, Any]
    #: Where the values of each staged file have gone.
    places: dict[str, Place]

    @classmethod
    def of(cls, location: OutputLocation) -> "Manifest | None":
        """Return that of a store which this work has finished, and which is still as it was."""
        target = location.target
        record = checked_record(target, target.read_json(MANIFEST))
        if record.get("token") != location.token:
            return None
        manifest = cls(*(record[name] for name in cls._fields))
        if not manifest.files.items() <= target.sizes().items():
            return None
        # Only metadata is written after it. A chunk that is newer has been edited.
        times = target.times()
        chunks = (name for name in manifest.files if posixpath.basename(name) != ROOT)
        return manifest if all(times[name] <= times[MANIFEST] for name in chunks) else None

    @staticmethod
    def entry_of(array: Array) -> Any:
        return array.shape, array.chunks, array.coding.dtype.str, *array.coding[1:]

    def content(self) -> bytes:
        return json.dumps({"version": VERSION, **self._asdict()}).encode()

    def restoring(self, piece: Piece) -> Repack:
        """Return how to make a staged file again, from the store's chunks."""
        path, start, shape = (tuple(x) if n else x for n, x in enumerate(self.places[piece.name]))
        whole, chunks, dtype, *rest = self.arrays[str(path)]
        array = Array(str(path), tuple(whole), tuple(chunks), Coding(np.dtype(dtype), *rest))
        target = piece._replace(start=start, shape=shape, padded=shape)  # type: ignore[arg-type]
        return Repack(target, list(array.chunks_under(target.start, target.shape)))
