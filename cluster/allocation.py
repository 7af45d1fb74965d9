"""What a worker of ours has been granted: its cores and GPUs, and how long it has left."""

import math
import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from shoal.cluster.resources import Resources, visible_gpus


class Cause(StrEnum):
    """Why a job stopped running."""

    #: For a reason that lies outside it: a cancellation, its walltime, preemption.
    IMPOSED = "imposed"
    OUT_OF_MEMORY = "out of memory"
    #: It exited or crashed by itself, or went down with its node.
    OWN = "own"
    #: It was told to end and the queue does not say why, or another run may have ended it.
    UNEXPLAINED = "unexplained"


class TimeLeft(NamedTuple):
    """How long a worker can still work, in seconds."""

    seconds: float = math.inf
    #: How long it still counts as new. No other job could offer an item much more than a new one.
    new_for: float = 0.0

    def allows(self, needed: float) -> bool:
        return self.new_for > 0 or self.seconds > needed

    def after(self, passed: float) -> "TimeLeft":
        return TimeLeft(self.seconds - passed, self.new_for - passed)


@dataclass
class Allocation:
    #: None in a worker that is not ours.
    resources: Resources | None = None
    #: The seconds that the worker had for work when it joined.
    length: float = math.inf
    began: float = field(default_factory=time.monotonic)
    #: Whether a batch system runs the worker, and so may end its children first.
    in_job: bool = False
    #: Whether the batch system has said that the job must end now.
    revoked: bool = False

    def resources_of(self, worker: Any) -> Resources:
        """Return what the Dask worker in this process has."""
        own = self.resources or Resources.declared(
            worker.state.nthreads, worker.state.total_resources
        )
        if own.gpu_ids and not self.resources and (visible := visible_gpus()):
            own = own._replace(gpu_ids=visible[: len(own.gpu_ids)])
        # Dask's limit is rounded, so a job would have no room for an item that needs it all.
        return (
            own if self.in_job else own._replace(memory=worker.memory_manager.memory_limit or None)
        )

    def time_left(self) -> TimeLeft:
        if self.revoked:
            return TimeLeft(0.0)
        if self.length == math.inf:
            return TimeLeft()
        new_for = min(max(self.length / 20, 10), self.length / 4)
        return TimeLeft(self.length, new_for).after(time.monotonic() - self.began)

    @property
    def over(self) -> bool:
        return self.revoked or time.monotonic() - self.began >= self.length

    def was_revoked_just_now(self) -> bool:
        """Tell whether a failure may be the job's end, whose signal can reach an item first."""
        if self.in_job and not self.revoked:
            time.sleep(0.05)
        return self.revoked


#: This process's. Our workers fill it in as they start.
allocation = Allocation()
