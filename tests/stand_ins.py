"""Stand-ins for the commands of PBS, SGE, LSF and HTCondor, which run jobs on this machine.

A job for the queue "stalled" waits for ever, and one for "nowhere" is refused.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

COMMANDS = {
    "pbs": {"qsub": "submit", "qdel": "cancel", "qselect": "select", "qstat": "list"},
    "sge": {"qsub": "submit", "qdel": "cancel", "qstat": "list"},
    "lsf": {"bsub": "submit", "bkill": "cancel", "bjobs": "list"},
    "htcondor": {"condor_submit": "submit", "condor_rm": "cancel", "condor_q": "list"},
}
ANSWERS = {
    "pbs": "{id}.server.example",
    "sge": 'Your job {id} ("{name}") has been submitted',
    "lsf": "Project 2024 will be charged.\nJob <{id}> is submitted to default queue <normal>.",
    "htcondor": "Submitting job(s).\n1 job(s) submitted to cluster {id}.",
}
LOGS = {
    "pbs": "{id}.server.example.ER",
    "sge": "{name}.o{id}",
    "lsf": "{name}-1-{id}.err",
    "htcondor": "worker-{id}.0.err",
}
REASON = "Not enough slots"


class Queue:
    def __init__(self, folder):
        self.folder = Path(folder)

    def jobs(self):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("*.job"))]

    def live(self):
        return [job for job in self.jobs() if self._is_live(job)]

    def _is_live(self, job):
        if job["pid"] is None:
            return not (self.folder / f"{job['id']}.cancelled").exists()
        with suppress(OSError):
            return Path(f"/proc/{job['pid']}/stat").read_text().rpartition(") ")[2][0] != "Z"
        return False

    def cancel(self, jobs, how=signal.SIGTERM):
        for job in jobs:
            (self.folder / f"{job['id']}.cancelled").touch()
            with suppress(ProcessLookupError):
                job["pid"] and os.kill(job["pid"], how)


@contextmanager
def installed(system, folder, launcher=()):
    import pytest

    folder.mkdir()
    (folder / "launcher").write_text(json.dumps(launcher))
    for name, action in COMMANDS[system].items():
        command = shlex.join([sys.executable, "-IS", __file__, system, action, str(folder)])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        queue = Queue(folder)
        try:
            yield queue
        finally:
            queue.cancel(queue.live(), signal.SIGKILL)


def submit(system, queue, arguments):
    script = Path(arguments[-1]).read_text() if arguments else sys.stdin.read()
    if "nowhere" in script:
        sys.exit("Unknown queue: nowhere")
    name = re.search(r"(?:-N|-J|batch_name =) (\S+)", script)[1]
    job = {"id": len(queue.jobs()) + 1, "name": name, "pid": None}
    logs = re.search(r"LogDirectory = (\S+)| -e (\S+)/", script)
    if system == "htcondor":
        command = ["sh", *shlex.split(re.search(r'Arguments = "(.*)"', script)[1])]
    else:
        command = ["bash", "-c", script]
    if "stalled" not in script:
        with Path(logs[1] or logs[2], LOGS[system].format(**job)).open("w") as log:
            job["pid"] = subprocess.Popen(
                [*json.loads((queue.folder / "launcher").read_text()), *command],
                env={**os.environ, "JOB": str(job["id"])},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ).pid
    (queue.folder / "new").write_text(json.dumps(job))
    (queue.folder / "new").rename(queue.folder / f"{job['id']}.job")
    print(ANSWERS[system].format(**job))


def entry(system, job):
    running, number = bool(job["pid"]), job["id"]
    if system == "pbs":
        comment = "Job run at noon" if running else REASON.replace("enough", "eno\n\tugh")
        fields = f"    job_state = {'R' if running else 'Q'}\n    comment = {comment}\n"
        return f"Job Id: {number}.server.example\n    Job_Name = {job['name']}\n{fields}"
    if system == "sge":
        fields = {
            "JB_job_number": number,
            "JB_name": job["name"],
            "state": "r" if running else "Eqw",
        }
        return f"<job_list>{''.join(f'<{k}>{x}</{k}>' for k, x in fields.items())}</job_list>"
    if system == "lsf":
        return f"{number}|RUN|-" if running else f"{number}|PEND|{REASON};"
    return f"{number}\t0\t2\tundefined" if running else f"{number}\t0\t5\t{REASON}"


def main(system, action, folder, *arguments):
    queue, numbers = Queue(folder), [word.partition(".")[0] for word in arguments]
    chosen = [
        x for x in queue.live() if str(x["id"]) in numbers or x["name"] in " ".join(arguments)
    ]
    if action == "submit":
        submit(system, queue, arguments)
    elif action == "cancel":
        queue.cancel(chosen)
    elif action == "select":
        print(*(f"{job['id']}.server.example" for job in chosen), sep="\n")
    elif system == "sge" and "-j" in arguments:
        print(f"job_number: {arguments[-1]}\nerror reason    1:      {REASON}")
    elif system == "sge":
        print(f"<job_info>{''.join(entry(system, job) for job in queue.live())}</job_info>")
    elif system == "lsf" and not chosen:
        sys.exit("Job <name> is not found")
    else:
        print(*(entry(system, job) for job in chosen), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
