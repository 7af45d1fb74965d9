"""HTCondor.

A job that is held, removed or evicted while it holds more than it asked for counts as out of
memory.
"""

import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems import variables
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import QueueError, call, job_id_in, submit_script

_IDLE, _REMOVED, _COMPLETED, _HELD, _SUSPENDED = "1", "3", "4", "5", "7"
_STATES = {
    _IDLE: (Phase.WAITING, "Idle"),
    _REMOVED: (Phase.ENDING, "Removed"),
    _COMPLETED: (Phase.ENDED, "Completed"),
    _HELD: (Phase.WAITING, "Held"),
    "6": (Phase.ENDING, "Transferring output"),
    _SUSPENDED: (Phase.RUNNING, "Suspended"),
}
_FIELDS = [
    *("ClusterId", "ProcId", "JobStatus", "NumJobStarts > 0", "ExitCode =?= 0"),
    "MemoryUsage > (MemoryProvisioned ?: RequestMemory)",
    'HoldReasonCode ?: LastHoldReasonCode ?: ""',
    'RemoveReason ?: HoldReason ?: ""',
]
# Values of HoldReasonCode. The policies are the job's, the node's and the schedd's.
_BY_USER, _OVER_LIMIT, _BY_POLICY, _OVER_TIME = "1", "34", ("3", "21", "26"), ("46", "47")
#: The history is read from its end, and no further than so many jobs.
_RECENT_JOBS = 10_000
_WAS_EVICTED = "JobStatus == 1 && NumJobStarts > 0"


class HTCondor(System):
    title, job_class = "HTCondor", "HTCondorJob"

    def job_options(self, asked: Asked) -> dict[str, Any]:
        theirs = asked.option("job_extra_directives", {})
        if not isinstance(theirs, dict):
            raise InputError("For HTCondor, job_extra_directives is a dict of commands.")
        given = {_plain(name): value for name, value in theirs.items()}
        if "requestmemory" in given:
            asked.note_fixed_memory("request_memory")
        usual = {
            "batch_name": asked.name,
            "getenv": ", ".join(variables.inherited()),
            "request_gpus": asked.gpus or "",
            "allowed_job_duration": "" if asked.walltime == math.inf else int(asked.walltime),
            "want_graceful_removal": True,
            # A worker leaves in seconds. One that is stuck would be given ten minutes.
            "job_max_vacate_time": "" if asked.requeues else 30,
            "transfer_executable": False,
            "transfer_output_files": '""',
            # A spooled job would stay for days, for its output to be fetched.
            "leave_in_queue": "False",
        }
        ours = {name: x for name, x in usual.items() if x != "" and _plain(name) not in given}
        directives = {**ours, **theirs, "MY.ShoalQueue": f'"{asked.name}"'}
        if not asked.requeues:
            directives["periodic_remove"] = f"({_WAS_EVICTED})" + (
                f" || ({given['periodicremove']})" if "periodicremove" in given else ""
            )
        return {
            "disk": asked.option("disk", "1GB"),
            "job_extra_directives": directives,
            "job_script_prologue": _on_one_line(asked.lines("job_script_prologue")),
        }

    def amend(self, job: Any) -> None:
        job.executable = "/bin/bash"  # As on the other systems, so that a prologue can `source`.
        if _is_spooled(job):
            # The job's output would be kept by the schedd, where we cannot read it.
            log = shlex.quote(f"{job.log_directory}/worker-$(ClusterId).$(ProcId).out")
            job._command_template = f"exec >>{log} 2>&1; {job._command_template}"

    def server(self, job: Any) -> Sequence[str]:
        flags = {"name": "-name", "remote": "-name", "pool": "-pool", "address": "-addr"}
        words = shlex.split(job.submit_command)
        found = {
            flag: value
            for word, value in pairwise(words)
            for name, flag in flags.items()
            if _is_flag(word, name)
        }
        return [word for pair in found.items() for word in pair]

    def check(self, job: Any) -> None:
        if not _is_spooled(job):  # A dry run would go on to send files to the schedd's job 1.0.
            submit_script(job, ["-dry-run", os.devnull])

    def submit(self, job: Any) -> str:
        answer = submit_script(job, ["-terse"])
        found = job_id_in(answer, r"^(\d+\.\d+) - ")
        return found[1]

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        # A record of version 1 knows its jobs by their batch name, which users may now choose.
        ours = f'(ShoalQueue ?: JobBatchName) == "{queue.name}"'
        return _ask(["condor_q", *queue.server, "-constraint", ours])

    def look_up_ended(self, queue: Queue, job: str) -> ListedJob | None:
        server = ["-name" if word == "-addr" else word for word in queue.server]
        limits = ["-match", "1", "-scanlimit", str(_RECENT_JOBS)]
        return next(_ask(["condor_history", *server, *limits, job]), None)

    def cancel(self, queue: Queue, jobs: Sequence[str]) -> None:
        call([*shlex.split(queue.cancel_command), *queue.server, *jobs], harmless="")

    def granted_gpus(self) -> tuple[str, ...] | None:
        assigned = os.environ.get("_CONDOR_AssignedGPUs")  # noqa: SIM112
        if not assigned or "CUDA_VISIBLE_DEVICES" in os.environ:
            return None
        return tuple(re.sub(r"^(CUDA|OCL)", "", x) for x in assigned.replace(",", " ").split())


