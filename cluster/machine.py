"""What this process was given: its environment, and the machine's or job's cores and memory."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

#: Variables that size libraries' own pools. Dask supplies the parallelism, so each is set to 1.
ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",  # What `n_jobs=-1` means to joblib.
}

_AT_IMPORT = dict(os.environ)

# For each batch system: a variable that only its jobs have, and those that count their cores.
_GRANTED_CORES = {
    "SLURM_JOB_ID": ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"],
    "PBS_JOBID": ["NCPUS", "PBS_NUM_PPN"],
    "SGE_TASK_ID": ["NSLOTS"],
    "LSB_JOBID": ["LSB_DJOB_NUMPROC"],
    "_CONDOR_MACHINE_AD": [],
}


def inside_allocation() -> bool:
    return any(name in os.environ for name in _GRANTED_CORES)


@functools.cache
def variables_at_start() -> dict[str, str]:
    """Return the environment as this process was given it. Elsewhere than on Linux, as we were."""
    with suppress(OSError):
        listed = Path("/proc/self/environ").read_bytes().split(b"\0")
        entries = [os.fsdecode(entry).partition("=") for entry in listed]
        return {name: value for name, equals, value in entries if name and equals}
    return _AT_IMPORT


def hash_seed() -> str:
    """Return the one for all workers: the driver's, unless that was random and cannot be had."""
    given = variables_at_start().get("PYTHONHASHSEED", "")
    return given if given.isdigit() else "6640"  # As Dask gives the workers that it starts.


def cores() -> int:
    """Count cores within the process's affinity, its control group's quota and its job's grant."""
    from dask.system import CPU_COUNT

    # Dask counted at import, and the affinity may have been narrowed since.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else CPU_COUNT
    return min(CPU_COUNT, allowed, _granted_cores() or allowed)


def memory() -> int:
    """Return the machine's bytes, or the fewer that a control group or a job's grant allows."""
    megabytes = (
        _leading_number("SLURM_MEM_PER_NODE")
        or _leading_number("SLURM_MEM_PER_CPU") * _granted_cores()
        or _condor_slot("Memory")
    )
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(total, megabytes << 20 or total, *_control_group_limits())


def _granted_cores() -> int:
    for marker, names in _GRANTED_CORES.items():
        if marker in os.environ or (marker == "SLURM_JOB_ID" and os.environ.keys() & set(names)):
            return next(filter(None, map(_leading_number, names)), 0) or _condor_slot("Cpus")
    return 0


def _leading_number(variable: str) -> int:
    """Read the first node's share from a value such as "24(x2),16". Anything else is 0."""
    found = re.match(r"\d+", os.environ.get(variable, ""))
    return int(found[0]) if found else 0


def _condor_slot(attribute: str) -> int:
    with suppress(KeyError, OSError):
        text = Path(os.environ["_CONDOR_MACHINE_AD"]).read_text(errors="replace")
        if found := re.search(rf"^{attribute} = (\d+)", text, re.MULTILINE):
            return int(found[1])
    return 0


def _control_group_limits() -> Iterator[int]:
    """Yield the limits of this process's group and those above it, where a job's limit is set."""
    groups = {Path("/")}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                groups |= {Path(group), *Path(group).parents}
    for group_path in groups:
        for file in (f"{group_path}/memory.max", f"memory{group_path}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                yield int(Path(f"/sys/fs/cgroup/{file}").read_text())
