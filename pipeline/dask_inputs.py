"""Dask's collections as the items or tables of a job, which never pass through the driver whole."""

from collections.abc import Iterator
from typing import Any

from dask.delayed import Delayed

from shoal._imported import is_a
from shoal.pipeline.job import Job
from shoal.pipeline.plan.dask_blocks import Delayeds
from shoal.pipeline.plan.nodes import Batching, Then
from shoal.pipeline.steps import as_nodes, step_node
from shoal.pipeline.worker.functions import unchanged
from shoal.pipeline.worker.partitions import runs_of

_BY_BLOCKS: dict[str, Any] = {"batching": Batching(None, None)}


def as_items(items: Any) -> Any:
    """Return a job of the members of a bag, a Dask array or series, or a list of `Delayed`."""
    if is_a(items, "dask.dataframe", "DataFrame"):  # A loop over a frame gives its columns' names.
        return list(items.columns)
    if is_a(items, "dask.bag", "Bag") or _has_rows(items):
        return Job(
            step_node(_members, [items], {"name": "items"}, "split", internal=True, **_BY_BLOCKS)
        )
    if not (isinstance(items, list | tuple) and items and isinstance(items[0], Delayed)):
        return items
    if (delayeds := Delayeds.of(items)) and not delayeds.are_annotated:
        return Job(step_node(unchanged, [delayeds], {"name": "items"}))
    return Job(Then(name="items", fn=_as_list, inputs=tuple(as_nodes(list(items), "items"))))


def as_tables(data: Any) -> Job:
    """Return a job with a DataFrame for each block, or for each batch of a frame in memory."""
    fn = _frame_of_rows if is_a(data, "dask.bag", "Bag") else unchanged
    options: Any = {"name": "group_by"}
    return Job(step_node(fn, [data], options, gives="batches", is_cheap=True, **_BY_BLOCKS))


def _has_rows(items: Any) -> bool:
    is_array = is_a(items, "dask.array", "Array") and items.ndim > 0
    return is_array or is_a(items, "dask.dataframe", "Series", "Index")


def _members(block: Any) -> Iterator[list[Any]]:
    return runs_of(block)


def _frame_of_rows(rows: list[Any]) -> Any:
    from shoal.pipeline.exact.rows import as_frame

    return as_frame(rows, are_batches=False)


def _as_list(*values: Any) -> list[Any]:
    return list(values)
