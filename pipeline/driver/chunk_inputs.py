"""A chunk's units, in the form in which a task takes them."""

from collections.abc import Sequence
from typing import Any

from shoal.pipeline.driver.backends.base import Backend
from shoal.pipeline.driver.block_inputs import CommonInputs
from shoal.pipeline.environment.module_globals import Collector, ModuleGlobals
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.pickles import pickle_of
from shoal.pipeline.serialize.shared_value import size_of


class Unsendable(Exception):
    """One of the units cannot be pickled."""


class ChunkInputs:
    def __init__(
        self, source: Units, backend: Backend, collector: Collector | None, *, records: bool
    ) -> None:
        self._source, self._collector, self._maps = source, collector, backend.maps
        self._common = (
            CommonInputs(source, backend, records) if isinstance(source, Blocks) else None
        )
        self.are_blocks = self._common is not None
        #: Those of the user's code that the units so far have brought with them.
        self.variables: tuple[ModuleGlobals, ...] = ()

    def of(self, positions: Sequence[int], *, leave: bool) -> tuple[Any, int]:
        """Return the units and their size. `leave` says that they go to another process."""
        if self._common:
            return self._common.block(positions[0]), 0
        items = self._source.items(positions)
        if not leave:
            return items, size_of(items)
        met: list[Any] = []
        try:
            pickled = pickle_of(items, maps=self._maps, code=met)
        except Exception as error:
            raise Unsendable(f"it cannot be sent to another process: {error}") from None
        if met and self._collector and (found := self._collector.collect(met)).values:
            self.variables += (found,)
        return pickled, pickled.nbytes

    def release(self, positions: Sequence[int]) -> None:
        if self._common:
            self._common.release(positions)
