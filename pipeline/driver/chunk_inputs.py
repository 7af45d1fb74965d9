"""A chunk's units, in the form in which a task takes them."""

from collections.abc import Iterable, Sequence
from typing import Any

from dask.typing import Key

from shoal.pipeline.checkpoint.reads.task import traced
from shoal.pipeline.driver.backends.base import Backend, Block
from shoal.pipeline.environment.module_globals import Collector, ModuleGlobals
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.from_dask import needed_for
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.stored_units import StoredUnits
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.pickles import Pickled, pickle_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.store.items import Excerpt
from shoal.pipeline.store.values import code_in
from shoal.pipeline.worker.parts import STORED_DISCOUNT

#: By offset, what a checkpoint has of the partitions that lack some records.
Earlier = dict[int, list[Excerpt]]


class CommonInputs:
    """Results that several blocks of a Dask collection read: computed once, kept while needed."""

    def __init__(self, blocks: Blocks, backend: Backend, records: bool) -> None:
        self._blocks, self._backend = blocks, backend
        self._wrap = traced if records else dict
        self._readers = blocks.readers(range(blocks.length))
        self._held: dict[Key, Any] = {}

    def block(self, position: int) -> Block:
        blocks, held = self._blocks, self._held
        reads = blocks.common_inputs(position)
        if lacking := [key for key in reads if key not in held]:
            needed = needed_for(blocks.graph, lacking, stop_at=held.__contains__)
            tasks = {key: blocks.graph[key] for key in needed if key not in held}
            at_hand = {key: held[key] for key in needed if key in held}
            held.update(
                zip(lacking, self._backend.hold(self._wrap(tasks), lacking, at_hand), strict=True)
            )
        inputs = {key: held[key] for key in reads}
        return Block(blocks.keys[position], self._wrap(blocks.own_tasks(position)), inputs)

    def release(self, positions: Iterable[int]) -> None:
        for key, count in self._blocks.readers(positions).items():
            self._readers[key] -= count
            if self._readers[key] <= 0:
                self._held.pop(key, None)


class Unsendable(Exception):
    """One of the units cannot be pickled."""


class ChunkInputs:
    def __init__(
        self, source: Units, backend: Backend, collector: Collector | None, *, records: bool
    ) -> None:
        self._source, self._collector, self._maps = source, collector, backend.maps
        self._common = None
        if isinstance(source, Blocks) and not source.are_read_in_place:
            self._common = CommonInputs(source, backend, records)
        #: Whether each unit is the result of a task in the chunk's own graph.
        self.are_blocks = self._common is not None
        #: Those of the user's code that the units so far have brought with them.
        self.variables: tuple[ModuleGlobals, ...] = ()

    def of(self, positions: Sequence[int], earlier: Earlier, *, leave: bool) -> tuple[Any, int]:
        """Return the units and their size. `leave` says that they go to another process."""
        if self._common:
            return self._common.block(positions[0]), 0
        if isinstance(self._source, StoredUnits):
            return self._stored(self._source, positions, leave, earlier)
        if isinstance(self._source, Blocks):
            items = list(map(self._source.unread, positions))
        else:
            items = self._source.items(positions)
        if not leave:
            return items, size_of(items)
        pickled = self._pickled(items)
        return pickled, pickled.nbytes

    def _stored(
        self, source: StoredUnits, positions: Sequence[int], leave: bool, earlier: Earlier
    ) -> tuple[Any, int]:
        items = source.chunk(positions)._replace(earlier=earlier)
        columns: list[list[Any]] = items.columns
        nbytes = sum(size_of(x) for column in columns for x in column if isinstance(x, list))
        if leave:
            columns = [[self._pickled(x) if isinstance(x, list) else x for x in y] for y in columns]
        items = items._replace(columns=columns)
        receipts = set(items.receipts())
        if leave and (code := code_in(receipts)):
            items = items._replace(code=self._pickled(code))
        return items, nbytes + sum(x.size for x in receipts) // STORED_DISCOUNT

    def _pickled(self, items: Any) -> Pickled:
        met: list[Any] = []
        try:
            pickled = pickle_of(items, maps=self._maps, code=met)
        except Exception as error:
            raise Unsendable(f"it cannot be sent to another process: {error}") from None
        if self._collector and isinstance(self._source, QueuedItems):  # They may have changed.
            self._collector, self.variables = Collector(self._maps), ()
        if met and self._collector and (found := self._collector.collect(met)).values:
            self.variables += (found,)
        return pickled

    def release(self, positions: Sequence[int]) -> None:
        if self._common:
            self._common.release(positions)
