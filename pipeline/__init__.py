"""The graph builder, the runner and data access. Workloads import the builder from here."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.cluster.errors import InputError
    from shoal.pipeline.data.patterns import files
    from shoal.pipeline.errors import CheckpointError, Failure, ItemError
    from shoal.pipeline.graph.chunks import balance
    from shoal.pipeline.graph.identity import Incidental
    from shoal.pipeline.isolation.figures import count, record
    from shoal.pipeline.job import Job, map, map_batches, submit
    from shoal.pipeline.parallel import Parallel, delayed
    from shoal.pipeline.run.handle import Run
    from shoal.pipeline.run.store import read_checkpoint
    from shoal.pipeline.stores.schema import Tensor
    from shoal.pipeline.stores.transforms import transform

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
        "shoal.cluster.errors": ["InputError"],
        ".data.patterns": ["files"],
        ".errors": ["CheckpointError", "Failure", "ItemError"],
        ".graph.chunks": ["balance"],
        ".graph.identity": ["Incidental"],
        ".isolation.figures": ["count", "record"],
        ".job": ["Job", "map", "map_batches", "submit"],
        ".parallel": ["Parallel", "delayed"],
        ".run.handle": ["Run"],
        ".run.store": ["read_checkpoint"],
        ".stores.schema": ["Tensor"],
        ".stores.transforms": ["transform"],
    },
)
