"""Which of a cluster's workers can meet a step's demand, and which has most room for it.

Dask's own `resources=` would wait for ever on workers that declare none, and takes no account of
what is free when it picks a worker.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from shoal.cluster.groups import Group
from shoal.cluster.resources import Demand, Resources
from shoal.pipeline.driver.backends.deadlines import WorkerDeadlines
from shoal.pipeline.worker.parts import ChunkRequest


class WorkerRoom:
    """That of one group's workers."""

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
    async def placing(self, request: ChunkRequest, binds: bool) -> AsyncIterator[list[str] | None]:
        """Wait for workers that can run a chunk, and yield them. None leaves it to Dask."""
        demand, needs = request.demand, request.needs or 0
        lasting = await self.deadlines.place(needs)
        if not (binds or demand.reserves):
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


class Rooms:
    """Each group's. The run loop updates them, and the client's event loop places chunks."""

    def __init__(self) -> None:
        self._rooms: defaultdict[str, WorkerRoom] = defaultdict(WorkerRoom)
        self._names = [""]
        #: The addresses of all workers, also of those that are leaving.
        self.present: set[str] = set()
        #: How many items the workers can run at once, and how many if none needed a GPU.
        self.slots = self.threads = 0

    def __getitem__(self, group: str) -> WorkerRoom:
        return self._rooms[group]

    def update(self, workers: list[dict[str, Any]], groups: list[Group]) -> None:
        self._names = [group.name for group in groups] or [""]
        self.present = {worker["address"] for worker in workers}
        for name in self._names:
            self[name].update([x for x in workers if x["group"] == name or len(groups) < 2])
        rooms = [self[name] for name in self._names]
        self.slots = sum(room.deadlines.slots for room in rooms)
        self.threads = sum(threads for room in rooms for threads, _ in room.workers.values())

    def stranded(self) -> dict[str, int]:
        return {name: self[name].deadlines.stranded for name in self._names}

    def placing(self, request: ChunkRequest) -> AbstractAsyncContextManager[list[str] | None]:
        # Dask would pass a suspect on from worker to worker, and each may be a batch job.
        return self[request.group].placing(request, len(self._names) > 1 or request.is_suspect)
