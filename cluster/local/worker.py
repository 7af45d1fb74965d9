"""A worker of the local cluster: `python -m shoal.cluster.local.worker PIPE ADDRESS OPTIONS`.

Started as a command, not by `multiprocessing`, so that the user's script is never run again.
"""

import gc
import json
import os
import sys

from shoal.cluster.parent_death import die_with_parent


def main(death_pipe: str, address: str, options_json: str) -> None:
    die_with_parent(int(death_pipe))
    gc.disable()  # Imports leave no garbage worth the search.
    import asyncio
    import logging

    from shoal.cluster.allocation import allocation
    from shoal.cluster.dashboard.dask_servers import GuardedWorker
    from shoal.cluster.resources import Resources
    from shoal.cluster.scheduler_plugin import RESOURCES_KEY
    from shoal.cluster.tls import security_for

    gc.freeze()
    gc.enable()
    logging.getLogger("distributed").setLevel(logging.ERROR)
    options = json.loads(options_json)
    # The driver's whole path has found our modules, but would break any other Python that we start.
    del os.environ["PYTHONPATH"]
    if own_path := options.pop("own_path"):
        os.environ["PYTHONPATH"] = own_path
    resources = Resources(*options.pop("resources"))
    allocation.resources = resources._replace(gpu_ids=tuple(resources.gpu_ids or ()))
    options["startup_information"] = {RESOURCES_KEY: lambda _: tuple(resources)}
    security = security_for(options.pop("keys"))

    async def serve() -> None:
        async with GuardedWorker(address, security=security, protocol="tls", **options) as worker:
            await worker.finished()

    asyncio.run(serve())


if __name__ == "__main__":
    main(*sys.argv[1:])
