"""The stage that puts another's results together, for later stages to share."""

from typing import Any

from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.shared_result import SharedResult
from shoal.pipeline.driver.stage import StageRun
from shoal.pipeline.driver.stage_output import Readers
from shoal.pipeline.driver.start_stage import StageStart
from shoal.pipeline.plan.nodes import Gathered
from shoal.pipeline.plan.stored_units import StoredPiece, WholeResult
from shoal.pipeline.store.segments import Damaged


class GatherRun(StageRun):
    """Its one unit is all the results. There is no task if they are together already."""

    def __init__(self, run: RunContext, start: StageStart, node: Gathered) -> None:
        assert isinstance(start.source, WholeResult)
        self._node, self._whole, self._result = node, start.source, SharedResult()
        self._has_looked = False
        super().__init__(run, start, Readers([self._result.column]))

    def advance(self) -> bool:
        if not self._has_looked and self._whole.is_complete():
            try:
                self._look()
                self._has_looked = True
            except Damaged as error:
                self._input.lose(range(1), error)
                return True
        return self._has_looked and super().advance()

    def _look(self) -> None:
        whole, source = self._whole, self._node.source
        self._result.take_digests(self._run, whole, self._node)
        if all(piece.is_here for piece in set(whole.columns[0].pieces.values())):
            value = self.stage.functions.steps[0].fn(whole.item(0))
            self._skip_task(StoredPiece(range(1), [value], range(1), 0), None)
        elif source.gives == "items" and not source.has_gaps and (found := whole.as_one_list()):
            piece, lease = found
            self._skip_task(StoredPiece(range(1), piece.content, range(1), piece.nbytes), lease)

    def _skip_task(self, piece: StoredPiece, lease: Any) -> None:
        list(self._whole.arrivals())
        self._input.admitted = 1
        self._hand_on(self._output.opened(piece)._replace(lease=lease), resumed=True)

    def finish(self) -> Any:
        super().finish()
        return self._result
