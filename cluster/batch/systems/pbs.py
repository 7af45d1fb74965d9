"""OpenPBS, PBS Professional and Torque."""

import os
import pwd
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems import pbs_resources
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import call, job_id_in, submit_script

# Any other state is one of a job that has its nodes, such as S for suspended.
_PHASES = {
    **dict.fromkeys("HQTW", Phase.WAITING),
    "E": Phase.ENDING,
    **dict.fromkeys("CFMX", Phase.ENDED),
}
# The resource whose limit a job has exceeded, by its exit status. Torque's mean other things.
_LIMITS = {-24: "ncpus", -25: "ncpus", -26: "vmem", -27: "mem", -28: "cput", -29: "walltime"}
_TORQUES_LIMITS = {-10: "mem", -11: "walltime", -12: "cput"}
#: The exit statuses of a job that was taken off its node to run again, or deleted by a hook.
_TAKEN_OFF = (-11, -12, -15, -18, -19)
#: The substate of a job that was deleted, which is also how PBS preempts one that cannot rerun.
_TERMINATED = "91"
# `qstat` lists the other jobs, and then fails, if one has just ended. No other complaint may pass.
_HAS_ENDED = r"(?ms)\A(?!.*^qstat: (?![^\n]*(Unknown Job Id|Job has finished))).*^qstat: "
# Jobs start in the home folder.
_GO_TO_FOLDER = 'test -d "$PBS_O_WORKDIR" && cd "$PBS_O_WORKDIR"'


class PBS(System):
    title, job_class = "PBS", "PBSJob"
    warns_of_memory = True

    def job_options(self, asked: Asked) -> dict[str, Any]:
        spec, lines = pbs_resources.requested(asked)
        if not any(re.search(r"(^|\s)-r\s*[yn]\b", line) for line in lines):
            lines.insert(0, "-r y" if asked.requeues else "-r n")
        # Given None, dask-jobqueue writes its defaults, so its lines have to be struck out.
        skipped = ["-l walltime=UNLIMITED", *([] if spec else ["-l select="])]
        return {
            "resource_spec": spec,
            "walltime": walltime.spell("pbs", asked.walltime),
            "job_extra_directives": lines,
            "job_directives_skip": [*asked.lines("job_directives_skip"), *skipped],
            "job_script_prologue": [_GO_TO_FOLDER, *asked.lines("job_script_prologue")],
        }

    def server(self, job: Any) -> Sequence[str]:
        destinations = re.findall(r"\s-q\s*['\"]?([^\s'\"]+)", job.job_header)
        server = "".join(destinations[-1:]).partition("@")[2]
        return ["-q", f"@{server}"] if server else []

    def submit(self, job: Any) -> str:
        # With another prefix, `qsub` would take our directives for comments.
        environment = {name: x for name, x in os.environ.items() if name != "PBS_DPREFIX"}
        # The name is how the job is found again, so no directive may change it.
        answer = submit_script(job, ["-N", job.job_name], None, environment)
        found = job_id_in(answer, r"^\d+(?:\.\S+)?$")
        return _named(found[0], self.server(job))

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        user = pwd.getpwuid(os.getuid()).pw_name
        selected = call(["qselect", *queue.server, "-u", user, "-N", queue.name]).split()
        if jobs := [job + "".join(queue.server[-1:]) for job in selected]:
            for job, attributes in _status(*jobs).items():
                yield _listed(_named(job, queue.server), attributes)

    def look_up_ended(self, queue: Queue, job: str) -> ListedJob | None:
        """Torque answers -x in XML, which gives no job here. What it keeps, it lists anyway."""
        return next((_listed(job, x) for x in _status("-x", job).values()), None)

    def cause_in_log(self, log: str) -> Cause | None:
        """By default PBS keeps no history, and older versions' exit statuses name no limit."""
        if found := re.search(r"PBS: job killed: (?:.* job total )?(\w+) \S+ exceeded", log):
            return _cause_of_exceeding(found[1])
        # With nothing after the colon, it is also said of jobs that only filled their cache.
        is_killed = re.search(r"Cgroup mem\w* limit exceeded: *\S", log)
        return Cause.OUT_OF_MEMORY if is_killed else None

    def granted_gpus(self) -> tuple[str, ...] | None:
        """Torque lists them in a file, as HOST-gpuN, beginning with those of this node."""
        if "CUDA_VISIBLE_DEVICES" not in os.environ:
            with suppress(KeyError, OSError):
                listed = re.findall(
                    r"(\S+)-gpu(\d+)\s", f"{Path(os.environ['PBS_GPUFILE']).read_text()}\n"
                )
                return tuple(gpu for host, gpu in listed if host == listed[0][0]) or None
        return None

    def seconds_left(self) -> float | None:
        with suppress(InputError, KeyError):
            for attributes in _status(os.environ["PBS_JOBID"]).values():
                limit = walltime.parse("pbs", attributes["Resource_List.walltime"])
                return walltime.left_in_this_job(limit, None)
        return None


def _named(job: str, server: Sequence[str]) -> str:
    """On the default server a number is enough. Elsewhere, @SERVER says where to ask."""
    return job + server[-1] if server else job.partition(".")[0]


def _status(*arguments: str) -> dict[str, dict[str, str]]:
    """Return each job's attributes."""
    listing = call(["qstat", "-f", *arguments], harmless=_HAS_ENDED)
    blocks = re.split(r"(?m)^Job Id: *", listing.replace("\n\t", ""))[1:]  # A tab continues a line.
    return {x.split()[0]: dict(re.findall(r"(?m)^ +(\S+) = (.*?)\s*$", x)) for x in blocks}


def _listed(job: str, attributes: dict[str, str]) -> ListedJob:
    state, comment = attributes.get("job_state", "Q"), attributes.get("comment", "")
    phase = _PHASES.get(state, Phase.RUNNING)
    if phase == Phase.WAITING:
        return ListedJob(job, phase, state, comment.removeprefix("Not Running: "))
    limit = None if phase == Phase.RUNNING else _exceeded(attributes)
    status = int(attributes.get("Exit_status", attributes.get("exit_status", 0)))
    was_deleted = attributes.get("substate") == _TERMINATED or " and terminated" in comment
    if limit:
        state = "TIMEOUT" if limit == "walltime" else state
        return ListedJob(job, phase, state, f"exceeded {limit}", _cause_of_exceeding(limit))
    if was_deleted or state in ("S", "U") or (phase != Phase.RUNNING and status in _TAKEN_OFF):
        return ListedJob(job, phase, state, cause=Cause.IMPOSED)
    if phase != Phase.RUNNING and 0 < status < 128:  # Anyone may have sent a signal.
        return ListedJob(job, phase, "FAILED", f"exit status {status}", Cause.OWN)
    return ListedJob(job, phase, state)


def _exceeded(attributes: dict[str, str]) -> str | None:
    if "exit_status" in attributes:
        return _TORQUES_LIMITS.get(int(attributes["exit_status"]))
    return _LIMITS.get(int(attributes.get("Exit_status", 0)))


def _cause_of_exceeding(resource: str) -> Cause:
    """An item that takes too much of anything but time would do the same to every job."""
    if resource.endswith("mem"):
        return Cause.OUT_OF_MEMORY
    return Cause.IMPOSED if resource == "walltime" else Cause.OWN
