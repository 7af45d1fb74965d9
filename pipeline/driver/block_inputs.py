"""Results that several blocks of a Dask collection read: computed once, and kept while needed."""

from collections.abc import Iterable
from typing import Any

from dask.typing import Key

from shoal.pipeline.checkpoint.reads.task import traced
from shoal.pipeline.driver.backends.base import Backend, Block
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.from_dask import needed_for


class CommonInputs:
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
            if not self._readers[key]:
                self._held.pop(key, None)
