"""The daemon that runs one job, holds it to its limits, and delivers its logs at the end.

A job says how much memory it uses by writing the bytes to the file that JOB_MEMORY names. The file
is removed if that is within its limit.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_SIGNALS = 10


def run(queue, words):
    system = import_module(f".{queue.site['system']}", __package__)
    job = queue.jobs()[int(words[0]) - 1]
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans stay the job's.
    try:
        _run_once(queue, system, job)
        while job["why"] == "preemption" and job["reruns"]:
            queue.save(job, phase="waiting", why=None, status=None)
            time.sleep(1)
            _run_once(queue, system, job)
    finally:
        queue.save(job, phase="ended")


def _run_once(queue, system, job):
    own = {"JOB": str(job["id"]), "JOB_MEMORY": str(queue.file(job, "memory"))}
    with queue.file(job, "out").open("a") as out, queue.file(job, "err").open("a") as err:
        process = subprocess.Popen(
            [*queue.site["launcher"], queue.file(job, "script")],
            env=system.variables(queue, job) | own,
            cwd=job["folder"],
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        queue.save(job, phase="running")
        why, signals = _watch(queue, job, process)
        queue.save(job, why=why)
        print(system.last_words(job), end="", file=err, flush=True)
    for number in [*(signals or system.SIGNALS.get(why, ())), signal.SIGKILL]:
        for pid in _processes():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        _wait(lambda: not _processes(), _SECONDS_BETWEEN_SIGNALS)
    queue.save(job, phase="ending", status=process.wait())
    _wait((queue.folder / "closed").exists, queue.site["lingers"])
    for kind, path in system.logs(queue, job).items():
        with suppress(FileNotFoundError):
            shutil.copy(queue.file(job, kind), path)


def _watch(queue, job, process):
    """Return why the job is to end, and the signals for that unless they are the usual ones."""
    began, order, memory = time.monotonic(), queue.file(job, "order"), queue.file(job, "memory")
    while process.poll() is None:
        if order.exists():
            found = json.loads(order.read_text())
            order.unlink()
            return found
        if job["seconds"] and time.monotonic() - began > job["seconds"]:
            return "walltime", None
        if memory.exists() and (used := memory.read_text()):
            job["used"] = int(used)
            if job["memory"] and job["used"] > job["memory"]:
                return "memory", None
            memory.unlink()
        time.sleep(0.05)
    return None, None


def _processes():
    """Return the living descendants of this process, parents first."""
    children = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, *_ = (path / "stat").read_text().rpartition(") ")[2].split()
            if state != "Z":
                children.setdefault(int(parent), []).append(int(path.name))
    found = [os.getpid()]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def _wait(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
