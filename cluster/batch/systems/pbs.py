"""OpenPBS, PBS Professional and Torque."""

import getpass
import math
import re
from collections.abc import Iterator
from typing import Any

from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import call


class PBS(System):
    title, job_class = "PBS", "PBSJob"

    def job_options(self, asked: Asked) -> dict[str, Any]:
        lines, spec = asked.lines("job_extra_directives"), asked.option("resource_spec")
        found: dict[str, Any] = {"job_extra_directives": lines}
        if asked.walltime < math.inf:
            found["walltime"] = walltime.spell("pbs", asked.walltime)
        if asked.gpus and not re.search(r"gpus=", " ".join([*lines, spec or ""])):
            own = f"select=1:ncpus={asked.cores}:mem={math.ceil(asked.memory / 2**20)}MB"
            found["resource_spec"] = f"{spec or own}:ngpus={asked.gpus}"
        return found

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        jobs = call(["qselect", "-u", getpass.getuser(), "-N", queue.name]).split()
        listing = call(["qstat", "-f", *jobs]) if jobs else ""
        for block in listing.replace("\n\t", "").split("Job Id:")[1:]:  # A tab continues a line.
            fields = dict(re.findall(r"^\s+(\S+) = (.*)$", block, re.MULTILINE))
            state = fields.get("job_state", "Q").strip()
            phase = Phase.ENDED if state in "CFX" else Phase.RUNNING
            phase = Phase.WAITING if state in "QHWT" else phase
            reason = fields.get("comment", "").strip() if phase != Phase.RUNNING else ""
            yield ListedJob(block.split()[0].partition(".")[0], phase, state, reason)
