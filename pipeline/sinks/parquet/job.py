"""The driver's part: begin, settle on one layout, have the workers finish the files, and commit."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa

from shoal._errors import InputError
from shoal.pipeline.builder import first_batches, map_batches
from shoal.pipeline.errors import Failure
from shoal.pipeline.io.tables.write_layout import Layout, schema_of, unified
from shoal.pipeline.io.tables.write_parquet import encoded
from shoal.pipeline.io.urls import StorageOptions, Url
from shoal.pipeline.job import Job
from shoal.pipeline.plan.nodes import Then
from shoal.pipeline.sinks.parquet import batches, hive, pieces
from shoal.pipeline.sinks.parquet.batches import Part, PartFiles
from shoal.pipeline.sinks.parquet.commit import commit, recover
from shoal.pipeline.sinks.parquet.folder import ParquetFolder, part_name
from shoal.pipeline.steps import step_node
from shoal.pipeline.worker.functions import unchanged


def parquet_job(job: Job, url: Url, partition_on: Any, storage_options: StorageOptions) -> Job:
    """Return the job of `Job.to_parquet`."""
    by, folder = hive.checked_names(partition_on), ParquetFolder.at(url, storage_options)
    first = first_batches(job)
    # Groups are batches too, but are often tiny.
    if first and not first.streams and not by:
        return file_for_each(job, folder).then(itemgetter(0))
    if job._map() is None:  # Its whole result is the table.
        job = map_batches(unchanged, job, name=job.name)
    writing = _Writing.of(job, folder, by)
    staged = job._collect(partial(pieces.stage, folder=folder, are_batches=job._gives == "batches"))
    return staged.then(writing.cut, writing.begun()).then(writing.end).then(itemgetter(0))


def file_for_each(job: Job, folder: ParquetFolder) -> Job:
    """Write each item or batch of a map as a file. The result is the folder's URL and its rows."""
    writing = _Writing.of(job, folder, [])
    shared = {"files": writing.begun()}
    parts = job._step("map", batches.write_batch, {"shared": shared}, gives="items")
    return parts.then(writing.conform).then(writing.end)


class _Writing(NamedTuple):
    folder: ParquetFolder
    by: list[str]
    name: str
    releases_gil: bool

    @classmethod
    def of(cls, job: Job, folder: ParquetFolder, by: list[str]) -> "_Writing":
        return cls(folder, by, job.name, bool((last := job._map()) and last.releases_gil))

    def begun(self) -> Job:
        """It waits for nothing, so a run calls it before any work."""
        return Job(Then(name=self.name, fn=self._begin, inputs=()))

    def _begin(self) -> PartFiles:
        with self.folder.refusing():
            recover(self.folder)
            self.folder.begin()
            return PartFiles(self.folder, self.folder.files())

    def conform(self, parts: list[Any]) -> Job | int:
        """Have the batches' files converted to the whole table's layout, if theirs is another."""
        folder = self.folder
        if any(isinstance(part, Failure) for part in parts):
            raise InputError(f"{folder.target.url} is not written. drop_failures() leaves them out")
        if not (filled := [part for part in parts if part.rows]):
            return self._commit_no_rows(parts)
        there = PartFiles(folder, folder.files())
        with folder.converting():
            layout = unified(own for part in filled for own in part.layouts)
            keys = batches.keys_in(layout, filled)
        tasks = {}
        for key, part in zip(keys, filled, strict=True):
            if (file := there.file_of(part)) is None:
                raise folder.lacking(part.key)
            if file != there.files.get(key):
                tasks[key] = file
        finish = partial(self._commit_batches, keys, sum(part.rows for part in filled))
        convert = partial(batches.convert, folder=folder, layout=layout)
        return self._on_workers(convert, list(tasks.items())).then(finish) if tasks else finish([])

    def cut(self, staged: list[pieces.Staged], _: PartFiles) -> Job | int:
        """Have the staged rows written to files."""
        if not (filled := [each for each in staged if each.pieces]):
            return self._commit_no_rows(staged)
        with self.folder.converting():
            layout = unified(own for each in filled for own in each.layouts)
            hive.layout_in_files(layout, self.by)  # Refuses before the second pass.
        files = pieces.cut(filled, layout)
        write = partial(pieces.write_file, folder=self.folder, layout=layout, by=self.by)
        rows = sum(count for each in filled for _, count in each.pieces)
        return self._on_workers(write, files).then(partial(self._commit_rows, layout, rows))

    def end(self, rows: int) -> tuple[str, int]:
        """This is a task of its own, so that Dask can run the commit twice."""
        self.folder.staging.discard()
        return self.folder.target.url, rows

    def _on_workers(self, fn: Callable[[Any], Any], tasks: list[Any]) -> Job:
        options: Any = {"name": self.name, "releases_gil": self.releases_gil}
        return Job(step_node(fn, [tasks], options, internal=True))

    def _commit_batches(self, keys: list[str], rows: int, _: Any) -> int:
        commit(self.folder, {part_name(n, len(keys), key): key for n, key in enumerate(keys)})
        return rows

    def _commit_rows(self, layout: Layout, rows: int, written: list[list[tuple[str, str]]]) -> int:
        files = [(n, name, key) for n, own in enumerate(written) for name, key in own]
        if name := hive.folder_for_text([name for _, name, _ in files], layout, self.by):
            files.append((0, name, self._stage_empty(hive.layout_in_files(layout, self.by))))
        keys = {name + part_name(n, len(written), key): key for n, name, key in files}
        commit(self.folder, keys, hive.schema_file(layout, self.by) if self.by else None)
        return rows

    def _commit_no_rows(self, results: Sequence[Part | pieces.Staged]) -> int:
        """Readers need a file. The first table gives its columns, as it does in a join."""
        layouts = [own for result in results for own in result.layouts]
        with self.folder.converting():
            key = self._stage_empty(unified(layouts[:1]))
        return self._commit_batches([key], 0, None)

    def _stage_empty(self, layout: Layout) -> str:
        return self.folder.stage(encoded(pa.Table.from_batches([], schema_of(layout))))
