"""What a run would find in a checkpoint, and why the rest would run. Nothing is written."""

from collections.abc import Sequence

from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.checkpoint.reads.declared import fingerprint_of, settings_of
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.checkpoint.staleness import Versions
from shoal.pipeline.checkpoint.work import Work, given_inputs
from shoal.pipeline.environment import settings
from shoal.pipeline.plan.nodes import Node, Stage
from shoal.pipeline.plan.stored_units import StoredPiece, StoredUnits
from shoal.pipeline.plan.units import StreamedItems, Units
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.worker.functions import Safeguards


class Forecast:
    """Ask it of the stages in order, since a later stage's items are the earlier ones' results."""

    def __init__(self, checkpoint: Checkpoint, stages: list[Stage]) -> None:
        self._versions = Versions(checkpoint, None)
        self._works = {x: Work.of_stage(x, given_inputs(x)) for x in stages if x.saved}
        for work in self._works.values():
            self._versions.expect(work)
        self._read = {producer for stage in stages if stage.streams for producer in stage.producers}
        #: The saved results of each stage that another reads, if they can be told.
        self._pieces: dict[Node, list[StoredPiece]] = {}

    def of(self, stage: Stage, source: Units | None) -> tuple[int | None, list[str]]:
        """Return how many units are saved, if that can be known, and notes on the others."""
        work = self._works[stage]
        work.reads_are_ready = True
        work.declared = fingerprint_of(stage.declared or {})
        if Safeguards.of(stage.functions, stage.releases_gil).follows_driver:
            work.settings = settings_of(settings.current(), work.parts)
        version, differences, _ = self._versions.choose(work)
        if version and not differences:
            if source is None or not self._can_know(stage, source):
                return None, []
            opened = self._versions.view(work, version)
            units = StageCheckpoint(self._versions, work, opened, stage, source)
            try:
                saved, notes = self._count(stage, source, units)
            except Damaged:
                return None, []
            differences = self._versions.choose(work).differences  # Units may name a library.
            if not differences:
                return saved, notes
        if not stage.functions.expands:
            self._pieces[stage] = []
        if differences:
            return 0, [f"The checkpoint is stale. These differ: {'; '.join(differences[:6])}."]
        return 0, ["All will run: the checkpoint has nothing of this stage."]

    def _can_know(self, stage: Stage, source: Units) -> bool:
        is_counted = source.expected is not None and not isinstance(source, StreamedItems)
        return is_counted and all(producer in self._pieces for producer in stage.producers)

    def _count(self, stage: Stage, source: Units, units: StageCheckpoint) -> tuple[int, list[str]]:
        total = source.expected or 0
        known = (
            self._with_inputs(stage, source) if isinstance(source, StoredUnits) else range(total)
        )
        found, fresh = units.find(known)
        is_told = not stage.functions.expands and all(each.row is not None for each in found)
        if stage in self._read and is_told:
            self._pieces[stage] = [units.piece_of(each) for each in found]
        saved, notes = len(known) - len(fresh), []
        if new := len(fresh) - units.outdated.total() - units.moved:
            notes.append(f"{new:,} will run because they are new, have changed, or did not finish.")
        if units.outdated:
            notes.append(units.why_outdated())
        if units.moved:
            notes.append(
                f"{units.moved:,} saved items have moved and will run again, because their seeds "
                "follow their positions. Give `key` to tie seeds to the items."
            )
        if waiting := total - len(known):
            names = " and ".join(repr(producer.name) for producer in stage.producers)
            notes.append(
                f"{waiting:,} wait for {names}, and will run unless that gives what it did."
            )
        if saved and len(stage.upstream()) > len(stage.producers):
            notes.append("The saved results hold if the earlier stages give the same as before.")
        return saved, notes

    def _with_inputs(self, stage: Stage, source: StoredUnits) -> Sequence[int]:
        """Return the units whose items are saved."""
        for column, producer in zip(source.columns, stage.producers, strict=True):
            for piece in self._pieces[producer]:
                column.receive(piece, None, piece.positions)
        return sorted(position for positions in source.arrivals() for position in positions)
