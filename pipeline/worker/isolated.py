"""Running a chunk in child processes, and pinning each of their deaths on its unit."""

import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from shoal.cluster.allocation import allocation
from shoal.pipeline.errors import CrashError
from shoal.pipeline.isolation.grants import Grant
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.protocol import (
    LOADING,
    CapturedOutput,
    Command,
    Finished,
)
from shoal.pipeline.isolation.supervisor import Child, Death, Watchdog
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import Pickled, pickle_of
from shoal.pipeline.store.item_folders import has_progressed
from shoal.pipeline.tracing.journal import Journal
from shoal.pipeline.worker.context import TaskContext
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Outcome, Part
from shoal.pipeline.worker.slot import Slot

_LAST_LINES = 20
_DEATH_ERRORS = {"timeout": TimeoutError, "memory": MemoryError}


class IsolatedChunk:
    def __init__(
        self,
        loaded: LoadedStage,
        request: ChunkRequest,
        items: Any,
        context: TaskContext,
        slot: Slot,
        grant: Grant,
        outcome: Outcome,
    ) -> None:
        self.slot, self.grant = slot, grant._replace(rules=request.children)
        self.loaded, self.request, self.context, self.outcome = loaded, request, context, outcome
        self.items = items if isinstance(items, Pickled) else pickle_of(items, maps="by file")
        self.output: dict[int, deque[str]] = defaultdict(lambda: deque(maxlen=_LAST_LINES))
        self.reached = 0
        #: The bytes that the child held, if it was ended for that.
        self.held = 0
        self.failed = False
        self.spoiled: Part | None = None
        #: By offset and number, how often each record has ended a process.
        self.deaths: Counter[tuple[int, int]] = Counter()
        #: The partitions that must run again because of that.
        self.again: list[tuple[range, bool]] = []
        self.worker_was_new = allocation.time_left().new_for > 0

    def run(self) -> None:
        deadline = time.monotonic() + self.request.budget
        # Runs of offsets, each with whether it is to confirm a death in a fresh child.
        todo = [(range(len(self.request.positions)), False)]
        while todo and not (self.outcome.fault or (self.failed and self.request.stop_at_failure)):
            offsets, confirming = todo.pop()
            spent = time.monotonic() > deadline and bool(self.outcome.parts)
            if not offsets or (spent and not confirming) or self._must_stop():
                continue
            end, was_fresh = self._attempt(offsets, confirming)
            if self.spoiled:
                todo += self._after_cuda_error(self.spoiled, offsets, was_fresh)
            elif isinstance(end, Finished):
                self.outcome.fault, self.outcome.in_setup = end.fault, end.loading
            elif end.cause != "stopped":
                todo += self._after(
                    end, offsets, confirming or (was_fresh and end.cause != "killed")
                )
            elif self._has_expired():
                self._after_expiry(end)
            todo, self.again = todo + self.again, []

    def _has_expired(self) -> bool:
        return self.request.needs is not None and allocation.over and not allocation.revoked

    def _must_stop(self) -> bool:
        return self.context.check_in() or self._has_expired()

    def _after_expiry(self, death: Death) -> None:
        """A unit is too long only if it had all the time that a job can give, and kept nothing."""
        folder = self._folder_of(death.offset)
        had_all = self.worker_was_new and death.offset in (LOADING, 0) and not self.outcome.parts
        if not (folder and has_progressed(folder)) and had_all:
            reason = (
                f"it ran for all the {allocation.length:,.0f} s that a job's walltime leaves for "
                "work. Ask for a longer walltime, or have it save its state in shoal.item_folder()"
                + " more often"
                * bool(folder)
            )
            self._blame(death._replace(cause="timeout", reason=reason, record=None), death.offset)
        elif death.offset >= self.reached:
            self.outcome.cut_off = death.offset, death.seconds

    def _folder_of(self, offset: int) -> Path | None:
        """Return a unit's item folder, if it has asked for one."""
        folders = self.request.folders
        found = folders.find(self.request.positions, offset) if folders and offset >= 0 else None
        return found[0] if found and found[0].exists() else None

    def _after_cuda_error(
        self, part: Part, offsets: range, fresh: bool
    ) -> list[tuple[range, bool]]:
        """GPUs work ahead of their callers, so the error may be an earlier item's."""
        rest = [(range(part.offsets.stop, offsets.stop), False)]
        if not fresh or part.offsets.start != offsets.start:
            return [*rest, (part.offsets, True)]
        self._keep(part)
        return rest

    def _after(self, death: Death, offsets: range, clean: bool) -> list[tuple[range, bool]]:
        """Blame a death if that is safe, and return what is left to run, the first last.

        A slow leak or a delayed abort is an earlier item's doing, and a kill may be nobody's, so
        a suspect is tried alone unless it had a `clean` start.
        """
        if death.offset == LOADING:
            if clean:
                self._blame(death, LOADING)
            return [(offsets, True)]
        if self.reached == offsets.stop:
            return []
        suspect = max(death.offset, self.reached)
        alone, caught_in_the_act = range(suspect, suspect + 1), death.offset == suspect
        rest = [(range(suspect + 1, offsets.stop), False), (range(self.reached, suspect), False)]
        ran_alone = suspect == offsets.start and (caught_in_the_act or len(offsets) == 1)
        if (clean and ran_alone) or (death.cause == "timeout" and caught_in_the_act):
            self._blame(death, suspect)
            return rest
        return [*rest, (alone, True)]

    def _attempt(self, offsets: range, fresh: bool) -> tuple[Finished | Death, bool]:
        loaded = self.loaded
        self.reached, self.spoiled, self.held = offsets.start, None, 0
        self.output.clear()
        watchdog = Watchdog(self.request.timeout, self._hear, self._must_stop, self._out_of_memory)
        with children.borrow(loaded.id, loaded.driver, self.grant, fresh=fresh) as child:
            was_fresh, load, descriptors = child.fresh, None, list[int]()
            if loaded.id not in child.programs:
                load, descriptors = loaded.load(child)
            request = self.request._replace(only=offsets, pickle_results=True)
            with self.context.showing(self.slot, child.marker, child):
                end = child.ask(
                    Command(loaded.id, load, request, self.items), descriptors, watchdog
                )
            if isinstance(end, Finished) and not end.loading:
                child.programs.add(loaded.id)
            if isinstance(end, Finished) and end.result:
                both = zip_longest(self.outcome.step_seconds, end.result, fillvalue=0.0)
                self.outcome.step_seconds = [before + now for before, now in both]
            if self.spoiled or (
                isinstance(end, Finished) and end.fault and end.fault.spoils_process
            ):
                child.kill()
        if isinstance(end, Death) and (folder := self._folder_of(end.offset)):
            with suppress(OSError):
                Journal(folder).settle()
            self.outcome.kept_state = allocation.was_revoked_just_now() and has_progressed(folder)
        return end, was_fresh

    def _hear(self, message: list[Part] | CapturedOutput) -> None:
        if isinstance(message, CapturedOutput):
            self.output[message.offset].extend(line[:500] for line in message.text.splitlines())
            self.context.tell(message)
            return
        for part in message:
            if part.fault and part.fault.spoils_process:
                self.spoiled = part
            else:
                self._keep(part)

    def _keep(self, part: Part) -> None:
        if part.fault:
            part.fault.output = "\n".join(self.output[part.offsets.start])
            if part.fault.record is not None:
                self._note_death(part.offsets, part.fault.record, part.fault)
                return
            self.failed = True
        for offset in [offset for offset in self.output if offset in part.offsets]:
            del self.output[offset]
        self.reached = part.offsets.stop
        self.outcome.parts.append(part)

    def _note_death(self, unit: range, record: int, fault: Fault) -> None:
        """Have a partition run again, and once the record has had its retries, without it."""
        rules, place = self.request.records, (unit.start, record)
        assert rules
        self.deaths[place] += 1
        if self.deaths[place] > rules.retries:
            rules = rules._replace(deaths={**rules.deaths, place: fault})
            self.request = self.request._replace(records=rules)
        self.again.append((unit, True))

    def _blame(self, death: Death, offset: int) -> None:
        """Pin a death on a unit, or on loading the job."""
        error = _DEATH_ERRORS.get(death.cause, CrashError)(death.reason)
        trace = f"{death.stack}{type(error).__name__}: {death.reason}\n"
        fault = Fault(error, trace, "\n".join(self.output[offset]))
        fault.lacks_memory, fault.held = death.cause in ("memory", "killed"), self.held
        moves_whole = fault.lacks_memory and self.request.records and self.request.records.may_grow
        fault.record = death.record if death.offset == offset and not moves_whole else None
        if offset == LOADING:
            self.outcome.fault, self.outcome.in_setup = fault, True
        else:  # Its seconds stay 0, since one hang must not set the pace of the rest.
            alone, began = range(offset, offset + 1), time.monotonic() - death.seconds
            self._keep(Part(alone, [], 0, fault=fault, began=began, last=death.seconds))

    def _out_of_memory(self, child: Child) -> str:
        if reason := children.out_of_memory(child, self.context.memory_limit):
            self.held = child.private_bytes()
        return reason
