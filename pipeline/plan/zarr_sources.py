"""The Zarr arrays behind a Dask collection, and whether any process can read its blocks.

If so, a block is made in the child. Dask's worker would read it, pickle it and pipe it.
"""

import os
from collections.abc import Iterable
from types import BuiltinFunctionType, EllipsisType, FunctionType, NoneType
from typing import Any

from dask.task_spec import Alias, DataNode
from dask.typing import Key

from shoal._imported import is_a
from shoal.pipeline.introspect.dask_tasks import literals
from shoal.pipeline.plan.from_dask import Graph, needed_for

_LITERALS = (int, float, str, slice, NoneType, EllipsisType)
_LIBRARIES = ("dask", "numpy", "builtins", "_operator")
# Other file systems may live in one process's memory, where another would find only fill values.
_PROTOCOLS = {"file", "s3", "gs", "abfs", "http", "https"}


def url_of(value: Any) -> str | None:
    """Return the URL of a Zarr array, also through the wrappers with which xarray reads it."""
    while type(value).__module__.startswith(("xarray.core.indexing", "xarray.coding")):
        value = getattr(value, "array", None)
    if is_a(value, "xarray.backends.zarr", "ZarrArrayWrapper"):
        value = value.get_array()
    if not is_a(value, "zarr", "Array"):
        return None
    if is_a(store := value.store, "zarr.storage", "FsspecStore"):
        system = getattr(store.fs, "sync_fs", store.fs)
        return system.unstrip_protocol(f"{store.path}/{value.path}")
    is_local = is_a(store, "zarr.storage", "LocalStore")
    return f"file://{os.path.abspath(store.root)}/{value.path}" if is_local else None


def urls_behind(data: Any) -> set[str]:
    """Return the stores and files that an array or an xarray object was opened from."""
    found = [url_of(data)]
    if is_a(data, "xarray", "DataArray", "Dataset"):
        parts = [data, *getattr(data, "variables", {}).values()]
        found += [part.encoding.get("source") for part in parts]
    elif not is_a(data, "dask.array", "Array"):
        return set(filter(None, found))
    for name, layer in getattr(data.__dask_graph__(), "layers", {}).items():
        if name.startswith("original-"):  # Dask's name for the array that `from_array` slices.
            found += [url_of(getattr(x, "value", x)) for x in layer.values()]
    return {url for url in found if url and isinstance(url, str)}


def are_portable(graph: Graph, keys: Iterable[Key]) -> bool:
    """Tell tasks that only read Zarr arrays, and compute with Dask's and NumPy's own functions."""
    tasks = [graph[key] for key in keys]
    is_whole = all(needed in graph for task in tasks for needed in task.dependencies)
    values = {id(x): x for task in tasks for x in literals(task)}.values()
    return is_whole and all(map(_is_portable, values)) and any(map(url_of, values))


def _is_portable(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_portable, value))
    if isinstance(value, _LITERALS) or is_a(value, "numpy", "ufunc", "generic"):
        return True
    if isinstance(value, FunctionType | BuiltinFunctionType | type):
        return str(value.__module__).partition(".")[0] in _LIBRARIES
    return (url_of(value) or "").partition("://")[0] in _PROTOCOLS


def is_plain_read(graph: Graph, key: Key, is_used_whole: bool) -> bool:
    """Tell a key that costs a block no more to make than to be sent."""
    if isinstance(graph[key], DataNode):
        return True
    return is_used_whole and all(
        isinstance(task := graph[needed], DataNode | Alias)
        or getattr(task, "func", len).__name__.startswith(("getter", "concatenate"))
        for needed in needed_for(graph, [key])
    )
