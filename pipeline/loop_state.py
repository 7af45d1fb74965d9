"""`LoopState`: what a loop of jobs has reached."""

import os
from collections.abc import Mapping
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.checkpoint import loop_states
from shoal.pipeline.errors import describe
from shoal.pipeline.job import Job
from shoal.pipeline.plan.nodes import StateAccess


class LoopState:
    """Named values that a loop of `then` functions goes on from. A checkpoint holds the latest.

    Parameters
    ----------
    name
        What the checkpoint knows the loop by.
    inputs
        By name, all that decides the values. If one differs in a later run, the state is stale.

    Examples
    --------
    With a checkpoint, this loop goes on from the last round that it saved.

    >>> import shoal
    >>> state = LoopState("doubling")
    >>> def go_on(saved):
    ...     done, values = saved.get("done", 0), saved.get("values", [1, 2])
    ...     if done == 3:
    ...         return values
    ...     step = shoal.map(lambda x: 2 * x, values).unsaved()
    ...     return step.then(lambda new: save(done + 1, new))
    >>> def save(done, values):
    ...     reached = {"done": done, "values": values}
    ...     return state.save(**reached).then(lambda _: go_on(reached))
    >>> state.load().then(go_on).compute(scheduler="sync")
    [8, 16]
    """

    def __init__(self, name: str, inputs: Mapping[str, Any] | None = None) -> None:
        if not isinstance(inputs, Mapping | None):
            raise InputError(f"inputs must be a dict of values by name, not {describe(inputs)}.")
        self._name, self._fingerprint = str(name), loop_states.fingerprint_of(inputs or {})

    def load(self) -> Job:
        """Return a job that gives the saved values as a dict, which is empty if there are none."""
        return self._job(dict, None)

    def save(self, **values: Any) -> Job:
        """Return a job that replaces these values in the run's checkpoint, all of them or none."""
        return self._job(type(None), values)

    def discard(self, checkpoint: str | os.PathLike[str]) -> None:
        """Remove the state from a checkpoint that no run is using, whatever its inputs were."""
        loop_states.discard(checkpoint, self._name)

    def _job(self, fn: Any, values: dict[str, Any] | None) -> Job:
        name, fingerprint = self._name, self._fingerprint
        return Job(StateAccess(name=name, fn=fn, inputs=(), fingerprint=fingerprint, values=values))
