"""Letting a stage's units in: from its input, past the checkpoint, to those that are pending."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future

from shoal._errors import InputError
from shoal.pipeline.checkpoint.saved_units import Found
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.pending import PendingUnits
from shoal.pipeline.errors import Failure
from shoal.pipeline.monitor.events import StageCounted
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.stored_units import Column, StoredPiece, StoredUnits
from shoal.pipeline.plan.units import StreamedItems, Units
from shoal.pipeline.store.segments import Damaged

#: How many units are put in cost order together.
LOOK_AHEAD = 1 << 16
_CHECKED_AT_ONCE = 1 << 14
_DRAW_SECONDS = 0.02
_MOST_AHEAD = 64


class StageInput:
    def __init__(
        self,
        run: RunContext,
        stage: Stage,
        number: int,
        source: Units,
        checkpoint: StageCheckpoint | None,
    ) -> None:
        self._run, self._stage, self._number = run, stage, number
        self._source, self._checkpoint = source, checkpoint
        self.pending = PendingUnits(joins_runs=isinstance(source, StoredUnits))
        #: Results that the checkpoint holds, and how many.
        self._saved: deque[Found] = deque()
        self.saved_count = 0
        #: Units that are an earlier stage's failures, by position.
        self.inherited: dict[int, Failure] = {}
        self.admitted, self._counted = 0, -1
        self._draw: Future[None] | None = None
        self._arrived: deque[Sequence[int]] = deque()
        self._saved_in_a_row = 0
        self.endless = False
        if isinstance(source, QueuedItems):
            source.begin(run.wake, run.backend.maps if run.backend.isolates else None)
        self._count()

    @property
    def exhausted(self) -> bool:
        return self.admitted == self._source.length

    @property
    def drawing(self) -> bool:
        return self._draw is not None

    @property
    def started(self) -> int:
        return self.admitted - self.pending.count - self.saved_count

    def unseen(self) -> float:
        """Return how many units are still to be admitted."""
        return math.inf if self.endless else max(0, self._counted - self.admitted)

    def earliest(self) -> float:
        """Return the first position that this stage could get on with."""
        is_own = not (self.exhausted or isinstance(self._source, StoredUnits))
        saved = (found.positions[0] for found in self._saved)
        return min(self.pending.earliest(), self.admitted if is_own else math.inf, *saved)

    def put_earliest_first(self) -> None:
        self.pending.put_earliest_first()
        self._saved = deque(sorted(self._saved, key=lambda found: found.positions[0]))

    def next_saved(self) -> Found:
        found = self._saved.popleft()
        self.saved_count -= len(found.positions)
        return found

    def admit(self, wanted: int) -> bool:
        """Try to have `wanted` units waiting. Return whether there is more to do at once."""
        source, waiting = self._source, self.pending.count + self.saved_count
        if isinstance(source, StreamedItems):
            self._admit_stream(source, wanted - waiting)
            return False
        if isinstance(source, QueuedItems):
            return self._admit_queued(source, wanted - waiting)
        if isinstance(source, StoredUnits):
            return self._admit_stored(source, max(wanted, _CHECKED_AT_ONCE) - waiting)
        remaining = int(self.unseen())
        if self._stage.cost is not None:
            step = LOOK_AHEAD
        else:
            step = _CHECKED_AT_ONCE if self._checkpoint or self._may_inherit else remaining
        if remaining and waiting < max(wanted, step // 2):
            self._sort(range(self.admitted, self.admitted + min(step, remaining)))
            return not self.exhausted
        return False

    def lose(self, positions: Sequence[int], error: Damaged) -> set[int]:
        """Have earlier stages make again what cannot be read. Return the units that must wait."""
        if not isinstance(self._source, StoredUnits):
            return set()
        if self._checkpoint:
            self._checkpoint.lose(error)
        lost, pieces = self._source.damaged(positions, error.checksums)
        for column, piece, own in pieces:
            ask_again(column, piece, own, error)
        return lost

    def abandon(self) -> None:
        if self._draw:
            self._draw.cancel()

    @property
    def _may_inherit(self) -> bool:
        stage = self._stage
        return bool(self._run.failures and stage.producers) and (
            stage.streams or not stage.batching
        )

    def _count(self) -> None:
        source = self._source
        length, expected = source.length, source.expected
        total = max(expected or 0, self.admitted) if length is None else length
        endless = length is None and expected is None
        if total != self._counted or endless != self.endless:
            may_grow = isinstance(source, QueuedItems)
            self._run.emit(StageCounted(self._number, None if endless else total, may_grow))
            self._counted, self.endless = total, endless

    def _admit_stream(self, stream: StreamedItems, lacking: int) -> None:
        if self._draw and self._draw.done():
            self._draw.result()
            self._draw = None
        ended = stream.length is not None  # Read first: `drawn` is final only after the end.
        new = range(self.admitted, stream.drawn)
        self._sort(new)
        self._count()
        if not ended and self._draw is None and lacking > len(new) and not stream.must_wait:
            self._draw = self._run.caller_queue.submit(
                stream.draw, lacking - len(new), _DRAW_SECONDS
            )
            self._draw.add_done_callback(self._run.wake)

    def _admit_queued(self, source: QueuedItems, lacking: int) -> bool:
        """Take few, since those that are left can be withdrawn, but more while all are saved."""
        source.draw(max(lacking, min(self._saved_in_a_row, _MOST_AHEAD)))
        new, saved = range(self.admitted, source.drawn), self.saved_count
        self._sort(new)
        self._count()
        are_saved = bool(new) and self.saved_count - saved == len(new)
        self._saved_in_a_row = are_saved * (self._saved_in_a_row + len(new))
        return are_saved

    def _admit_stored(self, source: StoredUnits, lacking: int) -> bool:
        self._arrived.extend(source.arrivals())
        is_lacking = bool(self._arrived) and lacking > 0
        while self._arrived and lacking > 0:
            lacking -= len(new := self._arrived.popleft())
            try:
                self._sort(new)
            except Damaged as error:  # The driver had to open some, to price them or to know them.
                lost = self.lose(new, error)
                self._arrived.appendleft([position for position in new if position not in lost])
        self._count()
        return is_lacking and bool(self._arrived)

    def _sort(self, new: Sequence[int]) -> None:
        """Decide for each new unit whether it must run."""
        if not new:
            return
        inherited = self._source.failures(new) if self._may_inherit else {}
        fresh = [position for position in new if position not in inherited] if inherited else new
        saved, fresh = self._checkpoint.find(fresh) if self._checkpoint else ([], fresh)
        self.pending.admit(fresh, self._source.costs(self._stage, fresh))
        self.inherited |= inherited
        self._saved += saved
        self.saved_count += sum(len(found.positions) for found in saved)
        self.admitted += len(new)


def ask_again(column: Column, piece: StoredPiece, positions: Sequence[int], error: Damaged) -> None:
    if piece.origin is None:
        raise lost_for_good(error)
    column.release(positions)
    if lost := column.kept.renew(column, piece, positions) if column.kept else positions:
        piece.origin.stage.make_again(piece, lost, error, column)


def lost_for_good(error: Damaged) -> InputError:
    return InputError(
        f"Some results between two stages are lost ({error}), and the items that they were "
        "made from were too large to keep. Run the job again."
    )
