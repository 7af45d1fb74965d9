"""What each batch job asks its queue for: the user's options, checked, as a job script."""

import difflib
import inspect
import math
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import dask.config

from shoal._errors import InputError, whole_number
from shoal.cluster.batch import LIST_OPTIONS, jobqueue, walltime
from shoal.cluster.batch.systems import SYSTEMS, Queue, QueueError, call
from shoal.cluster.resources import Resources, checked_size, counts_from, numbered

_DEFAULT_BYTES_A_CORE = 2 << 30
#: Options for the cluster as a whole.
_OURS = [
    *("cores_per_item", "dashboard_address", "gpus", "host", "max_jobs", "scheduler_options"),
    *("security", "shared_temp_directory", "walltime"),
]
#: dask-jobqueue's ways to use several cores, for which we have a child process on each.
_NEEDLESS = ["nanny", "processes"]
_SET_BY_US = {"self", "base_class_kwargs", "scheduler", "name", "protocol", "worker_command"}
# `sbatch --test-only` also fails for a job that would be taken, but could not start yet.
_ONLY_LATER = r"not available now|[Nn]odes are busy|node not available|inactive or drain"


class JobSpec:
    """The checked options of one cluster. Nothing is submitted until `submit`."""

    def __init__(self, system: str, workers: int | None, options: dict[str, Any]) -> None:
        self.system, self.title = system, SYSTEMS[system].title
        self._job_class = jobqueue.job_class(system, SYSTEMS[system].job_class)
        self._options = {name: value for name, value in options.items() if value is not None}
        self._check_names()
        self.cores_per_item, self.gpus = counts_from(options)
        least_cores = self.cores_per_item * max(self.gpus, 1)
        self.cores = whole_number("cores", self.option("cores", least_cores), 1)
        if self.cores < least_cores:
            raise InputError(f"A job's items need {least_cores} cores, but cores={self.cores}.")
        self.memory = checked_size(
            "memory", self.option("memory", self.cores * _DEFAULT_BYTES_A_CORE)
        )
        self.walltime = walltime.parse(system, self.option("walltime", "unlimited"))
        #: Items that one job runs at once.
        self.slots = self.gpus or self.cores // self.cores_per_item
        self.adapts = "max_jobs" in self._options
        for_workers = math.ceil(workers / self.slots) if workers else None
        self.most_jobs = for_workers or 1
        if self.adapts:
            most = whole_number("max_jobs", options["max_jobs"], 1)
            self.most_jobs = min(most, for_workers or most)
        self.most_slots = self.most_jobs * self.slots
        label = re.sub(r"[^\w-]+", "_", str(self._options.get("job_name", "shoal")))
        self.name = f"{label}-{os.urandom(4).hex()}"

    @property
    def resources(self) -> Resources:
        """What each job's worker will have."""
        gpu_ids, gpus_per_item = numbered(self.gpus), min(self.gpus, 1)
        return Resources(self.cores, gpu_ids, self.memory, self.cores_per_item, gpus_per_item)

    def option(self, name: str, default: Any = None) -> Any:
        """Return an option as given, or else from dask-jobqueue's section of the configuration."""
        if name in self._options:
            return self._options[name]
        section = self._options.get("config_name", self.system)
        found = dask.config.get(f"jobqueue.{section}.{name}", None)
        return default if found is None else found

    def lines(self, name: str) -> list[str]:
        """Return an option that is a list of texts, or one of them."""
        value = self.option(name, [])
        lines = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(line, list | tuple | set | dict) for line in lines):
            raise InputError(f"For {self.title}, {name} is a list of texts, not {value!r}.")
        return [str(line) for line in lines]

    def resolved(self) -> dict[str, Any]:
        """Return options that ask for the same again, whatever the configuration then says."""
        size = {"cores": self.cores, "memory": self.memory}
        return self._options | size | {"walltime": walltime.spell(self.system, self.walltime)}

    def job(self, module: str, subject: str, name: str, logs: Path, extra: list[str]) -> Any:
        """Return dask-jobqueue's job for `python -m module subject --name name ... extra`."""
        if re.search(r"\s", str(logs)):
            raise InputError(f"A job script cannot name {logs}. Give log_directory without spaces.")
        options = {k: v for k, v in self._options.items() if k not in (*_OURS, *_NEEDLESS)}
        # dask-jobqueue would take one text for a list of its letters.
        options |= {name: [x] for name in LIST_OPTIONS if isinstance(x := options.get(name), str)}
        python = self.option("python", f"{shlex.quote(sys.executable)} -P")
        options.update(
            cores=self.cores,
            memory=self.memory,
            processes=1,
            job_name=self.name,
            log_directory=str(logs),
            # So that the queue's signals reach us, and our age is the job's.
            python=f"exec {python}",
            worker_command=module,
            worker_extra_args=[*self.lines("worker_extra_args"), *map(shlex.quote, extra)],
            job_script_prologue=self.lines("job_script_prologue"),
            **self._resources(),
        )
        try:
            return self._job_class(shlex.quote(subject), name, **options)
        except (TypeError, ValueError, KeyError, OSError) as error:
            raise InputError(f"Cannot write a {self.title} job script: {error}") from error

    def check(self, job: Any) -> None:
        """Refuse a script that the shell cannot read, or that Slurm says it would not take."""
        script = job.job_script()
        if self.system != "htcondor" and (shell := re.match(r"#!.*\b(bash|zsh|sh)\b", script)):
            try:
                call([shell[1], "-n"], script)
            except QueueError as error:
                raise InputError(f"The job script is not valid {shell[1]}: {error}") from None
        if self.system == "slurm":
            self._hand_in(job, ["--test-only"], _ONLY_LATER)

    def submit(self, job: Any) -> str:
        """Submit a job, and return its id."""
        answer = self._hand_in(job, [])
        try:
            return str(job._job_id_from_submit_output(answer.strip().rpartition("\n")[2]))
        except ValueError:
            raise QueueError(f"{self.title} gave no job id, but said: {answer.strip()}") from None

    def queue(self, job: Any) -> Queue:
        return Queue(self.system, self.name, job.cancel_command)

    def _hand_in(self, job: Any, flags: list[str], harmless: str | None = None) -> str:
        command = [*shlex.split(job.submit_command), *flags]
        try:
            if getattr(job, "use_stdin", False):
                return call(command, job.job_script(), harmless)
            # Anyone could read dask-jobqueue's own file, and a prologue may export secrets.
            with tempfile.NamedTemporaryFile("w", suffix=".sh") as file:
                file.write(job.job_script())
                file.flush()
                return call([*command, file.name], "", harmless)
        except QueueError as error:
            raise QueueError(f"{self.title} did not take the job: {error}") from None

    def _check_names(self) -> None:
        classes = (self._job_class, jobqueue.BaseJob)
        theirs = {name for kind in classes for name in inspect.signature(kind.__init__).parameters}
        known = sorted({*theirs, *_OURS, "workers"} - _SET_BY_US)
        for name, value in self._options.items():
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(known)}."
                hint = "It is called queue." if name == "partition" else hint
                raise InputError(f"Connecting to {self.system} does not take {name}. {hint}")
            if isinstance(value, str) and "\n" in value and name != "job_script_prologue":
                raise InputError(f"{name} must be one line, not {value!r}.")
            takes_several = name in (*LIST_OPTIONS, "scheduler_options")
            if isinstance(value, list | tuple | set | dict) and not takes_several:
                raise InputError(f"{name} takes one value, not {value!r}.")

    def _resources(self) -> dict[str, Any]:
        """Return the options that ask for time, GPUs, and what dask-jobqueue leaves out."""
        if self.system == "htcondor":
            gpus = {"request_gpus": self.gpus} if self.gpus else {}
            theirs = self.option("job_extra_directives", {})
            if not isinstance(theirs, dict):
                raise InputError("For HTCondor, job_extra_directives is a dict of commands.")
            directives = {**gpus, **theirs, "batch_name": self.name}
            return {"disk": self.option("disk", "1GB"), "job_extra_directives": directives}
        lines, spec = self.lines("job_extra_directives"), self.option("resource_spec")
        found: dict[str, Any] = {"job_extra_directives": lines}
        if self.walltime < math.inf or self.system == "slurm":
            found["walltime"] = walltime.spell(self.system, self.walltime)
        wants_gpus = self.gpus and not re.search(r"gpu|(^| )-G", " ".join([*lines, spec or ""]))
        if self.system == "sge":
            if self.cores > 1 and not any(line.startswith("-pe") for line in lines):
                lines.append(f"-pe smp {self.cores}")
            found["resource_spec"] = spec or f"mem_free={math.ceil(self.memory / 2**20)}M"
        if wants_gpus and self.system == "pbs":
            own = f"select=1:ncpus={self.cores}:mem={math.ceil(self.memory / 2**20)}MB"
            found["resource_spec"] = f"{spec or own}:ngpus={self.gpus}"
        elif wants_gpus:
            forms = {"slurm": "--gres=gpu:{}", "sge": "-l gpu={}", "lsf": '-gpu "num={}"'}
            lines.append(forms[self.system].format(self.gpus))
        return found
