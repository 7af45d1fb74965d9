"""Why a run is slow, in plain sentences: each with its evidence and a remedy.

The thresholds leave short runs alone, since starting processes is most of what those do.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from dask.utils import format_bytes

from shoal.pipeline.monitor.progress import clock

Finding = dict[str, str]


@dataclass
class Evidence:
    """What the findings need besides the run's snapshot. Times are in seconds."""

    #: Slots times the time that they were there, and how much of that went on chunks and on units.
    capacity: float = 0.0
    busy: float = 0.0
    work: float = 0.0
    most_slots: int = 0
    moved_bytes: int = 0
    #: Time with no worker at all, and time with jobs in the queue, with its last reason.
    without_workers: float = 0.0
    queued: float = 0.0
    queue_note: str = ""
    #: The worker that came nearest to its memory limit, as it was then, and those that paused.
    fullest: dict[str, Any] | None = None
    paused: set[str] = field(default_factory=set)
    #: The slowest unit, running or not, and the work that others did meanwhile.
    longest: dict[str, Any] | None = None
    work_beside_longest: float = 0.0
    #: What each batch job asks for.
    asked: dict[str, Any] | None = None


def findings(run: dict[str, Any], evidence: Evidence) -> list[Finding]:
    causes = [_straggler(run, evidence), _moving(run, evidence)]
    idle = None if any(causes) else _idle(run, evidence)
    return [x for x in (_memory(evidence), _queue(run, evidence), *causes, idle) if x]


def _seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.1 else f"{seconds:.2f} s"
    return f"{seconds:.1f} s" if seconds < 100 else clock(seconds)


def _straggler(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    longest, median, others = evidence.longest, run["median_seconds"], evidence.most_slots - 1
    if not (longest and median and others) or longest["seconds"] < max(2, 5 * median):
        return None
    alone = longest["seconds"] - evidence.work_beside_longest / others
    if alone < max(1.5, (run["seconds"] - evidence.without_workers) / 4):
        return None
    took = "has run for" if "worker" in longest else "took"
    return {
        "kind": "straggler",
        "text": f"One straggler holds up the run. {run['unit'].capitalize()} {longest['index']} "
        f"({longest['item']}) {took} {_seconds(longest['seconds'])}, where the median is about "
        f"{_seconds(median)}, and the other workers waited for {_seconds(alone)} of that.",
        "remedy": "Give cost= so that it starts first, split it, or set timeout= if it hangs.",
    }


def _moving(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    moved, work = evidence.moved_bytes, evidence.work
    # Pickling and copying manage a few hundred megabytes a second, at best.
    if moved < 100e6 or moved < 300e6 * work or evidence.capacity < max(1, 3 * work):
        return None
    return {
        "kind": "data",
        "text": f"Moving data costs more than the work. Items and results came to "
        f"{format_bytes(moved)}, for {_seconds(work)} of computing in {_seconds(run['seconds'])}.",
        "remedy": "Pass paths or row numbers, put what items have in common in shared=, and "
        "return less: reduce on the workers, or write results to files there.",
    }


def _idle(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    slots, capacity = evidence.most_slots, evidence.capacity
    if slots < 2 or capacity < 3 * slots or evidence.busy > 0.4 * capacity:
        return None
    units = run["total"] and run["total"] - run["resumed"]
    if units and units < slots:
        remedy = f"There are only {units} to run. Split them, or ask for fewer workers."
    else:
        remedy = (
            "They wait for the driver: for a generator of items, a then function, or a loop that "
            "reads the results. Move that work into the items, or ask for fewer workers."
        )
    return {
        "kind": "idle",
        "text": f"Workers are idle. The {slots} of them had work for "
        f"{evidence.busy / capacity:.0%} of the time.",
        "remedy": remedy,
    }


def _memory(evidence: Evidence) -> Finding | None:
    worker = evidence.fullest
    if evidence.paused:
        text = f"Worker {min(evidence.paused)} paused for lack of memory, and took no new work."
    elif worker and worker["memory"] > 0.8 * worker["memory_limit"]:
        text = (
            f"A worker is near its memory limit. With its child processes, {worker['name']} held "
            f"{format_bytes(worker['memory'])} of {format_bytes(worker['memory_limit'])}."
        )
    else:
        return None
    remedy = "Give it more memory, run fewer items at once, or use smaller batches."
    return {"kind": "memory", "text": text, "remedy": remedy}


def _queue(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    waits = [job["waited"] for job in run["jobs"] if job["phase"] == "waiting"]
    if run["state"] == "running" and waits and max(waits) > 5:
        text = f"Jobs are waiting in the queue: {run['waiting']}, for up to {_seconds(max(waits))}."
    elif evidence.queued > max(15, run["seconds"] / 4):
        text = (
            f"Jobs were waiting in the queue for {_seconds(evidence.queued)} of the run's "
            f"{_seconds(run['seconds'])}, last as: {evidence.queue_note}."
        )
    else:
        return None
    remedy = "Jobs with less walltime, memory or cores start sooner. Or try another queue."
    return {"kind": "queue", "text": text, "remedy": remedy}


def next_time(run: dict[str, Any], evidence: Evidence) -> str:
    """Say what a run like this should ask of the queue, with room to spare."""
    asked, fullest, longest = evidence.asked, evidence.fullest, evidence.longest
    if not (asked and fullest and longest and evidence.capacity) or run["state"] == "running":
        return ""
    gigabytes = math.ceil(1.3 * fullest["memory"] / 1e9)
    worked = run["seconds"] - evidence.without_workers
    # A job need not last the whole run, since another takes its place.
    enough = max(min(1.5 * worked + 120, asked["walltime"]), 3 * longest["seconds"])
    minutes = 5 * math.ceil(enough / 300)
    used = min(1.0, evidence.busy / evidence.capacity)
    workers = min(evidence.most_slots, math.ceil(1.25 * used * evidence.most_slots))
    return (
        f'Next time, ask for memory="{gigabytes}GB", walltime="{minutes // 60:02}:{minutes % 60:02}'
        f':00" and workers={max(workers, 1)}. A job held at most {format_bytes(fullest["memory"])} '
        f"of its {format_bytes(asked['memory'])}, the work lasted {_seconds(worked)}, its longest "
        f"{run['unit']} took {_seconds(longest['seconds'])}, and workers were busy for {used:.0%} "
        "of the time."
    )
