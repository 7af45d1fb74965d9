"""Files and folders that are whole or absent.

`replacing` writes a file under a temporary name and renames it. `atomic_write` adds what a path
from the user needs: checks, devices, links, and a way out of a full disk.
"""

import errno
import glob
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
_to_rescue: set[Path] = set()


@contextmanager
def replacing(target: Path, *, mode: int = 0o666, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `target` only if the block ends without an error.

    It never allows more than `mode` and the umask do. Without `sync`, a power cut may empty it.
    """
    with _Partial(target, mode) as partial:
        with io.BufferedWriter(partial) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.put_in_place()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Replace an output that the user named, and keep its permissions."""
    given = _checked_place(path)
    if _is_device(given):
        with given.open("wb") as device:
            yield device
        return
    target = given.resolve()  # Replace what a link points to, not the link.
    kept_mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    try:
        with replacing(target, mode=0o666 if kept_mode is None else kept_mode) as file:
            if kept_mode is not None:
                with suppress(OSError):
                    os.fchmod(file.fileno(), kept_mode)  # The umask may have taken some.
            yield file
    except _Rescued as rescued:
        whereabouts = f"The whole file is in {rescued} instead: move it somewhere safe."
        message = f"Cannot write {given}: its disk is full. {whereabouts}"
        raise OSError(errno.ENOSPC, message) from None
    except OSError as error:
        if not is_disk_full(error):
            raise
        kept = " The older file is unchanged." if target.exists() else ""
        raise OSError(error.errno, f"Cannot write {given}: {reason_of(error)}.{kept}") from None


def replace_folder(source: Path, target: Path) -> None:
    """Rename a folder over another. Between two renames there is none, but never a mixture."""
    older = target.with_name(f".{target.name}.older")
    shutil.rmtree(older, ignore_errors=True)
    if target.exists():
        target.rename(older)
    source.rename(target)
    shutil.rmtree(older, ignore_errors=True)


def remove_partials(target: Path) -> None:
    """Delete what killed writers of `target` have left. The caller must be its only writer."""
    for path in target.parent.glob(glob.escape(_partial_prefix(target)) + "*.partial"):
        path.unlink(missing_ok=True)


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
    _to_rescue.add(Path(path).resolve())


@contextmanager
def spool_for(target: Path) -> Iterator[BinaryIO]:
    """Yield a file with no name, on the target's disk for as long as that has room."""
    folder = None if _is_device(target) else target.resolve().parent
    with tempfile.TemporaryFile(dir=folder) as nameless:
        spool = _Moving(os.dup(nameless.fileno()), may_move=True)
    with io.BufferedRandom(spool) as file:
        yield file


class _Moving(io.FileIO):
    """A file that goes on in the temporary folder when its own disk fills."""

    def __init__(self, descriptor: int, may_move: bool) -> None:
        super().__init__(descriptor, "r+")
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


class _Rescued(Exception):
    """The file is whole, but at this other path."""


class _Partial(_Moving):
    """A file under its temporary name."""

    def __init__(self, target: Path, mode: int) -> None:
        self._target, self._path = target, _partial_name(target)
        self._has_moved = False
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        super().__init__(descriptor, may_move=target in _to_rescue)

    def _elsewhere(self) -> IO[bytes]:
        folder = tempfile.mkdtemp(prefix="shoal-rescued-")
        self._path.unlink()
        self._path, self._has_moved = Path(folder, self._target.name), True
        return self._path.open("x+b")

    def put_in_place(self) -> None:
        if self._has_moved:
            raise _Rescued(self._path)
        self._path.replace(self._target)

    def __exit__(self, kind: Any, *error: Any) -> None:
        self.close()
        if kind not in (None, _Rescued):
            self._path.unlink(missing_ok=True)
            if self._has_moved:
                self._path.parent.rmdir()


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
    """A name of its own for each writer, since a task may run twice at once."""
    return target.with_name(f"{_partial_prefix(target)}{uuid.uuid4().hex[:8]}.partial")


def _partial_prefix(target: Path) -> str:
    return f".{target.name[:50]}."


def _is_device(path: Path) -> bool:
    """Tell /dev/null and pipes, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()
