"""Adding a run's events up to its `Progress`."""

import math
import threading
import time
from collections import Counter
from dataclasses import replace

from shoal.pipeline.monitor import events
from shoal.pipeline.monitor.events import Progress
from shoal.pipeline.monitor.pace import Pace
from shoal.pipeline.monitor.stages import Round, StageGraph
from shoal.pipeline.monitor.words import clock, counted
from shoal.pipeline.worker.metrics import Iteration

#: What a minor stage counts for in the share that is done. Any other counts for 1.
_MINOR = 0.02
_NAMED_AT_ONCE = 3
_OTHER_WORK = "waiting for workers that other work holds"


class Tally:
    def __init__(self, job: str) -> None:
        self.job, self.graph = job, StageGraph()
        #: For reading the graph on another thread than the run's.
        self.lock = threading.RLock()
        self._start = time.monotonic()
        self._latest = events.PlannedStage(0, events.StageKey(job, "map"))
        self._chunks = self._free_slots = 0
        self._final: Progress | None = None
        #: The share that is done, and how many stages' worth is left.
        self._share = self._left = 0.0
        self._endless: set[Round] = set()
        self._iteration: Iteration | None = None
        self._iteration_pace, self._iteration_began = Pace(0), 0.0
        # Time without a worker, as in a queue, says nothing of the run's speed.
        self._waiting, self._has_workers = "", True
        self._without_workers, self._status_seen = 0.0, self._start
        self._last_work = -math.inf

    def __call__(self, event: events.Event) -> None:
        if not isinstance(event, events.Tick):
            with self.lock:
                self._take(event)

    def _take(self, event: events.Event) -> None:
        rounds = self.graph.rounds
        match event:
            case events.ChunkStarted():
                self._chunks += 1
            case events.ChunkEnded():
                self._add_chunk(rounds[event.stage], event)
            case events.UnitsDone():
                self._add_done(rounds[event.stage], event)
            case events.UnitFailed():
                rounds[event.stage].stage.counts["failed"] += 1
                self._settle(rounds[event.stage], 1, 1, is_work=True)
            case events.StagesPlanned():
                self._add_plan(event)
            case events.StageStarted():
                self._start_round(rounds[event.stage], event)
            case events.StageCounted():
                recounted = rounds[event.stage]
                recounted.own_total, recounted.may_grow = event.total, event.may_grow
                self._note_if_endless(recounted)
            case events.WorkAdded():
                rounds[event.stage].added += event.units
            case events.StageEnded():
                self._advance(rounds[event.stage], 1)
                self._endless.discard(rounds[event.stage])
                self.graph.end(event.stage)
            case Iteration():
                self._add_iteration(event)
            case events.WorkerStatus():
                self._add_status(event)
            case events.RunEnded():
                self._end(event.state)

    def _working_seconds(self) -> float:
        now = time.monotonic() if self._has_workers else self._status_seen
        return now - self._start - self._without_workers

    def _add_plan(self, plan: events.StagesPlanned) -> None:
        then = self.graph.stages.get(plan.returned_by) if plan.returned_by else None
        for replaced in then.rounds if then else ():  # The job that it gives is its work.
            self._left -= (1 - replaced.fraction) * _worth(replaced) * bool(replaced.started)
            replaced.fraction = 1 if replaced.started else replaced.fraction
        for new in self.graph.add(plan):
            self._left += _worth(new)
            self._note_if_endless(new)

    def _note_if_endless(self, changed: Round) -> None:
        (self._endless.add if changed.is_endless else self._endless.discard)(changed)

    def _add_chunk(self, where: Round, chunk: events.ChunkEnded) -> None:
        self._chunks -= bool(chunk.units)
        if chunk.spans:
            where.chunk_seconds = sum(span.seconds for span in chunk.spans)
            self._last_work = now = time.monotonic()
            if not self._has_workers:  # It has had one since we last heard.
                self._without_workers += max(0.0, now - self._status_seen - chunk.seconds)
                self._has_workers = True

    def _start_round(self, started: Round, event: events.StageStarted) -> None:
        started.started, started.estimate = time.monotonic(), event.estimate
        started.pace = Pace(self._working_seconds())
        self._note_if_endless(started)
        if started.planned.is_counted:
            self._latest = started.planned

    def _add_done(self, where: Round, done: events.UnitsDone) -> None:
        counts = where.stage.counts
        counts["done"] += done.units
        counts["resumed"] += done.units * done.resumed
        counts["skipped"] += done.units * done.skipped
        weight = done.units if done.resumed else done.weight
        self._settle(where, done.units, weight, is_work=not done.resumed)

    def _settle(self, where: Round, units: int, weight: float, *, is_work: bool) -> None:
        where.settled += units
        where.weight += weight
        if is_work and where.pace:  # By cost, not by count: the most expensive units run first.
            where.pace.add(self._working_seconds(), weight, where.chunk_seconds)
        if total := where.total or (where.estimate and where.estimate()):
            self._advance(where, min(where.settled / total, 0.9999))

    def _advance(self, where: Round, fraction: float) -> None:
        """Each step takes its part of what is left, so more work slows the share, and no more."""
        step = max(0.0, fraction - where.fraction) * _worth(where)
        if step and not (self._iteration or self._endless):
            self._share += (1 - self._share) * step / max(self._left, step)
        where.fraction, self._left = max(where.fraction, fraction), self._left - step

    def _add_iteration(self, new: Iteration) -> None:
        now, old = self._working_seconds(), self._iteration
        if old is None or new.done < old.done:
            old, self._iteration_pace = new._replace(done=0), Pace(now)
        elif new.done > old.done:
            self._iteration_pace.add(now, new.done - old.done, now - self._iteration_began)
        else:
            now = self._iteration_began
        if new.total and new.done > old.done:
            step = (new.done - old.done) / (new.total - old.done)
            self._share += (1 - self._share) * min(step, 0.999)
        self._iteration, self._iteration_began = new, now

    def _add_status(self, status: events.WorkerStatus) -> None:
        now = time.monotonic()
        self._without_workers += 0 if self._has_workers else now - self._status_seen
        self._status_seen, self._free_slots = now, status.slots - status.taken
        # Runs that take turns each find all workers taken now and then.
        self._has_workers = self._free_slots > 0 or (status.slots > 0 and now - self._last_work < 2)
        is_crowded_out = status.slots and not self._has_workers and self._chunks
        self._waiting = (status.queue or {}).get("note") or _OTHER_WORK * bool(is_crowded_out)

    def _end(self, state: str) -> None:
        last = replace(self.progress(), state=state, running=0, waiting="", seconds_left=None)
        last = last if self._iteration else replace(last, place="")
        self._final = replace(last, share=1.0, seconds_left=0.0) if state == "finished" else last
        for unfinished in self.graph.rounds.values():
            unfinished.estimate = None  # It would keep the stage's inputs.

    def progress(self) -> Progress:
        with self.lock:
            return self._final or self._progress()

    def _progress(self) -> Progress:
        counts, totals = Counter[str](), []
        for stage in self.graph:
            is_counted, failed = stage.planned.is_counted, stage.counts["failed"]
            counts.update(stage.counts if is_counted else {"failed": failed})
            totals.append(stage.total if is_counted else failed)
        counts["done"] -= counts["skipped"]
        is_endless, now = bool(self._endless) or not totals, self._working_seconds()
        is_known = totals and None not in totals and all(x.may_grow for x in self._endless)
        has_no_end = self._iteration.total is None if self._iteration else is_endless
        left = self._seconds_left(now) if self._has_workers and not has_no_end else None
        return Progress(
            name=self._latest.key.name,
            unit=self._latest.unit,
            total=sum(filter(None, totals)) - counts["skipped"] if is_known else None,
            done=counts["done"],
            resumed=counts["resumed"],
            failed=counts["failed"],
            running=min(self._chunks, self._free_slots),
            seconds=time.monotonic() - self._start,
            rate=(counts["done"] - counts["resumed"]) / max(now, 1e-3),
            seconds_left=left,
            waiting=self._waiting,
            job=self.job,
            share=None if has_no_end else round(self._share, 6),
            place=self._place(now if left is None and self._has_workers else None),
        )

    def _seconds_left(self, now: float) -> float | None:
        if self._iteration:
            done, total = self._iteration
            return self._iteration_pace.seconds_for((total or 0) - done, now)
        each = [x.seconds_left(now) for x in self.graph.rounds.values() if not x.planned.is_minor]
        return None if None in each or not each else max(filter(None, each), default=0.0)

    def _place(self, now: float | None) -> str:
        """With `now`, say how long the running stages have left."""
        if self._iteration:
            return counted(*self._iteration, "iteration")
        major = [stage for stage in self.graph if not stage.planned.is_minor]
        rounds = self.graph.rounds.values()
        if len(major) < 2 and not any(x.planned.goes_on for x in rounds):
            return ""
        running = [x for x in rounds if x.started is not None]
        running = [x for x in running if not x.planned.is_minor] or running
        words = [_words(x) for x in running[:_NAMED_AT_ONCE]]
        known = [(x.seconds_left(now) or 0, x.planned.key.name) for x in running if now]
        if (longest := max(known, default=(0, "")))[0]:
            words.append(f"{clock(longest[0])} left in {longest[1]}")
        return ", ".join(words)


def _worth(where: Round) -> float:
    return _MINOR if where.planned.is_minor else 1.0


def _words(running: Round) -> str:
    name, unit = running.planned.key.name, running.planned.unit
    return f"{name} {counted(running.settled, running.total, unit)}" if unit else f"in {name}"
