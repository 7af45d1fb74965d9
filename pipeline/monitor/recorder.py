"""A listener that keeps a bounded picture of a run, and sends it out about twice a second."""

import heapq
import math
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from shoal.pipeline.errors import describe
from shoal.pipeline.monitor import diagnosis, events
from shoal.pipeline.monitor.failures import Causes, clip
from shoal.pipeline.monitor.timeline import Timeline
from shoal.pipeline.monitor.timings import Timings
from shoal.pipeline.monitor.user_metrics import MetricHistory
from shoal.pipeline.serialize.exceptions import summary
from shoal.pipeline.worker.metrics import UserMetrics

#: Of the snapshot, which checkpoints and reports store.
FORMAT_VERSION = 1
_LISTED = 10
_MOST_WORKERS = 256

Snapshot = dict[str, Any]
Outlet = Callable[[Snapshot], None]


class Recorder:
    def __init__(
        self, run: str, name: str, progress: Callable[[], events.Progress], outlets: list[Outlet]
    ) -> None:
        self._id, self._name, self._progress = run, clip(name, 200), progress
        self._outlets, self._due = outlets, 0.0
        self._lock = threading.RLock()  # The user's thread may ask for a report at any moment.
        self._started = time.time()
        #: The stages that are running, and the name of the last to start.
        self._stages: dict[int, events.StageStarted] = {}
        self._latest = self._name
        self._timeline, self._timings = Timeline(), Timings()
        self._causes, self._figures = Causes(), MetricHistory()
        self._evidence = diagnosis.Evidence()
        #: A heap of the slowest units: seconds, start, stage, position and description.
        self._slowest: list[tuple[float, float, str, int, str]] = []
        self._status, self._status_seen = events.WorkerStatus(0), time.time()
        self._workers: dict[str, dict[str, Any]] = {}
        self._threads: dict[int, str] = {}
        #: The units that are running, by stage and position: their worker, start and description.
        self._running: dict[tuple[int, int], tuple[str, float, str]] = {}
        self._ended: dict[tuple[int, int], None] = {}
        self._chunks, self._error = 0, ""
        self._final: Snapshot | None = None

    def __call__(self, event: events.Event) -> None:
        try:
            self._take(event)
        except Exception as error:  # A fault in watching a night's run must not end it.
            if self._outlets:
                print(f"The run goes on, but can no longer be shown: {error!r}", file=sys.stderr)
            self._outlets = []

    def _take(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.Tick() if self._outlets and time.monotonic() >= self._due:
                    self._send()
                case events.ChunkStarted():
                    self._chunks += 1
                case events.ChunkEnded():
                    self._chunks -= bool(event.units)
                    if event.seconds or event.spans:
                        self._add_chunk(event)
                case events.UnitFailed():
                    self._causes.add(self._stages[event.stage].name, event.failure)
                case UserMetrics():
                    self._figures.add(event)
                case events.WorkerStatus():
                    self._add_status(event)
                case events.StageStarted():
                    self._latest = clip(event.name, 200)
                    self._stages[event.number] = replace(event, name=self._latest)
                case events.StageEnded():
                    del self._stages[event.number]
                    self._running = {k: x for k, x in self._running.items() if k[0] in self._stages}
                case events.RunEnded():
                    self._end(event)

    def timings(self) -> Any:
        with self._lock:
            return self._timings.frame({x: known["name"] for x, known in self._workers.items()})

    def snapshot(self) -> Snapshot:
        """Return all that the page shows, as values that JSON can hold."""
        with self._lock:
            return self._final or self._describe()

    def _send(self) -> None:
        began = time.thread_time()
        snapshot = self.snapshot()
        for outlet in self._outlets:
            outlet(snapshot)
        # With hundreds of workers a snapshot takes longer, and is then made less often.
        self._due = time.monotonic() + min(max(0.5, 200 * (time.thread_time() - began)), 5)

    def _end(self, event: events.RunEnded) -> None:
        self._error = clip(summary(event.error), 2000) if event.error else ""
        self._pass_time()
        self._running, self._chunks = {}, 0
        self._stages = {}
        self._final = self._describe()
        self._send()
        self._outlets = []

    def _add_chunk(self, chunk: events.ChunkEnded) -> None:
        evidence, start, done = self._evidence, chunk.started - self._started, 0
        evidence.busy += chunk.seconds
        evidence.moved_bytes += chunk.moved
        threads, name = self._threads, self._stages[chunk.stage].name
        worker = chunk.worker or threads.setdefault(chunk.thread, f"worker {len(threads) + 1}")
        for span in chunk.spans:
            self._timings.add(name, worker, span)
            evidence.work += span.seconds
            done += 0 if span.failed else len(span.positions)
            position = int(span.positions[-1])
            if len(self._slowest) < _LISTED or span.last > self._slowest[0][0]:
                began = span.started + span.seconds - span.last
                entry = span.last, began, name, position, self._label(chunk.stage, position)
                push = heapq.heappush if len(self._slowest) < _LISTED else heapq.heappushpop
                push(self._slowest, entry)
            if span.last > 0.01:  # A worker's heartbeat may still list it.
                self._ended[chunk.stage, position] = None
                self._running.pop((chunk.stage, position), None)
        while len(self._ended) > 10_000:
            del self._ended[next(iter(self._ended))]
        self._timeline.add(chunk.worker, chunk.thread, start, start + chunk.seconds, done)

    def _label(self, stage: int, position: int) -> str:
        try:
            return clip(describe(self._stages[stage].unit_at(position)), 200)  # type: ignore[misc]
        except Exception:  # It has been let go of, or its repr fails.
            return ""

    def _pass_time(self) -> None:
        now, status, evidence = time.time(), self._status, self._evidence
        passed, self._status_seen = now - self._status_seen, now
        evidence.capacity += status.slots * passed
        evidence.without_workers += 0 if status.slots else passed
        if status.queue and "waiting" in status.queue["note"]:
            evidence.queued += passed
            evidence.queue_note = clip(status.queue["note"], 300)

    def _add_status(self, status: events.WorkerStatus) -> None:
        self._pass_time()
        self._status, evidence, running = status, self._evidence, {}
        evidence.most_slots = max(evidence.most_slots, status.slots)
        evidence.asked = status.queue["asked"] if status.queue else None
        for worker in status.workers:
            self._workers[worker["address"]] = worker
            if worker["status"] == "paused":
                evidence.paused.add(worker["name"])
            if worker["memory_limit"] and _fullness(worker) > _fullness(evidence.fullest):
                evidence.fullest = worker
            for stage, position, age in worker["running"]:
                if position >= 0 and stage in self._stages and (stage, position) not in self._ended:
                    running[stage, position] = worker["address"], self._status_seen - age, ""
        for unit in heapq.nsmallest(_LISTED, running, key=lambda x: running[x][1]):
            running[unit] = *running[unit][:2], self._label(*unit)
        self._running = running

    def _describe(self) -> Snapshot:
        progress, now, status = self._progress(), time.time(), self._status
        running = [
            (now - began, x, who, item) for (_, x), (who, began, item) in self._running.items()
        ]
        # Quick units are gone before we hear of them, and have no age worth showing.
        lasting = [unit for unit in running if unit[0] - (now - self._status_seen) > 0.05]
        run = {
            "version": FORMAT_VERSION,
            **asdict(progress),
            "id": self._id,
            "name": self._name,
            "stage": self._latest,
            "waiting": clip(progress.waiting, 300),
            "running": min(self._chunks or len(running), status.slots),
            "started": self._started,
            "updated": now,
            "error": self._error,
            "timeline": self._timeline.view(
                now - self._started, self._workers, [(who, age) for age, _, who, _ in lasting]
            ),
            "spread": self._timings.spread(),
            "median_seconds": self._timings.median(),
            "slowest": [
                {"stage": stage, "index": position, "item": item, "seconds": seconds}
                for seconds, _, stage, position, item in sorted(self._slowest, reverse=True)
            ],
            "running_now": [
                {
                    "index": position,
                    "item": item,
                    "seconds": age,
                    "worker": self._workers[x]["name"],
                }
                for age, position, x, item in heapq.nlargest(_LISTED, lasting)
            ],
            "failures": self._causes.view(),
            "workers": [_shown(worker) for worker in status.workers[:_MOST_WORKERS]],
            "jobs": [_shown(job) for job in status.queue["jobs"][:_MOST_WORKERS]]
            if status.queue
            else [],
            "figures": self._figures.view(progress.seconds - self._evidence.without_workers),
        }
        evidence = self._evidence_now(run, now, [age for age, *_ in lasting])
        run["findings"] = diagnosis.findings(run, evidence)
        run["next_time"] = diagnosis.next_time(run, evidence)
        return run

    def _evidence_now(self, run: Snapshot, now: float, ages: list[float]) -> diagnosis.Evidence:
        """Add the work that has not ended yet, and find the slowest unit."""
        evidence = replace(self._evidence, busy=self._evidence.busy + sum(ages))
        candidates = [(unit, now - unit["seconds"]) for unit in run["running_now"][:1]]
        candidates += [(unit, max(self._slowest)[1]) for unit in run["slowest"][:1]]
        if candidates:
            longest, began = max(candidates, key=lambda pair: pair[0]["seconds"])
            end = began + longest["seconds"]
            busy = self._timeline.busy_between(began - self._started, end - self._started)
            busy += sum(max(0.0, end - max(began, now - age)) for age in ages)
            evidence.longest, evidence.work_beside_longest = longest, busy - longest["seconds"]
        return evidence


def _fullness(worker: dict[str, Any] | None) -> float:
    return float(worker["memory"] / worker["memory_limit"]) if worker else 0.0


def _shown(facts: dict[str, Any]) -> dict[str, Any]:
    return {
        name: clip(x, 150) if isinstance(x, str) else None if x == math.inf else x
        for name, x in facts.items()
        if name not in ("running", "time_left")
    }
