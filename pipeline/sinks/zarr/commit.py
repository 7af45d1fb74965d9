"""The driver's part in storing: claim the folder, let the workers write, and mark it finished."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from shoal import pipeline
from shoal._errors import InputError, reason_of
from shoal.pipeline.digest.digester import Digester, differences
from shoal.pipeline.errors import Failure
from shoal.pipeline.io.urls import check_bucket
from shoal.pipeline.sinks.zarr.digests import digester_like
from shoal.pipeline.sinks.zarr.folder import StoreFolder
from shoal.pipeline.sinks.zarr.inputs import Samples
from shoal.pipeline.sinks.zarr.layout import Layout, layout_for
from shoal.pipeline.sinks.zarr.lock import RECORD, STAGING, OutputLocation, exclusive_lock
from shoal.pipeline.sinks.zarr.metadata import (
    VERSION,
    checked_record,
    documents,
    finished_record,
    open_store,
)
from shoal.pipeline.sinks.zarr.reads import is_summary_current, summary_of
from shoal.pipeline.sinks.zarr.steps import Step
from shoal.pipeline.sinks.zarr.write import ROOT, Move, Receipt, repack, write_block

if TYPE_CHECKING:
    from shoal.pipeline import Job

_LAYOUT = "the schema or its chunks"
# A store's record while its files are swapped, by which a rerun finds the new ones.
_REPLACING = {"version": VERSION, "replacing": True}
_REPLACEMENT_SUFFIX = ".shoal-partial"
_LONGEST_NAME_BYTES = 255 - len(_REPLACEMENT_SUFFIX)
_METADATA = (ROOT, ".zmetadata", ".zgroup", ".zarray")


@dataclass(frozen=True)
class Target:
    folder: StoreFolder
    overwrite: bool
    stale: str

    def check(self) -> None:
        """Refuse what can be told without a request."""
        if self.stale not in ("raise", "keep", "redo"):
            raise InputError(f'stale must be "raise", "keep" or "redo", not {self.stale!r}.')
        if "::" in self.folder.url:
            raise InputError(f"Cannot store in {self.folder.url}: name a folder with a plain URL.")
        if not self.folder.is_local and set("*?[") & set(self.folder.url.split("/", 3)[-1]):
            # fsspec would take them for wildcards when it deletes and copies.
            raise InputError(f"Cannot store in {self.folder.url}: its path has *, ? or [.")
        if self.folder.is_local:
            self._check_local(self.folder.url)

    def _check_local(self, path: str) -> None:
        if len(os.fsencode(os.path.basename(path))) > _LONGEST_NAME_BYTES:
            raise InputError(
                f"Cannot store in {path:.80}...: its name is over {_LONGEST_NAME_BYTES} bytes long."
            )
        nearest = path
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if not os.path.isdir(nearest):
            raise InputError(f"Cannot store in {path}: {nearest} is a file.")


def store_job(steps: Sequence[Step], samples: Samples, target: Target) -> "Job":
    if samples.source:
        ours, theirs = f"{target.folder.url}/", f"{StoreFolder.at(samples.source, None).url}/"
        if ours.startswith(theirs) or theirs.startswith(ours):
            raise InputError(f"Cannot store in {target.folder.url}: the samples are read from it.")
    layout = layout_for(steps[-1].fields, samples.count, samples.rows_read_together)
    storing, name = _Storing(tuple(steps), layout, target), steps[-1].name
    # A job that does nothing, so that the folder is claimed when the run starts and not before.
    start = pipeline.map(bool, [], name="claim").unsaved()
    location, lazy = start.then(storing.claim), start.then(partial(_lazy_data, samples))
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

    def claim(self, _: Any) -> OutputLocation:
        folder, work = self.target.folder, self._fingerprint(Digester())
        check_bucket(folder.url, folder.storage_options)
        try:
            _refuse_unknown_files(folder)
            if location := self._finished_location(work):  # Any number of runs may open it at once.
                return location
            with exclusive_lock(folder):
                return self._finished_location(work) or self._new_location(work)
        except OSError as error:
            if not folder.is_local:
                raise
            # No work is done yet, so this is an output that cannot be written, as any other.
            reason = reason_of(error.__cause__ or error)
            raise InputError(f"Cannot store in {folder.url:.300}: {reason}.") from None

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
        folder, overwrite = self.target.folder, self.target.overwrite
        if finished_record(folder) is not None or folder.read_json(RECORD) == _REPLACING:
            # The old store stays whole until the new one, beside it, is ready.
            folder = StoreFolder(folder.url + _REPLACEMENT_SUFFIX, folder.storage_options)
            _refuse_unknown_files(folder)
        earlier = checked_record(folder, folder.read_json(RECORD))
        if changes := self._changes(earlier.get("work", {}), work):
            names = folder.sizes()
            has_work = earlier and any(name.startswith(f"{STAGING}/done/") for name in names)
            if has_work and not overwrite and self.target.stale != "redo":
                keep = "" if _LAYOUT in changes else 'stale="keep" to use its rows anyway, or '
                raise InputError(
                    f"Cannot resume {folder.url}, because these differ from when it was begun: "
                    f"{'; '.join(changes[:6])}. Nothing was changed. Give store {keep}"
                    'stale="redo" to start again.'
                )
            if earlier:  # First stop a run that is still at work here.
                folder.write_json(RECORD, earlier | {"token": ""})
            folder.remove(name for name in folder.sizes() if name != RECORD)
        token = uuid.uuid4().hex
        folder.write_json(RECORD, {"version": VERSION, "work": work, "token": token})
        return OutputLocation(folder, self.target.folder, token)

    def finish(self, receipts: list[Any], location: OutputLocation) -> Any:
        """Return the dataset, or a job that moves the rows to their places and then gives it."""
        folder, layout = location.folder, self.layout
        if any(isinstance(receipt, Failure) for receipt in receipts):
            raise InputError(f"the other blocks are stored, but {folder.url} is unfinished")
        samples = digester_like(location.samples).digest([x.samples for x in receipts]).hex()
        if (finished := finished_record(folder)) and finished["token"] == location.token:
            if finished["samples"] != samples or not is_summary_current(finished.get("reads", {})):
                raise self._occupied("the results of other samples, or of files that have changed")
            return open_store(folder.url, storage_options=folder.storage_options)
        location.check()
        inputs = {"samples": samples, "reads": summary_of(x.reads or {} for x in receipts)}
        rows = sum(receipt.rows for receipt in receipts)
        pieces = [piece for x in receipts for column in x.pieces.values() for piece in column]
        sizes = {piece.name: piece.size for piece in pieces}
        expected = [min(layout.block_rows, rows - n) for n in range(0, rows, layout.block_rows)]
        if [x.rows for x in receipts[: len(expected)]] == expected:
            return self._publish(location, layout, rows, inputs, [sizes])
        _listing_with(folder, sizes)
        # The other separator, so that no chunk replaces one that another task has yet to read.
        layout = layout_for(layout.fields, rows, separator="/")
        shared = {"layout": layout, "location": location}
        moved = pipeline.map(repack, _moves(receipts, layout), shared=shared, name="repack")
        return moved.unsaved().then(partial(self._publish, location, layout, rows, inputs))

    def _publish(
        self,
        location: OutputLocation,
        layout: Layout,
        rows: int,
        inputs: dict[str, Any],
        written: list[dict[str, int]],
    ) -> Any:
        chunks = {name: size for sizes in written for name, size in sizes.items()}
        with location.writing():
            self._complete(location.folder, layout, rows, inputs, chunks)
            return open_store(location.target.url, storage_options=location.target.storage_options)

    def _complete(
        self,
        folder: StoreFolder,
        layout: Layout,
        rows: int,
        inputs: dict[str, Any],
        chunks: dict[str, int],
    ) -> None:
        found = _listing_with(folder, chunks)
        record = folder.read_json(RECORD) | inputs | {"fields": list(layout.fields)}
        metadata, target = documents(layout, rows, record), self.target.folder
        if folder != target:
            target.write_json(RECORD, _REPLACING)
            # Metadata first, from the top, or a missing chunk would read as fill values.
            old = sorted(target.sizes().keys() - {RECORD}, key=lambda name: name.count("/"))
            target.remove(name for name in old if os.path.basename(name) in _METADATA)
            target.remove(name for name in old if os.path.basename(name) not in _METADATA)
            folder.move_to(target, list(chunks))
        for name, content in metadata.items():
            target.write(name, content)
        if folder == target:
            folder.remove(found.keys() - chunks.keys() - metadata.keys())
        else:
            target.remove([RECORD])
            folder.discard()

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


def _refuse_unknown_files(folder: StoreFolder) -> None:
    """Refuse a folder that is neither empty nor a store, since we delete what is not ours."""
    if folder.size(RECORD) is not None or finished_record(folder) is not None:
        return
    if unknown := [name for name in folder.entries() if name != STAGING]:
        why = f"not a Zarr store, and holds {unknown[0]}" if unknown[0] else "a file"
        raise InputError(f"Cannot store in {folder.url}: it is {why}.")


def _listing_with(folder: StoreFolder, expected: dict[str, int]) -> dict[str, int]:
    found = folder.sizes()
    if lost := [name for name, size in expected.items() if found.get(name) != size]:
        raise InputError(
            f"{folder.url} lacks {len(lost):,} chunks that workers wrote, such as {lost[0]}. "
            "Every worker must see the same storage as this process."
        )
    return found


def _moves(receipts: list[Receipt], layout: Layout) -> list[Move]:
    count = -(-sum(receipt.rows for receipt in receipts) // layout.block_rows)
    moves: list[Move] = [(n, {path: [] for path in layout.fields}) for n in range(count)]
    for path in layout.fields:
        row = 0
        for piece in (piece for receipt in receipts for piece in receipt.pieces[path]):
            start = 0
            while start < piece.rows:
                block, offset = divmod(row, layout.block_rows)
                taken = min(piece.rows - start, layout.block_rows - offset)
                moves[block][1][path].append((piece.name, start, start + taken))
                start, row = start + taken, row + taken
    return moves
