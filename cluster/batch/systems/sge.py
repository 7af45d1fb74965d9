"""Grid Engine."""

import getpass
import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import QueueError, call


class GridEngine(System):
    title, job_class = "SGE", "SGEJob"

    def job_options(self, asked: Asked) -> dict[str, Any]:
        lines, spec = asked.lines("job_extra_directives"), asked.option("resource_spec")
        found: dict[str, Any] = {"job_extra_directives": lines}
        if asked.walltime < math.inf:
            found["walltime"] = walltime.spell("sge", asked.walltime)
        if asked.cores > 1 and not any(line.startswith("-pe") for line in lines):
            lines.append(f"-pe smp {asked.cores}")
        found["resource_spec"] = spec or f"mem_free={math.ceil(asked.memory / 2**20)}M"
        if asked.gpus and not re.search(r"gpu\w*=", " ".join([*lines, spec or ""])):
            lines.append(f"-l gpu={asked.gpus}")
        return found

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        try:
            listing = ElementTree.fromstring(call(["qstat", "-xml", "-u", getpass.getuser()]))
        except ElementTree.ParseError as error:
            raise QueueError(f"qstat -xml gave something else: {error}") from error
        for job in listing.iter("job_list"):
            if job.findtext("JB_name") == queue.name:
                number, state = job.findtext("JB_job_number", ""), job.findtext("state", "")
                reason = ""
                if "E" in state:  # It will never start by itself.
                    details = call(["qstat", "-j", number], harmless=".")
                    reason = " ".join(re.findall(r"(?m)^error reason.*?:\s+(.*)", details))
                    reason = reason or "in an error state"
                elif "h" in state:
                    reason = "held"
                yield ListedJob(
                    number, Phase.WAITING if "w" in state else Phase.RUNNING, state, reason
                )
