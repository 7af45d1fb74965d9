"""Loading or saving a loop's state, which the run loop does itself, as the index's one writer."""

from typing import Any

from shoal.pipeline.checkpoint import loop_states
from shoal.pipeline.checkpoint.work import Work
from shoal.pipeline.driver.context import RunContext, Running
from shoal.pipeline.monitor.events import Notice, PlannedStage
from shoal.pipeline.plan.nodes import StateAccess
from shoal.pipeline.store.segments import Damaged


class StateRun(Running):
    def __init__(self, run: RunContext, node: StateAccess, planned: PlannedStage) -> None:
        self._run, self._node, self.planned = run, node, planned

    @property
    def is_done(self) -> bool:
        return True

    def finish(self) -> Any:
        run, node = self._run, self._node
        assert run.versions
        work = Work(node.name, node.fingerprint)
        if node.values is not None:
            return loop_states.save(run.versions, work, node.values)
        try:
            return loop_states.load(run.versions, work, run.options.stale)
        except Damaged as error:
            run.emit(Notice(f"The state of {node.name!r} is damaged ({error}). It starts over."))
            return {}
