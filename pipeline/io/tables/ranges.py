"""Cutting a text file into ranges of whole rows, which follow from the file alone."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from shoal.pipeline.io.tables.files import TableFile, Text, resumed
from shoal.pipeline.io.tables.row_ends import Read, row_start


def search_count(file: TableFile, size: int) -> int:
    """Return how many searches for a file's ranges can run side by side."""
    return (
        1 if file.is_stream or file.format == "workbook" else max(1, round((file.size or 0) / size))
    )


def find_ranges(
    file: TableFile, number: int, size: int, first: int, delimiter: str | None
) -> Iterator[tuple[int, bytes]]:
    """Yield the start and the bytes of the ranges that one search finds: of a stream, all."""
    with closing(Text(file, memory=size + 1)) as text:
        edge = partial(row_edge, text.read, delimiter)
        if not file.is_stream:
            is_last = number + 1 == search_count(file, size)
            start = edge(first, number * size)
            stop = file.size if is_last else edge(first, (number + 1) * size)
            yield start, text.read(start, stop or 0)
        while file.is_stream and (rows := text.read(first, edge(first, first + size))):
            yield first, rows
            first += len(rows)


def row_edge(read: Read, delimiter: str | None, first: int, offset: int) -> int:
    if delimiter != "::":
        return row_start(read, first, offset, delimiter)
    return row_start(lambda a, b: read(a, b).replace(b"::", b"\t\t"), first, offset, "\t")


def read_range(file: TableFile, start: int, stop: int, *, is_last: bool) -> bytes:
    with resumed(file, partial(Text, file), is_last=is_last or not file.is_stream) as text:
        return text.read(start, stop)
