"""One stage's way into the checkpoint: what is known of it before the work, and as it starts."""

from typing import Any

from shoal.pipeline.checkpoint.reads.declared import checked_inputs, fingerprint_of, settings_of
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.checkpoint.work import Work, functions_by_role, given_inputs
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.shared_result import SharedResult
from shoal.pipeline.driver.shared_values import SharedValueCache
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.units import Units
from shoal.pipeline.store.shared import StoredValue
from shoal.pipeline.worker.functions import Safeguards

_FUNCTIONS = "the functions"


class Resumption:
    """`returned` says that a `then` made the stage, so its inputs are as an earlier stage's."""

    def __init__(
        self, run: RunContext, stage: Stage, shared_values: SharedValueCache, *, returned: bool
    ) -> None:
        assert run.versions
        self._run, self._versions, self._stage = run, run.versions, stage
        self._shared_values, self._moment = shared_values, shared_values.moment
        self._given = {} if returned else given_inputs(stage)
        self._functions = list(functions_by_role(stage).values())
        self._work = Work.of_stage(stage, self._given, shared_values.fingerprint)
        self._is_first = not (returned or stage.upstream())
        #: What a `then` may yet change in place, such as a variable that the function uses.
        self._open = self._given | ({_FUNCTIONS: self._functions} if stage.upstream() else {})
        self._prints = {name: shared_values.fingerprint(x) for name, x in self._open.items()}
        self._versions.expect(self._work)

    def refuse_if_stale(self) -> None:
        """Refuse, before any of the run's work, what is already known to be stale."""
        if self._is_first:  # An earlier stage might yet write what a later one reads.
            self._take_reads()
            self._work.derive({}, dict)
        self._versions.refuse_if_stale(self._work)

    def begin(self, shared: dict[str, Any], source: Units) -> StageCheckpoint:
        """Open the stage's version, given the shared inputs as they are when it starts."""
        work, fingerprint = self._work, self._shared_values.fingerprint
        may_have_changed = self._moment != self._shared_values.moment
        if may_have_changed or not self._is_first:
            self._take_reads()
        made = {name: value for name, value in shared.items() if name not in self._open}
        if may_have_changed:
            made |= {n: x for n, x in self._open.items() if fingerprint(x) != self._prints[n]}
        prints = {
            name: value.fingerprint if isinstance(value, SharedResult) else fingerprint(value)
            for name, value in made.items()
        }
        work.follows_others = True
        work.derive(prints, lambda: {name: _whole(value) for name, value in made.items()})
        opened, elsewhere = self._versions.open(work), self._run.backend.elsewhere
        return StageCheckpoint(
            self._versions, work, opened, self._stage, source, elsewhere=elsewhere
        )

    def _take_reads(self) -> None:
        stage, work = self._stage, self._work
        of_run = fingerprint_of(checked_inputs(self._run.options.inputs))
        work.declared, work.reads_are_ready = fingerprint_of(stage.declared or {}), True
        for label, digest in of_run.items():  # One of the same name must not hide the stage's.
            is_taken = work.declared.get(label, digest) != digest
            work.declared[label + " of the run" * is_taken] = digest
        if Safeguards.of(stage.functions, stage.releases_gil).follows_driver:
            work.values = [self._functions, self._given]
            work.settings = settings_of(self._run.driver.settings, work.parts)


def _whole(value: Any) -> Any:
    value = value.value() if isinstance(value, SharedResult) else value
    return value.value() if isinstance(value, StoredValue) else value
