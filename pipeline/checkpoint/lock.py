"""The lease that keeps a second driver out of a checkpoint.

A driver on another machine counts as dead once its lease has not changed for 20 seconds. The next
driver then works on a copy of the database, so that a driver that was only suspended cannot write
to it, and fails at its next use of the checkpoint.
"""

from collections.abc import Callable
from pathlib import Path

from shoal._locks import Busy, has_record_locks
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.io.lease import Lease, holder_of

_NAME = "driver"


def driver_lease(folder: Path, fence: Callable[[], None]) -> Lease:
    try:
        return Lease(folder / _NAME, fence=fence)
    except Busy:
        holder = holder_of(folder / _NAME)
        who = f" (process {holder.pid} on {holder.host})" if holder else ""
        raise CheckpointError(
            f"Another run{who} is using the checkpoint {folder}. Wait for it to end, or use "
            "another folder."
        ) from None


def is_held(folder: Path) -> bool | None:
    """Tell whether a driver is at work, without getting in its way. None if it is elsewhere."""
    holder = holder_of(folder / _NAME)
    return holder.is_alive() if holder else False


def sqlite_can_lock(folder: Path) -> bool:
    """The database is not the file to try, since to close it would drop this process's locks."""
    return has_record_locks(folder / f"{_NAME}.lock")
