"""Each batch system's commands. dask-jobqueue writes the scripts; these add the asking."""

from collections.abc import Sequence

from shoal.cluster.batch.systems.base import ListedJob, Queue, System
from shoal.cluster.batch.systems.commands import QueueError
from shoal.cluster.batch.systems.htcondor import HTCondor
from shoal.cluster.batch.systems.lsf import LSF
from shoal.cluster.batch.systems.pbs import PBS
from shoal.cluster.batch.systems.sge import GridEngine
from shoal.cluster.batch.systems.slurm import Slurm

SYSTEMS: dict[str, System] = {
    "slurm": Slurm(),
    "pbs": PBS(),
    "sge": GridEngine(),
    "lsf": LSF(),
    "htcondor": HTCondor(),
}


def listed_jobs(queue: Queue) -> dict[str, ListedJob]:
    return {entry.id: entry for entry in SYSTEMS[queue.system].list_jobs(queue)}


def live_jobs(queue: Queue) -> list[str]:
    return [job for job, entry in listed_jobs(queue).items() if entry.is_live]


def cancel_all(queue: Queue, known: Sequence[str] = ()) -> list[str]:
    """Cancel every job of a queue, also one whose submission we never heard back from."""
    try:
        jobs = live_jobs(queue)
    except QueueError:
        if not known:
            raise
        jobs = list(known)
    if jobs:
        SYSTEMS[queue.system].cancel(queue, jobs)
    return jobs
