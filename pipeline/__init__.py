"""The graph builder, the runner and data access. Workloads import the builder from here."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal._errors import InputError
    from shoal.pipeline.checkpoint.index import read_checkpoint
    from shoal.pipeline.digest.forms import Incidental
    from shoal.pipeline.driver.run import Run
    from shoal.pipeline.errors import CheckpointError, Failure, ItemError
    from shoal.pipeline.io.patterns.files import files
    from shoal.pipeline.job import Job, map, map_batches, submit
    from shoal.pipeline.joblib import Parallel, delayed
    from shoal.pipeline.plan.balance import balance
    from shoal.pipeline.sinks.zarr.schema import Tensor
    from shoal.pipeline.sinks.zarr.transform import transform
    from shoal.pipeline.worker.metrics import count, record

__all__ = [
    "CheckpointError",
    "Failure",
    "Incidental",
    "InputError",
    "ItemError",
    "Job",
    "Parallel",
    "Run",
    "Tensor",
    "balance",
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

# Child processes import this package, and must start without Dask.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "shoal._errors": ["InputError"],
        ".io.patterns.files": ["files"],
        ".errors": ["CheckpointError", "Failure", "ItemError"],
        ".plan.balance": ["balance"],
        ".digest.forms": ["Incidental"],
        ".worker.metrics": ["count", "record"],
        ".job": ["Job", "map", "map_batches", "submit"],
        ".joblib": ["Parallel", "delayed"],
        ".driver.run": ["Run"],
        ".checkpoint.index": ["read_checkpoint"],
        ".sinks.zarr.schema": ["Tensor"],
        ".sinks.zarr.transform": ["transform"],
    },
)
