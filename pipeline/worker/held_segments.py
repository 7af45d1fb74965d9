"""Segments as Dask's data, for workers that share no store. Dask moves them, and spills them.

They are scattered, and not the results of tasks, so that Dask never makes one again by itself: a
chunk that runs twice may end at another unit. `Client.scatter` would tie them to the worker's own
client, so this makes the same two calls for the driver's.
"""

import asyncio

from shoal.cluster.scheduler_plugin import segment_prefix
from shoal.cluster.schedulers import running_worker


def key_of(run: str, segment: str) -> str:
    return segment_prefix(run) + segment


def give_to_dask(key: str, content: bytes, client: str) -> None:
    worker = running_worker()

    async def give() -> None:
        worker.update_data({key: content})
        holders, sizes = {key: [worker.address]}, {key: len(content)}
        await worker.scheduler.update_data(who_has=holders, nbytes=sizes, client=client)

    asyncio.run_coroutine_threadsafe(give(), worker.loop.asyncio_loop).result()
