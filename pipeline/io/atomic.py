"""Output files that are whole or absent."""

import errno
import io
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from shoal._errors import InputError, is_disk_full, reason_of

_LONGEST_NAME_BYTES = 255
_precious: set[Path] = set()


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse an output that could not be written, so that it is found before the work."""
    target = _checked_place(path)
    if not _is_device(target):
        # Only writing tells: permissions say nothing of a quota, a full disk or a server's rules.
        probe = _partial_name(target.resolve())
        try:
            probe.write_bytes(b"\0")
        except OSError as error:
            raise InputError(f"Cannot write {target}: {reason_of(error)}.") from None
        finally:
            with suppress(OSError):
                probe.unlink()
    return target


def rescue_if_disk_fills(path: str | os.PathLike[str]) -> None:
    """Mark the only copy of a command's result, which may then end in the temporary folder."""
    _precious.add(Path(path).resolve())


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block ends without an error."""
    given = _checked_place(path)
    if _is_device(given):
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()  # Replace what a link points to, not the link.
    try:
        with _Partial(target) as partial:
            with io.BufferedWriter(partial) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.put_in_place()
    except OSError as error:
        if not is_disk_full(error):
            raise
        kept = " The older file is unchanged." if target.exists() else ""
        raise OSError(error.errno, f"Cannot write {given}: {reason_of(error)}.{kept}") from None
    if partial.rescued:
        whereabouts = f"The whole file is in {partial.rescued} instead: move it somewhere safe."
        raise OSError(errno.ENOSPC, f"Cannot write {given}: its disk is full. {whereabouts}")


@contextmanager
def spool_for(target: Path) -> Iterator[BinaryIO]:
    """Yield a file with no name, on the target's disk for as long as that has room."""
    folder = None if _is_device(target) else target.resolve().parent
    with tempfile.TemporaryFile(dir=folder) as nameless:
        spool = _Moving(os.dup(nameless.fileno()), "r+", may_move=True)
    with io.BufferedRandom(spool) as file:
        yield file


class _Moving(io.FileIO):
    """A file that goes on in the temporary folder when its own disk fills."""

    def __init__(self, file: str | int, mode: str, may_move: bool) -> None:
        super().__init__(file, mode)
        self._may_move = may_move

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if not (self._may_move and is_disk_full(error)):
                raise
        self._may_move, place = False, self.tell()
        with self._elsewhere() as copy:
            self.seek(0)
            shutil.copyfileobj(self, copy)
            os.dup2(copy.fileno(), self.fileno(), inheritable=False)
        self.seek(place)
        return super().write(content)

    def _elsewhere(self) -> IO[bytes]:
        return tempfile.TemporaryFile()


class _Partial(_Moving):
    """An output under its temporary name."""

    def __init__(self, target: Path) -> None:
        self._target, self._path = target, _partial_name(target)
        self._refuge: Path | None = None
        self.rescued: Path | None = None
        super().__init__(os.fspath(self._path), "x+", may_move=target in _precious)
        with suppress(OSError):
            self._path.chmod(stat.S_IMODE(target.stat().st_mode))

    def _elsewhere(self) -> IO[bytes]:
        self._refuge = Path(tempfile.mkdtemp(prefix="shoal-rescued-"))
        self._path.unlink()
        self._path = self._refuge / self._target.name
        return self._path.open("x+b")

    def put_in_place(self) -> None:
        if self._refuge:
            self.rescued = self._path
        else:
            self._path.replace(self._target)

    def __exit__(self, *error: Any) -> None:
        self.close()
        if not self.rescued:
            self._path.unlink(missing_ok=True)
            if self._refuge:
                self._refuge.rmdir()


def _checked_place(path: str | os.PathLike[str]) -> Path:
    target = Path(path)
    if len(os.fsencode(target.name)) > _LONGEST_NAME_BYTES:
        raise InputError(f"Cannot write {str(target)[:60]}...: its name is too long.")
    if _is_device(target):
        return target
    folder = target.resolve().parent
    if target.is_dir():
        raise InputError(f"Cannot write {target}: it is a folder. Name a file.")
    if not folder.is_dir():
        raise InputError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {target}: the folder {target.parent} is not writable.")
    return target


def _partial_name(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.partial")


def _is_device(path: Path) -> bool:
    """Tell /dev/null and pipes, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()
