"""The lock that keeps a second driver out of a checkpoint."""

import errno
import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path

from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.io.folders import FILE_MODE

_held: set[int] = set()


class DriverLock:
    """A lock that the system drops when its holder dies.

    Where the file system has no locks, as Lustre without `flock`, the holder's name in the file
    stands in.
    """

    def __init__(self, folder: Path) -> None:
        path = folder / "driver.lock"
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, FILE_MODE)
        holder = os.pread(self._descriptor, 1000, 0).decode(errors="replace").split()
        advice = "Wait for it to end, or use another folder."
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = False
        except OSError as error:
            taken = error.errno in (errno.EAGAIN, errno.EACCES)
            if not taken:
                taken, advice = _may_be_alive(holder), f"If it has ended, delete {path}."
        if taken:
            os.close(self._descriptor)
            who = " (process {} on {})".format(*holder) if len(holder) == 2 else ""
            raise CheckpointError(f"Another run{who} is using the checkpoint {folder}. {advice}")
        _held.add(self._descriptor)
        os.ftruncate(self._descriptor, 0)
        with suppress(OSError):  # On a full disk, what is saved can still be used.
            os.pwrite(self._descriptor, f"{os.getpid()} {socket.gethostname()}\n".encode(), 0)

    def release(self) -> None:
        if self._descriptor in _held:
            _held.remove(self._descriptor)
            os.ftruncate(self._descriptor, 0)
            os.close(self._descriptor)


def is_held(folder: Path) -> bool | None:
    """Tell whether a driver is at work, without getting in its way. None if it is elsewhere."""
    try:
        holder = (folder / "driver.lock").read_text(errors="replace").split()
    except OSError:
        return False
    return None if holder[1:] not in ([], [socket.gethostname()]) else _may_be_alive(holder)


def _may_be_alive(holder: list[str]) -> bool:
    import psutil

    if len(holder) != 2 or not holder[0].isdigit():
        return False
    try:
        is_here = holder[1] == socket.gethostname()
        return not is_here or psutil.Process(int(holder[0])).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return bool(psutil.pid_exists(int(holder[0])))


def _let_go() -> None:
    """A fork of the driver must not keep the lock after the driver has died."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go)
