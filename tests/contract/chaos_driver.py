"""The drivers that the chaos tests kill. The command line names one, and gives its arguments."""

import gc
import operator
import pickle
import sys
import threading
import time
from pathlib import Path

import numpy as np

import shoal
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.driver.chunk_size import ChunkSizer
from tests.cluster import deaths
from tests.contract.cases import cases_in


def workload(module, name, target, workers, folder):
    (case,) = (case for case in cases_in(module) if case.name == name)
    job, save = case.build(**case.inputs()), Checkpoint.save

    # The cases take milliseconds. Small chunks and slow saves leave time to aim at the middle.
    def save_slowly(*arguments):
        rows = save(*arguments)
        print("saved", flush=True)
        time.sleep(0.02)
        return rows

    Checkpoint.save, ChunkSizer.most_units = save_slowly, lambda self: 1
    with shoal.connect(target, workers=int(workers), quiet=True):
        result = job.compute(checkpoint=Path(folder, "checkpoint"), progress=False)
        # The work may end before the test strikes. Let its waits pass, and stay to be killed.
        print("finished\n" * 4, flush=True)
        sys.stdin.read()
    Path(folder, "result.pickle").write_bytes(pickle.dumps(case.essence(result)))


def draw(_, rng):
    """Return 320 kB of floats of so many sizes that their sums depend on the order."""
    print("item", flush=True)
    time.sleep(0.03)
    return rng.normal(size=40_000) * 10.0 ** rng.integers(-6, 6)


def mix(values, basis, rng):
    return values + basis[rng.integers(len(basis))] + draw(None, rng)


def blur(values, rng):
    return np.roll(values, 1) + draw(None, rng)


def three_stages():
    basis = shoal.map(draw, range(5), seed=1, name="basis")
    drawn = shoal.map(draw, range(30), seed=2).saved()
    mixed = shoal.map(mix, drawn, shared={"basis": basis}, seed=3).saved()
    return shoal.map(blur, mixed, seed=4).saved().reduce(operator.add)


def pipeline(where, workers, folder):
    """Run `three_stages`. Each line of the input names a death for the scheduler."""

    def kill_schedulers():
        for line in sys.stdin:
            getattr(deaths, line.strip())(connection.client)

    if "no store" in where:  # As for workers on other machines, whose segments Dask holds.
        from shoal.pipeline.driver.backends import distributed

        distributed._LOOPBACK = ()
    options = {"checkpoint": Path(folder, "checkpoint")} if "checkpoint" in where else {}
    with shoal.connect(workers=int(workers), quiet=True, dashboard_address=None) as connection:
        (killer := threading.Thread(target=kill_schedulers, daemon=True)).start()
        result = three_stages().compute(progress=False, **options)
        print("finished\n" * 200, flush=True)
        killer.join()
    Path(folder, "result.pickle").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    gc.set_threshold(20_000)  # Collections take a fifth of the time of the imports.
    {"workload": workload, "pipeline": pipeline}[sys.argv[1]](*sys.argv[2:])
