"""Parallel loops as Dask graphs: no lost work, and the same answer on a laptop or a cluster."""

import os
from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal import data as data
    from shoal.cluster.connection import Connection, connect
    from shoal.cluster.errors import InputError
    from shoal.pipeline.data.patterns import files
    from shoal.pipeline.errors import CheckpointError, Failure, ItemError
    from shoal.pipeline.graph.chunks import balance
    from shoal.pipeline.isolation.figures import count, record
    from shoal.pipeline.job import Job, map, map_batches, submit
    from shoal.pipeline.parallel import Parallel, delayed
    from shoal.pipeline.run.handle import Run
    from shoal.pipeline.run.store import read_checkpoint
    from shoal.pipeline.stores.schema import Tensor
    from shoal.pipeline.stores.transforms import transform

if os.name != "posix":
    raise ImportError("shoal needs a POSIX system, such as Linux. On Windows, run it inside WSL.")

__version__ = "0.1.0"

__all__ = [
    "CheckpointError",
    "Connection",
    "Failure",
    "InputError",
    "ItemError",
    "Job",
    "Parallel",
    "Run",
    "Tensor",
    "balance",
    "connect",
    "count",
    "delayed",
    "files",
    "map",
    "map_batches",
    "read_checkpoint",
    "record",
    "submit",
    "transform",
]

# Every `dask` command and every child process imports this package, so names load on first use.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".data": ["data"],
        ".cluster.connection": ["Connection", "connect"],
        ".cluster.errors": ["InputError"],
        ".pipeline.data.patterns": ["files"],
        ".pipeline.errors": ["CheckpointError", "Failure", "ItemError"],
        ".pipeline.graph.chunks": ["balance"],
        ".pipeline.isolation.figures": ["count", "record"],
        ".pipeline.job": ["Job", "map", "map_batches", "submit"],
        ".pipeline.parallel": ["Parallel", "delayed"],
        ".pipeline.run.handle": ["Run"],
        ".pipeline.run.store": ["read_checkpoint"],
        ".pipeline.stores.schema": ["Tensor"],
        ".pipeline.stores.transforms": ["transform"],
    },
)
