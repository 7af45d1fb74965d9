"""What the stand-ins share: a record of each job, and the reading of flags and directives.

A job's phase is waiting, running, ending or ended. Its `why` is None if it ended by itself, and
otherwise cancel, preemption, walltime, memory or cpu.
"""

import fcntl
import json
import os
import shlex
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

REASON = "Not enough slots"
QUEUES = ("normal", "short", "gpuq", "stalled")


class Queue:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.site = json.loads((self.folder / "site").read_text())

    def jobs(self):
        found = (json.loads(path.read_text()) for path in self.folder.glob("*.job"))
        return sorted(found, key=lambda job: job["id"])

    def live(self):
        return [job for job in self.jobs() if job["phase"] in ("waiting", "running")]

    def cancel(self, jobs, how=None):
        """End jobs as their owner would, or else by a signal that the system knows nothing of."""
        self.end(jobs, None if how else "cancel", how and [how])
        while how and {job["id"] for job in jobs} & {job["id"] for job in self.live()}:
            time.sleep(0.02)

    def end(self, jobs, why, signals=None):
        """Have the system end jobs, by its usual signals unless others are given."""
        for job in jobs:
            if job["queue"] == "stalled":
                self.save(job, phase="ended", why=why)
            else:
                self._write(self.file(job, "order"), [why, signals])

    def add(self, script, **job):
        """Take a job, and start it unless it is to wait."""
        with (self.folder / "site").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            phase = "waiting" if job["queue"] == "stalled" else "running"
            job |= {"id": len(self.jobs()) + 1, "why": None, "status": None, "used": 0}
            self.file(job, "script").write_text(script)
            self.file(job, "script").chmod(0o700)
            self.save(job, phase=phase)
        if phase == "running":
            node = f"exec {command_line('node', 'run', self.folder)} {job['id']}"
            with self.file(job, "node").open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                subprocess.Popen(node, shell=True, start_new_session=True, **streams)
        return job

    def save(self, job, **changes):
        job.update(changes)
        self._write(self.file(job, "job"), job)

    def file(self, job, kind):
        return self.folder / f"{job['id']}.{kind}"

    def _write(self, path, value):
        (new := self.folder / f"new-{os.getpid()}").write_text(json.dumps(value))
        new.rename(path)


def directives(script, prefix):
    """Return the words of the directives. Those after the first command do not count."""
    words = []
    for line in script.splitlines():
        if line.startswith(f"{prefix} "):
            words += shlex.split(line)[1:]
        elif line.strip() and not line.startswith("#"):
            break
    return words


def flags(words, with_value, without, refuse):
    """Return each flag's values in their order, and the words after the flags."""
    found, words = {}, list(words)
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        if flag not in without.split() and not (flag in with_value.split() and words):
            refuse(flag)
        found.setdefault(flag, []).append(flag in without.split() or words.pop(0))
    return found, words


def fail(message, status):
    print(message, file=sys.stderr)
    sys.exit(status)


def command_line(module, function, folder):
    """Without `site` and the tests' imports, Python starts in a few milliseconds."""
    start = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); "
    start += "from stand_ins.common import main; main(*sys.argv[1:])"
    return shlex.join([sys.executable, "-IS", "-c", start, module, function, str(folder)])


def main(module, function, folder, *words):
    sys.exit(getattr(import_module(f".{module}", __package__), function)(Queue(folder), words))
