"""One stage's page of the checkpoint: which of its units are saved, and saving the others."""

import json
import os
import stat
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from shoal.cluster.config import setting
from shoal.pipeline.errors import CheckpointError, describe
from shoal.pipeline.graph.blocks import Blocks
from shoal.pipeline.graph.combine import Piece
from shoal.pipeline.graph.execute import MOST_RESULT_BYTES, key_digest
from shoal.pipeline.graph.identity import Digester, Unidentifiable
from shoal.pipeline.graph.nodes import Stage
from shoal.pipeline.graph.sources import Source
from shoal.pipeline.graph.structure import identities
from shoal.pipeline.run.carry_over import carry_over, first_digester
from shoal.pipeline.run.staleness import Claim
from shoal.pipeline.run.store import Entry, Identity, Record
from shoal.pipeline.run.values import Damaged, Stored, dump_item

_LOADED_AT_ONCE = 4096
#: Stands for a row that has been discarded, whose number another may be given.
_NO_ROW = -1

#: For each argument that is a path, by its place in the item: the file's size and time, or None.
Files = dict[str, list[int] | None]


class Ledger:
    def __init__(self, claim: Claim, stage: Stage, source: Source) -> None:
        store, slot = claim.store, claim.slot
        self._store, self._slot, self._stage, self._source = store, slot, stage, source
        self._claim, self._digester = claim, Digester()
        self._identifier = _Identifier(stage, source, self._digester)
        first = first_digester(store, slot)
        self._first_identifier = first and _Identifier(stage, source, first)
        self._units: dict[int, tuple[Identity, Files]] = {}
        self._rows: dict[int, int] = {}
        self._receipts: dict[int, Stored] = {}
        self._is_empty = not store.has_results(slot)
        #: For workers to write large results with, until the driver fails to read one.
        self.deposit: Callable[[list[Any]], list[Any]] | None = None
        if setting("worker-writes"):
            self.deposit = store.values.deposit
        #: Units that are saved, but under another position, and so another random stream.
        self.moved = 0

    def find(self, positions: Sequence[int]) -> set[int]:
        """Identify new units, and return those whose results are saved and still hold."""
        for position in positions:
            identity, item = self._identifier.identify(position)
            self._units[position] = identity, {} if self._stage.batching else _files_of(item)
        if self._claim.count_versions(self._digester.versions):
            self._rows = dict.fromkeys(self._rows, _NO_ROW)
        if self._is_empty:
            return set()
        entries = self._store.entries(
            self._slot, list({self._units[n][0].content for n in positions})
        )
        entries |= self._carried_over(positions, entries)
        known, saved, moves = {identity.content for identity in entries}, set(), []
        for position in positions:
            identity, files = self._units[position]
            entry = entries.get(identity)
            if entry and _unchanged(entry.files, files):
                saved.add(position)
                self._rows[position] = entry.row
                moves += [(position, entry.row)] * (entry.position != position)
            elif entry is None and self._identifier.by_position and identity.content in known:
                self.moved += 1
        self._store.move(moves)
        return saved

    def load_some(self, waiting: deque[int]) -> tuple[Piece, list[int]]:
        """Load a bounded amount from the front of `waiting`. Also return the damaged positions."""
        positions: list[int] = []
        values: list[Any] = []
        damaged, total = [], 0
        while waiting and total < MOST_RESULT_BYTES and len(values) < _LOADED_AT_ONCE:
            position = waiting.popleft()
            try:
                value, nbytes = self._store.load(self._rows.pop(position))
            except Damaged:
                damaged.append(position)
                continue
            positions.append(position)
            values.append(value)
            total += nbytes
        return Piece(positions, values, total), damaged

    def redeem(self, positions: Sequence[int], values: list[Any]) -> bool:
        """Put values in place of workers' receipts. Return whether all could be read."""
        for offset, value in enumerate(values):
            if type(value) is Stored:
                try:
                    values[offset], _ = self._store.values.load(value)
                except Damaged:
                    self.deposit = None
                    return False
                self._receipts[positions[offset]] = value
        return True

    def save(self, pieces: list[Piece]) -> None:
        """Save all that can be saved, and then raise if something could not be."""
        problems: list[CheckpointError] = []
        self._store.save(self._slot, list(self._records(pieces, problems)))
        if problems:
            raise problems[0]

    def release(self, positions: Sequence[int]) -> None:
        for position in positions:
            self._units.pop(position, None)

    def _records(self, pieces: list[Piece], problems: list[CheckpointError]) -> Iterator[Record]:
        for piece in pieces:
            for position, value in zip(piece.positions, piece.values, strict=True):
                identity, files = self._units[position]
                item = f"batch {position}" if self._stage.batching else self._source.item(position)
                try:
                    stored = self._receipts.pop(position, None) or self._store.values.store(value)
                except Exception as error:
                    what = f"the result of {self._stage.unit} {position} ({describe(item)})"
                    problems.append(self._store.error(f"save {what} in", error))
                    continue
                inputs = json.dumps(_inputs_among(files, _files_of(item))) if files else ""
                yield Record(identity, position, inputs, dump_item(item), stored)

    def _carried_over(
        self, positions: Sequence[int], found: dict[Identity, Entry]
    ) -> dict[Identity, Entry]:
        """Look for the other units among the results that format 1 saved."""
        if not self._first_identifier:
            return {}
        first, items = {}, {}
        for position in positions:
            identity = self._units[position][0]
            with suppress(CheckpointError):  # Format 1 could not have saved it.
                first[identity], items[identity] = self._first_identifier.identify(position)
        missing = {new: old for new, old in first.items() if new not in found}
        return carry_over(self._store, self._slot, missing, {} if self._stage.batching else items)


class _Identifier:
    """Identifies a stage's units, each once and in order."""

    def __init__(self, stage: Stage, source: Source, digester: Digester) -> None:
        self._stage, self._source, self._digester = stage, source, digester
        self.by_position = stage.recipe.seed is not None and stage.recipe.key is None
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
        source, recipe = self._source, self._stage.recipe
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
        if recipe.seed is not None and recipe.key:
            content = self._digester.digest((content, key_digest(recipe, item)))
        return content, item


def _files_of(item: Any) -> Files:
    files: Files = {}
    for place, argument in enumerate(item if isinstance(item, tuple) else [item]):
        if isinstance(argument, os.PathLike) or (
            isinstance(argument, str) and len(argument) < 4096
        ):
            files[str(place)] = None
            with suppress(OSError, ValueError, TypeError):
                status = os.stat(argument)
                if stat.S_ISREG(status.st_mode):
                    files[str(place)] = [status.st_size, status.st_mtime_ns]
    return files


def _inputs_among(before: Files, after: Files) -> Files:
    """Leave out what the item itself wrote, which would make it look changed in every run.

    An item's first argument, if it existed, is always an input.
    """
    return {
        place: state
        for place, state in before.items()
        if after.get(place) == state or (place == "0" and state is not None)
    }


def _unchanged(saved: str, now: Files) -> bool:
    try:
        return not saved or all(
            now.get(place) == state for place, state in json.loads(saved).items()
        )
    except (ValueError, AttributeError, TypeError):
        return False
