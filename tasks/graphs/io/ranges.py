"""Files as workers read them: whole, or in ranges of bytes that end with a line or a molecule."""

import re
from dataclasses import dataclass
from typing import IO

from shoal.pipeline.io.tables.files import TableFile
from shoal.tasks.graphs.io.sdf import END_OF_MOLECULE

#: About so many bytes make a part. Molecules take ten times as long to parse.
_EDGE_BYTES, _MOLECULE_BYTES = 16 << 20, 2 << 20
_HEAD_BYTES = 1 << 16
_LONGEST_RECORD = 1 << 20
_END_OF_LINE = re.compile(rb"\n")


@dataclass(frozen=True)
class Part:
    """A whole file, or the records that start within one of its ranges."""

    file: TableFile
    number: int
    count: int
    has_molecules: bool

    def __repr__(self) -> str:
        return self.file.url + (f", part {self.number + 1} of {self.count}") * (self.count > 1)

    def read(self) -> tuple[bytes, bytes] | None:
        """Return the file's first lines and the part's, or None if there is no place to cut."""
        size = self.file.size or 0
        with self.file.open() as file:
            head = file.read(_HEAD_BYTES)
            start, stop = (self._edge(file, n, size) for n in (self.number, self.number + 1))
            if start is None or stop is None:
                return None
            file.seek(start)
            return head[: head.rfind(b"\n") + 1], file.read(stop - start)

    def _edge(self, file: IO[bytes], number: int, size: int) -> int | None:
        if number in (0, self.count):
            return size * bool(number)
        end = END_OF_MOLECULE if self.has_molecules else _END_OF_LINE
        for length in (_HEAD_BYTES, _LONGEST_RECORD):
            offset = file.seek(size * number // self.count)
            if (found := end.search(file.read(length))) and found[0].endswith(b"\n"):
                return offset + found.end()
        return None


def parts_of(file: TableFile, *, has_molecules: bool, may_cut: bool = True) -> list[Part]:
    """Cut a file by its size alone. One that is compressed can be read only from its start."""
    may_cut &= file.format == "text" and not file.is_stream
    size = (file.size or 0) * may_cut
    count = max(1, round(size / (_MOLECULE_BYTES if has_molecules else _EDGE_BYTES)))
    return [Part(file, number, count, has_molecules) for number in range(count)]
