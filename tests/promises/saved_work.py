"""Work whose digests changed after format 1. The first release saved it: do not edit it."""

import contextlib

import dask
import numpy as np
import pandas as pd

import shoal
from shoal.pipeline import Incidental

BIG = 2**60
FRAMES = [pd.DataFrame({"n": pd.array([BIG + 1000 * n, None], "Int64")}) for n in range(4)]
SAMPLES = [np.full(4096, n) for n in range(4)]
SCHEMA = {"total": shoal.Tensor((), "int64", chunks=2)}
calls = Incidental(made=[], failing=None)


def first(frame, offset=0):
    calls.made.append("first")
    try:
        return int(frame["n"].iloc[0]) - BIG + offset
    except TypeError:
        return None


def row(sample):
    calls.made.append("row")
    if sample[0] == calls.failing:
        raise ValueError("not yet")
    try:
        return {"total": sample.sum()}
    except TypeError:
        return None


def frames(items=FRAMES, offset=0):
    return shoal.map(first, items, shared={"offset": offset})


def stages():
    offset = shoal.map(first, FRAMES[:2]).then(np.sum)
    return shoal.map(first, FRAMES, shared={"offset": offset})


def batches():
    return shoal.map_batches(
        lambda batch: calls.made.append("batch") or batch, pd.concat(FRAMES), batch_size=4
    )


def keyed():
    return shoal.map(
        lambda x, rng: calls.made.append("draw") or rng.random(), np.arange(3), seed=1, key=abs
    )


def graph():
    return dask.delayed(first)(FRAMES[1])


def store(url, samples=SAMPLES):
    return shoal.transform(SCHEMA)(row)(samples).store(url)


def save_all(folder):
    for job in (frames, stages, batches, keyed):
        job().compute(checkpoint=folder / job.__name__, scheduler="sync")
    shoal.submit(graph(), checkpoint=folder / "graph", scheduler="sync").result()
    store(folder / "finished.zarr").compute(scheduler="sync")
    calls.failing = 3
    with contextlib.suppress(shoal.ItemError, shoal.InputError):
        store(folder / "unfinished.zarr").compute(scheduler="sync", errors="collect")
