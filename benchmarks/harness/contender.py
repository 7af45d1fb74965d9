"""Time one contender: `python -m benchmarks.harness.contender MODULE FUNCTION FOLDER N [WHERE]`."""

import pickle
import statistics
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path


def main(module: str, function: str, folder: str, repeats: str, cluster: str = "") -> None:
    with ExitStack() as stack:
        if cluster:
            import shoal

            stack.enter_context(shoal.connect(cluster, quiet=True))
        call = getattr(import_module(module), function)(Path(folder))
        answer = call()  # Compiles kernels and starts processes, for the peer as for us.
        seconds = []
        for _ in range(int(repeats)):
            del answer
            start = time.perf_counter()
            answer = call()
            seconds.append(time.perf_counter() - start)
        Path(folder, "timed").touch()  # Tells the harness to stop watching memory.
        Path(folder, "outcome.pickle").write_bytes(
            pickle.dumps((statistics.median(seconds), answer))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
