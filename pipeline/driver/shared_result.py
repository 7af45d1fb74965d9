"""A stage's whole result as other stages' shared input. A worker puts a large one together."""

from functools import partial
from typing import Any

from shoal.pipeline.checkpoint.unit_identity import KeyDigester
from shoal.pipeline.digest.digester import Fingerprint
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.stage_input import ask_again
from shoal.pipeline.plan.nodes import Gathered, Stage
from shoal.pipeline.plan.results import joined
from shoal.pipeline.plan.stored_units import Column, StoredPiece, WholeResult
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.store.shared import StoredValue
from shoal.pipeline.worker.functions import StageFunctions, Step
from shoal.pipeline.worker.loaded_stage import LoadedStage


class SharedResult:
    def __init__(self) -> None:
        #: The one result of the stage that gathers.
        self.column = Column(1)
        #: The same whether a worker or the driver puts it together.
        self.fingerprint: Fingerprint = {}
        self._opened: tuple[StoredPiece | None, Any] = None, None

    @property
    def is_ready(self) -> bool:
        return bool(list(self.column.arrivals()) or self.column.pieces)

    def value(self) -> Any:
        """Return a `StoredValue`, unless the driver has the value itself."""
        if self.is_ready and self._opened[0] is not (piece := self.column.pieces[0]):
            content = piece.content
            if isinstance(content, list):
                self._opened = piece, content[0]
            else:
                self._opened = (
                    piece,
                    values.load(content) if piece.is_here else StoredValue(content),
                )
        return self._opened[1]

    def is_newer_than(self, loaded: LoadedStage) -> bool:
        return (
            isinstance(value := self.value(), StoredValue) and value not in loaded.shared.values()
        )

    def lose(self, error: Damaged) -> None:
        value = self.value()
        if (
            self.is_ready
            and isinstance(value, StoredValue)
            and value.receipt.checksum in error.checksums
        ):
            ask_again(self.column, self.column.pieces[0], range(1), error)

    def take_digests(self, run: RunContext, whole: WholeResult, node: Gathered) -> None:
        """Raise `Damaged` if results must be opened for that, and cannot be."""
        if run.versions:
            digester = KeyDigester()
            digests = b"".join(whole.results.digests(whole.positions, digester))
            digest = digester.combined((digests, node.source.unit, str(whole.dim)))
            self.fingerprint = {"": digest.hex()} | digester.versions


def gathering_stage(node: Gathered, dim: Any) -> Stage:
    source = node.source
    join = partial(joined, gives=source.gives, has_gaps=source.has_gaps, dim=dim, name=source.name)
    return Stage(
        name=source.name,
        functions=StageFunctions((Step(join),)),
        inputs=(source,),
        shared={},
        releases_gil=source.releases_gil,
        streams=True,
        saved=False,
        internal=True,
    )
