"""Walltimes as each batch system spells them, and the time that the running job has left."""

import math
import re
import time
from contextlib import suppress

from dask.utils import parse_timedelta

from shoal._errors import InputError

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")


def parse(system: str, walltime: object) -> float:
    """Return the seconds in the system's own spelling, or in one such as "90min"."""
    text = str(walltime).strip()
    if isinstance(walltime, int) and not isinstance(walltime, bool):
        raise InputError(
            f'walltime={walltime} has no unit. Write it as "01:30:00" or "90min", and in YAML put '
            "it in quotes: without them, 12:00:00 is read as a number."
        )
    seconds = 0.0
    if text.lower() in ("unlimited", "infinite"):
        seconds = math.inf
    elif found := _CLOCK.fullmatch(text):
        numbers = [int(number) for number in found[2].split(":")]
        if found[1] or len(numbers) == 3 or (system == "lsf" and len(numbers) == 2):
            units = [3600, 60, 1]
        else:
            units = [60, 1] if len(numbers) == 2 or system in ("slurm", "lsf") else [1]
        seconds = 86400 * int(found[1] or 0) + sum(map(int.__mul__, numbers, units))
    else:
        with suppress(ValueError, KeyError, IndexError):
            seconds = parse_timedelta(re.sub(r"mins?$", "m", text))
    if not seconds > 0:
        raise InputError(
            f'walltime must be a time such as "01:30:00" or "90min", not {walltime!r}.'
        )
    return seconds


def spell(system: str, seconds: float) -> str:
    if seconds == math.inf:
        return "UNLIMITED"
    if system == "lsf":
        return "{:02}:{:02}".format(*divmod(math.ceil(seconds / 60), 60))
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def margin(walltime: float) -> float:
    """Return the seconds before a job's end at which it stops work and hands in its results."""
    return min(max(walltime / 10, 2), 60)


def left_in_this_job(walltime: float, as_listed: float | None) -> float:
    """Count from when the job's script began, which this process took over by `exec`."""
    import psutil

    left = walltime - (time.time() - psutil.Process().create_time())
    return left if as_listed is None else min(left, as_listed)
