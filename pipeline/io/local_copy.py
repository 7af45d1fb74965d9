"""`ScratchCopy`: one copy on each node of a file on slow storage."""

import hashlib
import logging
import os
import shutil
import threading
import time
import warnings
from functools import partial
from pathlib import Path
from typing import IO, Any

from shoal._atomic import remove_partials, replacing
from shoal._errors import InputError
from shoal.pipeline.io.lease import Lease
from shoal.pipeline.io.urls import StorageOptions, Url, file_system, local_path, open_url

_log = logging.getLogger("shoal")
_BUFFER_BYTES = 8 << 20
_warned_of: set[tuple[str, str]] = set()


class ScratchCopy:
    """A file that is being copied to this node's own disk, in the background.

    It is a path: the original's until the copy is complete, and then the copy's. Sent to another
    node, it starts a copy there.

    Parameters
    ----------
    url
        A path or a URL.
    folder
        By default, the variable LOCALSCRATCH. With neither, nothing is copied.
    storage_options
        For the file system of `url`.

    Attributes
    ----------
    bytes_copied : int
        By this object, so far. It stays 0 if another process makes the copy.
    rate : float
        Bytes a second.

    Notes
    -----
    All of a user's processes on a node share one copy. A changed original gets a new copy, and old
    copies are never deleted. If the disk is full or cannot be written, there is one warning, and
    the original is used.
    """

    def __init__(
        self, url: Url, folder: Url | None = None, *, storage_options: StorageOptions = None
    ) -> None:
        here = local_path(url)
        self._original = os.fspath(url) if here is None else os.path.abspath(here)
        self._folder, self._storage_options = folder, storage_options
        self.bytes_copied, self.rate = 0, 0.0
        self._version = self._look_at_original()
        self._copy = self._name_in(folder or os.environ.get("LOCALSCRATCH"))
        self._ready = False
        self._copier = threading.Thread(target=self._copy_once, daemon=True)
        self._copier.start()

    @property
    def ready(self) -> bool:
        """Whether the copy is complete. Only a complete copy ever has the final name."""
        if not self._ready and self._copy:
            self._ready = _is_ours(self._copy.parent) and os.path.exists(self._copy)
        return self._ready

    @property
    def path(self) -> str:
        """The best place to read from, now."""
        return str(self._copy) if self.ready else self._original

    def __fspath__(self) -> str:
        return self.path

    def open(self) -> IO[bytes]:
        """Open `path` for reading bytes, also while that is a URL."""
        return open_url(self.path, self._storage_options)

    def wait(self, timeout: float | None = None) -> str:
        """Wait until the copying has ended, well or not, or for so many seconds. Return `path`."""
        self._copier.join(timeout)
        return self.path

    def __repr__(self) -> str:
        return f"<ScratchCopy of {self._original}: {'ready' if self.ready else 'not ready'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        again = partial(ScratchCopy, storage_options=self._storage_options)
        return again, (self._original, self._folder)

    def _digest_form(self) -> tuple[Any, ...]:
        """Be known to a checkpoint by the original, wherever the copy is."""
        return self._original, ascii(self._version).encode()

    def _look_at_original(self) -> tuple[int, str]:
        """Return its size, and text that changes when it does."""
        system, path = file_system(self._original, self._storage_options)
        system.invalidate_cache()
        if not system.isfile(path):
            raise InputError(f"Cannot copy {self._original}: there is no such file.")
        if local_path(self._original) is None:
            return system.size(path), system.ukey(path)
        status = os.stat(path)
        return status.st_size, f"{os.path.realpath(path)} {status.st_mtime_ns}"

    def _name_in(self, folder: Url | None) -> Path | None:
        if not folder:
            return None
        root, is_local = Path(folder).expanduser().resolve(), local_path(self._original) is not None
        if is_local and Path(self._original).resolve().is_relative_to(root):
            return None
        identity = ascii((None if is_local else self._original, self._version))
        name = os.path.basename(os.path.realpath(self._original) if is_local else self._original)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
        # A folder for each user, as a node's scratch disk is shared.
        return root / f"shoal-{os.getuid()}" / f"{digest}-{name[-50:]}"

    def _copy_once(self) -> None:
        if self._copy is None or self.ready:
            return
        try:
            self._copy.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_ours(self._copy.parent):
                raise PermissionError(f"{self._copy.parent} belongs to another user")
            with Lease(self._copy, wait=True):
                if not self._copy.exists():
                    self._make(self._copy)
        except Exception as error:
            if (key := (self._original, str(self._copy))) not in _warned_of:
                _warned_of.add(key)
                message = f"{self._original} is read in place, as it was not copied: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _make(self, copy: Path) -> None:
        size, start = self._version[0], time.perf_counter()
        remove_partials(copy)
        if (free := shutil.disk_usage(copy.parent).free) < size:
            raise OSError(f"it has {size:,} bytes, and {copy.parent} has room for {free:,}")
        with replacing(copy) as target, open_url(self._original, self._storage_options) as source:
            while block := source.read(_BUFFER_BYTES):
                self.bytes_copied += target.write(block)
                self.rate = self.bytes_copied / (time.perf_counter() - start)
            if self.bytes_copied != size or self._look_at_original() != self._version:
                raise OSError("it changed while it was being copied")
        _log.info("Copied %s: %d bytes at %.0f MB/s.", self._original, size, self.rate / 1e6)


def _is_ours(folder: Path) -> bool:
    try:
        return folder.lstat().st_uid == os.getuid()
    except OSError:
        return False
