"""A running stage. Dask runs its tasks; this decides what is let in, and what a failure means."""

import math
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from shoal._errors import InputError
from shoal.cluster.allocation import Cause
from shoal.cluster.groups import Wants
from shoal.pipeline.driver.backends.base import WorkerLost
from shoal.pipeline.driver.chunk_inputs import Unsendable
from shoal.pipeline.driver.context import Notices, RunContext, Running
from shoal.pipeline.driver.pending import Chunk, PendingUnits
from shoal.pipeline.driver.stage_dispatch import ChunkCutter, ChunkStarter
from shoal.pipeline.driver.stage_failures import StageFailures
from shoal.pipeline.driver.stage_folders import StageFolders
from shoal.pipeline.driver.stage_input import StageInput
from shoal.pipeline.driver.stage_output import Arrival, Readers
from shoal.pipeline.driver.stage_recovery import Recovery
from shoal.pipeline.driver.stage_slots import StageSlots
from shoal.pipeline.driver.start_stage import StageStart
from shoal.pipeline.errors import PicklingError
from shoal.pipeline.monitor import events
from shoal.pipeline.plan.nodes import Sink
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.stored_units import StoredPiece, StoredUnits
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.store.slices import StoreError
from shoal.pipeline.worker.copying.generators import CommonGeneratorError
from shoal.pipeline.worker.output import Stored
from shoal.pipeline.worker.parts import MOST_RESULT_BYTES, Outcome, Part

_RESUMED_AT_ONCE = 1 << 14


