"""The driver that the chaos test kills. Its command line gives the arguments of `main`."""

import gc
import pickle
import sys
import time
from pathlib import Path

import shoal
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.driver.chunk_size import ChunkSizer
from tests.contract.cases import cases_in


def main(module, name, target, workers, folder):
    (case,) = (case for case in cases_in(module) if case.name == name)
    job, save = case.build(**case.inputs()), Checkpoint.save

    # The cases take milliseconds. Small chunks and slow saves leave time to aim at the middle.
    def save_slowly(*arguments):
        save(*arguments)
        print("saved", flush=True)
        time.sleep(0.02)

    Checkpoint.save, ChunkSizer.most_units = save_slowly, lambda self: 1
    with shoal.connect(target, workers=int(workers), quiet=True):
        result = job.compute(checkpoint=Path(folder, "checkpoint"), progress=False)
        # The work may end before the test strikes. Let its waits pass, and stay to be killed.
        print("finished\n" * 4, flush=True)
        sys.stdin.read()
    Path(folder, "result.pickle").write_bytes(pickle.dumps(case.essence(result)))


if __name__ == "__main__":
    gc.set_threshold(20_000)  # Collections take a fifth of the time of the imports.
    main(*sys.argv[1:])
