"""One stage's part of the checkpoint: which of its units are saved, and saving the others."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from shoal._config import setting
from shoal.pipeline.checkpoint.index import Identity, IndexEntry, ResultRow
from shoal.pipeline.checkpoint.migrate import with_paths
from shoal.pipeline.checkpoint.reads.stage import StageReads
from shoal.pipeline.checkpoint.reads.task import TaskReads
from shoal.pipeline.checkpoint.reads.unit import UnitReads, loads
from shoal.pipeline.checkpoint.staleness import Claim
from shoal.pipeline.checkpoint.unit_identity import UnitIdentifier
from shoal.pipeline.checkpoint.values import Damaged, Stored, dump_item
from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.errors import CheckpointError, describe
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.results import Piece
from shoal.pipeline.plan.units import Units
from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.states import VARIABLE, States, split
from shoal.pipeline.tracing.tracer import Accesses
from shoal.pipeline.worker.run_units import MOST_RESULT_BYTES

_LOADED_AT_ONCE = 4096
#: Stands for a row that has been discarded, whose number another may be given.
_NO_ROW = -1


class StageCheckpoint:
    def __init__(
        self, claim: Claim, reads: StageReads, stage: Stage, source: Units, elsewhere: bool = False
    ) -> None:
        checkpoint, slot = claim.checkpoint, claim.slot
        self._checkpoint, self._slot, self._stage, self._source = checkpoint, slot, stage, source
        self._claim, self._digester = claim, Digester()
        self._identifier = UnitIdentifier(stage, source, self._digester)
        first = checkpoint.earlier_digester(slot)
        self._first_identifier = first and UnitIdentifier(stage, source, first)
        self._stage_reads, self._reads = reads, UnitReads(checkpoint.folder, elsewhere=elsewhere)
        self._tasks = TaskReads(source.graph, self._reads) if isinstance(source, Blocks) else None
        self._units: dict[int, Identity] = {}
        self._named: dict[int, States] = {}
        self._touched: dict[int, States] = {}
        self._has_saved = False
        #: How many saved units run again, by the key of what has changed for them.
        self.outdated: Counter[str] = Counter()
        self._rows: dict[int, int] = {}
        self._receipts: dict[int, Stored] = {}
        self._is_empty = not checkpoint.has_results(slot)
        #: For workers to write large results with, until the driver fails to read one.
        self.write_large: Callable[[list[Any]], list[Any]] | None = None
        if setting("worker-writes"):
            self.write_large = checkpoint.values.write_large
        #: Units that are saved, but under another position, and so another random stream.
        self.moved = 0

    def find(self, positions: Sequence[int]) -> set[int]:
        """Identify new units, and return those whose results are saved and still hold."""
        for position in positions:
            self._units[position] = self._identifier.identify(position)[0]
        if self._claim.count_versions(self._digester.versions):
            self._rows = dict.fromkeys(self._rows, _NO_ROW)
            self._stage_reads.begin(afresh=True)
        saved = set() if self._is_empty else self._saved_among(positions)
        self._look_before([position for position in positions if position not in saved])
        return saved

    def _saved_among(self, positions: Sequence[int]) -> set[int]:
        entries = self._checkpoint.entries(
            self._slot, list({self._units[n].content for n in positions})
        )
        entries |= self._carried_over(positions, entries)
        known, saved, moves = {identity.content for identity in entries}, set(), []
        for position in positions:
            identity = self._units[position]
            entry = entries.get(identity)
            if entry and self._holds(entry, position):
                saved.add(position)
                self._rows[position] = entry.row
                moves += [(position, entry.row)] * (entry.position != position)
            elif entry is None and self._identifier.by_position and identity.content in known:
                self.moved += 1
        self._checkpoint.move(moves)
        return saved

    def _holds(self, entry: IndexEntry, position: int) -> bool:
        if not entry.files:
            return True
        record = with_paths(loads(entry.files), partial(self._source.item, position))
        own = {name: x for name, x in record.items() if not self._stage_reads.vouches_for(name, x)}
        if change := self._reads.change_in(own, exact=False):
            self.outdated[change] += 1
        return not change

    def why_outdated(self) -> str:
        (first, _), *others = self.outdated.most_common()
        causes = states.describe(first) + f", and {len(others):,} more" * bool(others)
        count = f"{self.outdated.total():,} of the saved results of {self._stage.name!r}"
        return f"{count} will be made again, since these have changed or gone: {causes}."

    def _look_before(self, positions: list[int]) -> None:
        source = self._source
        for position in positions:
            if self._tasks and isinstance(source, Blocks):
                named = self._tasks.named_behind(source.keys[position])
            else:
                named = self._reads.named_by(source.item(position))
            if named:
                self._named[position] = named

    def hear(self, positions: Sequence[int], offsets: range, accesses: Accesses) -> None:
        """Take in what some units have read and written, whether or not they failed."""
        self._stage_reads.add(self._reads.seen_here(accesses.stage))
        for position, offset in zip(positions, offsets, strict=True):
            touched = accesses.units.get(offset, {})
            self._stage_reads.add_unit(touched)
            if touched:
                self._touched[position] = touched

    def load_some(self, waiting: deque[int]) -> tuple[Piece, list[int]]:
        """Load a bounded amount from the front of `waiting`. Also return the damaged positions."""
        positions: list[int] = []
        values: list[Any] = []
        damaged, total = [], 0
        while waiting and total < MOST_RESULT_BYTES and len(values) < _LOADED_AT_ONCE:
            position = waiting.popleft()
            try:
                value, nbytes = self._checkpoint.load(self._rows.pop(position))
            except Damaged:
                damaged.append(position)
                self._look_before([position])
                continue
            positions.append(position)
            values.append(value)
            total += nbytes
        return Piece(positions, values, total), damaged

    def load_receipts(self, positions: Sequence[int], values: list[Any]) -> bool:
        """Put values in place of workers' receipts. Return whether all could be read."""
        for offset, value in enumerate(values):
            if type(value) is Stored:
                try:
                    values[offset], _ = self._checkpoint.values.load(value)
                except Damaged:
                    self.write_large = None
                    return False
                self._receipts[positions[offset]] = value
        return True

    def save(self, pieces: list[Piece]) -> None:
        """Save all that can be saved, and then raise if something could not be."""
        problems: list[CheckpointError] = []
        if not self._has_saved:
            self._stage_reads.drop_outputs()
        self._stage_reads.save()  # First, so that no result is ever saved without it.
        self._has_saved = True
        self._checkpoint.save(self._slot, list(self._records(pieces, problems)))
        if problems:
            raise problems[0]

    def release(self, positions: Sequence[int]) -> None:
        for position in positions:
            for held in (self._units, self._named, self._touched):
                held.pop(position, None)

    def close(self) -> None:
        if self._has_saved:
            self._stage_reads.drop_outputs()
        self._stage_reads.save()

    def _records(self, pieces: list[Piece], problems: list[CheckpointError]) -> Iterator[ResultRow]:
        for piece in pieces:
            for position, value in zip(piece.positions, piece.values, strict=True):
                item = f"batch {position}" if self._stage.batching else self._source.item(position)
                try:
                    stored = self._receipts.pop(position, None) or self._checkpoint.values.save(
                        value
                    )
                except Exception as error:
                    what = f"the result of {self._stage.unit} {position} ({describe(item)})"
                    problems.append(self._checkpoint.error(f"save {what} in", error))
                    continue
                files = self._record_of(position)
                yield ResultRow(self._units[position], position, files, dump_item(item), stored)

    def _record_of(self, position: int) -> str:
        named, touched = self._named.get(position, {}), self._touched.get(position, {})
        if not named and not touched:
            return ""
        if named and not self._tasks:
            named = self._reads.without_outputs(named, self._source.item(position))
        files = {name: state for name, state in touched.items() if split(name)[0] != VARIABLE}
        return json.dumps(self._reads.record(named, files))

    def _carried_over(
        self, positions: Sequence[int], found: dict[Identity, IndexEntry]
    ) -> dict[Identity, IndexEntry]:
        """Look for the other units among the results that format 1 saved."""
        if not self._first_identifier:
            return {}
        first, items = {}, {}
        for position in positions:
            identity = self._units[position]
            with suppress(CheckpointError):  # Format 1 could not have saved it.
                first[identity], items[identity] = self._first_identifier.identify(position)
        missing = {new: old for new, old in first.items() if new not in found}
        return self._checkpoint.carry_over(
            self._slot, missing, {} if self._stage.batching else items
        )
