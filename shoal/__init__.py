"""Parallel loops as Dask graphs: no lost work, and the same answer on a laptop or a cluster."""

import os
from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal import data as data
    from shoal._errors import InputError
    from shoal.cluster.connect import Connection, connect
    from shoal.pipeline.checkpoint.index import read_checkpoint
    from shoal.pipeline.driver.run import Run
    from shoal.pipeline.errors import CheckpointError, Failure, ItemError
    from shoal.pipeline.io.patterns.files import files
    from shoal.pipeline.job import Job, map, map_batches, submit
    from shoal.pipeline.joblib import Parallel, delayed
    from shoal.pipeline.plan.balance import balance
    from shoal.pipeline.sinks.zarr.schema import Tensor
    from shoal.pipeline.sinks.zarr.transform import transform
    from shoal.pipeline.worker.metrics import count, record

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
        ".cluster.connect": ["Connection", "connect"],
        "._errors": ["InputError"],
        ".pipeline.io.patterns.files": ["files"],
        ".pipeline.errors": ["CheckpointError", "Failure", "ItemError"],
        ".pipeline.plan.balance": ["balance"],
        ".pipeline.worker.metrics": ["count", "record"],
        ".pipeline.job": ["Job", "map", "map_batches", "submit"],
        ".pipeline.joblib": ["Parallel", "delayed"],
        ".pipeline.driver.run": ["Run"],
        ".pipeline.checkpoint.index": ["read_checkpoint"],
        ".pipeline.sinks.zarr.schema": ["Tensor"],
        ".pipeline.sinks.zarr.transform": ["transform"],
    },
)
