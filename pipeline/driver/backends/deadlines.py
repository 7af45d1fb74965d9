"""A cluster's workers as a run last heard of them, and which have time left for a chunk."""

import asyncio
import math
import time
from typing import Any

from shoal.cluster.allocation import TimeLeft

# A chunk may wait a moment on its worker, which then judges it again.
_SLACK_SECONDS = 1.0


class WorkerDeadlines:
    def __init__(self) -> None:
        self._time_left: dict[str, TimeLeft] = {}
        self._heard_at, self._least_left = 0.0, math.inf
        #: Items that can run at once.
        self.slots = 0
        #: Chunks that no worker has time for.
        self.stranded = 0

    def update(self, workers: list[dict[str, Any]]) -> None:
        staying = [worker for worker in workers if worker["status"] != "closing_gracefully"]
        self._heard_at = time.monotonic()
        self._time_left = {worker["address"]: TimeLeft(*worker["time_left"]) for worker in staying}
        self._least_left = min((x.seconds for x in self._time_left.values()), default=math.inf)
        self.slots = sum(worker["slots"] for worker in staying)

    def declined(self, worker: str) -> None:
        self._time_left[worker], self._least_left = TimeLeft(0.0), 0.0

    async def place(self, seconds: float) -> list[str] | None:
        """Wait for workers that will last so long, and return them. None leaves it to Dask."""
        while True:
            known, passed = self._time_left, time.monotonic() - self._heard_at + _SLACK_SECONDS
            if self._least_left - passed > seconds:
                return None
            lasting = [name for name, left in known.items() if left.after(passed).allows(seconds)]
            if len(lasting) == len(known):
                return None
            if lasting:
                return lasting
            self.stranded += 1
            try:
                await asyncio.sleep(0.25)
            finally:
                self.stranded -= 1
