"""Slurm."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import call, job_id_in, submit_script

# Any other state is one of a job that has its nodes, such as SUSPENDED or RESIZING.
_PHASES = {
    **dict.fromkeys(["PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED"], Phase.WAITING),
    **dict.fromkeys(["REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"], Phase.WAITING),
    **dict.fromkeys(["COMPLETING", "STAGE_OUT"], Phase.ENDING),
}
_ENDS = {
    **dict.fromkeys(["CANCELLED", "DEADLINE", "PREEMPTED", "REVOKED", "TIMEOUT"], Cause.IMPOSED),
    **dict.fromkeys(["BOOT_FAIL", "COMPLETED", "FAILED", "NODE_FAIL"], Cause.OWN),
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
}
# While a job is COMPLETING, only its reason tells how it ended.
_REASONS = {"OutOfMemory": Cause.OUT_OF_MEMORY, "TimeLimit": Cause.IMPOSED}

# `sbatch --test-only` also fails for a job that would be taken, but could not start yet.
_ONLY_LATER = r"not available now|[Nn]odes are busy|node not available|inactive or drain"
# The second form is that of --parsable.
_SUBMITTED = r"^(?:Submitted batch job )?(\d+)(?:(?: on cluster |;)(\S+))?$"
_ASKS_FOR_GPUS = re.compile(r"(^| )(-G|--gpus|--gres[= ]\S*gpu|--tres-per-task[= ]\S*gpu)")
# Left by the job that we may be inside. `sbatch` would hand them on, to clash with the new job's.
_OF_THIS_JOB = re.compile(r"SLURM_(JOB|CPU|MEM|N|STEP|TASK|TRES|GPU|ARRAY)")
# These would filter the jobs that a command sees, or make it wait.
_FILTERS = re.compile(r"SQUEUE_|SCANCEL_|SBATCH_(WAIT|ARRAY_INX)$")
# A variable wins over a line of the script, so it is left out where the script has such a line.
_OVERRIDES = {
    "SBATCH_ACCOUNT": "-A|--account",
    "SBATCH_CLUSTERS": "-M|--clusters?",
    "SBATCH_CONSTRAINT": "-C|--constraint",
    "SBATCH_ERROR": "-e",
    "SBATCH_GRES": "--gres",
    "SBATCH_JOB_NAME": "-J",
    "SBATCH_MEM_PER_CPU": "--mem",
    "SBATCH_MEM_PER_GPU": "--mem",
    "SBATCH_MEM_PER_NODE": "--mem",
    "SBATCH_NO_REQUEUE": "--requeue",
    "SBATCH_OUTPUT": "-o",
    "SBATCH_PARTITION": "-p|--partition",
    "SBATCH_QOS": "-q|--qos",
    "SBATCH_REQUEUE": "--no-requeue",
    "SBATCH_TIMELIMIT": "-t",
    "SLURM_CLUSTERS": "-M|--clusters?",
}


class Slurm(System):
    title, job_class = "Slurm", "SLURMJob"
    # Where memory is polled, and not held by a control group, the job is FAILED or CANCELLED.
    out_of_memory_words = "error: Exceeded job memory limit"

    def job_options(self, asked: Asked) -> dict[str, Any]:
        lines = asked.lines("job_extra_directives")
        if asked.option("job_mem"):
            asked.note_fixed_memory("job_mem")
        if fixed := re.search(r"--mem(-per-\w+)?(?=[= ])", " ".join(lines)):
            asked.note_fixed_memory(fixed[0])
        if asked.gpus and not any(map(_ASKS_FOR_GPUS.search, lines)):
            # Only the last --gres counts, so ours takes in the user's.
            others = re.findall(r"--gres[= ](\S+)", " ".join(lines))[-1:]
            lines.append(f"--gres={','.join([*others, f'gpu:{asked.gpus}'])}")
        lines.insert(0, "--requeue" if asked.requeues else "--no-requeue")
        options = {
            "job_extra_directives": lines,
            "walltime": walltime.spell("slurm", asked.walltime),
        }
        if asked.memory % 2**30:  # dask-jobqueue rounds up to a GiB, which a node may not have.
            options["job_mem"] = asked.option("job_mem", f"{math.ceil(asked.memory / 2**20)}M")
        return options

    def server(self, job: Any) -> Sequence[str]:
        named = re.findall(r"\s(?:-M\s*|--clusters?[=\s]\s*)['\"]?([^\s'\"]+)", job.job_header)
        given = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        return [f"--clusters={clusters}" for clusters in named[-1:] or [given] if clusters]

    def check(self, job: Any) -> None:
        submit_script(job, ["--test-only"], _ONLY_LATER, _environment(job.job_header))

    def submit(self, job: Any) -> str:
        # The name is how the job is found again, so no directive may change it.
        flags = [f"--job-name={job.job_name}"]
        answer = submit_script(job, flags, None, _environment(job.job_header))
        found = job_id_in(answer, _SUBMITTED)
        return _job_id(found[1], found[2], self.server(job))

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        # With --noheader, newer versions leave out the clusters' names too.
        command = ["squeue", *queue.server, "--all", "--states=all", "--format=%i|%T|%r"]
        command += [f"--user={os.getuid()}", f"--name={queue.name}"]
        cluster = None
        for line in call(command, environment=_environment()).splitlines():
            if line.startswith("CLUSTER: "):
                cluster = line.split()[1]
            elif found := re.fullmatch(r"(\d+)\|(\w+)\|(.*)", line.strip()):
                yield _listed(_job_id(found[1], cluster, queue.server), found[2], found[3])

    def cancel(self, queue: Queue, jobs: Sequence[str]) -> None:
        by_cluster: dict[str, list[str]] = {}
        for number, _, cluster in (job.partition("@") for job in jobs):
            by_cluster.setdefault(cluster, []).append(number)
        for cluster, numbers in by_cluster.items():
            where = [f"--clusters={cluster}"] if cluster else queue.server
            call([*shlex.split(queue.cancel_command), *where, *numbers], "", "", _environment())

    def seconds_left(self) -> float | None:
        command = ["squeue", "--noheader", "--format=%L", f"--jobs={os.getenv('SLURM_JOB_ID')}"]
        with suppress(InputError):
            return walltime.parse("slurm", call(command, environment=_environment()))
        return None


def _job_id(number: str, cluster: str | None, server: Sequence[str]) -> str:
    """Where a job may go to any of several clusters it is ID@CLUSTER, as each numbers its own."""
    return f"{number}@{cluster}" if cluster and re.search(",|=all$", "".join(server)) else number


def _listed(job: str, state: str, reason: str) -> ListedJob:
    phase = Phase.ENDED if state in _ENDS else _PHASES.get(state, Phase.RUNNING)
    cause = _REASONS.get(reason) if phase == Phase.ENDING else _ENDS.get(state)
    cause = Cause.IMPOSED if state in ("SUSPENDED", "STOPPED") else cause
    return ListedJob(job, phase, state, "" if reason == "None" else reason, cause)


def _environment(directives: str | None = None) -> dict[str, str]:
    """Return the variables for `sbatch` with these directives, or else for another command."""

    def is_in_the_way(name: str) -> bool:
        if name in _OVERRIDES:
            return directives is None or bool(re.search(rf"\s({_OVERRIDES[name]})", directives))
        is_inside_job = "SLURM_JOB_ID" in os.environ
        return bool(_FILTERS.match(name) or (is_inside_job and _OF_THIS_JOB.match(name)))

    return {name: value for name, value in os.environ.items() if not is_in_the_way(name)}
