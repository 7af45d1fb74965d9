"""Which of a cluster's workers can meet a step's demand, and which has most room for it.

Dask's own `resources=` would wait for ever on workers that declare none, and takes no account of
what is free when it picks a worker.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from shoal.cluster.resources import Demand, Resources
from shoal.pipeline.driver.backends.deadlines import WorkerDeadlines
from shoal.pipeline.worker.parts import ChunkRequest


class WorkerRoom:
    def __init__(self) -> None:
        self.deadlines = WorkerDeadlines()
        #: By address, each worker's threads and resources.
        self.workers: dict[str, tuple[int, Resources]] = {}
        self._placed: Counter[tuple[str, Demand]] = Counter()

    def update(self, workers: list[dict[str, Any]]) -> None:
        self.deadlines.update(workers)
        self.workers = {
            worker["address"]: (worker["threads"], Resources(*worker["resources"]))
            for worker in workers
            if worker["status"] != "closing_gracefully"
        }

    @asynccontextmanager
    async def placing(self, request: ChunkRequest) -> AsyncIterator[list[str] | None]:
        """Wait for workers that can run a chunk, and yield them. None leaves it to Dask."""
        demand, needs = request.demand, request.needs or 0
        lasting = await self.deadlines.place(needs)
        if not demand.reserves:
            yield lasting
            return
        while not (loads := self._loads(demand, lasting)):
            await asyncio.sleep(0.25)
            lasting = await self.deadlines.place(needs)
        place = min(loads, key=loads.__getitem__), demand
        self._placed[place] += 1
        try:
            yield [place[0]]
        finally:
            self._placed[place] -= 1

    def _loads(self, demand: Demand, lasting: list[str] | None) -> dict[str, float]:
        """Return how full one more chunk would make each worker that can take it."""
        return {
            name: (self._placed[name, demand] + 1) / room
            for name, (threads, resources) in self.workers.items()
            if (room := min(threads, resources.room_for(demand))) and name in (lasting or [name])
        }
