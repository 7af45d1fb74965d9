"""Files that are whole or absent.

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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from shoal._errors import InputError, is_disk_full, reason_of

#: The most that a file of pickles allows, whatever the umask.
FILE_MODE = 0o664
_LONGEST_NAME_BYTES = 255
_to_rescue: set[Path] = set()


@contextmanager
def replacing(target: Path, *, mode: int = 0o666, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `target` only if the block ends without an error.

    It never allows more than `mode` and the umask do. Without `sync`, a power cut may empty it.
    """
    path = partial = _partial_name(target)

    def rescue() -> IO[bytes]:
        nonlocal path
        path = Path(tempfile.mkdtemp(prefix="shoal-rescued-"), target.name)
        partial.unlink()
        return path.open("x+b")

    descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
    raw = _Moving(descriptor, rescue if target in _to_rescue else None)
    try:
        with io.BufferedRandom(raw) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(descriptor)
        if path == partial:
            partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        if path != partial:
            shutil.rmtree(path.parent)
        raise
    if path != partial:
        raise _Rescued(path)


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
        spool = _Moving(os.dup(nameless.fileno()), tempfile.TemporaryFile)
    with io.BufferedRandom(spool) as file:
        yield file


class _Moving(io.FileIO):
    """A file that goes on in the one that `elsewhere` opens, when its own disk fills."""

    def __init__(self, descriptor: int, elsewhere: Callable[[], IO[bytes]] | None) -> None:
        super().__init__(descriptor, "r+")
        self._elsewhere = elsewhere

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if not (self._elsewhere and is_disk_full(error)):
                raise
        elsewhere, self._elsewhere, place = self._elsewhere, None, self.tell()
        with elsewhere() as copy:
            self.seek(0)
            shutil.copyfileobj(self, copy)
            os.dup2(copy.fileno(), self.fileno(), inheritable=False)
        self.seek(place)
        return super().write(content)


class _Rescued(Exception):
    """The file is whole, but at this other path."""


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
