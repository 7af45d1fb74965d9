"""Parallel loops as Dask graphs: no lost work, and the same answer on a laptop or a cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
_HOMES = {
    "Connection": "cluster.connection",
    "connect": "cluster.connection",
    "InputError": "cluster.errors",
}


def __getattr__(name: str) -> Any:
    if name == "data":
        return import_module("shoal.data")
    if name not in __all__:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    value = getattr(import_module(f"shoal.{_HOMES.get(name, 'pipeline')}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__", "data"]
