"""How a checkpoint knows a stage's units again."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.digest.results import KEY_BYTES
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.from_dask import identities
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.stored_units import StoredUnits
from shoal.pipeline.plan.units import Units
from shoal.pipeline.worker.functions import key_digest


class KeyDigester(Digester):
    size = KEY_BYTES


class UnitIdentifier:
    def __init__(self, stage: Stage, source: Units, digester: Digester) -> None:
        self._stage, self._source, self.digester = stage, source, digester

    def keys(self, positions: Sequence[int]) -> list[bytes]:
        if isinstance(self._source, QueuedItems):
            self.digester.versions |= self._source.versions
            return self._source.keys(positions)
        try:
            if isinstance(self._source, StoredUnits):
                return self._with_seeds(self._source, positions)
            return self.keys_by_value(positions)
        except (Unidentifiable, RecursionError) as error:
            if len(positions) > 1:  # One of the halves names the unit.
                middle = len(positions) // 2
                return self.keys(positions[:middle]) + self.keys(positions[middle:])
            what = f"{self._stage.unit} {positions[0]} of {self._stage.name!r}"
            raise CheckpointError(f"A checkpoint could not know {what} again: {error}.") from None

    def _with_seeds(self, source: StoredUnits, positions: Sequence[int]) -> list[bytes]:
        """A record's random stream follows its item's position, and not its partition's."""
        digests, functions = source.digests(positions, self.digester), self._stage.functions
        if not (functions.takes_records and functions.follows_position):
            return digests
        items = map(source.columns[0].lineage.item_behind, positions)
        return [self.digester.combined(pair) for pair in zip(digests, items, strict=True)]

    def keys_by_value(self, positions: Sequence[int]) -> list[bytes]:
        source, digest = self._source, self.digester.digest
        if isinstance(source, Blocks):
            keys = (source.keys[position] for position in positions)
            return [self._blocks.get(key) or digest(key) for key in keys]
        functions, step = self._stage.functions, self._stage.functions.steps[0]
        if step.seed is None or step.key is None:
            return list(map(digest, source.each(positions)))
        return [
            digest((digest(item), key_digest(step, item if functions.spread else (item,))))
            for item in source.each(positions)
        ]

    @cached_property
    def _blocks(self) -> dict[Any, bytes]:
        assert isinstance(self._source, Blocks)
        return identities(self._source.graph, self._source.keys, self.digester)
