"""Jobs whose checkpoints the first release wrote, beside the contract cases'. Do not edit them.

Their paths are relative, so that they are the same in any folder.
"""

import contextlib
from datetime import UTC, datetime

import dask
import fsspec
import numpy as np
import pandas as pd

import shoal
from shoal.pipeline import Incidental
from shoal.tasks import decoding, factors, graphs, linkage, objects

EDGES = [(n, (n * n + 1) % 12) for n in range(12)] + [(n, (n + 1) % 12) for n in range(12)]
SCHEMA = {"tile": shoal.Tensor((2,), "float32", chunks=2)}
LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)
calls = Incidental(made=[], failing=None)


def walks():
    return graphs.walks(EDGES, length=8, per_node=3, p=2, q=0.5, seed=1)


def struc2vec_walks():
    return graphs.struc2vec_walks(EDGES, length=8, per_node=3, seed=1)


def size(bucket, key, fs):
    calls.made.append(key)
    return len(fs.cat_file(f"{bucket}/{key}"))


def stored_objects():
    memory = fsspec.filesystem("memory")
    for number in range(3):
        memory.pipe_file(path := f"/saved-jobs/{number}.txt", b"x" * number)
        memory.store[path].created = memory.store[path].modified = LONG_AGO
    return objects.map(size, "memory://saved-jobs")


def tiles(number, rng):
    """Give none, one or two rows, so that both passes run."""
    calls.made.append(number)
    if number == calls.failing:
        raise ValueError("not yet")
    return [{"tile": rng.random(2)} for _ in range(number % 3)]


def transform(url="tiles.zarr"):
    return shoal.transform(SCHEMA, seed=5)(tiles)(range(8)).store(url)


def double(number):
    calls.made.append(number)
    return 2 * number


def job_in_a_graph():
    doubled = shoal.map(double, [1, 2, 3]).then(sum)
    return dask.delayed(abs)(doubled.to_delayed())


def refuse(text):
    raise shoal.InputError(text)


def own_object(name):
    """Return one of the objects that shoal gives its users."""
    calls.made.append(name)
    plays = pd.DataFrame({"user": [1, 1, 2, 3], "item": ["a", "b", "a", "c"]})
    people = pd.DataFrame({"name": ["ann lee", "ann lee", "bo chan", "cy diaz"]})
    return {
        "failure": lambda: shoal.map(refuse, ["no"]).compute(errors="collect")[0],
        "tensor": lambda: SCHEMA["tile"],
        "subset": lambda: shoal.data.Dataset([1, -2], abs).subset(),
        "graph": lambda: graphs.Graph(EDGES),
        "model": lambda: factors.ALS(2, iterations=1, random_state=0).fit(plays),
        "interactions": lambda: factors.interactions(plays),
        "comparison": lambda: linkage.String("name"),
        "rule": lambda: linkage.Block("name"),
        "linkage": lambda: linkage.link(people, comparisons=[linkage.String("name")]).compute(),
        "transcript": lambda: decoding.ctc([np.log([[0.1, 0.9]])], ["", "a"]).compute()[0],
    }[name]()


OWN_OBJECTS = "failure tensor subset graph model interactions comparison rule linkage transcript"


def own_objects():
    return shoal.map(own_object, OWN_OBJECTS.split())


def save_all():
    for job in (walks, struc2vec_walks, stored_objects, own_objects):
        job().compute(checkpoint=job.__name__, scheduler="sync")
    shoal.submit(job_in_a_graph(), checkpoint="job_in_a_graph", scheduler="sync").result()
    calls.failing = 5
    with contextlib.suppress(shoal.ItemError):
        transform().compute(checkpoint="transform", scheduler="sync", errors="collect")
