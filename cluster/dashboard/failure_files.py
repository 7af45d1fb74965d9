"""The runs' failures, in nameless files, so that their number takes none of the server's memory."""

from collections.abc import Container
from contextlib import suppress
from tempfile import SpooledTemporaryFile

_IN_MEMORY_BYTES = 1 << 16
_BYTES_AN_ANSWER = 1 << 20
#: Of the runs that have ended. No one run may have more bytes either.
_MOST_RUNS, _MOST_BYTES = 100, 1 << 30


class _File:
    def __init__(self) -> None:
        self.lines = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self.size = self.count = 0
        self.is_full = False

    def __del__(self) -> None:
        with suppress(OSError):
            self.lines.close()


class FailureFiles:
    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def count(self, run: str) -> int | None:
        """Return how many failures a run has here, or None if the disk takes no more."""
        file = self._files.get(run)
        return 0 if file is None else None if file.is_full else file.count

    def add(self, run: str, start: int, stop: int, batch: str) -> int | None:
        if start == self.count(run):
            file = self._files[run] = self._files.get(run) or _File()
            try:
                file.lines.seek(file.size)
                size = file.lines.write(batch.encode() + b"\n")
                file.lines.flush()
                file.size, file.count = file.size + size, stop
                file.is_full = file.size > _MOST_BYTES
            except OSError:
                file.is_full = True
        return self.count(run)

    def read(self, run: str, offset: int) -> bytes:
        """Return some whole batches, from a byte's offset."""
        if (file := self._files.get(run)) is None or offset >= file.size:
            return b""
        file.lines.seek(offset)
        return b"".join(file.lines.readlines(_BYTES_AN_ANSWER))[: file.size - offset]

    def trim(self, known: Container[str], running: Container[str]) -> None:
        ended, room = [run for run in self._files if run not in running], _MOST_BYTES
        for age, run in enumerate(reversed(ended)):
            if run not in known or age >= _MOST_RUNS or room < 0:
                del self._files[run]
            else:
                room -= self._files[run].size