class StageRun(Running):
    def __init__(self, run: RunContext, start: StageStart, readers: Readers) -> None:
        stage, source = self.stage, self._source = start.stage, start.source
        self._run, self._emit, self.depth = run, run.emit, start.depth
        self.planned, self._number = start.planned, start.planned.number
        self._shared_results = start.shared_results
        self._sinks = [value for value in start.shared.values() if isinstance(value, Sink)]
        request = start.request(self._number, readers)
        self._starter = ChunkStarter(run, stage, source, start.load, request)
        self._checkpoint = start.open_checkpoint()
        self._folders = StageFolders(run, self._number, self._checkpoint)
        self._input = StageInput(run, stage, self._number, source, self._checkpoint)
        self._pending = self._input.pending
        singly = self._starter.inputs.are_blocks or bool(stage.merges and stage.internal)
        self._cutter = ChunkCutter(run, stage, self._input, start.sizer, singly)
        self._failures = StageFailures(run, stage, source, self._starter)
        self._output = start.output(readers, self._checkpoint, self._failures.lineage)
        self._slots = StageSlots(run.slots, stage)
        self._notices = Notices(run)
        self._release = partial(_release, source, self._starter, self._pending)
        self._recovery = Recovery(
            run,
            weakref.ref(self),
            self._number,
            stage,
            self._input,
            self._output,
            self._failures,
            self._checkpoint,
            self._notices,
            self._release,
        )
        self._later = self._recovery.later
        self._is_forced = self._has_ended = self._is_idle = False

    def started(self) -> events.StageStarted:
        return events.StageStarted(self._number, self._source.label, self._starter.expected_units)

    # Letting chunks in.

    def advance(self) -> bool:
        hurry = self._input.admit(self._cutter.units_wanted(self._room()))
        self._dispatch()  # First, so that workers are busy while saved results are loaded.
        hurry |= self._resume() | self._output.flush()
        self._is_forced = False
        self._failures.end_if_overdue(self._number)
        self._folders.keep_resumable()
        for column in self._source.columns if isinstance(self._source, StoredUnits) else ():
            arrived = sum(len(x.piece.positions) for x in self._output.arrived)
            column.busy = self._slots.units + arrived
        return hurry

    def _room(self) -> float:
        """Return how many more units may start before the readers of the results catch up."""
        room = self._output.room(self._input.started, self._input.endless)
        if room <= 0 and (buffer := self._output.readers.buffer) and buffer.is_unattended:
            self._notices.say_once(
                "pause", f"{self.stage.name}: paused until its results are read."
            )
        return max(room, self._is_forced)

    @property
    def waits_for_the_user(self) -> bool:
        buffer = self._output.readers.buffer
        return bool(buffer and not buffer.starved and self._room() <= 0)

    def earliest(self) -> float:
        """Return the first position that is neither done nor running, if it could start."""
        if not all(shared.is_ready for shared in self._shared_results):
            return math.inf
        return min([self._input.earliest(), *(min(x.positions) for x in self._later)])

    def force(self) -> bool:
        """Let the earliest unit in, though there is no room. Return whether that will help."""
        is_waiting = self._input.drawing or any(self.earliest() in x.positions for x in self._later)
        self._is_forced = self._room() <= 0 and not is_waiting
        if self._is_forced:
            self._input.put_earliest_first()
        return self._is_forced

    def seconds_to_next_retry(self) -> float:
        return self._later.seconds_to_next()

    def wants(self) -> list[Wants]:
        ready = self._pending.count
        unseen = self._slots.units + 1 if self._input.endless else self._input.unseen()
        is_awaited = isinstance(self._source, StoredUnits) or (self._input.drawing and not ready)
        if self._run.slots.has_groups and is_awaited:
            unseen = 0  # Their jobs would stand idle until they have been made.
        more = int(max(0, min(ready + unseen, self._room())))
        return self._slots.wants(self._later, more, self._cutter.sizer, self._pending.mean_cost)

    def _dispatch(self) -> None:
        slots, most = self._slots, self._output.most_units
        slots.let_others_in()
        while not self._run.must_stop and (self._later or slots.are_free):
            if not self._has_shared_results():
                return
            room = min(self._room(), most) if self._pending.count else 0
            if retry := next(filter(slots.admits, self._later.due()), None):
                self._start(self._later.take(retry))
            elif room <= 0 or not slots.admits(Chunk(())):
                return
            elif positions := self._cutter.take(room, can_wait=self._can_wait_for_input()):
                self._start(Chunk(positions))
            else:
                return
            self._is_forced = False

    def _can_wait_for_input(self) -> bool:
        columns = self._source.columns if isinstance(self._source, StoredUnits) else ()
        is_coming = any(
            x.length is None and x.waiting_bytes < 2 * MOST_RESULT_BYTES for x in columns
        )
        return is_coming and bool(self._run.in_flight)

    def _has_shared_results(self) -> bool:
        if not all(shared.is_ready for shared in self._shared_results):
            return False
        has_more = isinstance(self._source, QueuedItems) and self._source.has_new_shared
        if has_more or any(x.is_newer_than(self._starter.loaded) for x in self._shared_results):
            self._starter.load_again()
        return True

    def _start(self, chunk: Chunk) -> None:
        self._recovery.hear_of_start(chunk)
        expected = self._cutter.sizer.seconds_for(self._pending.cost_of(chunk.positions)) or 0
        earlier = self._checkpoint.earlier(chunk.positions) if self._checkpoint else {}
        seconds, folders = self._cutter.chunk_seconds(), self._folders.of(chunk.positions)
        try:
            future, nbytes = self._starter.start(chunk, earlier, folders, seconds, expected)
        except Unsendable as error:
            self._recovery.narrow_down(chunk.positions, Fault(PicklingError(str(error)), ""))
            self._run.wake()
            return
        self._run.in_flight[future] = self, self._slots.take(chunk._replace(input_bytes=nbytes))
        self._emit(events.ChunkStarted(self._number, chunk.positions, self._slots.at_once))
        future.add_done_callback(self._run.inbox.put)

    # Taking chunks back.

    def absorb(self, future: Future[Outcome]) -> None:
        _, chunk = self._run.in_flight.pop(future)
        self._slots.give_back(chunk)
        error = WorkerLost(Cause.OWN) if future.cancelled() else future.exception()
        if error is None:
            self._absorb_outcome(chunk, future.result())
            return
        self._emit(events.ChunkEnded(self._number, len(chunk.positions)))
        if isinstance(error, WorkerLost):
            self._recovery.worker_lost(chunk, error.cause)
        elif isinstance(error, Damaged):
            self._absorb_damage(chunk.positions, error)
        elif self._starter.inputs.are_blocks and isinstance(error, Exception):
            self._recovery.failed(
                chunk.positions[0], Fault.caught(error)
            )  # The block could not be made.
        else:
            self._run.end_with(error)

    def _absorb_outcome(self, chunk: Chunk, outcome: Outcome) -> None:
        positions, run = chunk.positions, self._run
        self._emit(events.chunk_ended(self._number, positions, outcome, chunk.input_bytes))
        for message in outcome.messages:
            run.inbox.put(message)
        if output := self._starter.output:
            try:
                run.stores.receive(outcome, output, saved=bool(self._checkpoint))
            except Damaged:
                self._recovery.worker_lost(chunk, Cause.IMPOSED)
                return
        parts = sorted(outcome.parts, key=lambda part: part.offsets.start)
        ran = [positions[part.offsets.start : part.offsets.stop] for part in parts]
        if units := sum(map(len, ran)):
            cost, input_bytes = (
                sum(map(self._pending.cost_of, ran)),
                chunk.input_bytes * units // len(positions),
            )
            self._cutter.sizer.learn(
                parts, units, cost, input_bytes, folds=self.stage.functions.op is not None
            )
        leases = [self._lease_of(part) for part in parts]  # All first, since parts share a segment.
        for part, where, lease in zip(parts, ran, leases, strict=True):
            self._absorb_part(part, where, lease)
        self._absorb_rest(chunk, parts, outcome)

    def _absorb_rest(self, chunk: Chunk, parts: list[Part], outcome: Outcome) -> None:
        """Deal with the units that have no part."""
        positions, error = chunk.positions, outcome.fault.error if outcome.fault else None
        cannot_group = self.stage.functions.scatter and isinstance(error, InputError)
        ends_run = isinstance(error, CommonGeneratorError | StoreError) or cannot_group
        if outcome.interrupted or ends_run:
            self._run.end_with(error or KeyboardInterrupt())
            return
        fault = outcome.fault if outcome.in_setup and not parts else None
        if (
            fault
            and fault.lacks_memory
            and self._recovery.move_to_larger_job(positions, fault.held)
        ):
            return
        source, is_unloaded = self._source, outcome.in_setup and not isinstance(error, Damaged)
        if is_unloaded and isinstance(source, QueuedItems):
            is_unloaded = not source.stop_sharing(positions)
        if outcome.fault and is_unloaded:
            self._run.end_with(self._failures.setup_error(positions[0], outcome.fault))
        starts = [0, *(part.offsets.stop for part in parts)]
        stops = [*(part.offsets.start for part in parts), len(positions)]
        for start, stop in reversed(list(zip(starts, stops, strict=True))):
            if start == stop:
                continue
            if isinstance(error, Damaged):
                self._absorb_damage(positions[start:stop], error)
            elif outcome.fault and not outcome.in_setup:
                self._recovery.narrow_down(positions[start:stop], outcome.fault)
            else:
                self._recovery.take_back(chunk, range(start, stop), outcome)

    def _lease_of(self, part: Part) -> Any:
        if not isinstance(part.values, Stored):
            return None
        return self._run.stores.lease(part.values.receipt, saved=bool(self._checkpoint))

    def _absorb_damage(self, positions: Sequence[int], error: Damaged) -> None:
        for shared in self._shared_results:
            shared.lose(error)
        self._recovery.inputs_lost(positions, error)

    def _absorb_part(self, part: Part, positions: Sequence[int], lease: Any) -> None:
        if part.noted:
            self._run.emit(part.noted)
        if self._checkpoint and part.accesses:
            self._checkpoint.hear(positions, part.offsets, part.accesses)
        if part.fault:
            self._recovery.failed(positions[0], part.fault)
            return
        for offset, record in part.record_faults:
            self._recovery.record_failed(positions[offset - part.offsets.start], record)
        stored = part.values if isinstance(part.values, Stored) else None
        try:
            content = stored.receipt if stored else unpickled(part.values)
        except Exception as error:
            problem = PicklingError(f"its result cannot be unpickled in the driver: {error!r}")
            self._recovery.narrow_down(positions, Fault(problem, ""))
            return
        piece = StoredPiece(positions, content, range(len(positions)), part.nbytes)
        if stored:
            piece.digests, piece.slices = stored.digests, stored.slices
        try:
            self._output.arrived.append(self._output.opened(piece, stored)._replace(lease=lease))
        except Damaged as error:
            self._recovery.run_again(piece, positions, error)

    # Results that are lost.

    def make_again(
        self, piece: StoredPiece, positions: Sequence[int], error: Damaged, column: Any
    ) -> None:
        """Run units again, because a later stage cannot read their results."""
        assert piece.origin
        wanted = self._output.wanted_again
        new = [position for position in positions if position not in wanted]
        for position in positions:
            wanted.setdefault(position, []).append(column)
        if self._is_idle:
            self._is_idle = False
            self._run.revived.append(self)
            self._emit(events.StagesPlanned([self.planned._replace(total=0)]))
            self._emit(self.started())
        if new:
            self._source.restore(new, piece.origin.inputs)
            self._emit(events.WorkAdded(self._number, len(new)))
            self._recovery.run_again(piece, new, error)

    def error(self, lead: str) -> BaseException:
        return self._failures.error(lead)

    # Saving and handing on.

    def _resume(self) -> bool:
        """Hand on some results that need no work. Return whether there were any."""
        stage_input, checkpoint = self._input, self._checkpoint
        if checkpoint and checkpoint.outdated and "outdated" not in self._notices.said:
            self._notices.say_once("outdated", checkpoint.why_outdated())
        has_inherited, units, nbytes = bool(stage_input.inherited), 0, 0
        while stage_input.inherited:
            self._recovery.deliver_failure(*stage_input.inherited.popitem(), self.stage.name)
            self._emit(events.UnitsDone(self._number, 1, weight=1, skipped=True))
        while checkpoint and stage_input.saved_count and self._room() > 0:
            piece, self._is_forced = checkpoint.piece_of(stage_input.next_saved()), False
            try:
                arrival = self._output.opened(piece)
                if any(sink.lacks(x) for sink in self._sinks for x in arrival.values or ()):
                    raise Damaged("the files that they wrote are gone", frozenset())
                self._hand_on(arrival, resumed=True)
            except Damaged as error:
                self._recovery.run_again(piece, piece.positions, error)
            units, nbytes = units + len(piece.positions), nbytes + piece.nbytes
            if units > _RESUMED_AT_ONCE or nbytes > MOST_RESULT_BYTES:
                break
        return has_inherited or units > 0

    def settle(self, *, now: bool) -> bool:
        output, is_last = self._output, not self._slots.units and self._input.exhausted
        if not (output.arrived and (now or is_last or output.is_due())):
            return False
        with self._folders.finishing([arrival.piece.positions for arrival in output.arrived]):
            arrivals = output.save()
        for arrival in arrivals:
            self._hand_on(arrival, resumed=False)
        return bool(arrivals)

    def _hand_on(self, arrival: Arrival, *, resumed: bool) -> None:
        piece, functions = arrival.piece, self.stage.functions
        is_read_later = self._output.readers.columns or functions.expands
        if is_read_later and isinstance(piece.content, Receipt):
            self._output.keep_origin(piece, self, self._source)
            if resumed and piece.origin is None:
                piece.check()  # Only now could it be made again.
        weight = 0 if resumed else self._pending.cost_of(piece.positions) / self._pending.mean_cost
        self._emit(events.UnitsDone(self._number, len(piece.positions), weight, resumed))
        if not (functions.takes_records and self._run.has_too_many_failures):
            self._output.deliver(arrival)  # Otherwise some of its records may not have been tried.
        self._release(piece.positions)

    # The end.

    def abandon(self) -> None:
        self._input.abandon()

    @property
    def is_done(self) -> bool:
        stage_input = self._input
        is_busy = self._slots.units or self._later or stage_input.inherited
        is_busy = is_busy or not self._output.is_flushed
        return stage_input.exhausted and stage_input.started == stage_input.admitted and not is_busy

    def release(self) -> None:
        self._run.backend.release(self._starter.loaded)

    def finish(self) -> Any:
        self._is_idle = True
        self._slots.let_others_in()
        self.release()
        if self._checkpoint:
            self._checkpoint.close()
        readers, has_ended, self._has_ended = self._output.readers, self._has_ended, True
        if has_ended:  # It has only made some results again.
            return None
        is_gathered = any(column.is_gathered for column in readers.columns)
        if readers.need_values or is_gathered:
            self._failures.raise_if_incomplete(on_driver=not is_gathered)
        self._output.end(self._input.admitted, self._source.error)
        return self._output.take_whole() if readers.want_whole else None


def _release(
    source: Units, starter: ChunkStarter, pending: PendingUnits, positions: Sequence[int]
) -> None:
    source.release(positions)
    starter.inputs.release(positions)
    pending.forget(positions)
