"""The task that runs a chunk: on its own thread, or in a child whose death it survives."""

import os
import threading
import time
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from shoal.cluster import machine
from shoal.cluster.connection import on_processes_closed
from shoal.cluster.schedulers import running_scheduler, running_worker, task_is_cancelled
from shoal.pipeline.errors import CrashError
from shoal.pipeline.graph.blas import single_threaded
from shoal.pipeline.graph.box import Box
from shoal.pipeline.graph.execute import Order, Part, Runner
from shoal.pipeline.isolation import nesting, relay
from shoal.pipeline.isolation.packing import Fault, Packed, opened, pack
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.process import Child, Death, Watch, child_environment
from shoal.pipeline.isolation.protocol import LOADING, STOP, Finished, Load, Request, Said
from shoal.pipeline.isolation.surroundings import Surroundings

_LAST_LINES = 20
_DEATH_ERRORS = {"timeout": TimeoutError, "memory": MemoryError}

on_processes_closed.append(children.end_idle)


class Work:
    """A stage's recipe and shared inputs, as one process holds them for all its threads."""

    def __init__(self, recipe: Box, shared: dict[str, Box], driver: Surroundings) -> None:
        self.recipe, self.shared, self.driver = recipe, shared, driver
        self.id = os.urandom(12).hex()
        self._runner: Runner | None = None
        self._lock = threading.Lock()
        #: Frees the inputs in this process's children. It runs at the latest on collection.
        self.release = weakref.finalize(self, children.forget, self.id)

    def runner(self) -> Runner:
        with self._lock:
            if self._runner is None:
                shared = {name: box.value() for name, box in self.shared.items()}
                self._runner = self.recipe.value().start(shared)
            return self._runner

    def load(self) -> tuple[Load, list[int]]:
        """Return what a child needs to start this work, and the descriptors of its parcels."""
        descriptors: list[int] = []

        def hand_over(box: Box) -> Packed | int:
            if not box.is_large:
                return box.packed()
            descriptors.append(box.parcel().descriptor)
            return len(descriptors) - 1

        shared = {name: hand_over(box) for name, box in self.shared.items()}
        return Load(hand_over(self.recipe), shared, self.driver, child_environment()), descriptors

    def __reduce__(self) -> tuple[Any, ...]:
        return Work, (self.recipe, self.shared, self.driver)


class Site:
    """The place where chunks run: its limits, and its line to whoever started them."""

    def __init__(self, memory_limit: int | None = None) -> None:
        self.memory_limit = memory_limit or machine.memory()
        self.board = [0.0, 0.0, 0.0]
        self._warned: dict[Any, Any] = {}

    def stop(self) -> None:
        self.board[STOP] = 1

    def check_in(self) -> bool:
        """Return whether to stop. A task that waits for a child calls this at every tick."""
        return bool(self.board[STOP]) or task_is_cancelled()

    def tell(self, message: Any) -> None:
        relay.repeat(message, self._warned)

    def __reduce__(self) -> tuple[Any, ...]:
        return Site, (self.memory_limit,)


def site_of_task() -> tuple[Site, bool]:
    """Return a site for a task that no run loop started, and whether it should use children."""
    if worker := running_worker():
        return Site(worker.memory_manager.memory_limit), True
    scheduler = running_scheduler()
    return (Site(scheduler.memory_limit), scheduler.isolates) if scheduler else (Site(), False)


@dataclass
class Outcome:
    """What became of a chunk. Units that no part covers have been handed back."""

    parts: list[Part] = field(default_factory=list)
    #: An error that is no single unit's: in `setup`, in a reduction, or in unpickling.
    fault: Fault | None = None
    in_setup: bool = False
    interrupted: bool = False
    #: Messages that the site had not yet passed on.
    messages: list[Any] = field(default_factory=list)
    worker: str = ""
    started: float = field(default_factory=time.time)
    seconds: float = 0.0


def run_chunk(work: Work, order: Order, items: Any, site: Site, isolate: bool) -> Outcome:
    """Run a chunk's units, packed or not. Failures come back as values."""
    outcome, start = Outcome(worker=f"thread {threading.get_native_id()}"), time.monotonic()
    if not site.check_in():
        if isolate:
            _Isolated(work, order, items, site, outcome).run()
        else:
            _run_here(work, order, items, site, outcome)
    outcome.seconds = time.monotonic() - start
    return outcome


