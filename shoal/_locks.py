"""The system's lock between processes, which it releases when its holder dies.

It may be missing, or hold only within one machine. What must hold everywhere needs a `Lease`.
"""

import errno
import fcntl
import os
import time
from contextlib import suppress
from typing import Self

_POLL_SECONDS = 0.05
_open: set["FileLock"] = set()


class Busy(OSError):
    """Another holder has the lock."""


class FileLock:
    """Open `path` with the `flags` and `mode` of `os.open`, and lock it until `release`.

    It waits for `timeout` seconds, by default for ever, and then raises `Busy`. Where the file
    system has no locks, as Lustre without `flock`, it goes on without one.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shared: bool = False,
        timeout: float | None = None,
        flags: int = os.O_WRONLY | os.O_CREAT | os.O_APPEND,
        mode: int = 0o666,
    ) -> None:
        self.descriptor = os.open(path, flags, mode)
        _open.add(self)
        try:
            self._acquire(fcntl.LOCK_SH if shared else fcntl.LOCK_EX, timeout)
        except BaseException:
            self.release()
            raise

    def _acquire(self, kind: int, timeout: float | None) -> None:
        deadline = time.monotonic() + (timeout or 0)
        while True:
            try:
                fcntl.flock(self.descriptor, kind if timeout is None else kind | fcntl.LOCK_NB)
                return
            except OSError as error:
                if timeout is None or error.errno not in (errno.EAGAIN, errno.EACCES):
                    return
            if time.monotonic() >= deadline:
                raise Busy
            time.sleep(_POLL_SECONDS)

    @property
    def is_open(self) -> bool:
        """False once it is released, and in a forked child."""
        return self in _open

    def release(self) -> None:
        if self.is_open:
            _open.remove(self)
            with suppress(OSError):  # Closing is not enough if native code has forked.
                fcntl.flock(self.descriptor, fcntl.LOCK_UN)
            os.close(self.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


def has_record_locks(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file is there, and can be locked with `fcntl`. This takes no lock."""
    try:
        with open(path, "rb") as file:
            fcntl.fcntl(file, fcntl.F_GETLK, bytes(64))
    except OSError as error:
        return error.errno == errno.EINVAL  # Only on Linux do zeros describe a lock.
    return True


def _close_inherited() -> None:
    """A forked child must not keep a lock after its parent has died."""
    while _open:
        os.close(_open.pop().descriptor)


os.register_at_fork(after_in_child=_close_inherited)
