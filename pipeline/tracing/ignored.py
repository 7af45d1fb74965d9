"""What differs from one machine or day to the next, and decides no result."""

import functools
import os
import re
import site
import sys

#: Part of the path of every folder that `shoal.item_folder` gives.
ITEM_FOLDERS = "shoal-item-folders"
# The kernel's own files, scratch copies, which are known by their sources, and items' own state.
_NEVER = re.compile(rf"^/(proc|sys|dev(?!/shm/))/|/shoal-{os.getuid()}/|/{ITEM_FOLDERS}(/|$)")
_SYSTEM = ("/etc/", "/run/", "/var/cache/", "/bin/", "/sbin/", "/lib", "/System/")
_UNDER_USR = ("bin/", "sbin/", "lib", "share/", "include/")
_CACHES = re.compile(r"/(__pycache__|\.cache|site-packages|dist-packages|shoal-kernels-\d+)(/|$)")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "HF_HOME", "TORCH_HOME", "MPLCONFIGDIR")
_OF_THE_PLACE = re.compile(
    r"(SLURMD?|PBS|SGE|LSB|LSF|_CONDOR|SSH|XDG|DASK|PYTEST)_.*|.*_NUM_THREADS|.*_VISIBLE_DEVICES"
    r"|HOST(NAME)?|JOB_(ID|NAME)|NSLOTS|NCPUS|(LOCAL_?)?SCRATCH|TE?MP(DIR)?|(OLD)?PWD"
    r"|HOME|USER|LOGNAME|PATH|TERM|DISPLAY|PYTHONHASHSEED"
)
# These say which part of the work is this job's.
_OF_THE_WORK = re.compile(r".*(ARRAY|TASK_ID|JOBINDEX).*")


def never_counts(path: str) -> bool:
    return bool(_NEVER.search(path))


def is_libraries_own(path: str, folder: str) -> bool:
    """Tell an absolute path that belongs to the system, an installation or a cache.

    `folder` is the one that the user works in, which is theirs wherever it lies.
    """
    if _CACHES.search(path):
        return True
    return any(
        path.startswith(prefix)
        and not (path.startswith(folder + "/") and len(folder) > len(prefix))
        for prefix in _prefixes()
    )


@functools.cache
def _prefixes() -> set[str]:
    roots = {"/usr", "/usr/local", sys.prefix, sys.base_prefix, site.getuserbase()}
    caches = filter(None, map(os.environ.get, _CACHE_VARIABLES))
    return {
        *_SYSTEM,
        *(os.path.join(root, inner) for root in roots for inner in _UNDER_USR),
        *(os.path.join(os.path.abspath(cache), "") for cache in caches),
        os.path.expanduser("~/."),
    }


def tells_the_place(variable: str) -> bool:
    return bool(_OF_THE_PLACE.fullmatch(variable)) and not _OF_THE_WORK.fullmatch(variable)
