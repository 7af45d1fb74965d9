"""Opening a stage's results on the driver as they come, and holding none of them."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from shoal.pipeline.driver.context import RunContext, Running
from shoal.pipeline.driver.stage_input import ask_again
from shoal.pipeline.errors import Failure, item_error, place_of
from shoal.pipeline.monitor.events import PlannedStage, StageCounted, UnitsDone
from shoal.pipeline.plan.nodes import Each
from shoal.pipeline.plan.results import taken, whole_of
from shoal.pipeline.plan.stored_units import Column, StoredPiece
from shoal.pipeline.store.items import picked
from shoal.pipeline.store.segments import Damaged

# The loop has chunks to let in meanwhile.
_SECONDS_AT_A_TIME = 0.01


class EachRun(Running):
    def __init__(self, run: RunContext, node: Each, planned: PlannedStage, column: Column) -> None:
        self._run, self._node, self.planned, self._column = run, node, planned, column
        self._waiting: deque[tuple[StoredPiece, Sequence[int]]] = deque()
        self._results: dict[int, Any] = {}

    def advance(self) -> bool:
        column, began, before = self._column, time.monotonic(), len(self._results)
        for positions in column.arrivals():
            self._waiting += column.runs(positions)
        while self._waiting and time.monotonic() < began + _SECONDS_AT_A_TIME:
            self._take(*self._waiting.popleft())
        if count := len(self._results) - before:
            number, seconds = self.planned.number, time.monotonic() - began
            self._run.emit(StageCounted(number, column.length or column.expected))
            self._run.emit(UnitsDone(number, count, count, seconds=seconds))
        return bool(self._waiting)

    def _take(self, piece: StoredPiece, positions: Sequence[int]) -> None:
        try:
            content = piece.content
            values = content if isinstance(content, list) else self._run.stores.load(content)
        except Damaged as error:
            ask_again(self._column, piece, positions, error)
            return
        for position, value in zip(
            positions, picked(values, piece.offsets_of(positions)), strict=True
        ):
            is_failure = isinstance(value, Failure)
            self._results[position] = value if is_failure else taken(self._node, value)
        self._column.release(positions)

    @property
    def is_done(self) -> bool:
        return len(self._results) == self._column.length

    def finish(self) -> Any:
        results = [self._results[position] for position in range(len(self._results))]
        if self._node.fn and (failures := [x for x in results if isinstance(x, Failure)]):
            lead = "then_each has no place for failures. drop_failures() leaves them out. "
            raise item_error(place_of(failures[0]), failures, lead) from failures[0].error
        return whole_of(self._node, results, self._column.dim)
