"""IBM Spectrum LSF."""

import math
from collections.abc import Iterator
from typing import Any

from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import call


class LSF(System):
    title, job_class = "LSF", "LSFJob"

    def job_options(self, asked: Asked) -> dict[str, Any]:
        lines = asked.lines("job_extra_directives")
        found: dict[str, Any] = {"job_extra_directives": lines}
        if asked.walltime < math.inf:
            found["walltime"] = walltime.spell("lsf", asked.walltime)
        if asked.gpus and not any(line.startswith("-gpu") for line in lines):
            lines.append(f'-gpu "num={asked.gpus}"')
        return found

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        command = [
            "bjobs",
            "-noheader",
            "-J",
            queue.name,
            "-o",
            "jobid stat pend_reason delimiter='|'",
        ]
        for line in call(command, harmless="not found|No .*job found").splitlines():
            if line.count("|") >= 2:
                job, state, reason = line.strip().split("|", 2)
                phase = Phase.ENDED if state in ("DONE", "EXIT") else Phase.RUNNING
                phase = Phase.WAITING if state in ("PEND", "PSUSP", "WAIT") else phase
                yield ListedJob(job, phase, state, reason.strip("-; "))
