"""The cores and memory that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

#: Variables that size native thread pools. Dask supplies the parallelism, so each is set to 1.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def cores() -> int:
    """Count cores within the process's affinity and its control group's quota."""
    from dask.system import CPU_COUNT

    # Dask counted at import, and the affinity may have been narrowed since.
    if hasattr(os, "sched_getaffinity"):
        return min(CPU_COUNT, len(os.sched_getaffinity(0)))
    return CPU_COUNT


def memory() -> int:
    """Return the machine's memory in bytes, or its control group's limit if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
