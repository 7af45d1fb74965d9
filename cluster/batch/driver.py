"""A user's script as a batch job, which outlasts preemption and its walltime."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import dask.config

from shoal._errors import InputError
from shoal.cluster import state_folder
from shoal.cluster.batch import SAVED_MARKER, orphans, walltime
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.batch.systems import SYSTEMS, listed_jobs
from shoal.cluster.batch.systems.base import Phase, Queue, System
from shoal.cluster.batch.systems.commands import QueueError

FORMAT_VERSION = 1
#: A job may be missing from its queue's listing for so long after its submission.
_LAG_SECONDS = 600


def submit(spec: JobSpec, command: list[str], log: Path) -> str:
    """Queue `python *command` in this folder, with its output added to `log`. Return the job id."""
    remove_ended()
    folder = orphans.made(state_folder.path() / f"driver-{spec.name}")
    task = {
        "version": FORMAT_VERSION,
        "system": spec.system,
        "options": spec.resolved(),
        "walltime": spec.walltime,
        "command": command,
        "folder": os.getcwd(),
        "log": str(log.absolute()),
        "settings": {name: x for name, x in os.environ.items() if name.startswith("DASK_")},
    }
    (folder / "task.json").write_text(json.dumps(task))
    try:
        return _queue(spec, folder)
    except InputError:
        _remove(folder)
        raise


def remove_ended() -> None:
    """Remove the folders of cancelled jobs, which could not tell that they would not run again."""
    for file in state_folder.path().glob("driver-*/queue.json"):
        with suppress(OSError, ValueError, QueueError):
            status = file.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _LAG_SECONDS:
                jobs = listed_jobs(Queue(*json.loads(file.read_bytes())))
                if all(entry.phase == Phase.ENDED for entry in jobs.values()):
                    _remove(file.parent)


def _queue(spec: JobSpec, folder: Path) -> str:
    job = spec.job(__spec__.name, str(folder), spec.name, folder, [], requeues=True)
    spec.check(job)
    (folder / "queue.json").write_text(json.dumps(spec.queue(job)))
    return spec.submit(job)


def _supervise(folder: Path) -> int:
    if not folder.exists():  # It was preempted just as its script ended.
        raise InputError(f"The script has ended, or {folder} is not on a disk that nodes share.")
    task = json.loads((folder / "task.json").read_bytes())
    os.chdir(task["folder"])
    os.environ.update(task["settings"])
    dask.config.update(dask.config.config, dask.config.collect_env())
    log = os.open(task["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    system, marker = SYSTEMS[task["system"]], folder / "saved"
    marker.unlink(missing_ok=True)
    _cancel_workers(marker)
    script = _Script(task["command"], marker, system)
    left = walltime.left_in_this_job(task["walltime"], system.seconds_left())
    margin = min(2 * walltime.margin(left), left / 2)  # It may have a cluster of its own to close.
    status = script.wait(left - margin if left < math.inf else None, margin)
    _cancel_workers(marker)
    if script.was_warned:
        _say("The job was told to end. If the queue starts it again, the script will resume.")
        return 128 + signal.SIGTERM
    if status is None and marker.exists():
        successor = _queue(JobSpec(task["system"], None, task["options"]), folder)
        _say(f"The walltime is ending. Job {successor} will resume from the checkpoint.")
        return 0
    if status is None:
        _say(
            "The walltime is ending, and nothing new was saved, so another job would get no "
            "further. Give the script's runs a checkpoint, or ask for a longer walltime."
        )
    else:
        _say(f"The script ended with status {status}.")
    _remove(folder)
    return 1 if status in (None, 99, 100) else status or 0  # Grid Engine requeues on those two.


def _cancel_workers(marker: Path) -> None:
    """Cancel the jobs that the script has left, if it was killed."""
    try:
        orphans.clean(driver_job=marker)
    except QueueError as error:
        _say(f"Jobs may be left: {error}")


class _Script:
    def __init__(self, command: list[str], marker: Path, system: System) -> None:
        #: Whether the job is being cancelled or preempted. Their signals are the same.
        self.was_warned = False
        self._process = subprocess.Popen(
            [sys.executable, "-u", *command],
            stdin=subprocess.DEVNULL,
            env={**os.environ, SAVED_MARKER: str(marker)},
            preexec_fn=lambda: _set_signals(system),
        )
        # The script may still be saving, and our exit would have it killed.
        for number in system.end_signals:
            signal.signal(number, self._pass_on_warning)
        for number in system.ignored_signals:
            signal.signal(number, signal.SIG_IGN)

    def _pass_on_warning(self, number: int, _: object) -> None:
        self.was_warned = True
        if number != signal.SIGINT:  # The script has had that too, and is tidying up.
            self._process.terminate()

    def wait(self, seconds: float | None, margin: float) -> int | None:
        """Return its exit status, or None if it had to be stopped."""
        with suppress(subprocess.TimeoutExpired):
            if status := self._process.wait(seconds):
                time.sleep(1)  # The system's signal may have reached it before us.
            return status
        self._process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(margin * 0.7)
        self._process.kill()
        self._process.wait()
        return None


def _set_signals(system: System) -> None:
    """Leave a script the two signals on which it ends tidily, and spare it the system's others."""
    for number in (*system.end_signals, *system.ignored_signals):
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGINT, signal.SIGTERM):  # Jobs may be started with Ctrl-C ignored.
        signal.signal(number, signal.SIG_DFL)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _say(message: str) -> None:
    print(f"[{time.strftime('%F %T')}] shoal: {message}", flush=True)


if __name__ == "__main__":
    try:
        sys.exit(_supervise(Path(sys.argv[1])))
    except InputError as problem:
        sys.exit(f"shoal: {problem}")
