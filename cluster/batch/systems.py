"""Each batch system's commands. dask-jobqueue writes the scripts; this adds the asking."""

import getpass
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from shoal._errors import InputError

WAITING, RUNNING, ENDED = "waiting", "running", "ended"
_COMMAND_SECONDS = 120
# Left by the job that we may be inside. `sbatch` would hand them on, to clash with the new job's.
_OF_THIS_JOB = re.compile(r"SLURM_(JOB|CPU|MEM|N|STEP|TASK|TRES|GPU|ARRAY)|CUDA_VISIBLE_DEVICES$")


class QueueError(InputError):
    """A batch system's command failed. The message holds its own words."""


class ListedJob(NamedTuple):
    """A job as its queue lists it."""

    id: str
    #: WAITING, RUNNING or ENDED.
    phase: str
    #: The queue's own word for it.
    state: str
    reason: str = ""


def call(command: Sequence[str], stdin: str = "", harmless: str | None = None) -> str:
    """Return a command's output. A failure whose words match `harmless` gives none."""
    inside_job = "SLURM_JOB_ID" in os.environ
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            env={k: v for k, v in os.environ.items() if not (inside_job and _OF_THIS_JOB.match(k))},
            start_new_session=True,  # Ctrl-C must not cut off a submission or a cancellation.
        )
    except FileNotFoundError:
        raise QueueError(
            f"{command[0]} is not on PATH. Run this on a machine that can submit jobs, such as a "
            "login node."
        ) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise QueueError(f"{command[0]} failed: {error}") from error
    words = f"{done.stderr.strip()}\n{done.stdout.strip()}".strip()
    if done.returncode == 0:
        return done.stdout
    if harmless is not None and re.search(harmless, words):
        return ""
    raise QueueError(words or f"{command[0]} exited with status {done.returncode}.")


def _slurm_jobs(name: str) -> Iterator[ListedJob]:
    command = ["squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r"]
    for line in call([*command, f"--user={os.getuid()}", f"--name={name}"]).splitlines():
        if line.count("|") >= 2:
            job, state, reason = line.strip().split("|", 2)
            phase = ENDED
            if state.startswith(("PENDING", "CONFIGURING", "REQUEUE", "RESV_DEL")):
                phase = WAITING
            elif state in ("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING"):
                phase = RUNNING
            yield ListedJob(job, phase, state, "" if reason == "None" else reason)


def _pbs_jobs(name: str) -> Iterator[ListedJob]:
    jobs = call(["qselect", "-u", getpass.getuser(), "-N", name]).split()
    listing = call(["qstat", "-f", *jobs]) if jobs else ""
    for block in listing.replace("\n\t", "").split("Job Id:")[1:]:  # A tab continues a line.
        fields = dict(re.findall(r"^\s+(\S+) = (.*)$", block, re.MULTILINE))
        state = fields.get("job_state", "Q").strip()
        phase = WAITING if state in "QHWT" else ENDED if state in "CFX" else RUNNING
        reason = fields.get("comment", "").strip() if phase != RUNNING else ""
        yield ListedJob(block.split()[0].partition(".")[0], phase, state, reason)


def _sge_jobs(name: str) -> Iterator[ListedJob]:
    try:
        listing = ElementTree.fromstring(call(["qstat", "-xml", "-u", getpass.getuser()]))
    except ElementTree.ParseError as error:
        raise QueueError(f"qstat -xml gave something else: {error}") from error
    for job in listing.iter("job_list"):
        if job.findtext("JB_name") == name:
            number, state = job.findtext("JB_job_number", ""), job.findtext("state", "")
            reason = ""
            if "E" in state:  # It will never start by itself.
                details = call(["qstat", "-j", number], harmless=".")
                reason = " ".join(re.findall(r"^error reason.*?:\s+(.*)", details, re.MULTILINE))
                reason = reason or "in an error state"
            elif "h" in state:
                reason = "held"
            yield ListedJob(number, WAITING if "w" in state else RUNNING, state, reason)


def _lsf_jobs(name: str) -> Iterator[ListedJob]:
    command = ["bjobs", "-noheader", "-J", name, "-o", "jobid stat pend_reason delimiter='|'"]
    for line in call(command, harmless="not found|No .*job found").splitlines():
        if line.count("|") >= 2:
            job, state, reason = line.strip().split("|", 2)
            phase = ENDED if state in ("DONE", "EXIT") else RUNNING
            phase = WAITING if state in ("PEND", "PSUSP", "WAIT") else phase
            yield ListedJob(job, phase, state, reason.strip("-; "))


_CONDOR_STATES = {
    "1": (WAITING, "Idle"),
    "3": (ENDED, "Removed"),
    "4": (ENDED, "Completed"),
    "5": (WAITING, "Held"),
}


def _htcondor_jobs(name: str) -> Iterator[ListedJob]:
    fields = ["ClusterId", "ProcId", "JobStatus", "HoldReason"]
    command = ["condor_q", "-constraint", f'JobBatchName == "{name}"', "-af:t", *fields]
    for line in call(command).splitlines():
        if line.count("\t") >= 3:
            cluster, process, status, reason = line.split("\t", 3)
            phase, state = _CONDOR_STATES.get(status, (RUNNING, "Running"))
            yield ListedJob(f"{cluster}.{process}", phase, state, reason.replace("undefined", ""))


class System(NamedTuple):
    title: str
    #: dask-jobqueue's class for its jobs.
    job_class: str
    list_jobs: Callable[[str], Iterator[ListedJob]]


SYSTEMS = {
    "slurm": System("Slurm", "SLURMJob", _slurm_jobs),
    "pbs": System("PBS", "PBSJob", _pbs_jobs),
    "sge": System("SGE", "SGEJob", _sge_jobs),
    "lsf": System("LSF", "LSFJob", _lsf_jobs),
    "htcondor": System("HTCondor", "HTCondorJob", _htcondor_jobs),
}


class Queue(NamedTuple):
    """The jobs of one cluster, which share a name that no other has."""

    system: str
    name: str
    cancel_command: str

    def jobs(self) -> dict[str, ListedJob]:
        return {entry.id: entry for entry in SYSTEMS[self.system].list_jobs(self.name)}

    def cancel(self, jobs: Sequence[str]) -> None:
        """Ask for jobs to end. The commands also fail for one that has just ended by itself."""
        if jobs:
            call([*shlex.split(self.cancel_command), *jobs], harmless="")

    def cancel_all(self, known: Sequence[str] = ()) -> list[str]:
        """Cancel every job of this name, also one whose submission we never heard back from."""
        try:
            jobs = [job for job, entry in self.jobs().items() if entry.phase != ENDED]
        except QueueError:
            if not known:
                raise
            jobs = list(known)
        self.cancel(jobs)
        return jobs
