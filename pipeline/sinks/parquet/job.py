"""The driver's part: begin, settle on one layout, have the workers finish the files, and commit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from shoal.pipeline.builder import first_batches, map_batches
from shoal.pipeline.io.tables.write_layout import Layout, schema_of, unified
from shoal.pipeline.io.tables.write_parquet import encoded
from shoal.pipeline.io.urls import StorageOptions, Url, check_bucket
from shoal.pipeline.job import Job
from shoal.pipeline.plan.nodes import Then
from shoal.pipeline.sinks.parquet import batches, hive, pieces
from shoal.pipeline.sinks.parquet.batches import Part, PartFiles
from shoal.pipeline.sinks.parquet.commit import commit, recover
from shoal.pipeline.sinks.parquet.folder import ParquetFolder, part_name, refuse_failures
from shoal.pipeline.steps import step_node
from shoal.pipeline.worker.functions import unchanged


def parquet_job(job: Job, url: Url, partition_on: Any, storage_options: StorageOptions) -> Job:
    """Return the job of `Job.to_parquet`."""
    by, folder = hive.checked_names(partition_on), ParquetFolder.at(url, storage_options)
    if job._map() is None:  # Its whole result is the table.
        job = map_batches(unchanged, job, name=job.name)
        return _in_two_passes(job, _Writing.of(job, folder, by))
    first, writing = first_batches(job), _Writing.of(job, folder, by)
    if by or not first or first.streams:  # Groups are batches too, but are often tiny.
        return _in_two_passes(job, writing)
    parts = job._step(
        "map", batches.write_batch, {"shared": {"files": writing.begun()}}, gives="items"
    )
    return parts.then(writing.conform).then(writing.end)


def _in_two_passes(job: Job, writing: "_Writing") -> Job:
    stage = partial(pieces.stage, folder=writing.folder, are_batches=job._gives == "batches")
    return job._collect(stage).then(writing.cut, writing.begun()).then(writing.end)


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
        check_bucket(self.folder.target.url, self.folder.target.storage_options)
        with self.folder.refusing():
            recover(self.folder)
            self.folder.begin()
            return PartFiles(self.folder, self.folder.files())

    def conform(self, parts: list[Any]) -> Job | None:
        """Have the batches' files converted to the whole table's layout, if theirs is another."""
        folder = self.folder
        refuse_failures(folder, parts)
        if not (filled := [part for part in parts if part.rows]):
            self._commit_no_rows(parts)
            return None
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
        finish = partial(self._commit_batches, keys)
        convert = partial(batches.convert, folder=folder, layout=layout)
        return self._on_workers(convert, list(tasks.items())).then(finish) if tasks else finish([])

    def cut(self, staged: list[pieces.Staged], _: PartFiles) -> Job | None:
        """Have the staged rows written to files."""
        if not (filled := [each for each in staged if each.pieces]):
            self._commit_no_rows(staged)
            return None
        with self.folder.converting():
            layout = unified(own for each in filled for own in each.layouts)
            hive.layout_in_files(layout, self.by)  # Refuses before the second pass.
        files = pieces.cut(filled, layout)
        write = partial(pieces.write_file, folder=self.folder, layout=layout, by=self.by)
        return self._on_workers(write, files).then(partial(self._commit_rows, layout))

    def end(self, _: None) -> str:
        """This is a task of its own, so that Dask can run the commit twice."""
        self.folder.staging.discard()
        return self.folder.target.url

    def _on_workers(self, fn: Callable[[Any], Any], tasks: list[Any]) -> Job:
        options: Any = {"name": self.name, "releases_gil": self.releases_gil}
        return Job(step_node(fn, [tasks], options, internal=True))

    def _commit_batches(self, keys: list[str], _: Any) -> None:
        commit(self.folder, {part_name(n, len(keys), key): key for n, key in enumerate(keys)})

    def _commit_rows(self, layout: Layout, written: list[list[tuple[str, str]]]) -> None:
        files = [(n, name, key) for n, own in enumerate(written) for name, key in own]
        if name := hive.folder_for_text([name for _, name, _ in files], layout, self.by):
            files.append((0, name, self._stage_empty(hive.layout_in_files(layout, self.by))))
        keys = {name + part_name(n, len(written), key): key for n, name, key in files}
        commit(self.folder, keys, hive.schema_file(layout, self.by) if self.by else None)

    def _commit_no_rows(self, results: Sequence[Part | pieces.Staged]) -> None:
        """Readers need a file. The first table gives its columns, as it does in a join."""
        layouts = [own for result in results for own in result.layouts]
        with self.folder.converting():
            key = self._stage_empty(unified(layouts[:1]))
        self._commit_batches([key], None)

    def _stage_empty(self, layout: Layout) -> str:
        return self.folder.stage(encoded(pa.Table.from_batches([], schema_of(layout))))
