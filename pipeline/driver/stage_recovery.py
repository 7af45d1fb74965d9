"""What a stage does when something goes wrong: try again, find the unit to blame, or fail it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.utils import format_bytes

from shoal.cluster.allocation import Cause
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.context import Notices, RunContext
from shoal.pipeline.driver.pending import Chunk, Retries
from shoal.pipeline.driver.stage_failures import StageFailures
from shoal.pipeline.driver.stage_input import StageInput
from shoal.pipeline.driver.stage_output import StageOutput
from shoal.pipeline.errors import CrashError, Failure
from shoal.pipeline.monitor.events import WorkAdded
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.stored_units import StoredPiece
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.worker.parts import Outcome
from shoal.pipeline.worker.run_records import RecordFault
from shoal.pipeline.worker.verbs import DROPPED

# A unit fails when its result could not be read back so many times.
_MOST_LOSSES = 5
# Where a queue ends jobs for their memory and does not say so, its excuses must run out.
_MOST_UNEXPLAINED = 8
_PIECES_AFTER_A_LOSS = 16


@dataclass
class Recovery:
    run: RunContext
    #: Weak, so that a stage's shared inputs go as it ends, and not at the next garbage collection.
    running: Callable[[], Any]
    number: int
    stage: Stage
    input: StageInput
    output: StageOutput
    failures: StageFailures
    checkpoint: StageCheckpoint | None
    notices: Notices
    #: Lets go of the inputs of units that are done with.
    release: Callable[[Sequence[int]], None]
    #: The chunks that are to be tried again.
    later: Retries = field(default_factory=Retries)
    _losses: Counter[int] = field(default_factory=Counter)
    _checked: set[int] = field(default_factory=set)
    #: By position, what the units that last ran in larger jobs had there.
    _memory: dict[int, int] = field(default_factory=dict)

    def hear_of_start(self, chunk: Chunk) -> None:
        if chunk.memory or self._memory:
            self._memory |= dict.fromkeys(chunk.positions, chunk.memory)

    def worker_lost(self, chunk: Chunk, cause: Cause) -> None:
        if cause == Cause.UNEXPLAINED and chunk.unexplained < _MOST_UNEXPLAINED:
            chunk, cause = chunk._replace(unexplained=chunk.unexplained + 1), Cause.IMPOSED
        is_excused, lacks_memory = cause == Cause.IMPOSED, cause == Cause.OUT_OF_MEMORY
        if lacks_memory and self.move_to_larger_job(chunk.positions):
            return
        if is_excused or not chunk.runs_alone:
            self.later.add(chunk._replace(losses=max(chunk.losses + (not is_excused), 1), after=""))
            return
        what = "its job ran out of memory" if lacks_memory else "its Dask worker died"
        kind = MemoryError if lacks_memory else CrashError
        error = kind(f"{what} each time, also when nothing else was running")
        self.narrow_down(chunk.positions, Fault(error, ""), losses=chunk.losses)

    def take_back(self, chunk: Chunk, offsets: range, outcome: Outcome) -> None:
        """Queue some units again that a chunk did not finish, though nothing failed."""
        runs = [offsets]
        if outcome.cut_off and (cut := outcome.cut_off[0]) in offsets:
            alone = chunk.positions[cut : cut + 1]
            self.later.add(self._again(alone, needs=2 * outcome.cut_off[1]))
            runs = [range(cut + 1, offsets.stop), range(offsets.start, cut)]
        for positions in (chunk.positions[run.start : run.stop] for run in runs if run):
            if outcome.revoked and not outcome.kept_state:
                self.later.add(chunk._replace(positions=positions, after=outcome.worker))
            elif chunk.memory:
                self.later.add(self._again(positions))
            else:
                self.input.pending.hand_back(positions)

    def move_to_larger_job(self, positions: Sequence[int], held: int = 0) -> bool:
        """Try units that lack memory with more. Return False if there is no more."""
        memory = self.run.slots.more_memory(self.stage, self._memory.get(positions[0], 0), held)
        if memory:
            text = (
                f"{self.stage.name}: what ran out of memory is tried with {format_bytes(memory)}."
            )
            self.notices.say_once(text, text)
            self.later.add(Chunk(positions, memory=memory))
        return bool(memory)

    def _again(self, positions: Sequence[int], **more: Any) -> Chunk:
        return Chunk(positions, memory=self._memory.get(positions[0], 0), **more)

    def inputs_lost(self, positions: Sequence[int], error: Damaged) -> None:
        """Some of a chunk's inputs could not be read. Its other units go back in the queue."""
        lost = self.input.lose(positions, error)
        self.input.admitted -= len(lost)
        if rest := [position for position in positions if position not in lost]:
            self.input.pending.hand_back(rest)

    def run_again(self, piece: StoredPiece, positions: Sequence[int], error: Damaged) -> None:
        """Make results again that cannot be read."""
        text = f"Some results of {self.stage.name!r} will be made again: {error}."
        self.notices.say_once("damage", text)
        if self.checkpoint:
            self.checkpoint.run_again(piece, positions)
        self._losses.update(positions)
        losses, pending = self._losses[positions[0]], self.input.pending
        if self.stage.cost is not None:  # To price them would take inputs that may be gone too.
            pending.price(positions, [pending.mean_cost] * len(positions))
        if losses == 1:
            pending.hand_back(positions)  # In front, since their reader is waiting.
        elif len(positions) == 1 and (losses < _MOST_LOSSES or len(piece.positions) > 1):
            self.later.add(self._again(positions))  # Another unit's result may have spoilt its own.
        else:  # One of them may be to blame.
            problem = TypeError(f"its result cannot be read back: {error}")
            self.narrow_down(positions, Fault(problem, ""))

    def narrow_down(self, positions: Sequence[int], fault: Fault, losses: int = 0) -> None:
        """Find which unit a fault belongs to: by halves, or faster if each try costs a worker."""
        if len(positions) == 1:
            self.failed(positions[0], fault)
            return
        size = math.ceil(len(positions) / (_PIECES_AFTER_A_LOSS if losses else 2))
        for start in range(0, len(positions), size):
            self.later.add(self._again(positions[start : start + size], losses=losses))

    def failed(self, position: int, fault: Fault) -> None:
        stage = self.stage
        if fault.lacks_memory and self.move_to_larger_job([position], fault.held):
            return
        if stage.internal and stage.functions.steps[0].verb != "key":
            self.run.end_with(self.failures.error_of_internal(position, fault))
        elif stage.functions.takes_records and position not in self._checked:
            self._checked.add(position)
            self.later.add(self._again([position], checks_results=True))
        elif (delay := self.failures.delay_before_retry(position)) is not None:
            self.later.add(self._again([position]), delay)
        else:
            failure = self.failures.failure_at(position, fault)
            self.run.record(failure, self.running(), self.number, is_dropped=stage.may_fail)
            self.deliver_failure(position, failure, fault.step[0] if fault.step else stage.name)

    def record_failed(self, position: int, record: RecordFault) -> None:
        if self.checkpoint:
            self.checkpoint.hear_of_failed_record(position)
        if failure := self.failures.add_record(position, record):
            self.run.emit(WorkAdded(self.number, 1))  # It is counted beside its partition.
            self.run.record(failure, self.running(), self.number, is_dropped=self.stage.may_fail)

    def deliver_failure(self, position: int, failure: Failure, name: str) -> None:
        self.failures.add(failure, name)
        positions = range(position, position + 1)
        # The failure that ends a run reaches a reader as the error, and not as a value.
        if not (self.stage.functions.combines or self.run.has_too_many_failures):
            value = DROPPED if self.stage.drops_failures else failure
            self.output.deliver(self.output.opened(StoredPiece(positions, [value], range(1), 0)))
        if self.checkpoint:
            self.checkpoint.forget(position)
        self.release(positions)
