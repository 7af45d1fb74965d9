"""Choosing the units into which a stage's input is split."""

from collections.abc import Sequence
from typing import Any

from dask.base import is_dask_collection

from shoal.pipeline.plan.dask_blocks import Blocks, Delayeds
from shoal.pipeline.plan.nodes import Map
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.tiles import Tiles
from shoal.pipeline.plan.units import (
    Items,
    RowBatches,
    StreamedItems,
    Units,
    as_column,
    is_sequence,
)


def units_of(stage: Map, inputs: Sequence[Any]) -> Units:
    """Return a stage's units, given its inputs with every node replaced by its value."""
    if isinstance(inputs[0], QueuedItems):
        return inputs[0]
    if isinstance(inputs[0], Delayeds):
        return Blocks(inputs[0], None)
    if stage.batching and not stage.batching.are_given:
        if is_dask_collection(inputs[0]):
            return Blocks(inputs[0], stage.batching.dim)
        return (Tiles if stage.batching.is_tiled else RowBatches)(inputs[0], stage.batching)
    pairs = zip(inputs, stage.inputs, strict=True)
    columns = [value if value is given else as_column(value) for value, given in pairs]
    if all(map(is_sequence, columns)):
        return Items(columns)
    return StreamedItems(columns)
