"""HTCondor."""

from collections.abc import Iterator
from typing import Any

from shoal._errors import InputError
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import call

_STATES = {
    "1": (Phase.WAITING, "Idle"),
    "3": (Phase.ENDED, "Removed"),
    "4": (Phase.ENDED, "Completed"),
    "5": (Phase.WAITING, "Held"),
}


class HTCondor(System):
    title, job_class = "HTCondor", "HTCondorJob"

    def job_options(self, asked: Asked) -> dict[str, Any]:
        gpus = {"request_gpus": asked.gpus} if asked.gpus else {}
        theirs = asked.option("job_extra_directives", {})
        if not isinstance(theirs, dict):
            raise InputError("For HTCondor, job_extra_directives is a dict of commands.")
        directives = {**gpus, **theirs, "batch_name": asked.name}
        return {"disk": asked.option("disk", "1GB"), "job_extra_directives": directives}

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        fields = ["ClusterId", "ProcId", "JobStatus", "HoldReason"]
        command = ["condor_q", "-constraint", f'JobBatchName == "{queue.name}"', "-af:t", *fields]
        for line in call(command).splitlines():
            if line.count("\t") >= 3:
                cluster, process, status, reason = line.split("\t", 3)
                phase, state = _STATES.get(status, (Phase.RUNNING, "Running"))
                yield ListedJob(
                    f"{cluster}.{process}", phase, state, reason.replace("undefined", "")
                )
