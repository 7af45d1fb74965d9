"""The driver's part in a transform: which work a store holds, and its blocks as pieces.

The store keeps its own record of blocks, so that it resumes with no checkpoint, even if an earlier
release began it.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline.digest.digester import Digester, differences
from shoal.pipeline.errors import Failure
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.zarr import claim
from shoal.pipeline.sinks.zarr.chunks import Piece
from shoal.pipeline.sinks.zarr.commit import commit
from shoal.pipeline.sinks.zarr.lock import DONE, RECORD, STAGING, OutputLocation, exclusive_lock
from shoal.pipeline.sinks.zarr.metadata import VERSION, documents, finished_record
from shoal.pipeline.sinks.zarr.transform.digests import digester_like
from shoal.pipeline.sinks.zarr.transform.inputs import Samples
from shoal.pipeline.sinks.zarr.transform.layout import Layout, layout_for
from shoal.pipeline.sinks.zarr.transform.opening import open_store
from shoal.pipeline.sinks.zarr.transform.reads import is_summary_current, summary_of
from shoal.pipeline.sinks.zarr.transform.rows import Step
from shoal.pipeline.sinks.zarr.transform.write import Receipt, write_block

if TYPE_CHECKING:
    from shoal.pipeline import Job

_LAYOUT = "the schema or its chunks"


class Target(NamedTuple):
    folder: StoreFolder
    overwrite: bool
    stale: str


def store_job(steps: Sequence[Step], samples: Samples, target: Target) -> "Job":
    claim.refuse_sources(target.folder, samples.sources)
    layout = layout_for(steps[-1].fields, samples.count, samples.rows_read_together)
    storing, name = _Storing(tuple(steps), layout, target), steps[-1].name
    # A job that does nothing, so that the folder is claimed when the run starts and not before.
    start = pipeline.map(bool, [], name="claim").unsaved()
    location, lazy = start.then(storing.begin), start.then(partial(_lazy_data, samples))
    shared = {"steps": storing.steps, "layout": layout, "location": location, "lazy": lazy}
    blocks = pipeline.map(write_block, samples.blocks(layout.block_rows), shared=shared, name=name)
    return blocks.then(storing.finish, location).with_facts(samples_an_item=layout.block_rows)


def _lazy_data(samples: Samples, _: Any) -> Any:
    return samples.lazy_data()


@dataclass(frozen=True)
class _Storing:
    steps: tuple[Step, ...]
    layout: Layout
    target: Target

    def begin(self, _: Any) -> OutputLocation:
        work = self._fingerprint(Digester())
        with claim.claiming(self.target.folder):
            if location := self._finished_location(work):  # Any number of runs may open it at once.
                return location
            with exclusive_lock(self.target.folder):
                return self._finished_location(work) or self._new_location(work)

    def _finished_location(self, work: dict[str, str]) -> OutputLocation | None:
        folder = self.target.folder
        if self.target.overwrite or (finished := finished_record(folder)) is None:
            return None
        if changes := self._changes(finished.get("work", {}), work):
            named = f" (these differ: {'; '.join(changes[:6])})" if finished else ""
            raise self._occupied(f"another transform's results{named}")
        return OutputLocation(folder, folder, finished["token"], finished["samples"])

    def _new_location(self, work: dict[str, str]) -> OutputLocation:
        """Choose the folder to write in, and make sure that all it holds belongs to this work."""
        folder, earlier = claim.working_folder(self.target.folder)
        if changes := self._changes(earlier.get("work", {}), work):
            may_clear = self.target.overwrite or self.target.stale == "redo"
            if earlier and not may_clear and claim.has_work(folder, DONE):
                keep = "" if _LAYOUT in changes else 'stale="keep" to use its rows anyway, or '
                raise InputError(
                    f"Cannot resume {folder.url}, because these differ from when it was begun: "
                    f"{'; '.join(changes[:6])}. Nothing was changed. Give store {keep}"
                    'stale="redo" to start again.'
                )
            claim.clear(folder, earlier)
        token = uuid.uuid4().hex
        folder.write_json(RECORD, {"version": VERSION, "work": work, "token": token})
        return OutputLocation(folder, self.target.folder, token)

    def finish(self, receipts: list[Any], location: OutputLocation) -> Any:
        """Return the dataset, or a job that moves the rows to their places and then gives it."""
        folder, target, layout = location.folder, location.target, self.layout
        if any(isinstance(receipt, Failure) for receipt in receipts):
            raise InputError(f"the other blocks are stored, but {folder.url} is unfinished")
        opened = partial(open_store, target.url, storage_options=target.storage_options)
        samples = digester_like(location.samples).digest([x.samples for x in receipts]).hex()
        if (finished := finished_record(folder)) and finished["token"] == location.token:
            if finished["samples"] != samples or not is_summary_current(finished.get("reads", {})):
                raise self._occupied("the results of other samples, or of files that have changed")
            return opened()
        location.check()
        reads, rows = summary_of(x.reads or {} for x in receipts), sum(x.rows for x in receipts)
        record = {"samples": samples, "reads": reads, "fields": list(layout.fields)}
        attrs = {"shoal": folder.read_json(RECORD) | record}
        pieces = {path: _pieces_of(receipts, layout, path) for path in layout.fields}
        expected = [min(layout.block_rows, rows - n) for n in range(0, rows, layout.block_rows)]
        if [x.rows for x in receipts[: len(expected)]] != expected:
            # The other separator, so that no chunk replaces one that another task has yet to read.
            layout = layout_for(layout.fields, rows, separator="/")
        arrays = [layout.array(path, rows) for path in layout.fields]
        return commit(location, arrays, pieces, lambda _: documents(arrays, attrs), opened)

    def _fingerprint(self, digester: Digester) -> dict[str, str]:
        steps = [(step.fn, step.fields, step.seed, step.keywords) for step in self.steps]
        # Plain values, so that a later version with other classes knows its stores again.
        fields = [(x, f.shape, f.dtype.str, f.dims, f.compress) for x, f in steps[-1][1].items()]
        layout = digester.digest([fields, self.layout.block_rows, self.layout.chunk_rows]).hex()
        calls = [(fn, [x.dtype.str for x in own.values()], *rest) for fn, own, *rest in steps]
        parts = digester.parts(calls, "the transforms or their arguments")
        return parts | digester.versions | {_LAYOUT: layout}

    def _changes(self, old: dict[str, str], new: dict[str, str]) -> list[str]:
        if len(old.get(_LAYOUT, new[_LAYOUT])) != len(new[_LAYOUT]):  # An earlier format's.
            new = self._fingerprint(digester_like(old[_LAYOUT]))
        if self.target.stale == "keep":
            return [] if old.get(_LAYOUT) == new[_LAYOUT] else [_LAYOUT]
        return differences(old, new)

    def _occupied(self, content: str) -> InputError:
        url = self.target.folder.url
        return InputError(f"{url} holds {content}. Give store overwrite=True to replace it.")


def _pieces_of(receipts: list[Receipt], layout: Layout, path: str) -> list[Piece]:
    array, pieces, row = layout.array(path, 0), [], 0
    for name, rows, size in (file for receipt in receipts for file in receipt.pieces[path]):
        start, shape = (row, *[0] * len(array.shape[1:])), (rows, *array.shape[1:])
        padded = shape if name.startswith(f"{STAGING}/") else array.chunks
        pieces.append(Piece(name, size, array.coding, start, shape, padded))
        row += rows
    return pieces