def _ask(command: list[str]) -> Iterator[ListedJob]:
    for line in call([*command, "-af:t", *_FIELDS]).splitlines():
        if len(fields := line.split("\t", len(_FIELDS) - 1)) == len(_FIELDS):
            cluster, process, status, *flags, code, reason = fields
            has_run, succeeded, is_over_memory = (flag == "true" for flag in flags)
            phase, state = _STATES.get(status, (Phase.RUNNING, "Running"))
            cause = cause_of(status, code, reason, is_over_memory) if has_run else None
            if status == _REMOVED:
                cause = cause or Cause.IMPOSED
            elif status == _COMPLETED and not succeeded:
                state = "FAILED"
            yield ListedJob(f"{cluster}.{process}", phase, state, reason, cause)


def cause_of(status: str, code: str, reason: str, is_over_memory: bool) -> Cause | None:
    """Return why a job that has run is running no longer."""
    if status not in (_IDLE, _REMOVED, _HELD):
        return {_COMPLETED: Cause.OWN, _SUSPENDED: Cause.IMPOSED}.get(status)
    if reason.startswith("via condor_") or (status == _HELD and code in (_BY_USER, *_OVER_TIME)):
        return Cause.IMPOSED
    # A policy that gives no reason is quoted whole, with the limits that were not reached.
    said = "" if "evaluated to" in reason else reason.lower()
    if "disk" in said:
        return Cause.OWN
    # Sites evict, hold or remove a job that takes too much, and not all of them say so.
    if code == _OVER_LIMIT or is_over_memory or "memory" in said:
        return Cause.OUT_OF_MEMORY
    return Cause.OWN if status == _HELD and code not in _BY_POLICY else Cause.IMPOSED


def _on_one_line(prologue: list[str]) -> list[str]:
    """Return commands that can be joined by semicolons, and in which HTCondor finds no macro."""
    if prologue:
        try:
            call(["bash", "-n"], "\n".join(prologue))
        except QueueError as error:
            raise InputError(f"job_script_prologue is not valid bash: {error}") from None
    # A node that is not known to share our disks starts a job in an empty folder.
    text = "\n".join([f"cd {shlex.quote(os.getcwd())} 2>/dev/null", *prologue])
    text = text.replace("\\", r"\\").replace("'", r"\'").replace("\n", r"\n")
    return ["eval $'" + re.sub(r"\$(?=[\w$]*[(\[])", r"\\x24", text) + "'"]


def _plain(command: str) -> str:
    """A submit file takes request_gpus and RequestGPUs alike."""
    return command.lower().replace("_", "")


def _is_spooled(job: Any) -> bool:
    return any(_is_flag(x, "spool") or _is_flag(x, "remote") for x in job.submit_command.split())


def _is_flag(word: str, name: str) -> bool:
    """Options may be cut short, but -a is -append."""
    letters = word.lstrip("-")
    return letters not in (word, "", "a") and name.startswith(letters)
