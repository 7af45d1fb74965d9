"""Output files that are whole or absent."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from shoal.cluster.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse an output that could not be written, so that it is found before the work."""
    target = Path(path)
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


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block ends without an error."""
    target = check_writable(path)
    if _is_device(target):
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()  # Replace what a link points to, not the link.
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_device(path: Path) -> bool:
    """Tell /dev/null and pipes, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo()
