"""One version's results, as one run finds them and adds to them. Stages and graphs both use it."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shoal.pipeline.checkpoint.index import FILE_BYTES, REPLACED, Checkpoint, SavedPart, Version
from shoal.pipeline.checkpoint.migrate import Format1Result
from shoal.pipeline.plan.stored_units import as_range
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.store import values
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.tracing.states import FILE, States, key
from shoal.pipeline.worker.output import Stored, label_of

_CARRIED_UNITS = 4096
_NEVER_HOLDS = {key(FILE, ""): "damaged"}


class Found(NamedTuple):
    """Saved results in one row. A plan gives None for the row of those that format 1 has."""

    row: int | None
    offsets: Sequence[int]
    positions: Sequence[int]
    #: By offset, the state of the files that a unit depends on.
    files: dict[int, States]
    #: How many results the row has in all.
    in_row: int = 1


class _Carried(NamedTuple):
    position: int
    key: bytes
    result: Format1Result
    item: Any
    value: Any


class SavedUnits:
    """What this run saves it does not find again, so equal units never share a result."""

    def __init__(self, checkpoint: Checkpoint, version: Version) -> None:
        self._checkpoint, self._version = checkpoint, version
        self._lookup = None
        rows = checkpoint.keys_of(version) if version.id else []
        #: For each row, how many results it has, and whether they depend on files.
        self._rows = {
            row: (len(positions) // 8, has_files) for row, positions, _, has_files in rows
        }
        if rows:
            from shoal.pipeline.checkpoint.lookup import Lookup

            self._lookup = Lookup(rows)
        self.has_format_1 = bool(checkpoint.first and checkpoint.first.has(version.id))

    def find(
        self, keys: list[bytes], positions: Sequence[int], *, in_place: bool = False
    ) -> tuple[list[Found], int]:
        """Also count the units that are saved elsewhere, which is of no use `in_place`."""
        if self._lookup is None or not keys:
            return [], 0
        rows, moves, displaced = self._lookup.take(keys, positions, in_place=in_place)
        if moves and self._checkpoint.is_driven:
            self._checkpoint.save(self._version, [], moves)
        return [self._found(*row) for row in rows], displaced

    def carry_over(
        self, units: Sequence[tuple[int, bytes, bytes, Any]], *, in_place: bool = False
    ) -> list[Found]:
        """Find units among format 1's results, and save those in today's.

        Each has its position, its key, the key that it had then, and a function for its item.
        """
        first = self._checkpoint.first
        assert first and self._version.id
        found: list[Found] = []
        batch: list[_Carried] = []
        nbytes = 0
        for position, new, old, item in units:
            result = first.take(self._version.id, old, position if in_place else None, item)
            if result and not self._checkpoint.is_driven:
                found.append(Found(None, [0], [position], {0: result.files}))
            elif result:
                with suppress(Damaged):
                    batch.append(_Carried(position, new, result, *first.load(result.row)))
                    nbytes += size_of(batch[-1].value)
            if batch and (nbytes >= FILE_BYTES or len(batch) >= _CARRIED_UNITS):
                found, batch, nbytes = [*found, self._save_carried(batch)], [], 0
        return found + ([self._save_carried(batch)] if batch else [])

    def save(self, parts: Sequence[SavedPart], replaced: Sequence[tuple[int, int]]) -> list[int]:
        """Return the parts' rows. `replaced` has the row and offset of the results before."""
        moves: dict[int, dict[int, int]] = defaultdict(dict)
        for row, offset in replaced:
            moves[row][offset] = REPLACED
        return self._checkpoint.save(self._version, parts, moves)

    def _found(self, row: int, offsets: list[int], positions: list[int]) -> Found:
        count, has_files = self._rows[row]
        files = self._checkpoint.files_of(row) if has_files else {}
        files = dict.fromkeys(offsets, _NEVER_HOLDS) if files is None else files
        return Found(row, as_range(offsets), as_range(positions), files, count)

    def _save_carried(self, batch: list[_Carried]) -> Found:
        positions, keys, results, items, saved = map(list, zip(*batch, strict=True))
        pickled, code = values.dump(saved)
        labels = pickle.dumps(list(map(label_of, items)), 5)
        stored = Stored(Receipt.of(pickled)._replace(code=code), None, labels)
        files = {offset: result.files for offset, result in enumerate(results) if result.files}
        part = SavedPart(positions, b"".join(keys), files, stored)
        (row,) = self._checkpoint.save(self._version, [part], carried=[x.row for x in results])
        self._checkpoint.stores.own.remove(result.file for result in results if result.file)
        return Found(row, range(len(batch)), as_range(positions), files, len(batch))
