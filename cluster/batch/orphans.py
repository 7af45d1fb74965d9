"""A file for each open batch cluster, by which the jobs of a killed driver can be found."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from shoal._config import setting
from shoal._errors import InputError
from shoal.cluster.batch.systems import ENDED, Queue

FORMAT_VERSION = 1
#: A driver on another machine counts as dead when it has not touched its record for so long.
_SILENT_SECONDS = 600


def state_folder() -> Path:
    return Path(os.path.expanduser(setting("state-folder"))).absolute()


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

    def __init__(self, queue: Queue) -> None:
        self._path = made(state_folder()) / f"{queue.name}.json"
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "began": _began(os.getpid())}
        self._path.touch(0o600)
        self._path.write_text(json.dumps({"version": FORMAT_VERSION, "queue": queue, **owner}))

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._path)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def clean(dry_run: bool) -> list[str]:
    """Cancel the jobs of dead drivers, and return their ids."""
    jobs = []
    for path, queue in _abandoned():
        if dry_run:
            jobs += [job for job, entry in queue.jobs().items() if entry.phase != ENDED]
        else:
            jobs += queue.cancel_all()
            path.unlink(missing_ok=True)
    return jobs


def _abandoned() -> Iterator[tuple[Path, Queue]]:
    """Yield the records whose drivers are dead."""
    for path in sorted(state_folder().glob("*.json")):
        try:
            record = json.loads(path.read_bytes())
            # A record names a command to run, so another user's is never followed.
            if record["version"] > FORMAT_VERSION or path.lstat().st_uid != os.geteuid():
                continue
            if record["host"] == socket.gethostname():
                alive = _began(record["pid"]) == record["began"]
            else:
                alive = time.time() - path.stat().st_mtime < _SILENT_SECONDS
            queue = Queue(*record["queue"])
        except (OSError, ValueError, KeyError, TypeError):
            continue  # It is not ours, or is just being written or removed.
        if not alive:
            yield path, queue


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
