"""The run loop. It starts each node that is ready, and gives free workers to later stages first.

That, with each stage's limit on results that wait for their readers, is all the overlap and
back-pressure there is.
"""

import math
import time
from contextlib import ExitStack
from typing import Any

from shoal.pipeline.digest import caches
from shoal.pipeline.digest.digester import fingerprint
from shoal.pipeline.driver.agenda import Agenda, Entry, Taker
from shoal.pipeline.driver.announce import Announcer
from shoal.pipeline.driver.context import TICK_SECONDS, RunContext, Running
from shoal.pipeline.driver.result_buffer import ResultBuffer
from shoal.pipeline.driver.stage import StageRun
from shoal.pipeline.driver.start_node import NodeStarter
from shoal.pipeline.driver.then_call import ThenCall
from shoal.pipeline.monitor.events import StageEnded
from shoal.pipeline.plan.fuse import Fusing, fuse
from shoal.pipeline.plan.nodes import DaskCollections, JobBase, Node, Stage, Then

# How long a stopping run waits for running tasks to return what they have finished.
_WIND_DOWN_SECONDS = 2.0


class RunLoop:
    def __init__(self, run: RunContext, fusing: Fusing, kept: dict[Node, Stage]) -> None:
        self._run, self._fusing, self._kept = run, fusing, kept
        self._agenda, self._announcer = Agenda(saves=fusing.saves), Announcer()
        self._starter = NodeStarter(run, self._announcer)
        #: What is running, the deepest first. A stage that only makes results again has no entry.
        self._active: dict[Running, Entry | None] = {}
        self._then: Running | None = None
        self._graph: Running | None = None
        self._filling = ExitStack()

    def result_of(self, last: Node, buffer: ResultBuffer | None) -> Any:
        """Run a fused plan. With a buffer, its last stage's results go there."""
        run, results = self._run, []
        run.backend.share_environment(run.driver)
        takers: list[Taker] = [] if buffer else [lambda x, _: results.append(x)]
        entries = self._agenda.add(last, takers, self._kept.values())
        entries[-1].readers.buffer = buffer
        self._starter.prepare(entries, returned=False)
        run.emit(self._announcer.planned(entries))
        del entries
        with self._filling:
            try:
                while (self._active or self._agenda) and not run.must_stop:
                    self._turn()
                    run.raise_if_cancelled()
            finally:
                self._wind_down()
        if run.must_stop:
            raise run.why_stopped()
        return None if buffer else results[0]

    def _turn(self) -> None:
        run = self._run
        if status := run.backend.refresh(
            lambda: [wants for x in self._active for wants in x.wants()]
        ):
            run.emit(status)
        self._start_those_with_input()
        run.slots.kept.clear()
        hurry = any([running.advance() for running in self._active])  # noqa: C419
        hurry |= any([running.settle(now=not run.in_flight) for running in self._active])  # noqa: C419
        for stage in run.revived:
            self._activate(stage, None)
        hurry |= bool(run.revived)
        run.revived.clear()
        for running in [running for running in self._active if running.is_done]:
            hurry = not run.must_stop
            if hurry:
                self._finish(running)
        hurry = hurry or self._start_another() or self._break_deadlock()
        self._absorb(run.wait(0 if hurry else self._patience()))

    def _patience(self) -> float:
        waits = (x.seconds_to_next_retry() for x in self._stages())
        return min([TICK_SECONDS, *(seconds for seconds in waits if seconds > 0)])

    def _stages(self) -> list[StageRun]:
        return [running for running in self._active if isinstance(running, StageRun)]

    def _absorb(self, arrivals: list[Any]) -> None:
        for arrival in arrivals:
            if isinstance(arrival, tuple):
                if self._graph:
                    self._graph.absorb(arrival)
            elif arrival in self._run.in_flight:
                self._run.in_flight[arrival][0].absorb(arrival)

    # Starting and finishing nodes. Nothing starts while a `then` runs, which may change its inputs.

    def _start_those_with_input(self) -> None:
        agenda = self._agenda
        if self._then is None:
            for entry in [x for x in agenda.followers if any(c.has_news for c in x.columns)]:
                agenda.followers.remove(entry)
                self._start(entry)
            if agenda.thens:
                self._start(agenda.thens.popleft())

    def _start_another(self) -> bool:
        """Start a node that needs no other, if the running ones leave workers free."""
        others = self._agenda.others
        if not others or self._then or self._run.slots.are_all_taken:
            return False
        if self._graph and isinstance(others[0].node, DaskCollections):
            return False
        self._start(others.popleft())
        return True

    def _start(self, entry: Entry) -> None:
        if not isinstance(entry.node, Then) or not self._active:
            self._filling.close()  # So that a fingerprint knows what caches have gained so far.
        running = self._starter.start(entry)
        self._run.emit(running.started())
        self._activate(running, entry)
        if isinstance(running, ThenCall):
            self._then = running
            return
        self._graph = running if isinstance(entry.node, DaskCollections) else self._graph
        self._filling.enter_context(caches.filling(fingerprint))
        self._run.has_inputs.set()

    def _activate(self, running: Running, entry: Entry | None) -> None:
        self._active.setdefault(running, entry)
        self._active = dict(sorted(self._active.items(), key=lambda pair: -pair[0].depth))

    def _finish(self, running: Running) -> None:
        entry = self._active.pop(running)
        self._then = None if running is self._then else self._then
        self._graph = None if running is self._graph else self._graph
        value = running.finish()
        if entry is not None:
            self._hand_on(entry, value)
        self._run.emit(StageEnded(running.planned.number))  # Last, or the run would look over.

    def _hand_on(self, entry: Entry, value: Any) -> None:
        self._starter.hear_of_end(entry)
        if isinstance(value, JobBase) and isinstance(entry.node, Then):
            self._go_on_with(value._node, entry)
            return
        for take in entry.takers:
            take(value, len(entry.takers) + len(entry.readers.columns) > 1)

    def _go_on_with(self, node: Node, then: Entry) -> None:
        """The job that a `then` has returned takes its place, so a long chain holds nothing."""
        last = fuse(node, self._fusing, self._kept)
        entries = self._agenda.add(last, then.takers, self._kept.values())
        self._starter.prepare(entries, returned=True)
        self._run.emit(self._announcer.planned(entries, then.planned.key))

    def _break_deadlock(self) -> bool:
        """Let in the earliest unit, if results wait in full buffers for one that has no room."""
        stages = self._stages()
        if self._run.in_flight or self._then or any(x.waits_for_the_user for x in stages):
            return False
        first = min(stages, key=StageRun.earliest, default=None)
        return bool(first and first.earliest() < math.inf and first.force())

    def _wind_down(self) -> None:
        """Stop what is running, and save what it and others have finished."""
        run, deadline = self._run, time.monotonic() + _WIND_DOWN_SECONDS
        if _may_abandon_threads(run):
            deadline = 0
        for running in self._active:
            running.abandon()
        try:
            self._settle_all()
            if run.in_flight or self._graph:
                run.backend.stop()
            while (
                run.in_flight or (self._graph and not self._graph.is_done)
            ) and time.monotonic() < deadline:
                self._absorb(run.wait(0 if self._graph and self._graph.advance() else TICK_SECONDS))
                self._settle_all()
            if self._graph and not self._graph.is_done:
                run.backend.collect_messages()
                self._absorb(run.wait(0))
                self._settle_all()
        finally:
            while run.in_flight:
                run.in_flight.popitem()[0].cancel()
            for running in self._active:
                running.release()

    def _settle_all(self) -> None:
        for running in self._active:
            running.settle(now=True)


def _may_abandon_threads(run: RunContext) -> bool:
    rules = run.options.calls
    return bool(rules and rules.abandons_threads and not (run.backend.isolates or run.versions))
