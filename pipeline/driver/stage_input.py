"""Letting a stage's units in: from its input, past the checkpoint, to those that are pending."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future

from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.pending import PendingUnits
from shoal.pipeline.errors import Failure
from shoal.pipeline.monitor.events import WorkFound
from shoal.pipeline.plan.nodes import Node, Stage
from shoal.pipeline.plan.units import StreamedItems, Units

#: How many units are put in cost order together.
LOOK_AHEAD = 1 << 16
_CHECKED_AT_ONCE = 1 << 12
_DRAW_SECONDS = 0.02


def expected_units(source: Units) -> int:
    return (source.expected if isinstance(source, StreamedItems) else source.length) or 0


class StageInput:
    def __init__(
        self, run: RunContext, stage: Stage, source: Units, checkpoint: StageCheckpoint | None
    ) -> None:
        self._run, self._stage = run, stage
        self._source, self._checkpoint = source, checkpoint
        self.pending = PendingUnits()
        #: Positions whose results the checkpoint holds.
        self.saved: deque[int] = deque()
        #: Items that are an earlier stage's failures, by position.
        self.inherited: dict[int, Failure] = {}
        self.admitted = 0
        self._counted = expected_units(source)
        self._draw: Future[None] | None = None
        from_a_job = any(isinstance(value, Node) for value in stage.inputs)
        self._may_inherit = from_a_job and bool(run.failures) and stage.batching is None
        self.endless = isinstance(source, StreamedItems) and source.expected is None
        run.emit(WorkFound(0, open_ended=self.endless))

    @property
    def exhausted(self) -> bool:
        return self.admitted == self._source.length

    @property
    def drawing(self) -> bool:
        return self._draw is not None

    def unseen(self) -> float:
        """Return how many units are still to be admitted."""
        if self._source.length is not None:
            return self._source.length - self.admitted
        return float("inf") if self.endless else max(0, self._counted - self.admitted)

    def admit(self, wanted: int) -> bool:
        """Try to have `wanted` units waiting. Return whether there is more to do at once."""
        source, waiting = self._source, self.pending.count + len(self.saved)
        if isinstance(source, StreamedItems):
            self._admit_stream(source, wanted - waiting)
            return False
        remaining = int(self.unseen())
        if self._stage.cost is not None:
            step = LOOK_AHEAD
        else:
            step = _CHECKED_AT_ONCE if self._checkpoint or self._may_inherit else remaining
        if remaining and waiting < max(wanted, step // 2):
            self._sort(range(self.admitted, self.admitted + min(step, remaining)))
            return not self.exhausted
        return False

    def _admit_stream(self, stream: StreamedItems, lacking: int) -> None:
        if self._draw and self._draw.done():
            self._draw.result()
            self._draw = None
        ended = stream.length is not None  # Read first: `drawn` is final only after the end.
        new = range(self.admitted, stream.drawn)
        self._sort(new)
        found = self.admitted - self._counted
        if found > 0 or (ended and (found or self.endless)):
            self._counted, self.endless = self.admitted, self.endless and not ended
            self._run.emit(WorkFound(found, open_ended=self.endless))
        if not ended and self._draw is None and lacking > len(new) and not stream.must_wait:
            self._draw = self._run.caller_queue.submit(
                stream.draw, lacking - len(new), _DRAW_SECONDS
            )
            self._draw.add_done_callback(self._run.wake)

    def _sort(self, new: range) -> None:
        """Decide for each new unit whether it must run."""
        if not new:
            return
        self.admitted = new.stop
        fresh: Sequence[int] = new
        if self._may_inherit:
            for position, item in zip(new, self._source.items(new), strict=True):
                for argument in item if self._stage.functions.spread else [item]:
                    if isinstance(argument, Failure):
                        self.inherited[position] = argument
            fresh = [position for position in new if position not in self.inherited]
        if self._checkpoint:
            saved = self._checkpoint.find(fresh)
            self.saved.extend(position for position in fresh if position in saved)
            fresh = [position for position in fresh if position not in saved] if saved else fresh
        self.pending.admit(fresh, self._source.costs(self._stage, fresh))

    def readmit(self, position: int) -> None:
        """Run a unit after all, because its saved result is damaged."""
        self.pending.admit([position], self._source.costs(self._stage, [position]))

    def abandon(self) -> None:
        if self._draw:
            self._draw.cancel()
