"""A worker of the local cluster: `python -m shoal.cluster.worker LIFELINE ADDRESS OPTIONS`.

Started as a command, not by `multiprocessing`, so that the user's script is never run again.
"""

import json
import sys

from shoal.cluster.lifeline import hold_on


def main(lifeline: str, address: str, options: str) -> None:
    hold_on(int(lifeline))
    import asyncio
    import logging

    from distributed import Worker

    logging.getLogger("distributed").setLevel(logging.ERROR)

    async def serve() -> None:
        async with Worker(address, **json.loads(options)) as worker:
            await worker.finished()

    asyncio.run(serve())


if __name__ == "__main__":
    main(*sys.argv[1:])
