"""A batched job as a Dask array or frame, with a block for each batch."""

import dataclasses
import os
from itertools import chain
from typing import Any

import dask
from dask.delayed import Delayed, delayed
from dask.task_spec import Task, TaskRef

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline import exact
from shoal.pipeline.errors import describe
from shoal.pipeline.plan import to_dask
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.dask_tasks import pieces_in
from shoal.pipeline.plan.from_dask import Graph
from shoal.pipeline.plan.nodes import Node, Stage
from shoal.pipeline.plan.results import concatenate, is_empty
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import RowBatches
from shoal.pipeline.serialize.shared_value import SharedValue

_ADVICE = "Give every batch one type, or pass as meta= one that holds them all."


def to_array(node: Node, meta: Any) -> Any:
    import dask.array
    import numpy as np

    stage, graph, chunks = _chunks(node)
    first = _first_stage(stage)
    source = units_of(first, first.inputs)
    if first.batching and first.batching.is_tiled:
        raise InputError("to_dask_array takes batches of rows. For tiles, use to_zarr.")
    assert isinstance(source, RowBatches | Blocks)
    rows = source.row_counts or (np.nan,) * len(chunks)
    meta = _first_with_rows(graph, chunks) if meta is None else meta
    labels = meta.columns if is_a(meta, "pandas", "DataFrame") else None
    meta = _as_array(meta, "The first batch")
    if not meta.ndim:
        raise InputError(f"{stage.name!r} must give an array with a row for each row of its batch.")
    name, columns = stage.key_prefix("_array"), meta.shape[1:]
    for number, chunk in enumerate(chunks):
        key: Any = (name, number, *[0] * len(columns))
        shape = (rows[number], *columns)
        graph[key] = Task(key, _block, TaskRef(chunk), number, shape, meta.dtype, labels)
    sizes = (tuple(rows), *((size,) for size in columns))
    return dask.array.Array(graph, name, sizes, meta=np.empty_like(meta, shape=(0,) * meta.ndim))


def to_frame(node: Node, meta: Any) -> Any:
    import dask.dataframe
    from dask.dataframe.utils import make_meta

    stage, graph, chunks = _chunks(node)
    is_given = meta is not None
    meta = make_meta(meta if is_given else _found_meta(stage, graph, chunks))
    # A meta that is written by hand seldom says anything of the index.
    with_index = not is_given or _says_index(meta)
    name = stage.key_prefix("_frame")
    keys = [(name, number) for number in range(len(chunks))]
    for key, chunk in zip(keys, chunks, strict=True):
        graph[key] = Task(key, _partition, TaskRef(chunk), key[1], meta, with_index)
    return dask.dataframe.from_graph(graph, meta, (None,) * (len(keys) + 1), keys, name)


def _chunks(node: Node) -> tuple[Stage, Graph, list[Any]]:
    if not isinstance(node, Stage) or node.gives != "batches" or node.functions.op is not None:
        raise InputError("Only a job from map_batches, with no reduce or then, has blocks to give.")
    if _first_stage(node).producers:
        raise InputError("The number of batches is not known, because the data is a lazy result.")
    stage = dataclasses.replace(node, id=os.urandom(8).hex())
    builder = to_dask.GraphBuilder(singly=True)
    builder.add(stage)
    return stage, builder.graph, builder.chunks[stage]


def _first_stage(stage: Stage) -> Stage:
    """Return the stage that cut the batches."""
    while stage.streams:
        stage = stage.inputs[0]
    return stage


def _first_with_rows(graph: Graph, chunks: list[Any]) -> Any:
    results = (_only(Delayed(chunk, graph).compute()) for chunk in chunks)
    first = next(results)
    return next((x for x in chain([first], results) if not is_empty(x)), first)


def _found_meta(stage: Stage, graph: Graph, chunks: list[Any]) -> Any:
    first = _first_with_rows(graph, chunks)
    if not is_a(first, "pandas", "DataFrame", "Series", "Index"):
        raise InputError(f"{stage.name!r} must give a frame or a series, not {describe(first)}.")
    types = list(first.dtypes) if first.ndim == 2 else [first.dtype]
    if not any(dtype == "category" for dtype in [*types, getattr(first, "index", first).dtype]):
        return first
    # Dask trusts the categories that it is told, and only all the batches can tell them.
    heads = dask.compute(*(delayed(_head)(Delayed(chunk, graph)) for chunk in chunks))
    return concatenate(list(heads), None, stage.name)


def _says_index(meta: Any) -> bool:
    index = getattr(meta, "index", meta)
    return index.nlevels > 1 or index.dtype not in ("int64", "object")


def _only(chunk: SharedValue) -> Any:
    (piece,) = pieces_in(chunk)
    return piece.values[0]


def _head(chunk: SharedValue) -> Any:
    result = _only(chunk)
    return getattr(result, "iloc", result)[:1]


def _as_array(result: Any, subject: str) -> Any:
    try:
        return exact.array(result)
    except ValueError as error:
        raise InputError(f"{subject} cannot be an array: {error}.") from None


def _block(chunk: SharedValue, number: int, shape: tuple[Any, ...], dtype: Any, labels: Any) -> Any:
    import numpy as np

    from shoal.pipeline.exact.dtypes import cast, holds

    result = _only(chunk)
    if is_empty(result) and (np.isnan(shape[0]) or not shape[0]):
        return np.empty((0, *shape[1:]), dtype)
    if labels is not None and not labels.equals(own := getattr(result, "columns", labels)):
        if set(own) != set(labels):
            raise InputError(f"Batch {number} has the columns {list(own)}, not {list(labels)}.")
        result = result.loc[:, labels]
    block = _as_array(result, f"Batch {number}")
    rows = len(block) if block.ndim and np.isnan(shape[0]) else shape[0]
    if block.shape != (rows, *shape[1:]):
        raise InputError(f"Batch {number} gave shape {block.shape}, but its block has {shape}.")
    if not holds(dtype, block):
        raise InputError(f"Batch {number} is {block.dtype}, and does not fit {dtype}. {_ADVICE}")
    return cast(block, dtype)


def _partition(chunk: SharedValue, number: int, meta: Any, with_index: bool) -> Any:
    from shoal.pipeline.exact.conforming import conformed

    try:
        return conformed(_only(chunk), meta, with_index)
    except ValueError as error:
        raise InputError(f"Batch {number} is not like the Dask frame: {error}. {_ADVICE}") from None
