"""Deciding whether a stage's saved results still hold, before any of its work starts."""

import os
from contextlib import suppress
from typing import Any

from shoal.pipeline.checkpoint.reads.declared import checked_inputs, fingerprint_of, settings_of
from shoal.pipeline.checkpoint.reads.stage import StageReads
from shoal.pipeline.checkpoint.staleness import Claim
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.shared_values import SharedValueCache
from shoal.pipeline.environment.settings import Settings
from shoal.pipeline.plan.nodes import Node, Stage
from shoal.pipeline.tracing import states
from shoal.pipeline.worker.run_units import Safeguards


def given_inputs(stage: Stage) -> dict[str, Any]:
    """Return the shared inputs that the user gave, and no earlier stage makes."""
    return {name: value for name, value in stage.shared.items() if not isinstance(value, Node)}


class Resumption:
    """One stage's way into the checkpoint. Making it refuses what is already known to be stale.

    `returned` says that a `then` made the stage, so its inputs are as an earlier stage's.
    """

    def __init__(
        self,
        run: RunContext,
        stage: Stage,
        slot: str,
        shared_values: SharedValueCache,
        settings: Settings,
        *,
        returned: bool,
    ) -> None:
        assert run.checkpoint
        self._run, self._stage, self._shared_values = run, stage, shared_values
        self._settings = settings
        self._given = {} if returned else given_inputs(stage)
        self.claim = Claim.of_stage(
            run.checkpoint,
            slot,
            stage,
            self._given,
            run.options.stale,
            of_value=shared_values.fingerprint,
        )
        self._moment = shared_values.moment
        self._is_first = not (returned or stage.upstream())
        #: What a `then` may yet change in place, such as a variable that the function uses.
        self._open = (
            {"the functions": stage.functions._replace(op=None)} if stage.upstream() else {}
        )
        self._prints = {
            n: shared_values.fingerprint(x) for n, x in (self._given | self._open).items()
        }
        if self._is_first:  # An earlier stage might yet write what this one reads.
            self._check_reads()
        self.claim.refuse_if_stale()

    def begin(self, shared: dict[str, Any]) -> StageReads:
        """Make the slot this run's, given the shared inputs as they are when the stage starts."""
        claim, fingerprint = self.claim, self._shared_values.fingerprint
        is_checked = self._is_first and self._moment == self._shared_values.moment
        remade = not is_checked and self._check_reads()
        made = {
            name: value
            for name, value in (shared | self._open).items()
            if name not in self._prints or fingerprint(value) != self._prints[name]
        }
        was_stale = bool(claim.differences)
        claim.adopt(made, fingerprint, discard=remade)
        self._reads.begin(afresh=was_stale)
        return self._reads

    def _check_reads(self) -> bool:
        """Add what has changed to the claim. Return whether this run itself has changed a file."""
        stage, claim = self._stage, self.claim
        declared = checked_inputs(self._run.options.inputs) | (stage.declared or {})
        is_kernel = not Safeguards.of(stage.functions, stage.releases_gil).follows_driver
        values = [] if is_kernel else [stage.functions._replace(op=None), self._given]
        chosen = {} if is_kernel else settings_of(self._settings, claim.parts)
        self._reads = StageReads(claim, fingerprint_of(declared), values, chosen)
        changed = self._reads.changed()
        remade = [] if self._is_first else [x for x in changed if self._is_new(x)]
        named = [states.describe(key) for key in changed if key not in remade]
        found = [*self._reads.changed_inputs(), *named]
        claim.differences += [name for name in found if name not in claim.differences]
        return bool(remade)

    def _is_new(self, key: str) -> bool:
        kind, path = states.split(key)
        with suppress(OSError):
            return kind != states.VARIABLE and os.stat(path).st_mtime >= self._run.started
        return False
