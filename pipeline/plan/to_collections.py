"""A job as a Dask array or frame, with a block for each batch, or each chunk of other results."""

import dataclasses
import os
from itertools import chain
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline import exact
from shoal.pipeline.plan import to_dask
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.dask_tasks import pieces_in
from shoal.pipeline.plan.from_dask import Graph
from shoal.pipeline.plan.nodes import Gives, Node, Stage
from shoal.pipeline.plan.results import concatenate, flattened, is_empty
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import RowBatches
from shoal.pipeline.serialize.shared_value import SharedValue

_ADVICE = "Give every batch one type, or pass as meta= one that holds them all."


def to_array(node: Node, meta: Any) -> Any:
    import dask.array
    import numpy as np

    if not isinstance(node, Stage) or node.gives != "batches" or node.functions.op is not None:
        raise InputError("Only a job from map_batches, with no reduce or then, has blocks to give.")
    if _first_stage(node).producers:
        raise InputError("The number of batches is not known, because the data is a lazy result.")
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

    name, is_given = f"{node.key_prefix('_frame')}{os.urandom(4).hex()}", meta is not None
    if isinstance(node, Stage) and not node.functions.combines:
        _, graph, chunks = _chunks(node)
        tables = [Task(None, _table_in, TaskRef(x), node.name, node.gives) for x in chunks]
    else:  # Its result is made in one place.
        graph = to_dask.build(node)
        tables = [Task(None, _table_of, List(TaskRef(to_dask.result_key(node))), node.name)]
    meta = make_meta(meta if is_given else _found_meta(node.name, graph, tables))
    # A meta that is written by hand seldom says anything of the index.
    with_index = not is_given or _says_index(meta)
    keys = [(name, number) for number in range(len(tables) or 1)]
    for key, table in zip(keys, tables or [List()], strict=True):
        graph[key] = Task(key, _partition, table, key[1], meta, with_index)
    return dask.dataframe.from_graph(graph, meta, (None,) * (len(keys) + 1), keys, name)


def _chunks(stage: Stage) -> tuple[Stage, Graph, list[Any]]:
    stage = dataclasses.replace(stage, id=os.urandom(8).hex())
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


def _found_meta(name: str, graph: Graph, tables: list[Task]) -> Any:
    """Compute the first table with rows. Each try takes more, since all may follow one shuffle."""
    heads: list[Any] = []
    while len(heads) < len(tables) and not _are_enough(heads):
        is_known = any(map(len, heads))
        more = tables[len(heads) : None if is_known else 1 + 4 * len(heads)]
        key = f"head-{os.urandom(8).hex()}"
        task = Task(key, list, List(*(Task(None, _head, table) for table in more)))
        heads += Delayed(key, graph | {key: task}).compute()
    return concatenate(
        [x for x in heads if not isinstance(x, list)] or [_table_of([], name, "items")], None, name
    )


def _are_enough(heads: list[Any]) -> bool:
    """Dask trusts the categories that it is told, and only all the tables can tell them."""
    filled = [head for head in heads if len(head)]
    types = [dtype for x in filled for dtype in (x.dtypes if x.ndim == 2 else [x.dtype])]
    types += [getattr(head, "index", head).dtype for head in filled]
    return bool(filled) and not any(dtype == "category" for dtype in types)


def _table_in(chunk: SharedValue, name: str, gives: Gives) -> Any:
    """Return a chunk's rows, or an empty list if it has no results."""
    pieces = sorted(pieces_in(chunk), key=lambda piece: piece.positions[0])
    results = flattened(value for piece in pieces for value in piece.values)
    return _table_of(results, name, gives) if results else []


def _table_of(results: list[Any], name: str, gives: Gives = "batches") -> Any:
    from shoal.pipeline.exact.rows import as_frame

    filled = [result for result in results if not is_empty(result)] or results
    if gives == "batches" and all(is_a(x, "pandas", "Series", "Index") for x in filled):
        return concatenate(results, None, name)
    try:
        return as_frame(results, are_batches=gives == "batches")
    except ValueError as error:
        raise InputError(f"The results of {name!r} are no table: {error}.") from None


def _says_index(meta: Any) -> bool:
    index = getattr(meta, "index", meta)
    return index.nlevels > 1 or index.dtype not in ("int64", "object")


def _only(chunk: SharedValue) -> Any:
    (piece,) = pieces_in(chunk)
    return piece.values[0]


def _head(table: Any) -> Any:
    return getattr(table, "iloc", table)[:1]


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


def _partition(table: Any, number: int, meta: Any, with_index: bool) -> Any:
    from shoal.pipeline.exact.conforming import conformed

    try:
        return conformed(table, meta, with_index)
    except ValueError as error:
        raise InputError(f"Batch {number} is not like the Dask frame: {error}. {_ADVICE}") from None
