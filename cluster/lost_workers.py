"""What the scheduler knows of who may be to blame for a worker's end."""

from collections.abc import Collection
from typing import Any

from distributed.collections import LRU

from shoal.cluster.allocation import Cause

_REMEMBERED = 1000


class LostWorkers:
    def __init__(self) -> None:
        #: By address, the keys that each was running, and those whose results it held.
        self._keys: Any = LRU(_REMEMBERED)
        #: The run whose suspect is being tried. Two at once would each be blamed for the other.
        self._trying: str | None = None

    def hear(self, event: dict[str, Any]) -> None:
        self._keys[event["worker"]] = event["processing-tasks"], event["lost-computed-tasks"]

    def as_for(self, key: Any, worker: str, cause: Cause, other_runs: Collection[str]) -> Cause:
        """Return the cause of a worker's end as far as one task must answer for it.

        A chunk's key has its run's id in it.
        """
        running, held = self._keys.get(worker) or ([key], ())
        if key not in running and key not in held:
            return Cause.IMPOSED
        is_shared = any(run in str(other) for other in running for run in other_runs)
        return Cause.UNEXPLAINED if is_shared and cause == Cause.OWN else cause

    def take_turn(self, run: str, runs: Collection[str]) -> bool:
        if self._trying not in runs:
            self._trying = run
        return self._trying == run

    def end_turn(self, run: str) -> None:
        if self._trying == run:
            self._trying = None
