"""A listener that keeps a picture of a run, of bounded size, and a log of its failures."""

import heapq
import math
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from shoal.pipeline.errors import ItemError, describe
from shoal.pipeline.monitor import diagnosis, events
from shoal.pipeline.monitor.causes import place_in
from shoal.pipeline.monitor.failures import FailureLog
from shoal.pipeline.monitor.running import LISTED, Inspect, RunningUnit, RunningUnits
from shoal.pipeline.monitor.stage_work import Activity, StageViews, StageWork, TimedUnit
from shoal.pipeline.monitor.tally import Tally
from shoal.pipeline.monitor.timeline import Timeline
from shoal.pipeline.monitor.timings import Spread, Timings
from shoal.pipeline.monitor.user_metrics import MetricHistory
from shoal.pipeline.monitor.words import clip
from shoal.pipeline.serialize.exceptions import Fault, summary
from shoal.pipeline.worker.metrics import UserMetrics

#: Of the snapshot, which checkpoints and reports store.
FORMAT_VERSION = 2
_MOST_WORKERS = 256

Snapshot = dict[str, Any]


class Recorder:
    """It hears of each event after the tally, whose graph of stages it reads."""

    def __init__(self, run: str, tally: Tally, failures: FailureLog, inspect: Inspect) -> None:
        self._id, self._tally, self.failures = run, tally, failures
        self._lock = threading.RLock()  # The user's thread may ask for a report at any moment.
        self._started = time.time()
        self._stages, self._running = StageViews(tally.graph), RunningUnits(inspect)
        #: The stages that are running, by number.
        self._open: dict[int, events.StageStarted] = {}
        self._timeline, self._timings, self._spread = Timeline(), Timings(), Spread()
        self._figures, self._evidence = MetricHistory(), diagnosis.Evidence()
        #: A heap.
        self._slowest: list[TimedUnit] = []
        self._status, self._status_seen = events.WorkerStatus(0), time.time()
        self._workers: dict[str, dict[str, Any]] = {}
        self._threads: dict[int, str] = {}
        self._error = self._traceback = ""
        #: The age and the stack of the call that the run loop is in, if that is a long one.
        self._held_up: tuple[float, str] | None = None
        self._final: Snapshot | None = None

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            self._take(event)

    def hear_of_delay(self, seconds: float, stack: str) -> None:
        """Hear that the run loop has been in one call for so long."""
        with self._lock:
            self._evidence.held_up += seconds - (self._held_up[0] if self._held_up else 0)
            self._evidence.held_up_at = place_in(stack) or self._evidence.held_up_at
            self._held_up = seconds, stack

    def timings(self) -> Any:
        with self._lock:
            return self._timings.frame({x: known["name"] for x, known in self._workers.items()})

    def snapshot(self, *, is_on_loop: bool = False) -> Snapshot:
        """Return all that the page shows but for the failures' log, as JSON's values.

        Only the run loop changes the stages. It does not lock them, since items' reprs may wait.
        """
        with self._lock, nullcontext() if is_on_loop else self._tally.lock:
            for stage in self._open.keys() - self._tally.graph.rounds.keys():
                self._end_stage(stage)
            return self._final or self._describe()

    # Taking events.

    def _take(self, event: events.Event) -> None:
        match event:
            case events.Tick():
                self._held_up = None
            case events.ChunkStarted():
                self._running.start_chunk(event)
                work = self._work(event.stage)
                work.at_once = max(work.at_once, event.at_once)
            case events.ChunkEnded():
                self._running.end_chunk(event)
                if event.seconds or event.spans:
                    self._add_chunk(event)
            case events.UnitsDone() if event.seconds:
                self._work(event.stage).busy += event.seconds
            case events.UnitFailed():
                self.failures.add(*self._name_and_unit(event.stage), event.failure)
            case UserMetrics():
                self._figures.add(event)
            case events.WorkerStatus():
                self._add_status(event)
            case events.UnitsInspected():
                self._running.take(event)
            case events.StageStarted():
                self._open[event.stage] = event
            case events.StageEnded():
                self._end_stage(event.stage)
            case events.RunEnded():
                if event.error:
                    self._error = clip(summary(event.error), 2000)
                    self._traceback = clip(_traceback_of(event.error), 20_000)
                self._pass_time()
                self._open, self._running = {}, RunningUnits(lambda *_: None)
                self._held_up = None
                self._final = self._describe()

    def _end_stage(self, stage: int) -> None:
        self._open.pop(stage, None)
        self._running.end_stage(stage)

    def _key(self, stage: int) -> events.StageKey:
        return self._tally.graph.rounds[stage].stage.planned.key

    def _work(self, stage: int) -> StageWork:
        return self._stages.work[self._key(stage)]

    def _name_and_unit(self, stage: int) -> tuple[str, str]:
        planned = self._tally.graph.rounds[stage].planned
        return _clipped_name(planned.key.name), planned.unit

    def _add_chunk(self, chunk: events.ChunkEnded) -> None:
        evidence, start, done = self._evidence, chunk.started - self._started, 0
        evidence.busy += chunk.seconds
        self._work(chunk.stage).add(chunk)
        if self._tally.graph.rounds[chunk.stage].planned.is_counted:
            evidence.moved_bytes += chunk.moved
            evidence.work += sum(span.seconds for span in chunk.spans)
            done = sum(len(span.positions) for span in chunk.spans if not span.failed)
            self._add_times(chunk)
        self._timeline.add(chunk.worker, chunk.thread, start, start + chunk.seconds, done)

    def _add_times(self, chunk: events.ChunkEnded) -> None:
        threads, work, slowest = self._threads, self._work(chunk.stage), self._slowest
        worker = chunk.worker or threads.setdefault(chunk.thread, f"worker {len(threads) + 1}")
        name, unit = self._name_and_unit(chunk.stage)
        for span in chunk.spans:
            self._timings.add(name, worker, span)
            self._spread.add(span)
            is_longest = work.longest is None or span.last > work.longest.seconds
            if is_longest or len(slowest) < LISTED or span.last > slowest[0].seconds:
                position, began = int(span.positions[-1]), span.started + span.seconds - span.last
                item = self._label(chunk.stage, position)
                timed = TimedUnit(span.last, began, name, unit, position, item)
                (heapq.heappush if len(slowest) < LISTED else heapq.heappushpop)(slowest, timed)
                work.longest = timed if is_longest else work.longest

    def _label(self, stage: int, position: int) -> str:
        try:
            return clip(describe(self._open[stage].unit_at(position)), 400)  # type: ignore[misc]
        except Exception:  # It has been let go of, or its repr fails.
            return ""

    def _pass_time(self) -> None:
        now, status, evidence = time.time(), self._status, self._evidence
        passed, self._status_seen = now - self._status_seen, now
        evidence.capacity += (status.slots - status.taken) * passed
        evidence.without_workers += 0 if status.slots > status.taken else passed
        if status.queue and "waiting" in status.queue["note"]:
            evidence.queued += passed
            evidence.queue_note = clip(status.queue["note"], 300)

    def _add_status(self, status: events.WorkerStatus) -> None:
        self._pass_time()
        self._status, evidence = status, self._evidence
        evidence.most_slots = max(evidence.most_slots, status.slots)
        evidence.asked = status.queue["asked"] if status.queue else None
        for worker in status.workers:
            self._workers[worker["address"]] = worker
            if worker["status"] == "paused":
                evidence.paused.add(worker["name"])
            if worker["memory_limit"] and _fullness(worker) > _fullness(evidence.fullest):
                evidence.fullest = worker
        self._running.hear(status.workers, self._open)

    # Making a snapshot.

    def _describe(self) -> Snapshot:
        progress, now, status = self._tally.progress(), time.time(), self._status
        attempts = self._running.attempts()
        stages = self._stages.view(self._activity(attempts, now), progress.state)
        run = {
            "version": FORMAT_VERSION,
            **asdict(progress),
            "id": self._id,
            **dict.fromkeys(["name", "job"], _clipped_name(progress.job)),
            "stage": _clipped_name(progress.name),
            "place": clip(progress.place, 400),
            "waiting": clip(progress.waiting, 300),
            "running": sum(map(self._running.count, self._open)),
            "all_failed": _has_only_failures(stages),
            "started": self._started,
            "updated": now,
            "error": self._error,
            "traceback": self._traceback,
            "stages": stages,
            "timeline": self._timeline.view(
                now - self._started, self._workers, [(x.worker, now - x.began) for x in attempts]
            ),
            "spread": self._spread.bins(),
            "median_seconds": self._spread.median(),
            "slowest": [unit.shown() for unit in sorted(self._slowest, reverse=True)],
            "running_now": [self._shown(x, now) for x in self._running.oldest()] + self._own(),
            "failures": self.failures.commonest(),
            "workers": [_plain(worker) for worker in status.workers[:_MOST_WORKERS]],
            "jobs": [_plain(job) for job in (status.queue or {}).get("jobs", ())[:_MOST_WORKERS]],
            "figures": self._figures.view(progress.seconds - self._evidence.without_workers),
        }
        evidence = self._evidence_now(attempts, now)
        run["findings"] = diagnosis.findings(run, evidence)
        run["next_time"] = diagnosis.next_time(run, evidence)
        return run

    def _activity(self, attempts: list[RunningUnit], now: float) -> dict[events.StageKey, Activity]:
        found = defaultdict[events.StageKey, Activity](Activity)
        for stage in self._open:
            found[self._key(stage)].slots += self._running.count(stage)
        for attempt in attempts:
            found[self._key(attempt.stage)].ages.append(now - attempt.began)
        return found

    def _shown(self, attempt: RunningUnit, now: float) -> dict[str, Any]:
        (name, unit), is_unit = self._name_and_unit(attempt.stage), attempt.position >= 0
        return {
            "stage": name,
            "unit": unit,
            "index": attempt.position if is_unit else None,
            "item": self._label(attempt.stage, attempt.position) if is_unit else attempt.doing,
            "seconds": now - attempt.began,
            "attempt": self._running.attempt_of(attempt),
            "worker": self._workers[attempt.worker]["name"],
            "stack": clip(attempt.stack, 8000),
            "output": clip(attempt.output, 4000),
        }

    def _own(self) -> list[dict[str, Any]]:
        """Return the user's calls that the driver has been in for a while."""
        rounds, now = self._tally.graph.rounds, time.monotonic()
        calls = [
            (self._name_and_unit(number)[0], "a then function", age, started.stack())
            for number, started in self._open.items()
            if started.stack and (age := now - (rounds[number].started or now)) > 1
        ]
        if self._held_up:
            calls.append(("the driver", "a call between its turns", *self._held_up))
        return [
            {"stage": stage, "item": what, "seconds": age, "stack": clip(stack, 8000)}
            | {"unit": "", "index": None, "attempt": 1, "worker": "the driver", "output": ""}
            for stage, what, age, stack in calls
        ]

    def _evidence_now(self, attempts: list[RunningUnit], now: float) -> diagnosis.Evidence:
        """Add the work that has not ended yet, and each stage's slowest unit."""
        longest = {
            key: (work.longest.shown(), work.longest.began)
            for key, work in self._stages.work.items()
            if work.longest
        }
        for attempt in self._running.oldest():
            unit, _ = longest.get(key := self._key(attempt.stage), (None, 0))
            if unit and attempt.position >= 0 and now - attempt.began > unit["seconds"]:
                longest[key] = self._shown(attempt, now), attempt.began
        slow = []
        for key in heapq.nlargest(3, longest, key=lambda key: longest[key][0]["seconds"]):
            unit, began = longest[key]
            end = began + unit["seconds"]
            busy = self._timeline.busy_between(began - self._started, end - self._started)
            busy += sum(max(0.0, end - max(began, x.began)) for x in attempts)
            median = self._stages.work[key].spread.median()
            slow.append(diagnosis.SlowUnit(unit, median, busy - unit["seconds"]))
        return replace(
            self._evidence,
            busy=self._evidence.busy + sum(now - x.began for x in attempts),
            slow=slow,
            quiet=now - self._running.last_news,
            still=now - self._running.last_movement,
            asleep=now - self._running.last_computing,
        )


def _traceback_of(error: BaseException) -> str:
    """Return that of the user's code, if any is to blame for a run's end."""
    if isinstance(error, ItemError) and error.failures:
        return error.failure.traceback
    trace = Fault.caught(error).trace
    return trace if place_in(trace) or error.__cause__ else ""


def _clipped_name(name: str) -> str:
    return clip(name, 200)


def _has_only_failures(stages: list[dict[str, Any]]) -> bool:
    """Tell whether no item has come through the last stage that had any."""
    worked = [x for x in stages if x["kind"] in ("map", "tasks") and x["done"] + x["failed"]]
    has_failures = any(x["failed"] for x in worked)
    return has_failures and worked[-1]["done"] == worked[-1]["skipped"]


def _fullness(worker: dict[str, Any] | None) -> float:
    return float(worker["memory"] / worker["memory_limit"]) if worker else 0.0


def _plain(facts: dict[str, Any]) -> dict[str, Any]:
    return {
        name: clip(x, 150) if isinstance(x, str) else None if x == math.inf else x
        for name, x in facts.items()
        if name not in ("running", "time_left")
    }
