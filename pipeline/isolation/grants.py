"""Sharing out this process's cores, GPUs and memory among the chunks that ask for some.

The run loop lets in no more than fit. This also holds under `dask.compute`, and between runs.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from shoal.cluster.machine import ONE_THREAD
from shoal.cluster.resources import Amounts, Demand, Resources

THREAD_VARIABLES = (*ONE_THREAD, "NUMBA_NUM_THREADS")

_LOOK_SECONDS = 0.05


class ChildRules(NamedTuple):
    """What a run asks of its child processes. It borrows none that was started for other rules."""

    #: Variables that size native thread pools, with their values in place of the number of cores.
    threads: tuple[tuple[str, str], ...] = ()
    idle_seconds: float = 300
    #: Stands for the function that prepares them, whose work other runs must not find.
    initializer: str = ""


class Grant(NamedTuple):
    """What a child process is started with. Libraries read it as they load."""

    cores: int = 1
    #: None leaves the GPUs as they are.
    gpu_ids: tuple[str, ...] | None = None
    rules: ChildRules = ChildRules()

    def variables(self) -> dict[str, str]:
        variables = dict.fromkeys(
            THREAD_VARIABLES if self.cores > 1 else ONE_THREAD, str(self.cores)
        )
        variables.update(self.rules.threads)
        if self.gpu_ids is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpu_ids)
        return variables


@dataclass(eq=False)
class _Claim:
    amounts: Amounts
    thread: int
    gpu_ids: tuple[str, ...] = ()


class Grants:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        #: Those that run and those that wait, as they came, so that small ones pass no large one.
        self._claims: list[_Claim] = []

    @contextmanager
    def holding(
        self, demand: Demand, resources: Resources, should_stop: Callable[[], bool]
    ) -> Iterator[Grant | None]:
        """Wait for room. None says that `should_stop` came first."""
        grant = Grant(demand.cores or resources.cores_per_item, () if demand.gpus == 0 else None)
        resources = resources.found() if demand.reserves else resources
        claim = _Claim(resources.taken_by(demand), threading.get_ident())
        # A run inside an item lives on that item's share.
        if not any(claim.amounts) or any(x.thread == claim.thread for x in self._claims.copy()):
            yield grant
            return
        try:
            is_granted = self._wait(claim, resources, should_stop)
            yield grant._replace(gpu_ids=claim.gpu_ids or grant.gpu_ids) if is_granted else None
        finally:
            with self._changed:
                self._claims = [other for other in self._claims if other is not claim]
                self._changed.notify_all()

    def _wait(self, claim: _Claim, resources: Resources, should_stop: Callable[[], bool]) -> bool:
        with self._changed:
            self._claims.append(claim)
            while not self._take(claim, resources):
                if should_stop():
                    return False
                self._changed.wait(_LOOK_SECONDS)
            return True

    def _take(self, claim: _Claim, resources: Resources) -> bool:
        so_far = self._claims[: self._claims.index(claim) + 1]
        totals = map(sum, zip(*(each.amounts for each in so_far), strict=True))
        amounts = zip(claim.amounts, totals, resources.amounts, strict=True)
        taken = {gpu for each in self._claims for gpu in each.gpu_ids}
        free = tuple(gpu for gpu in resources.gpu_ids or () if gpu not in taken)
        if len(free) < claim.amounts.gpus or any(own and x > most for own, x, most in amounts):
            return False
        claim.gpu_ids = free[: claim.amounts.gpus]
        return True


grants = Grants()
os.register_at_fork(after_in_child=grants._reset)
