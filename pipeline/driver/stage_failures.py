"""A stage's units that have failed: whether each is tried again, and how they are reported."""

from collections import Counter
from functools import partial
from typing import Any

from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.stage_dispatch import ChunkStarter
from shoal.pipeline.errors import Failure, failure_of, item_error, retry_delay
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.run_units import StepFailed
from shoal.pipeline.worker.task import LoadedStage


class StageFailures:
    def __init__(self, run: RunContext, stage: Stage, source: Units, starter: ChunkStarter) -> None:
        self._run, self._stage, self._source, self._starter = run, stage, source, starter
        self._attempts: Counter[int] = Counter()
        #: Each with the name of the map that it is a failure of.
        self._names: dict[Failure, str] = {}

    def delay_before_retry(self, position: int) -> float | None:
        """Count a failed attempt. None says that it was the last."""
        options = self._run.options
        self._attempts[position] += 1
        if self._attempts[position] > options.retries:
            return None
        return retry_delay(options.first_delay, self._attempts[position])

    def failure_at(self, position: int, fault: Fault) -> Failure:
        try:
            item = self._source.item(position)
        except Damaged:
            item = f"the stored result {position:,}"
        is_block = self._starter.inputs.are_blocks
        replay = partial(_replay, self._starter.loaded, item, position, is_block)
        return failure_of(position, item, fault, self._attempts.pop(position, 1), replay)

    def add(self, failure: Failure, name: str) -> None:
        self._names[failure] = name

    def error(self, lead: str) -> BaseException:
        return self._error(self._names, lead)

    def setup_error(self, position: int, fault: Fault) -> BaseException:
        names = {self.failure_at(position, fault): self._stage.name}
        return self._error(names, "A process could not load or set up the job. ")

    def raise_if_incomplete(self) -> None:
        """Refuse to make a whole result of what is not all there."""
        if self._source.error:
            raise self._source.error
        if self._names and not self._stage.gives_list:
            saved = " The rest is saved." if self._run.versions else ""
            lead = f"The result has no place for failures, and there were {len(self._names)}."
            raise self.error(f"{lead}{saved} ")

    def _error(self, names: dict[Failure, str], lead: str) -> BaseException:
        failures = sorted(names, key=lambda failure: failure.index)
        where = f"{self._stage.unit.capitalize()} {failures[0].index} of {names[failures[0]]!r}"
        return item_error(where, failures, lead)


def _replay(loaded: LoadedStage, item: Any, position: int, is_block: bool) -> Any:
    own = item.compute(scheduler="sync") if is_block else copy_of(item)
    try:
        return loaded.runner().call(own, position)
    except StepFailed as failed:
        error = failed.__cause__ or failed
    raise error
