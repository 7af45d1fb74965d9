"""How a checkpoint knows a stage's units again."""

from collections import Counter
from typing import Any

from shoal.pipeline.checkpoint.index import Identity
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.from_dask import identities
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.units import Units
from shoal.pipeline.worker.run_units import key_digest


class UnitIdentifier:
    """Identifies a stage's units, each once and in order."""

    def __init__(self, stage: Stage, source: Units, digester: Digester) -> None:
        self._stage, self._source, self._digester = stage, source, digester
        self.by_position = stage.functions.seed is not None and stage.functions.key is None
        self._seen: Counter[bytes] = Counter()
        self._blocks: dict[Any, bytes] | None = None

    def identify(self, position: int) -> tuple[Identity, Any]:
        """Return a unit's identity, and its item if it has one here."""
        content, item = self._digest(position)
        if self.by_position:
            return Identity(content, position), item
        # Equal items each have a result of their own, in case the function is random.
        variant = self._seen[content]
        self._seen[content] = variant + 1
        return Identity(content, variant), item

    def _digest(self, position: int) -> tuple[bytes, Any]:
        source, functions = self._source, self._stage.functions
        try:
            if isinstance(source, Blocks):
                self._blocks = self._blocks or identities(source.graph, source.keys, self._digester)
                key = source.keys[position]
                return self._blocks.get(key) or self._digester.digest(key), None
            item = source.item(position)
            content = self._digester.digest(item)
        except (Unidentifiable, RecursionError) as error:
            what = f"{self._stage.unit} {position} of {self._stage.name!r}"
            raise CheckpointError(f"A checkpoint could not know {what} again: {error}.") from None
        if functions.seed is not None and functions.key:
            content = self._digester.digest((content, key_digest(functions, item)))
        return content, item
