"""A lock between machines, which asks only that the file system can rename.

`flock` is missing on some Lustre mounts, and holds only within a node on others and on GPFS. So a
lease is the one file in a folder, whose name says who has it. Of all who rename it, one succeeds.
The holder renames it every second, and one that has stopped doing so is replaced.
"""

import errno
import functools
import hashlib
import os
import re
import shutil
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

from shoal._atomic import FILE_MODE
from shoal._locks import Busy, FileLock

_BEAT_SECONDS, _SILENT_SECONDS, _POLL_SECONDS = 1.0, 20.0, 0.05
_FREE = "free"
#: Ends the name for as long as a holder that was replaced may still be able to write.
_UNFENCED = ",unfenced"
_HELD = re.compile(r"(\d+),([^,]*),(\w+),")


class Lost(OSError):
    """The lease is no longer this holder's."""


class Holder(NamedTuple):
    pid: int
    host: str
    machine: str

    def is_alive(self) -> bool | None:
        """Return None if it is on another machine."""
        return is_running(self.pid) if self.machine == this_machine() else None


class Lease:
    """Hold `path`.lease until `release`. Unless it is to `wait`, raise `Busy` if that is in use.

    A silent holder may only be suspended. So each calls `check` before it changes anything, and
    its successor's `fence` must put what it may be in the middle of out of its reach.
    """

    def __init__(
        self, path: Path, *, wait: bool = False, fence: Callable[[], None] = lambda: None
    ) -> None:
        self._folder, self._pid = Path(f"{path}.lease"), os.getpid()
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())[:64]
        self._own = f"{self._pid},{host},{this_machine()},{os.urandom(8).hex()},"
        self._beats, self._suffix = 0, ""
        self._renaming, self._ended = threading.Lock(), threading.Event()
        with ExitStack() as cleanup:
            # Where it reaches, this refuses at once, and speaks for a holder that is suspended.
            timeout = None if wait else 0
            cleanup.enter_context(FileLock(f"{path}.lock", timeout=timeout, mode=FILE_MODE))
            cleanup.callback(self._give_back)
            self._acquire(wait)
            threading.Thread(target=self._beat, name="shoal-lease", daemon=True).start()
            if self._suffix:
                fence()
                self._suffix = ""
                self._rename()
            self.release = cleanup.pop_all().close

    def check(self) -> None:
        with self._renaming:
            self._own_name()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def _acquire(self, wait: bool) -> None:
        seen, since = list[str](), 0.0
        while True:
            if not (names := _names_in(self._folder)):
                self._create()
                continue
            is_vacant = len(names) == 1 and _is_vacant(names[0])
            if names != seen:
                if seen and not is_vacant and not wait:
                    raise Busy
                seen, since = names, time.monotonic()
            if is_vacant or time.monotonic() - since > _SILENT_SECONDS:
                self._suffix = _UNFENCED * (not is_vacant or names[0].endswith(_UNFENCED))
                with suppress(FileNotFoundError):  # Another has renamed it first.
                    for name in names[1:]:  # A folder that was copied twice has several.
                        os.unlink(self._folder / name)
                    os.rename(self._folder / names[0], self._folder / self._next_name())
                if any(name.startswith(self._own) for name in _names_in(self._folder)):
                    return
            time.sleep(_POLL_SECONDS)

    def _create(self) -> None:
        """A folder can be renamed only to a name that is new, or an empty folder's."""
        new = self._folder.with_name(f".{os.urandom(8).hex()}.lease")
        new.mkdir(0o775, parents=True)
        try:
            (new / _FREE).touch(FILE_MODE)
            os.rename(new, self._folder)
        except OSError as error:
            shutil.rmtree(new, ignore_errors=True)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise

    def _next_name(self) -> str:
        self._beats += 1
        return f"{self._own}{self._beats}{self._suffix}"

    def _own_name(self) -> str:
        """The folder is asked, since NFS may report a rename as failed that it has made."""
        for name in _names_in(self._folder):
            if name.startswith(self._own):
                return name
        raise Lost("another run has taken it over, or it was deleted")

    def _rename(self, name: str | None = None) -> None:
        with self._renaming:
            os.rename(self._folder / self._own_name(), self._folder / (name or self._next_name()))

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            with suppress(OSError):  # The next may get through.
                self._rename()

    def _give_back(self) -> None:
        if os.getpid() == self._pid:  # A forked child holds nothing.
            self._ended.set()
            with suppress(OSError):
                self._rename(_FREE + self._suffix)


def holder_of(path: Path) -> Holder | None:
    """Return who took the lease and has not given it back."""
    with suppress(OSError):
        return next(filter(None, map(_holder_in, _names_in(Path(f"{path}.lease")))), None)
    return None


@functools.cache
def this_machine() -> str:
    """Name the place in which a process id means what it means here."""
    facts = [socket.gethostname()]
    with suppress(OSError):  # Nodes that boot from one image may have one name.
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text()]
        facts += [os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def is_running(pid: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return bool(psutil.pid_exists(pid))  # Another user's may be hidden.


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def _holder_in(name: str) -> Holder | None:
    match = _HELD.match(name)
    return Holder(int(match[1]), match[2], match[3]) if match else None


def _is_vacant(name: str) -> bool:
    holder = _holder_in(name)
    return holder.is_alive() is False if holder else name.startswith(_FREE)
