"""A batched job as a Dask array or frame, with a block for each batch."""

import dataclasses
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from shoal.cluster.errors import InputError
from shoal.pipeline.graph import static
from shoal.pipeline.graph.blocks import Blocks
from shoal.pipeline.graph.box import Box
from shoal.pipeline.graph.nodes import Node, Stage
from shoal.pipeline.graph.sources import Batches, source_of
from shoal.pipeline.graph.structure import Graph


def to_array(node: Node, meta: Any) -> Any:
    import dask.array
    import numpy as np

    stage, graph, chunks = _chunks(node)
    source = source_of(stage, stage.inputs)
    assert isinstance(source, Batches | Blocks)
    rows = source.row_counts or (np.nan,) * len(chunks)
    meta = np.asarray(_first_result(graph, chunks) if meta is None else meta)
    if not meta.ndim:
        raise InputError(f"{stage.name!r} must give an array with a row for each row of its batch.")
    name, columns = stage.key_prefix("_array"), meta.shape[1:]
    for number, chunk in enumerate(chunks):
        key: Any = (name, number, *[0] * len(columns))
        graph[key] = Task(key, _block, TaskRef(chunk), number, (rows[number], *columns))
    sizes = (tuple(rows), *((size,) for size in columns))
    return dask.array.Array(graph, name, sizes, meta=np.empty((0,) * meta.ndim, meta.dtype))


def to_frame(node: Node, meta: Any) -> Any:
    import dask.dataframe
    from dask.dataframe.utils import make_meta

    stage, graph, chunks = _chunks(node)
    meta = make_meta(_first_result(graph, chunks) if meta is None else meta)
    name = stage.key_prefix("_frame")
    keys = [(name, number) for number in range(len(chunks))]
    graph |= {
        key: Task(key, _only, TaskRef(chunk)) for key, chunk in zip(keys, chunks, strict=True)
    }
    return dask.dataframe.from_graph(graph, meta, (None,) * (len(keys) + 1), keys, name)


def _chunks(node: Node) -> tuple[Stage, Graph, list[Any]]:
    if not isinstance(node, Stage) or node.batching is None or node.recipe.op is not None:
        raise InputError("Only a job from map_batches, with no reduce or then, has blocks to give.")
    if isinstance(node.inputs[0], Node):
        raise InputError("The number of batches is not known, because the data is a lazy result.")
    stage = dataclasses.replace(node)  # New keys, since its chunks are not the job's own.
    graph: Graph = {}
    for source in stage.upstream():
        graph |= static.build(source)
    return stage, graph, static.add_chunks(graph, stage, singly=True)[0]


def _first_result(graph: Graph, chunks: list[Any]) -> Any:
    return _only(Delayed(chunks[0], graph).compute())


def _only(chunk: Box) -> Any:
    (piece,) = static.pieces_in(chunk)
    return piece.values[0]


def _block(chunk: Box, number: int, shape: tuple[Any, ...]) -> Any:
    import numpy as np

    block = np.asarray(_only(chunk))
    rows = len(block) if block.ndim and np.isnan(shape[0]) else shape[0]
    if block.shape != (rows, *shape[1:]):
        raise InputError(f"Batch {number} gave shape {block.shape}, but its block has {shape}.")
    return block
