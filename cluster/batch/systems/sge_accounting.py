"""Why a Grid Engine job ended, from the site's accounting file."""

import os
import re
import signal
import tempfile
from pathlib import Path

from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems.base import ListedJob, Phase
from shoal.cluster.batch.systems.commands import QueueError, call
from shoal.cluster.batch.systems.sge_request import MEMORY, resources_in

#: About 10,000 jobs. By itself `qacct` would read years of them.
_RECENT_BYTES = 4 << 20
_MIGRATED, _RESCHEDULED = 24, 25
#: The warnings of `-notify` end a job that has not yet got ready for them.
_WARNED = (128 + signal.SIGUSR1, 128 + signal.SIGUSR2)


def look_up(name: str, job: str) -> ListedJob | None:
    with tempfile.NamedTemporaryFile() as file:
        file.write(_recent_lines(name))
        file.flush()
        answer = call(["qacct", "-f", file.name, "-j", job], harmless="not found|no jobs")
    # Of a job that ran more than once, the last record stays.
    record = dict(re.findall(r"(?m)^(\w+) +(.*?) *$", answer))
    return ListedJob(job, Phase.ENDED, *verdict(record)) if "failed" in record else None


def verdict(record: dict[str, str]) -> tuple[str, str, Cause | None]:
    """Return a job's state, reason and cause."""
    failed, status = _number(record["failed"]), _number(record.get("exit_status", ""))
    reason = record["failed"].partition(":")[2].strip()
    if "enforced" in reason:
        # Some versions have one code for the limits on time, CPU time and memory.
        asked = resources_in(record.get("category", ""))
        of_time, of_memory = "_rt" in reason, "mem" in reason or "rss" in reason
        is_late = _number(record.get("ru_wallclock", "")) >= _number(asked.get("h_rt", "")) > 0
        if of_time and (is_late or not of_memory):
            return "TIMEOUT", reason, Cause.IMPOSED
        if of_memory and (not of_time or asked.keys() & {"h_rt", *MEMORY[1:]}):
            return "KILLED", reason, Cause.OUT_OF_MEMORY
        return "FAILED", reason, Cause.OWN
    was_deleted = record.get("deleted_by", "NONE") != "NONE"
    if was_deleted or failed in (_MIGRATED, _RESCHEDULED) or status in _WARNED:
        return "KILLED", reason, Cause.IMPOSED
    # A job that heeds the warning of `qdel` has the record of any other, so there is no cause.
    return "FAILED" if failed or status else "ENDED", reason, None


def _recent_lines(name: str) -> bytes:
    root = os.environ.get("SGE_ROOT", "/var/lib/gridengine")  # Debian leaves it unset.
    common = Path(root, os.environ.get("SGE_CELL", "default"), "common")
    newer = common / "accounting.jsonl"
    try:
        with open(newer if newer.exists() else common / "accounting", "rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _RECENT_BYTES))
            lines = file.readlines()[bool(start) :]
    except OSError as error:
        raise QueueError(f"The accounting file cannot be read: {error}") from None
    return b"".join(x for x in lines if name.encode() in x and x.endswith(b"\n"))


def _number(text: str) -> int:
    found = re.match(r"\d+", text)
    return int(found[0]) if found else 0
