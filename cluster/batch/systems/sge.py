"""Grid Engine.

Jobs ask for `-notify`, and hand in their work on SIGUSR2. A reason for waiting is known only for a
job that is held or in error.
"""

import math
import os
import pwd
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems import sge_accounting, sge_request, variables
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import QueueError, call, job_id_in, submit_script
from shoal.cluster.resources import visible_gpus


class GridEngine(System):
    title, job_class = "SGE", "SGEJob"
    # With -notify, these come before SIGKILL and before SIGSTOP.
    end_signals, ignored_signals = (signal.SIGUSR2,), (signal.SIGUSR1,)
    history_lag = 20  # Records are written every 15 s, unless the site has changed that.

    def job_options(self, asked: Asked) -> dict[str, Any]:
        theirs, spec = asked.lines("job_extra_directives"), asked.option("resource_spec")
        said = "\n".join([f"-l {spec}" if spec else "", *theirs])
        shell = re.sub(r"^#! *(\S*/env +)?", "", asked.option("shebang", "bash")).split()[0]
        # Most queues would run the script with their own shell, which may be csh.
        usual = {"-S": os.path.join("/bin", shell), "-r": "y" if asked.requeues else "n"}
        ours = [f"{x} {usual[x]}" for x in usual if x not in said.split()]
        ours += [] if "-notify" in said.split() else ["-notify"]
        ours += [f"-v {','.join(names)}"] if (names := variables.inherited()) else []
        # Ours come first, since a user's -soft holds for all that follows it.
        options = {"job_extra_directives": [*ours, *sge_request.directives(asked, said), *theirs]}
        if asked.walltime < math.inf and "h_rt" not in sge_request.resources_in(said):
            return options | {"walltime": walltime.spell("sge", asked.walltime)}
        # Given no walltime, dask-jobqueue would write that of its configuration.
        skipped = [*asked.lines("job_directives_skip"), "h_rt=UNLIMITED"]
        return options | {"walltime": "UNLIMITED", "job_directives_skip": skipped}

    def check(self, job: Any) -> None:
        try:
            submit_script(job, ["-w", "v"])
        except QueueError as error:
            # It also finds no queue for a job that needs a measured value, such as mem_free.
            reasons = re.findall(r"cannot run.*", str(error))
            is_too_large = reasons and all("offers only" in reason for reason in reasons)
            if is_too_large or "no suitable queues" not in str(error):
                raise

    def submit(self, job: Any) -> str:
        # The name is how the job is found again, so no directive may change it.
        answer = submit_script(job, ["-terse", "-N", job.job_name])
        found = job_id_in(answer, r"^\d+$")
        return found[0]

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        # Without -s, a site's or a user's defaults could hide some.
        command = ["qstat", "-xml", "-s", "a", "-u", pwd.getpwuid(os.getuid()).pw_name]
        try:
            listing = ElementTree.fromstring(call(command))
        except ElementTree.ParseError as error:
            raise QueueError(f"qstat -xml gave something else: {error}") from error
        states = {
            job.findtext("JB_job_number", ""): job.findtext("state", "")
            for job in listing.iter("job_list")
            if job.findtext("JB_name") == queue.name
        }
        errors = _errors([job for job, state in states.items() if "E" in state])
        for job, state in states.items():
            yield listed(job, state, errors.get(job, ""))

    def look_up_ended(self, queue: Queue, job: str) -> ListedJob | None:
        return sge_accounting.look_up(queue.name, job)

    def granted_gpus(self) -> tuple[str, ...] | None:
        granted = (os.environ.get(f"SGE_HGR_{name}", "").split() for name in sge_request.GPUS)
        labels = next(filter(None, granted), [])
        found = [re.fullmatch(r"((?:GPU|MIG)-.{8,})|[A-Za-z_]*(\d+)", label) for label in labels]
        if "CUDA_VISIBLE_DEVICES" in os.environ or not found or not all(found):
            return None
        # A job that is shown only its own GPUs has them under new numbers.
        if len(visible_gpus() or ()) == len(found):
            return None
        return tuple(x[1] or x[2] for x in found if x)

    def seconds_left(self) -> float | None:
        job, queue, host = (os.environ.get(name, "") for name in ("JOB_ID", "QUEUE", "HOSTNAME"))
        limits = []
        for command in (["qstat", "-j", job], ["qconf", "-sq", f"{queue}@{host}"]):
            with suppress(InputError):
                found = re.findall(r"\b[hs]_rt[= ] *(\d[\d:]*)", call(command))
                limits += [walltime.parse("sge", limit) for limit in found]
        return walltime.left_in_this_job(min(limits), None) if limits else None


def listed(job: str, state: str, error: str = "") -> ListedJob:
    """Read a state, which is a letter for each thing that is true of the job."""
    if "d" in state:
        return ListedJob(job, Phase.ENDING, state, cause=Cause.IMPOSED)
    if "E" in state:  # It waits for somebody to clear the error.
        return ListedJob(job, Phase.WAITING, state, error or "in an error state")
    if "q" in state or "w" in state:
        cause = Cause.IMPOSED if "R" in state else None
        return ListedJob(job, Phase.WAITING, state, "held" if "h" in state else "", cause)
    is_suspended = not set(state).isdisjoint("sST")
    return ListedJob(job, Phase.RUNNING, state, cause=Cause.IMPOSED if is_suspended else None)


def _errors(jobs: list[str]) -> dict[str, str]:
    details = call(["qstat", "-j", ",".join(jobs)], harmless="") if jobs else ""
    pattern = r"(?m)^ *(\d+)$[\s\S]*?^error reason.*?: +(?:.*?\]: )?(.*)"
    found = (re.match(pattern, part) for part in details.split("job_number:"))
    return {x[1]: x[2] for x in found if x}
