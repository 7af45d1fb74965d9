"""Why a run is slow, in plain sentences: each with its evidence and a remedy.

The thresholds leave short runs alone, since starting processes is most of what those do.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.utils import format_bytes

from shoal.pipeline.monitor.causes import place_in
from shoal.pipeline.monitor.words import duration

#: The least time with no news that is a stall, and the least if there is only stillness to go by.
_QUIET_SECONDS, _STILL_SECONDS = 10, 60

Finding = dict[str, str]


class SlowUnit(NamedTuple):
    """A stage's slowest unit, running or not."""

    unit: dict[str, Any]
    median: float | None
    #: The work that others did meanwhile.
    work_beside: float


@dataclass
class Evidence:
    """What the findings need besides the run's snapshot. Times are in seconds."""

    #: Slots times the time that the run could have them, and what went on chunks and on units.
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
    slow: list[SlowUnit] = field(default_factory=list)
    #: For how long nothing has ended or printed, no stack has moved, and no core has been in use.
    quiet: float = 0.0
    still: float = 0.0
    asleep: float = 0.0
    #: The time for which the user's code has kept the driver from its work, and its last place.
    held_up: float = 0.0
    held_up_at: str = ""
    #: What each batch job asks for.
    asked: dict[str, Any] | None = None


def findings(run: dict[str, Any], evidence: Evidence) -> list[Finding]:
    causes = [_stall(run, evidence) or _straggler(run, evidence), _moving(run, evidence)]
    causes.append(_held_up(run, evidence))
    idle = None if any(causes) else _idle(run, evidence)
    return [x for x in (_memory(evidence), _queue(run, evidence), *causes, idle) if x]


def _named(unit: dict[str, Any], run: dict[str, Any]) -> str:
    if unit["index"] is None:
        return f"A worker of {unit['stage']!r}, {unit['item']},"
    stage = f" of {unit['stage']!r}" * (len(run["stages"]) > 1)
    return f"{unit['unit'].capitalize()} {unit['index']}{stage} ({unit['item']})"


def _stall(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    if not (running := [unit for unit in run["running_now"] if unit["unit"]]):
        return None
    known = {x["name"]: x["longest_seconds"] for x in run["stages"] if x["longest_seconds"]}
    usual = max(known.get(unit["stage"], math.inf) for unit in running)
    quiet, longest = min(evidence.quiet, running[0]["seconds"]), max(known.values(), default=0)
    # An item that is computing gets ten times as long.
    patience = 1 if evidence.asleep > quiet / 2 else 10
    if quiet > patience * max(_QUIET_SECONDS, 10 * usual):
        why = f"the slowest so far took {duration(usual)}"
    elif min(quiet, evidence.still, evidence.asleep) > max(_STILL_SECONDS, 2 * longest):
        why = "no processor is in use"
    else:
        return None
    place = place_in(running[0]["stack"])
    return {
        "kind": "stall",
        "text": f"The run has stalled. Nothing has ended or printed for {duration(quiet)}, and "
        f"{why}. {_named(running[0], run)} has run for {duration(running[0]['seconds'])}"
        + (f", and is at {place}." if place else "."),
        "remedy": "Its stack shows what it is doing. With timeout=, an item that hangs fails, "
        "and the rest go on.",
    }


def _straggler(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    others, waits = evidence.most_slots - 1, []
    for unit, median, work_beside in evidence.slow if others > 0 else ():
        if median and unit["seconds"] >= max(2, 5 * median):
            waits.append((unit["seconds"] - work_beside / others, median, unit))
    alone, median, unit = max(waits, key=lambda wait: wait[0], default=(0, 0, {}))
    if alone < max(1.5, (run["seconds"] - evidence.without_workers) / 4):
        return None
    took = "has run for" if "worker" in unit else "took"
    return {
        "kind": "straggler",
        "text": f"One straggler holds up the run. {_named(unit, run)} {took} "
        f"{duration(unit['seconds'])}, where the median is about {duration(median)}, and the "
        f"other workers waited for {duration(alone)} of that.",
        "remedy": "Give cost= so that it starts first, split it, or set timeout= if it hangs.",
    }


def _held_up(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    if evidence.held_up < max(3, run["seconds"] / 4) or not evidence.held_up_at:
        return None
    return {
        "kind": "driver",
        "text": f"The driver holds up the run. It has spent {duration(evidence.held_up)} in your "
        f"code, last at {evidence.held_up_at}, and workers get no new items meanwhile.",
        "remedy": "A then_each function and a reduction's last steps run there. Make them quick.",
    }


def _moving(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    moved, work = evidence.moved_bytes, evidence.work
    # Pickling and copying manage a few hundred megabytes a second, at best.
    if moved < 100e6 or moved < 300e6 * work or evidence.capacity < max(1, 3 * work):
        return None
    return {
        "kind": "data",
        "text": f"Moving data costs more than the work. Items and results came to "
        f"{format_bytes(moved)}, for {duration(work)} of computing in {duration(run['seconds'])}.",
        "remedy": "Pass paths or row numbers, put what items have in common in shared=, and "
        "return less: reduce on the workers, or write results to files there.",
    }


def _idle(run: dict[str, Any], evidence: Evidence) -> Finding | None:
    slots, capacity = evidence.most_slots, evidence.capacity
    if slots < 2 or capacity < 3 * slots or evidence.busy > 0.4 * capacity:
        return None
    units = run["total"] and run["total"] - run["resumed"]
    slowest = next((x for x in run["stages"] if x["holds_up"]), (run["stages"] or [None])[0])
    if slowest and not slowest["unit"]:
        remedy = f"They wait for {slowest['name']!r} on the driver. Move its work into a map."
    elif slowest and 0 < slowest["at_once"] < slots / 2:
        remedy = (
            f"Only {slowest['at_once']} of {slowest['name']!r} may run at once, by its "
            "max_concurrent or resources. Allow more, or ask for fewer workers."
        )
    elif units and units < slots:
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
        text = f"Jobs are waiting in the queue: {run['waiting']}, for up to {duration(max(waits))}."
    elif evidence.queued > max(15, run["seconds"] / 4):
        text = (
            f"Jobs were waiting in the queue for {duration(evidence.queued)} of the run's "
            f"{duration(run['seconds'])}, last as: {evidence.queue_note}."
        )
    else:
        return None
    remedy = "Jobs with less walltime, memory or cores start sooner. Or try another queue."
    return {"kind": "queue", "text": text, "remedy": remedy}


def next_time(run: dict[str, Any], evidence: Evidence) -> str:
    """Say what a run like this should ask of the queue, with room to spare."""
    asked, fullest, longest = evidence.asked, evidence.fullest, (run["slowest"] or [None])[0]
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
        f"of its {format_bytes(asked['memory'])}, the work lasted {duration(worked)}, its longest "
        f"{longest['unit']} took {duration(longest['seconds'])}, and workers were busy for "
        f"{used:.0%} of the time."
    )