def _run_here(work: Work, order: Order, items: Any, site: Site, outcome: Outcome) -> None:
    runner = None
    try:
        with nesting.running_items():
            with single_threaded():
                runner = work.runner()
            items = opened(items)
            with single_threaded():  # Again, for the libraries that setup() has just loaded.
                runner.run(order, items, site.board, outcome.parts.append)
    except KeyboardInterrupt:
        outcome.interrupted = True
    except BaseException as error:
        outcome.fault, outcome.in_setup = Fault.caught(error), runner is None


class _Isolated:
    """Runs a chunk in children, pinning each death on its unit and carrying on with the rest."""

    def __init__(self, work: Work, order: Order, items: Any, site: Site, outcome: Outcome) -> None:
        self.work, self.order, self.site, self.outcome = work, order, site, outcome
        self.items = items if isinstance(items, Packed) else pack(items)
        self.output: dict[int, deque[str]] = defaultdict(lambda: deque(maxlen=_LAST_LINES))
        self.reached = 0
        self.failed = False

    def run(self) -> None:
        deadline = time.monotonic() + self.order.budget
        # Runs of offsets, each with whether it is to confirm a death in a fresh child.
        todo = [(range(len(self.order.positions)), False)]
        while todo and not (self.outcome.fault or (self.failed and self.order.stop_at_failure)):
            offsets, confirming = todo.pop()
            spent = time.monotonic() > deadline and bool(self.outcome.parts)
            if not offsets or (spent and not confirming) or self.site.check_in():
                continue
            end, was_fresh = self._attempt(offsets, confirming)
            if isinstance(end, Finished):
                self.outcome.fault, self.outcome.in_setup = end.fault, end.loading
            elif end.cause != "stopped":
                todo += self._after(
                    end, offsets, confirming or (was_fresh and end.cause != "killed")
                )

    def _after(self, death: Death, offsets: range, clean: bool) -> list[tuple[range, bool]]:
        """Blame a death if that is safe, and return what is left to run, the first last.

        A slow leak or a delayed abort is an earlier item's doing, and a kill may be nobody's, so
        a suspect is tried alone unless it had a `clean` start.
        """
        if death.offset == LOADING:
            if clean:
                self.outcome.fault, self.outcome.in_setup = self._fault(death, LOADING), True
            return [(offsets, True)]
        if self.reached == offsets.stop:
            return []
        suspect = max(death.offset, self.reached)
        alone, caught_in_the_act = range(suspect, suspect + 1), death.offset == suspect
        rest = [(range(suspect + 1, offsets.stop), False), (range(self.reached, suspect), False)]
        ran_alone = suspect == offsets.start and (caught_in_the_act or len(offsets) == 1)
        if (clean and ran_alone) or (death.cause == "timeout" and caught_in_the_act):
            self._hear(Part(alone, [], 0, fault=self._fault(death, suspect)))
            return rest
        return [*rest, (alone, True)]

    def _attempt(self, offsets: range, fresh: bool) -> tuple[Finished | Death, bool]:
        work, self.reached = self.work, offsets.start
        self.output.clear()
        watch = Watch(self.order.timeout, self._hear, self.site.check_in, self._out_of_memory)
        with children.borrow(work.id, work.driver, fresh=fresh) as child:
            was_fresh = child.fresh
            load, descriptors = (None, []) if work.id in child.programs else work.load()
            order = self.order._replace(only=offsets, pack=True)
            end = child.ask(Request(work.id, load, order, self.items), descriptors, watch)
            if isinstance(end, Finished) and not end.loading:
                child.programs.add(work.id)
        return end, was_fresh

    def _hear(self, message: Part | Said) -> None:
        if isinstance(message, Said):
            self.output[message.offset].extend(line[:500] for line in message.text.splitlines())
            self.site.tell(message)
            return
        if message.fault:
            self.failed = True
            message.fault.output = "\n".join(self.output[message.offsets.start])
        for offset in [offset for offset in self.output if offset in message.offsets]:
            del self.output[offset]
        self.reached = message.offsets.stop
        self.outcome.parts.append(message)

    def _fault(self, death: Death, offset: int) -> Fault:
        error = _DEATH_ERRORS.get(death.cause, CrashError)(death.reason)
        trace = f"{death.stack}{type(error).__name__}: {death.reason}\n"
        return Fault(error, trace, "\n".join(self.output[offset]))

    def _out_of_memory(self, child: Child) -> str:
        return children.out_of_memory(child, self.site.memory_limit)
