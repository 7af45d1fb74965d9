"""What a stage does when something goes wrong: try again, find the unit to blame, or fail it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.context import Notices, RunContext
from shoal.pipeline.driver.pending import Chunk, Retries
from shoal.pipeline.driver.stage_failures import StageFailures
from shoal.pipeline.driver.stage_input import StageInput
from shoal.pipeline.driver.stage_output import StageOutput
from shoal.pipeline.errors import CrashError, Failure
from shoal.pipeline.monitor.events import WorkFound
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.stored_units import StoredPiece
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.worker.run_records import RecordFault
from shoal.pipeline.worker.verbs import DROPPED

# A unit fails when its result could not be read back so many times.
_MOST_LOSSES = 5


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

    def worker_lost(self, chunk: Chunk, excused: bool) -> None:
        positions, losses = chunk.positions, max(chunk.losses + (not excused), 1)
        if excused or not chunk.runs_alone:
            self.later.add(chunk._replace(losses=losses))
        else:
            error = CrashError("its Dask worker died each time, also when nothing else was running")
            self.narrow_down(positions, Fault(error, ""), losses=chunk.losses)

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
            self.later.add(Chunk(positions))  # Another unit's result may have spoilt its own.
        else:  # One of them may be to blame.
            problem = TypeError(f"its result cannot be read back: {error}")
            self.narrow_down(positions, Fault(problem, ""))

    def narrow_down(self, positions: Sequence[int], fault: Fault, losses: int = 0) -> None:
        """Find by halves which unit a fault belongs to."""
        if len(positions) == 1:
            self.failed(positions[0], fault)
        else:
            self.later.add(Chunk(positions[: len(positions) // 2], losses))
            self.later.add(Chunk(positions[len(positions) // 2 :], losses))

    def failed(self, position: int, fault: Fault) -> None:
        stage = self.stage
        if stage.internal and stage.functions.steps[0].verb != "key":
            self.run.end_with(self.failures.error_of_internal(position, fault))
        elif stage.functions.takes_records and position not in self._checked:
            self._checked.add(position)
            self.later.add(Chunk([position], checks_results=True))
        elif (delay := self.failures.delay_before_retry(position)) is not None:
            self.later.add(Chunk([position]), delay)
        else:
            failure = self.failures.failure_at(position, fault)
            self.run.record(failure, self.running(), self.number, is_dropped=stage.may_fail)
            self.deliver_failure(position, failure, fault.step[0] if fault.step else stage.name)

    def record_failed(self, position: int, record: RecordFault) -> None:
        if self.checkpoint:
            self.checkpoint.hear_of_failed_record(position)
        if failure := self.failures.add_record(position, record):
            self.run.emit(WorkFound(1))  # It is counted beside its partition.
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
