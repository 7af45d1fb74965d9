"""IBM Spectrum LSF.

`memory` is both a job's limit and its reservation. A job that lacks memory is warned as a cancelled
one is, here and on PBS, so Dask counts either against a running task of a user's graph.
"""

import functools
import math
import os
import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.batch import walltime
from shoal.cluster.batch.systems.base import Asked, ListedJob, Phase, Queue, System
from shoal.cluster.batch.systems.commands import QueueError, call, job_id_in, submit_script
from shoal.cluster.resources import checked_size

# Any other state is one of a job that has its hosts, such as SSUSP or UNKWN.
_PHASES = {
    **dict.fromkeys(["PEND", "PROV", "PSUSP", "WAIT"], Phase.WAITING),
    "ZOMBI": Phase.ENDING,
    **dict.fromkeys(["DONE", "EXIT"], Phase.ENDED),
}
# By the keyword of the exit reason, after TERM_.
_CAUSES = {
    **dict.fromkeys(["ADMIN", "BUCKET_KILL", "FORCE_ADMIN", "FORCE_OWNER", "OWNER"], Cause.IMPOSED),
    **dict.fromkeys(["CHKPNT", "LOAD", "MC_RECALL", "OTHER", "PREEMPT", "RC"], Cause.IMPOSED),
    **dict.fromkeys(["REQUEUE_ADMIN", "REQUEUE_OWNER"], Cause.IMPOSED),
    **dict.fromkeys(["DEADLINE", "RUNLIMIT", "WINDOW"], Cause.IMPOSED),
    **dict.fromkeys(["MEMLIMIT", "SWAP"], Cause.OUT_OF_MEMORY),
    # An item that exceeds these would do the same to every job.
    **dict.fromkeys(["CPULIMIT", "PROCESSLIMIT", "THREADLIMIT"], Cause.OWN),
}
# Whether `bjobs` fails when it finds none depends on LSB_BJOBS_CONSISTENT_EXIT_CODE.
_NO_JOBS = r"Job <.*> is not found|No .*job found"
_RESERVES_MEMORY = re.compile(r"rusage\[[^\]]*\bmem=")
# These would keep the job's id from `bsub`'s output.
_SILENCERS = ("BSUB_QUIET", "BSUB_QUIET2", "BSUB_STDERR")


class LSF(System):
    title, job_class = "LSF", "LSFJob"
    # SIGUSR2 comes first at the run limit, SIGXCPU at the CPU limit, and otherwise SIGINT.
    end_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGXCPU)
    warns_of_memory = True
    # A job that exits with 0 may be listed as DONE, with no exit reason.
    status_when_warned = 128 + signal.SIGTERM

    def job_options(self, asked: Asked) -> dict[str, Any]:
        lines, skipped = asked.lines("job_extra_directives"), asked.lines("job_directives_skip")
        own = " ".join(lines)
        flags = set(re.findall(r"(?:^|\s)(-[a-zA-Z]+)", re.sub(r"([\"']).*?\1", "", own)))
        ours = [] if flags & {"-r", "-rn"} else ["-r" if asked.requeues else "-rn"]
        memory = checked_size("mem", asked.option("mem", asked.memory))
        unit, is_per_task = asked.option("lsf_units"), _reserves_per_task()
        if asked.option("mem") or "-M" in flags or _RESERVES_MEMORY.search(own):
            asked.note_fixed_memory("your own mem= or -M")
        if "-M" not in flags:
            ours.append(f"-M {_spell_size(memory, unit)}")
        if not _RESERVES_MEMORY.search(own):
            tasks = int(asked.option("ncpus", asked.cores)) if is_per_task else 1
            ours.append(f'-R "rusage[mem={_spell_size(memory / tasks, unit)}]"')
        if asked.gpus and "-gpu" not in flags and not re.search(r"rusage\[[^\]]*gpu", own):
            ours.append(f'-gpu "num={asked.gpus}{"/host" * is_per_task}"')
        ours = [line for line in ours if not any(x in f"#BSUB {line}" for x in skipped)]
        # dask-jobqueue's -M is in a guessed unit. Its other lines must not repeat the user's.
        skipped += [f"#BSUB {x} " for x in ("-M", *flags - {"-R"})]
        skipped += ["-W UNLIMITED", *(["span["] if "span[" in own else [])]
        return {
            "walltime": walltime.spell("lsf", asked.walltime),
            "job_extra_directives": [*ours, *lines],
            "job_directives_skip": skipped,
            "use_stdin": True,  # `bsub` does not read the directives of a script that is named.
        }

    def submit(self, job: Any) -> str:
        environment = {name: x for name, x in os.environ.items() if name not in _SILENCERS}
        # The name is how the job is found again, so no directive may change it.
        answer = submit_script(job, ["-J", job.job_name], None, environment)
        found = job_id_in(answer, r"Job <(\d+)> is submitted")
        return found[1]

    def list_jobs(self, queue: Queue) -> Iterator[ListedJob]:
        layout = "jobid stat exit_reason pend_reason delimiter='|'"
        command = ["bjobs", "-a", "-noheader", "-J", queue.name, "-o", layout]
        listing = call(command, harmless=_NO_JOBS)
        for job, state, ended, pending in re.findall(r"(?m)^(\d+)\|(\w+)\|(.*?)\|(.*)$", listing):
            phase = _PHASES.get(state, Phase.RUNNING)
            keyword = "".join(re.findall(r"TERM_(\w+)", ended)[:1]) if state == "EXIT" else ""
            cause = Cause.IMPOSED if state in ("SSUSP", "USUSP") else _CAUSES.get(keyword)
            reason = {Phase.WAITING: pending, Phase.ENDED: ended}.get(phase, "").strip("-; ")
            yield ListedJob(
                job, phase, "TIMEOUT" if keyword == "RUNLIMIT" else state, reason, cause
            )

    def seconds_left(self) -> float | None:
        """The limit is in minutes, as in 90.0/HOST, unless LSB_HMS_TIME_FORMAT is set."""
        with suppress(InputError, KeyError):
            command = ["bjobs", "-noheader", "-o", "runtimelimit", os.environ["LSB_JOBID"]]
            limit = re.sub(r"(\.\d+)?(/.*)?$", "", call(command).strip())
            return walltime.left_in_this_job(walltime.parse("lsf", limit), None)
        return None


def _spell_size(size: float, unit: str | None) -> str:
    """Name the unit, since a bare number is in the site's. LSF 9 takes only those: `lsf_units`."""
    if unit is None:
        return f"{math.ceil(size / 2**20)}MB"
    if not (found := re.fullmatch(r"([kmgtpe])b?", str(unit).lower())):
        raise InputError(f'lsf_units must be such as "kb", "mb" or "gb", not {unit!r}.')
    return str(math.ceil(size / 1024 ** " kmgtpe".index(found[1])))


def _reserves_per_task() -> bool:
    """Tell whether the site multiplies what a job reserves by its cores."""
    with suppress(QueueError):
        parameters = _parameters(shutil.which("bparams") or "bparams")
        return bool(re.search(r"RESOURCE_RESERVE_PER_(TASK|SLOT) *= *[Yy]", parameters))
    return False


@functools.cache
def _parameters(bparams: str) -> str:
    return call([bparams, "-a"])
