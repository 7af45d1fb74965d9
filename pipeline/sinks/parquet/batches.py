"""A file for each batch, written in the task that made it. Only those of other types are redone."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from shoal.pipeline.exact.rows import tables_in
from shoal.pipeline.io.tables.buffers import arrow_copy
from shoal.pipeline.io.tables.write_layout import Layout, conformed, laid_out, schema_of, unified
from shoal.pipeline.io.tables.write_parquet import encoded
from shoal.pipeline.plan.nodes import Sink
from shoal.pipeline.sinks.parquet.folder import File, ParquetFolder, key_of


class Part(NamedTuple):
    """All that the driver, and a checkpoint, hold of a batch. One with no rows has no file."""

    key: str
    size: int
    rows: int
    layouts: tuple[Layout, ...]


class PartFiles(Sink):
    """The files that are there as a run begins, or as it ends."""

    def __init__(self, folder: ParquetFolder, files: dict[str, File]) -> None:
        self.folder, self.files = folder, files
        converted = {key: x for key, x in files.items() if "-" in key and not x.is_cut_off()}
        self._converted = {key.partition("-")[0]: file for key, file in converted.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return PartFiles, (self.folder, {})

    def _digest_form(self) -> tuple[()]:
        """A batch's result is the same wherever it goes, and `lacks` tells if it is there."""
        return ()

    def lacks(self, result: Any) -> bool:
        return not (isinstance(result, Part) and (not result.rows or self.file_of(result)))

    def file_of(self, part: Part) -> File | None:
        """A converted file has all its original's values, so it can stand for that."""
        file = self.files.get(part.key)
        return file if file and file.size == part.size else self._converted.get(part.key)


def write_batch(batch: Any, *, files: PartFiles) -> Part:
    folder = files.folder
    with folder.converting():
        laid = [laid_out(table) for table in tables_in([batch], are_batches=True)]
        if not (filled := [(table, own) for table, own in laid if table.num_rows]):
            return Part("", 0, 0, tuple(own for _, own in laid))
        layouts = tuple(dict.fromkeys(own for _, own in filled))
        layout = unified(layouts)
        whole = pa.concat_tables(conformed(table, layout) for table, _ in filled)
        content = encoded(whole)
    folder.check_begun()
    return Part(folder.stage(content), content.size, whole.num_rows, layouts)


def keys_in(layout: Layout, parts: list[Part]) -> list[str]:
    """Return the keys of the parts' files in the whole table's layout."""
    categories = (column.categories or b"" for column in (*layout.columns, *layout.levels))
    form = key_of(b"".join([schema_of(layout).serialize(), *categories]))[:8]
    return [x.key if unified(x.layouts) == layout else f"{x.key}-{form}" for x in parts]


def convert(task: tuple[str, File], *, folder: ParquetFolder, layout: Layout) -> None:
    key, file = task
    with folder.converting():
        table = pq.ParquetFile(arrow_copy(folder.read(file))).read(use_threads=False)
        folder.stage(encoded(conformed(table, layout)), key)
