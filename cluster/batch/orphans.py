"""A file for each open batch cluster, by which the jobs of a killed driver can be found."""

import json
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from shoal._errors import InputError
from shoal.cluster import state_folder
from shoal.cluster.batch import SAVED_MARKER
from shoal.cluster.batch.systems import cancel_all, live_jobs
from shoal.cluster.batch.systems.base import Queue

#: Version 1 has no server in its queue, and no folder or driver job.
FORMAT_VERSION = 2
#: A driver on another machine counts as dead when it has not touched its record for so long.
_SILENT_SECONDS = 600


def made(folder: str | Path) -> Path:
    """Return a folder that exists and can be written, making it private if it is new."""
    path = Path(os.path.expanduser(os.path.expandvars(folder))).absolute()
    if "~" not in path.parts:  # With no home folder, it is left as it was.
        with suppress(OSError):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (path.is_dir() and os.access(path, os.W_OK | os.X_OK)):
        raise InputError(
            f"Cannot write in {path}. A batch cluster needs a folder that its jobs see too: "
            "see the setting shoal.state-folder."
        )
    return path


class ClusterRecord:
    """Says that this process is in charge of a queue's jobs."""

    def __init__(self, queue: Queue, folder: Path) -> None:
        self._path = made(state_folder.path()) / f"{queue.name}.json"
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "began": _began(os.getpid())}
        owner |= {"folder": str(folder), "driver_job": os.environ.get(SAVED_MARKER)}
        self._path.touch(0o600)
        self._path.write_text(json.dumps({"version": FORMAT_VERSION, "queue": queue, **owner}))

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._path)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def clean(dry_run: bool = False, driver_job: Path | None = None) -> list[str]:
    """Cancel the jobs of dead drivers, and return their ids.

    With a driver job's marker, only its own earlier runs are looked at, and are known to be dead.
    """
    jobs = []
    for path, queue, folder in _abandoned(driver_job):
        jobs += live_jobs(queue) if dry_run else cancel_all(queue)
        if not dry_run:
            path.unlink(missing_ok=True)
            if folder:  # It has the keys. A batch system kills the shell that would remove it.
                shutil.rmtree(folder, ignore_errors=True)
    return jobs


def _abandoned(driver_job: Path | None) -> Iterator[tuple[Path, Queue, str | None]]:
    """Yield the records whose drivers are dead."""
    for path in sorted(state_folder.path().glob("*.json")):
        try:
            record = json.loads(path.read_bytes())
            # A record names a command to run, so another user's is never followed.
            if record["version"] > FORMAT_VERSION or path.lstat().st_uid != os.geteuid():
                continue
            if driver_job:
                alive = record.get("driver_job") != str(driver_job)
            elif record["host"] == socket.gethostname():
                alive = _began(record["pid"]) == record["began"]
            else:
                alive = time.time() - path.stat().st_mtime < _SILENT_SECONDS
            queue = Queue(*record["queue"])
        except (OSError, ValueError, KeyError, TypeError):
            continue  # It is not ours, or is just being written or removed.
        if not alive:
            yield path, queue, record.get("folder")


def _began(pid: int) -> str | None:
    """Return something that tells a living process from an earlier one with its number."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        with suppress(OSError):  # Ticks since boot, which setting the clock does not move.
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
        return str(process.create_time())
    except psutil.Error:
        return None
