"""The variables that a job is given, where the system would start it with next to none."""

import os

# Not all of them, as Slurm does: other users can read what a queued job will be given.
_INHERITED = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PATH", "LD_LIBRARY_PATH"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONNOUSERSITE", "PYTHONUSERBASE", "PYTHONUTF8"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HF_HOME"),
    "CONDOR_CONFIG",
)


def inherited() -> list[str]:
    """Return the names of those by which Python finds its packages, libraries and caches."""
    return [name for name in _INHERITED if name in os.environ]
