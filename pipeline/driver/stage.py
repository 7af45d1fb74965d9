"""One stage's loop. Dask runs the tasks; this decides what is let in, and what a failure means."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.backends import check_paths
from shoal.pipeline.driver.backends.base import WorkerLost
from shoal.pipeline.driver.chunk_inputs import ChunkInputs, Unsendable
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.driver.context import TICK_SECONDS, WIND_DOWN_SECONDS, RunContext
from shoal.pipeline.driver.options import JoblibRules
from shoal.pipeline.driver.pending import Chunk, Retries
from shoal.pipeline.driver.result_buffer import ResultBuffer
from shoal.pipeline.driver.stage_input import StageInput
from shoal.pipeline.errors import CrashError, Failure, failure_of, item_error, retry_delay
from shoal.pipeline.monitor.events import ChunkEnded, ChunkStarted, Notice, UnitsDone, chunk_ended
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.results import Piece
from shoal.pipeline.plan.units import StreamedItems, Units
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.copying.generators import CommonGeneratorError
from shoal.pipeline.worker.copying.shared_inputs import WORK_PER_CHECK
from shoal.pipeline.worker.parts import ChunkRequest, Part
from shoal.pipeline.worker.run_units import MOST_RESULT_BYTES
from shoal.pipeline.worker.task import LoadedStage, Outcome

_LONGEST_UNSAVED_SECONDS = 0.25
# A worker must have this many times a chunk's expected time left.
_MARGIN = 1.25


class StageLoop:
    """Runs one stage to its end, giving each piece of the result to `deliver` once it is saved."""

    def __init__(
        self,
        run: RunContext,
        stage: Stage,
        source: Units,
        loaded: LoadedStage,
        inputs: ChunkInputs,
        sizer: ChunkSizer,
        checkpoint: StageCheckpoint | None,
        *,
        deliver: Callable[[Piece], None],
        buffer: ResultBuffer | None,
    ) -> None:
        self._run, self._backend, self._options = run, run.backend, run.options
        self._stage, self._source, self._loaded = stage, source, loaded
        self._sizer, self._checkpoint = sizer, checkpoint
        self._deliver, self._buffer = deliver, buffer
        self._input = StageInput(run, stage, source, checkpoint)
        self._pending = self._input.pending
        self._inputs, self._limits = inputs, run.options.joblib or JoblibRules()
        self._in_flight: dict[Future[Outcome], Chunk] = {}
        self._later = Retries()
        self._arrived: list[Piece] = []
        self._attempts: Counter[int] = Counter()
        self._numbers = itertools.count()
        self._failures: list[Failure] = []
        self._fatal: BaseException | None = None
        self._said_paused = self._said_outdated = False
        self._paths_are_known = not run.backend.elsewhere
        self._next_save = 0.0

    def run(self) -> None:
        try:
            while True:
                self._run.refresh(self._slots_wanted)
                hurry = self._input.admit(self._units_wanted())
                self._dispatch()  # First, so that workers are busy while we save.
                hurry |= self._resume()
                if not self._in_flight or self._is_time_to_save():
                    self._settle()
                stage_input = self._input
                if not (self._in_flight or self._later or self._pending.count or stage_input.saved):
                    if stage_input.exhausted:
                        break
                    hurry |= not stage_input.drawing and self._room() > 0
                self._absorb(self._run.wait(0 if hurry else self._patience()))
                self._run.raise_if_cancelled()
                if self._fatal or self._run.has_too_many_failures:
                    self._wind_down()
                    break
        except BaseException:
            self._wind_down()
            raise
        if self._checkpoint:
            self._checkpoint.close()
        self._raise_if_incomplete()

    def _raise_if_incomplete(self) -> None:
        if self._fatal:
            raise self._fatal
        if self._run.has_too_many_failures:
            raise self._error(self._failures, self._run.why_stopped())
        if isinstance(self._source, StreamedItems) and self._source.error:
            raise self._source.error
        if self._failures and not self._stage.gives_list:
            saved = " The rest is saved." if self._checkpoint else ""
            lead = f"The result has no place for failures, and there were {len(self._failures)}."
            raise self._error(self._failures, f"{lead}{saved} ")

    def _error(self, failures: list[Failure], lead: str = "") -> BaseException:
        failures = sorted(failures, key=lambda failure: failure.index)
        where = f"{self._stage.unit.capitalize()} {failures[0].index} of {self._stage.name!r}"
        return item_error(where, failures, lead)

    # Letting chunks in.

    def _window(self) -> int:
        return min(self._backend.window, self._limits.chunks_in_flight or 1 << 30)

    def _room(self) -> float:
        """Return how many more units may start before the reader of the results catches up."""
        if self._buffer is None:
            return math.inf
        stage_input = self._input
        started = stage_input.admitted - self._pending.count - len(stage_input.saved)
        room = self._buffer.room(started, stage_input.endless)
        if room <= 0 and self._buffer.is_unattended and not self._said_paused:
            self._said_paused = True
            self._run.emit(Notice(f"{self._stage.name}: paused until its results are read."))
        if room <= 0 and self._buffer.starved and not self._in_flight:
            self._pending.put_earliest_first()
            return 1
        return room

    def _most_units(self) -> int:
        limit = 1 if self._inputs.are_blocks else self._limits.chunk_units
        return min(self._sizer.most_units(), limit or 1 << 30)

    def _chunk_seconds(self) -> float:
        return max(self._backend.chunk_seconds, WORK_PER_CHECK * self._sizer.overhead)

    def _typical_units(self) -> int:
        by_time = self._sizer.most_cost(self._chunk_seconds(), math.inf) / self._pending.mean_cost
        return max(1, int(min(self._most_units(), by_time)))

    def _units_wanted(self) -> int:
        chunks = self._window() - len(self._in_flight) + (not self._limits.chunks_in_flight)
        to_sort = 64 * self._backend.workers if self._stage.cost is not None else 0
        return int(min(max(chunks * self._typical_units(), to_sort), self._room()))

    def _slots_wanted(self) -> int:
        """Return how many items at once would be of use, for a cluster that scales."""
        waiting = [*self._in_flight.values(), *self._later]
        units: float = sum(len(chunk.positions) for chunk in waiting)
        unseen = units + 1 if self._input.endless else self._input.unseen()
        units += max(0, min(self._pending.count + unseen, self._room()))
        return self._sizer.useful_slots(int(units), self._pending.mean_cost)

    def _patience(self) -> float:
        wait = self._later.seconds_to_next()
        return wait if 0 < wait < TICK_SECONDS else TICK_SECONDS

    def _dispatch(self) -> None:
        pending, workers = self._pending, self._backend.workers
        while len(self._in_flight) < self._window() and not self._run.has_too_many_failures:
            if any(chunk.runs_alone for chunk in self._in_flight.values()):
                return
            if retry := self._later.due():
                if retry.runs_alone and self._in_flight:
                    return
                self._start(self._later.pop())
                continue
            if not pending.count or (room := self._room()) <= 0:
                return
            all_busy = len(self._in_flight) >= workers
            if all_busy and self._input.drawing and pending.count < self._typical_units():
                return
            unseen = self._input.unseen()
            rest = pending.cost + unseen * pending.mean_cost
            units = min(self._most_units(), room, (pending.count + unseen) / workers + 0.999)
            least = max(self._backend.least_chunk_seconds, 2 * self._sizer.overhead)
            cost = self._sizer.most_cost(self._chunk_seconds(), rest / workers / 2, least)
            self._start(Chunk(pending.take(max(1, int(units)), cost)))

    def _start(self, chunk: Chunk) -> None:
        stage, backend, options = self._stage, self._backend, self._options
        # After a loss even a kernel goes to a child, where a crash names its unit.
        isolate = backend.isolates and bool(
            not stage.releases_gil or options.timeout or chunk.losses or backend.always_isolates
        )
        if not self._paths_are_known:
            self._paths_are_known = True
            backend.expect_paths(check_paths.named_by(self._source, chunk.positions, self._loaded))
        try:
            items, nbytes = self._inputs.of(chunk.positions, leave=isolate or backend.remote)
        except Unsendable as error:
            self._narrow_down(chunk.positions, Fault(TypeError(str(error)), ""))
            self._run.wake()
            return
        expected = self._sizer.seconds_for(self._pending.cost_of(chunk.positions)) or 0
        request = ChunkRequest(
            chunk.positions,
            budget=min(4 * self._chunk_seconds(), max(0.5, 1.5 * self._chunk_seconds())),
            timeout=options.timeout,
            stop_at_failure=options.tolerated_failures < math.inf,
            fold=stage.functions.op is not None and self._checkpoint is None,
            pickle_results=backend.remote,
            write_large=self._checkpoint.write_large
            if self._checkpoint and backend.remote
            else None,
            needs=max(_MARGIN * expected, chunk.needs),
            variables=self._inputs.variables,
        )
        key = (stage.key_prefix() + self._run.id, next(self._numbers))
        future = backend.submit(key, self._loaded, request, items, isolate)
        self._in_flight[future] = chunk._replace(input_bytes=nbytes)
        self._run.emit(ChunkStarted(len(chunk.positions)))
        future.add_done_callback(self._run.inbox.put)

    # Taking chunks back.

    def _absorb(self, futures: list[Future[Outcome]]) -> None:
        for future in futures:
            chunk = self._in_flight.pop(future, None)
            if chunk is None:
                continue
            error = WorkerLost(excused=False) if future.cancelled() else future.exception()
            if error is None:
                self._absorb_outcome(chunk, future.result())
                continue
            self._run.emit(ChunkEnded(len(chunk.positions)))
            if isinstance(error, WorkerLost):
                self._absorb_loss(chunk, error.excused)
            elif self._inputs.are_blocks and isinstance(error, Exception):  # It could not be made.
                self._failed(chunk.positions[0], Fault.caught(error))
            else:
                self._fatal = error

    def _absorb_outcome(self, chunk: Chunk, outcome: Outcome) -> None:
        positions = chunk.positions
        self._run.emit(chunk_ended(positions, outcome, chunk.input_bytes))
        for message in outcome.messages:
            self._run.inbox.put(message)
        parts = sorted(outcome.parts, key=lambda part: part.offsets.start)
        ran = [positions[part.offsets.start : part.offsets.stop] for part in parts]
        if units := sum(map(len, ran)):
            nbytes = sum(part.nbytes for part in parts) + chunk.input_bytes * units // len(
                positions
            )
            cost = sum(map(self._pending.cost_of, ran))
            self._sizer.record(units, cost, sum(part.seconds for part in parts), nbytes)
            self._sizer.overhead = parts[-1].overhead
        for part, where in zip(parts, ran, strict=True):
            self._absorb_part(part, where)
        if outcome.interrupted:
            self._fatal = KeyboardInterrupt()
        elif outcome.fault and isinstance(outcome.fault.error, CommonGeneratorError):
            self._fatal = outcome.fault.error
            return
        elif outcome.fault and outcome.in_setup:
            failure = self._failure(positions[0], outcome.fault)
            self._fatal = self._error([failure], "A process could not load or set up the job. ")
        starts = [0, *(part.offsets.stop for part in parts)]
        stops = [*(part.offsets.start for part in parts), len(positions)]
        for start, stop in reversed(list(zip(starts, stops, strict=True))):
            if outcome.cut_off and outcome.cut_off[0] == start < stop:
                self._later.add(Chunk(positions[start : start + 1], needs=2 * outcome.cut_off[1]))
                start += 1
            if start < stop and outcome.fault and not outcome.in_setup:
                self._narrow_down(positions[start:stop], outcome.fault)
            elif start < stop:
                self._pending.hand_back(positions[start:stop])

    def _absorb_part(self, part: Part, positions: Sequence[int]) -> None:
        if part.noted:
            self._run.emit(part.noted)
        if self._checkpoint and part.accesses:
            self._checkpoint.hear(positions, part.offsets, part.accesses)
        if part.fault:
            self._failed(positions[0], part.fault)
            return
        try:
            values = unpickled(part.values)
        except Exception as error:
            problem = TypeError(f"its result cannot be unpickled in the driver: {error!r}")
            self._narrow_down(positions, Fault(problem, ""))
            return
        if self._checkpoint and not self._checkpoint.load_receipts(positions, values):
            self._later.add(Chunk(positions))
        else:
            self._arrived.append(Piece(positions, values, part.nbytes, part.folded))

    def _absorb_loss(self, chunk: Chunk, excused: bool) -> None:
        positions, losses = chunk.positions, max(chunk.losses + (not excused), 1)
        if excused or not chunk.runs_alone:
            self._later.add(chunk._replace(losses=losses))
        else:
            error = CrashError("its Dask worker died each time, also when nothing else was running")
            self._narrow_down(positions, Fault(error, ""), losses=chunk.losses)

    def _narrow_down(self, positions: Sequence[int], fault: Fault, losses: int = 0) -> None:
        """Find by halves which unit a fault belongs to."""
        if len(positions) == 1:
            self._failed(positions[0], fault)
        else:
            self._later.add(Chunk(positions[: len(positions) // 2], losses))
            self._later.add(Chunk(positions[len(positions) // 2 :], losses))

    def _failed(self, position: int, fault: Fault) -> None:
        self._attempts[position] += 1
        if self._attempts[position] <= self._options.retries:
            delay = retry_delay(self._options.first_delay, self._attempts[position])
            self._later.add(Chunk([position]), delay)
            return
        failure = self._failure(position, fault)
        self._run.record(failure)
        self._deliver_failure(position, failure)

    def _failure(self, position: int, fault: Fault) -> Failure:
        item = self._source.item(position)
        replay = partial(_replay, self._loaded, item, position, self._inputs.are_blocks)
        return failure_of(position, item, fault, self._attempts.pop(position, 1), replay)

    def _deliver_failure(self, position: int, failure: Failure) -> None:
        self._failures.append(failure)
        # The failure that ends a run reaches a reader as the error, and not as a value.
        if self._stage.functions.op is None and not self._run.has_too_many_failures:
            self._deliver(Piece([position], [failure]))
        self._release([position])

    # Saving and delivering.

    def _resume(self) -> bool:
        """Deliver some results that need no work. Return whether more could follow at once."""
        stage_input = self._input
        if self._checkpoint and self._checkpoint.outdated and not self._said_outdated:
            self._said_outdated = True
            self._run.emit(Notice(self._checkpoint.why_outdated()))
        while stage_input.inherited:
            self._deliver_failure(*stage_input.inherited.popitem())
            self._run.emit(UnitsDone(1, weight=1))
        if not (self._checkpoint and stage_input.saved and self._room() > 0):
            return False
        piece, damaged = self._checkpoint.load_some(stage_input.saved)
        for position in damaged:
            stage_input.readmit(position)
        if damaged:
            self._run.emit(Notice(f"{len(damaged)} saved results are damaged, and will run again."))
        if piece.values:
            self._run.emit(UnitsDone(len(piece.values), resumed=True))
            self._deliver(piece)
            self._release(piece.positions)
        return True

    def _is_time_to_save(self) -> bool:
        waiting = sum(piece.nbytes for piece in self._arrived)
        return time.monotonic() >= self._next_save or waiting > MOST_RESULT_BYTES

    def _settle(self) -> None:
        arrived, self._arrived = self._arrived, []
        if self._checkpoint and arrived:
            start = time.monotonic()
            self._checkpoint.save(arrived)
            # Each save waits for the disk, so a slow disk gets fewer and larger ones.
            now = time.monotonic()
            self._next_save = now + min(100 * (now - start), _LONGEST_UNSAVED_SECONDS)
        for piece in arrived:
            weight = self._pending.cost_of(piece.positions) / self._pending.mean_cost
            self._run.emit(UnitsDone(len(piece.positions), weight))
            self._deliver(piece)
            self._release(piece.positions)

    def _release(self, positions: Sequence[int]) -> None:
        for holder in (self._source, self._inputs, self._checkpoint):
            if holder is not None:
                holder.release(positions)
        self._pending.forget(positions)

    def _wind_down(self) -> None:
        """Stop the running chunks, and save what they and others have finished."""
        self._input.abandon()
        self._settle()
        if not self._in_flight:
            return
        self._backend.stop()
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        try:
            while self._in_flight and time.monotonic() < deadline:
                self._absorb(self._run.wait())
                self._settle()
        finally:
            while self._in_flight:
                self._in_flight.popitem()[0].cancel()


def _replay(loaded: LoadedStage, item: Any, position: int, is_block: bool) -> Any:
    own = item.compute(scheduler="sync") if is_block else copy_of(item)
    return loaded.runner().call(own, position)
