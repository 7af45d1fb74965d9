"""The lock that keeps a second driver out of a checkpoint."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from shoal._atomic import FILE_MODE
from shoal._locks import Busy, FileLock
from shoal.pipeline.errors import CheckpointError

_FILE = "driver.lock"


class DriverLock:
    """Where the file system has no locks, the holder's name in the file stands in for one."""

    def __init__(self, folder: Path) -> None:
        path = folder / _FILE
        try:
            self._lock = FileLock(path, timeout=0, flags=os.O_RDWR | os.O_CREAT, mode=FILE_MODE)
        except Busy:
            raise _in_use(folder, "Wait for it to end, or use another folder.") from None
        if not self._lock.is_enforced and _may_be_alive(_holder(folder)):
            self._lock.release()
            raise _in_use(folder, f"If it has ended, delete {path}.")
        os.ftruncate(self._lock.descriptor, 0)
        with suppress(OSError):  # On a full disk, what is saved can still be used.
            os.pwrite(self._lock.descriptor, f"{os.getpid()} {socket.gethostname()}\n".encode(), 0)

    def release(self) -> None:
        if self._lock.is_open:
            with self._lock:
                os.ftruncate(self._lock.descriptor, 0)


def is_held(folder: Path) -> bool | None:
    """Tell whether a driver is at work, without getting in its way. None if it is elsewhere."""
    holder = _holder(folder)
    return None if holder[1:] not in ([], [socket.gethostname()]) else _may_be_alive(holder)


def _holder(folder: Path) -> list[str]:
    """Return the driver's process id and host, or nothing."""
    try:
        return (folder / _FILE).read_text(errors="replace").split()
    except OSError:
        return []


def _in_use(folder: Path, advice: str) -> CheckpointError:
    who = " (process {} on {})".format(*holder) if len(holder := _holder(folder)) == 2 else ""
    return CheckpointError(f"Another run{who} is using the checkpoint {folder}. {advice}")


def _may_be_alive(holder: list[str]) -> bool:
    import psutil

    if len(holder) != 2 or not holder[0].isdigit():
        return False
    try:
        is_here = holder[1] == socket.gethostname()
        return not is_here or psutil.Process(int(holder[0])).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return bool(psutil.pid_exists(int(holder[0])))
