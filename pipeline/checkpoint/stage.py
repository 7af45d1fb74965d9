"""One stage's part of the checkpoint: which of its units are saved, and saving the others."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

from shoal.pipeline.checkpoint.index import SavedPart
from shoal.pipeline.checkpoint.item_folders import Leftovers
from shoal.pipeline.checkpoint.migrate import Format1Digester
from shoal.pipeline.checkpoint.reads.outputs import Overwrites
from shoal.pipeline.checkpoint.reads.task import TaskReads
from shoal.pipeline.checkpoint.reads.unit import UnitReads
from shoal.pipeline.checkpoint.saved_units import Found
from shoal.pipeline.checkpoint.staleness import OpenVersion, Versions
from shoal.pipeline.checkpoint.unit_identity import KeyDigester, UnitIdentifier
from shoal.pipeline.checkpoint.work import Work, libraries_in
from shoal.pipeline.digest.digester import differences
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.stored_units import StoredPiece, as_range
from shoal.pipeline.plan.units import Units
from shoal.pipeline.store.item_folders import Root
from shoal.pipeline.store.items import Excerpt
from shoal.pipeline.store.segments import Damaged
from shoal.pipeline.tracing import states
from shoal.pipeline.tracing.states import VARIABLE, States, split
from shoal.pipeline.tracing.tracer import Accesses
from shoal.pipeline.worker.output import Stored

# In a partition's record of files, this says that some of its records have failed.
_UNFINISHED = "unfinished:"


class StageCheckpoint:
    def __init__(
        self,
        versions: Versions,
        work: Work,
        opened: OpenVersion,
        stage: Stage,
        source: Units,
        *,
        elsewhere: bool = False,
    ) -> None:
        self._versions, self._work, self._opened = versions, work, opened
        self._stage, self._source = stage, source
        self._identifier = UnitIdentifier(stage, source, KeyDigester())
        self._first_identifier = UnitIdentifier(stage, source, Format1Digester())
        self._reads = UnitReads(versions.checkpoint.folder, elsewhere=elsewhere)
        self._tasks = TaskReads(source.graph, self._reads) if isinstance(source, Blocks) else None
        self._overwrites = Overwrites(versions.checkpoint, opened.version, versions.is_foreign)
        # These three are for the units that are to run.
        self._keys: dict[int, bytes] = {}
        self._files: dict[int, States] = {}
        self._replaced: dict[int, tuple[int, int]] = {}
        #: For a partition that is saved without some records: its results, and what they read.
        self._unfinished: dict[int, tuple[list[Excerpt], States]] = {}
        self._stored = lru_cache(1)(versions.checkpoint.stored)
        self._has_saved = False
        self._elsewhere = elsewhere
        self._take_item_roots()
        #: How many saved units run again, by the key of what has changed for them.
        self.outdated: Counter[str] = Counter()
        #: Units that are saved, but under another position, and so another random stream.
        self.moved = 0

    def find(self, positions: Sequence[int]) -> tuple[list[Found], Sequence[int]]:
        """Return the saved results of new units that still hold, and the others' positions."""
        keys = self._identifier.keys(positions)
        self._count_libraries()
        if isinstance(self._source, QueuedItems):
            self._reads.look_again()
        functions = self._stage.functions
        in_place = functions.follows_position and not functions.takes_records
        found, moved = self._opened.units.find(keys, positions, in_place=in_place)
        self.moved += moved
        if self._opened.units.has_format_1:
            found += self._carried_over(_without(found, positions, keys))
        found = [holding for each in found if (holding := self._holding(each)).positions]
        if self._leftovers:
            fresh = _without(found, positions, keys)
            saved = {x: key for x, key in zip(positions, keys, strict=True) if x not in fresh}
            stage = os.path.basename(self.item_roots[0].path)
            self._leftovers.pass_on(stage, fresh, in_place=in_place)
            self._leftovers.remove_saved(stage, saved)
        if sum(len(each.positions) for each in found) == len(positions):
            return found, ()
        fresh = _without(found, positions, keys)
        self._expect(fresh)
        return found, as_range(list(fresh)) if found else positions

    def keys_of(self, positions: Sequence[int]) -> list[bytes]:
        """Return those of units that are to run."""
        return list(map(self._keys.__getitem__, positions))

    def piece_of(self, found: Found) -> StoredPiece:
        assert found.row is not None
        receipt, digests, _, slices = self._versions.checkpoint.stored(found.row)
        nbytes = receipt.size * len(found.offsets) // found.in_row
        return StoredPiece(
            found.positions, receipt, found.offsets, nbytes, digests, found.row, slices=slices
        )

    def earlier(self, positions: Sequence[int]) -> dict[int, list[Excerpt]]:
        """Return, by offset, what is saved of the partitions that lack some records."""
        held = self._unfinished
        return {n: held[x][0] for n, x in enumerate(positions) if x in held} if held else {}

    def lose(self, error: Damaged) -> None:
        """Have those of them that cannot be read run whole."""
        self._unfinished = {
            position: saved
            for position, saved in self._unfinished.items()
            if error.checksums.isdisjoint(excerpt.receipt.checksum for excerpt in saved[0])
        }

    def hear_of_failed_record(self, position: int) -> None:
        self._files.setdefault(position, {})[_UNFINISHED] = True

    def lacks_records(self, position: int) -> bool:
        return _UNFINISHED in self._files.get(position, ())

    def run_again(self, piece: StoredPiece, positions: Sequence[int]) -> None:
        """Expect new results in place of some that cannot be read."""
        self._expect(dict(zip(positions, self._identifier.keys(positions), strict=True)))
        if piece.row is not None:
            places = zip(repeat(piece.row), piece.offsets_of(positions))
            self._replaced.update(zip(positions, places, strict=True))

    def why_outdated(self) -> str:
        (first, _), *others = self.outdated.most_common()
        causes = states.describe(first) + f", and {len(others):,} more" * bool(others)
        count = f"{self.outdated.total():,} of the saved results of {self._stage.name!r}"
        return f"{count} will be made again, since these have changed or gone: {causes}."

    def hear(self, positions: Sequence[int], offsets: range, accesses: Accesses) -> None:
        """Take in what some units have read and written, whether or not they failed."""
        self._opened.reads.add(self._reads.seen_here(accesses.stage))
        if len(accesses.units) < len(offsets):
            self._opened.reads.add_unit({})
        for offset in sorted({*accesses.units, *accesses.named}):
            position, touched = positions[offset - offsets.start], accesses.units.get(offset, {})
            if touched:
                self._opened.reads.add_unit(touched)
            named = self._named_behind(position) | accesses.named.get(offset, {})
            files = {name: x for name, x in touched.items() if split(name)[0] != VARIABLE}
            self._files[position] = self._reads.record(named, files)

    def save(self, results: list[tuple[Sequence[int], Stored]]) -> list[int]:
        """Save some units' results, and return their rows."""
        if not self._has_saved:
            self._opened.reads.drop_outputs()
        self._versions.save_reads(self._opened)  # First, so that no result is saved without it.
        self._has_saved = True
        parts, replaced = [], list[tuple[int, int]]()
        for positions, stored in results:
            for offset, (_, read) in _popped(self._unfinished, positions).items():
                self._files[positions[offset]] = read | self._files.get(positions[offset], {})
            keys = b"".join(map(self._keys.pop, positions))
            parts.append(SavedPart(positions, keys, _popped(self._files, positions), stored))
            replaced += _popped(self._replaced, positions).values()
        return self._opened.units.save(parts, replaced)

    def forget(self, position: int) -> None:
        """Hear that a unit has failed."""
        for held in (self._keys, self._files, self._replaced, self._unfinished):
            held.pop(position, None)

    def note_outputs(self) -> None:
        """Stop counting as inputs the named files that have changed under the running items."""
        self._opened.reads.drop_outputs()
        self._versions.save_reads(self._opened)

    def close(self) -> None:
        if self._has_saved:
            self._opened.reads.drop_outputs()
        self._versions.save_reads(self._opened)

    def _take_item_roots(self) -> None:
        checkpoint, version = self._versions.checkpoint, self._opened.version
        self.item_roots: list[Root] = []
        self._leftovers = Leftovers()
        if checkpoint.is_driven:
            found = checkpoint.item_folders.for_stage(version.id, self._elsewhere)
            self.item_roots, self._leftovers = found

    def _expect(self, keys: dict[int, bytes]) -> None:
        self._keys |= keys
        for position in keys if self._tasks else ():  # Now, before the files can change.
            self._files[position] = self._reads.record(self._named_behind(position), {})

    def _named_behind(self, position: int) -> States:
        if not (self._tasks and isinstance(self._source, Blocks)):
            return {}
        return self._tasks.named_behind(self._source.keys[position])

    def _count_libraries(self) -> None:
        """Add the libraries that the units name, which may show that the version is stale."""
        named, work, version = self._identifier.digester.versions, self._work, self._opened.version
        if named.items() <= work.parts.items():
            return
        work.parts = work.parts | named
        if not differences(libraries_in(version.fingerprint), named):
            self._versions.add_libraries(version, work)
        elif self._versions.checkpoint.is_driven:
            self._versions.give_up(version)
            self._opened = self._versions.open(work)
            self._take_item_roots()
            self._overwrites = Overwrites(
                self._versions.checkpoint, self._opened.version, self._versions.is_foreign
            )

    def _holding(self, found: Found) -> Found:
        """Leave out the results whose files have changed, and those that lack some records."""
        if not found.files:
            return found
        reads, kept = self._opened.reads, []
        for offset, position in zip(found.offsets, found.positions, strict=True):
            record = dict(found.files.get(offset, {}))
            is_unfinished = record.pop(_UNFINISHED, False)
            own = {name: x for name, x in record.items() if not reads.vouches_for(name, x)}
            if change := self._change_in(own, found.row, position):
                self.outdated[change] += 1
                self._replaced |= {} if found.row is None else {position: (found.row, offset)}
            elif is_unfinished and found.row is not None:
                self._replaced[position] = found.row, offset
                self._unfinished[position] = self._excerpts(found.row, offset), record
            else:
                kept.append((offset, position))
        offsets, positions = (as_range([pair[n] for pair in kept]) for n in (0, 1))
        return found._replace(offsets=offsets, positions=positions, files={})

    def _excerpts(self, row: int, offset: int) -> list[Excerpt]:
        receipt, _, _, slices = self._stored(row)
        return [Excerpt(receipt, [offset])] if slices is None else slices.excerpts(offset, receipt)

    def _change_in(self, record: States, row: int | None, position: int) -> str | None:
        if (change := self._reads.change_in(record, exact=False)) or row is None:
            return change
        edited = (name for name, _ in self._reads.changes_in(record))
        return next((name for name in edited if self._overwrites.has(name, row, position)), None)

    def _carried_over(self, missing: dict[int, bytes]) -> list[Found]:
        """Look for the other units among the results that format 1 saved."""
        units = []
        for position, key in missing.items():
            with suppress(Unidentifiable, RecursionError):  # Format 1 could not have saved it.
                (first,) = self._first_identifier.keys_by_value([position])
                item = None if self._stage.batching else partial(self._source.item, position)
                units.append((position, key, first, item))
        in_place = self._stage.functions.follows_position
        return self._opened.units.carry_over(units, in_place=in_place)


def _without(found: list[Found], positions: Sequence[int], keys: list[bytes]) -> dict[int, bytes]:
    missing = dict(zip(positions, keys, strict=True))
    for position in (position for each in found for position in each.positions):
        del missing[position]
    return missing


def _popped(held: dict[int, Any], positions: Sequence[int]) -> dict[int, Any]:
    """Take some positions' entries, by their offsets."""
    if not held:
        return {}
    return {n: x for n, position in enumerate(positions) if (x := held.pop(position, None))}
