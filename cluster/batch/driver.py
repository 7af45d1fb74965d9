"""A user's script as a batch job, which queues its own successor when its walltime ends."""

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

from shoal._errors import InputError
from shoal.cluster.batch import SAVED_MARKER, orphans, walltime
from shoal.cluster.batch.job_spec import JobSpec

FORMAT_VERSION = 1


def submit(request: JobSpec, command: list[str], log: Path) -> str:
    """Queue `python *command` in this folder, with its output added to `log`. Return the job id."""
    folder = orphans.made(orphans.state_folder() / f"driver-{request.name}")
    task = {
        "version": FORMAT_VERSION,
        "system": request.system,
        "options": request.resolved(),
        "walltime": request.walltime,
        "command": command,
        "folder": os.getcwd(),
        "log": str(log.absolute()),
        "settings": {name: x for name, x in os.environ.items() if name.startswith("DASK_")},
    }
    (folder / "task.json").write_text(json.dumps(task))
    try:
        return _queue(request, folder)
    except InputError:
        _remove(folder)
        raise


def _queue(request: JobSpec, folder: Path) -> str:
    job = request.job(__spec__.name, str(folder), request.name, folder, [])
    request.check(job)
    return request.submit(job)


def _supervise(folder: Path) -> int:
    task = json.loads((folder / "task.json").read_bytes())
    os.chdir(task["folder"])
    os.environ.update(task["settings"])
    log = os.open(task["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    marker, left = folder / "saved", walltime.left_in_this_job(task["walltime"])
    marker.unlink(missing_ok=True)
    margin = min(2 * walltime.margin(left), left / 2)  # It may have a cluster of its own to close.
    status = _run(task["command"], marker, left - margin if left < math.inf else None, margin)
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
    return 1 if status is None else status


def _run(command: list[str], marker: Path, seconds: float | None, margin: float) -> int | None:
    """Return the script's exit status, or None if it had to be stopped."""
    script = subprocess.Popen(
        [sys.executable, "-u", *command],
        stdin=subprocess.DEVNULL,
        env={**os.environ, SAVED_MARKER: str(marker)},
        # Batch systems may start jobs with Ctrl-C ignored, which Python would keep.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    # When we are cancelled, the script may still be saving. Our exit would have it killed.
    signal.signal(signal.SIGTERM, lambda *_: script.terminate())
    with suppress(subprocess.TimeoutExpired):
        return script.wait(seconds)
    script.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        script.wait(margin * 0.7)
    script.kill()
    script.wait()
    return None


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _say(message: str) -> None:
    print(f"[{time.strftime('%F %T')}] shoal: {message}", flush=True)


if __name__ == "__main__":
    try:
        sys.exit(_supervise(Path(sys.argv[1])))
    except InputError as problem:
        sys.exit(f"shoal: {problem}")
