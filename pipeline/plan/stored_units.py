"""Units that are an earlier stage's results. The driver holds receipts for them, and no value."""

import math
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, repeat
from typing import Any, NamedTuple

from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.digest.results import KEY_BYTES, ResultDigests
from shoal.pipeline.errors import Failure
from shoal.pipeline.plan.lineage import Lineage
from shoal.pipeline.plan.units import Units, pick
from shoal.pipeline.store import values
from shoal.pipeline.store.items import Excerpt, StoredItems, picked
from shoal.pipeline.store.segments import Receipt
from shoal.pipeline.store.slices import Slices

#: What the driver spends on a unit that waits, however small its value.
BYTES_PER_UNIT = 256


class Origin(NamedTuple):
    """What it takes to make a piece again."""

    stage: Any
    #: What `Units.snapshot` gave for its positions, and the driver's memory that this holds.
    inputs: Any
    nbytes: int

    def without_contents(self) -> "Origin":
        """For inputs that are `StoredUnits`: let go of those that can be made again in turn."""
        runs = [(column, piece.without_content(), own) for column, piece, own in self.inputs]
        return Origin(self.stage, runs, _held_by(runs))


@dataclass(eq=False)
class StoredPiece:
    """The results of some units: some of a receipt's, or values that never left this process."""

    positions: Sequence[int]
    content: Receipt | list[Any]
    #: Where each position's result is among the content's.
    offsets: Sequence[int]
    nbytes: int
    #: A `ResultDigests` of the whole content, pickled.
    digests: bytes | None = None
    #: Its row in the checkpoint.
    row: int | None = None
    origin: Origin | None = None
    #: If the content is not one list of results, what it holds.
    slices: Slices | None = None
    #: What to show of a lone result that is too large for the driver to open.
    label: str | None = None

    @property
    def is_here(self) -> bool:
        """Whether the driver has the results, and not only their place."""
        return isinstance(self.content, list) or self.content.content is not None

    @property
    def held_bytes(self) -> int:
        """The driver's memory that this holds."""
        return self.nbytes * self.is_here + (self.origin.nbytes if self.origin else 0)

    def check(self) -> None:
        """Raise `Damaged` if it cannot be read."""
        assert isinstance(self.content, Receipt)
        if self.slices is None:
            self.content.read()
        for number in range(len(self.slices or ())):
            self.slices.receipt(number, self.content).read()  # type: ignore[union-attr]

    def without_content(self) -> "StoredPiece":
        if isinstance(self.content, list) or not (self.is_here and self.origin):
            return self
        return replace(self, content=self.content._replace(content=None))

    def offsets_of(self, positions: Sequence[int]) -> Sequence[int]:
        own = self.positions
        if isinstance(own, range) and isinstance(positions, range):
            return self.offsets[positions.start - own.start : positions.stop - own.start]
        return [self._offset_at[position] for position in positions]

    @cached_property
    def _offset_at(self) -> dict[int, int]:
        return dict(zip(self.positions, self.offsets, strict=True))


class Column:
    """One stage's results, as far as one later stage has yet to use them."""

    def __init__(self, expected: int | None, *, is_gathered: bool = False) -> None:
        #: How many there should be, and once the stage has ended how many there were.
        self.expected = expected
        self.length: int | None = None
        #: What ended the stage's generator, which is raised once its items have gone through.
        self.error: BaseException | None = None
        self.pieces: dict[int, StoredPiece] = {}
        self.dim: Any = None
        self.lineage = Lineage()
        #: Whether its values are known to share nothing.
        self.are_apart = False
        #: Whether its reader wants all the results at once, and whether it takes them as they come.
        self.is_gathered, self.is_live = is_gathered, False
        #: Of the units, how many the reader is done with, and how many it is working on.
        self.released = self.busy = 0
        #: If the run keeps the results, the `KeptColumn`, which must hear of those made again.
        self.kept: Any = None
        self._count = self._nbytes = 0
        self._arriving: deque[tuple[StoredPiece, Sequence[int]]] = deque()
        #: For each piece, how many of its units are here, and what keeps its segment in being.
        self._held: dict[StoredPiece, tuple[int, Any]] = {}

    @property
    def has_news(self) -> bool:
        return bool(self._arriving) or self.length is not None

    @property
    def waiting_bytes(self) -> int:
        """The size of the results that the reader has not started on."""
        return self._nbytes * max(self._count - self.busy, 0) // max(self._count, 1)

    def receive(self, piece: StoredPiece, lease: Any, positions: Sequence[int]) -> None:
        """Take the results at some of a piece's positions."""
        self._hold(piece, len(positions), lease)
        self._arriving.append((piece, positions))
        if self.kept:
            self.kept.receive(piece, lease, positions)

    def arrivals(self) -> Iterator[Sequence[int]]:
        """Make new results available, and yield their positions."""
        while self._arriving:
            piece, positions = self._arriving.popleft()
            self.pieces.update(zip(positions, repeat(piece)))
            yield positions

    def restore(self, position: int, piece: StoredPiece) -> None:
        """Hold a result again. Its segment may be gone, which whoever reads it will find."""
        if position not in self.pieces:
            self.pieces[position] = piece
            self._hold(piece, 1, None)

    def release(self, positions: Sequence[int]) -> None:
        for piece, group in groupby(map(self.pieces.pop, positions, repeat(None))):
            if piece:
                self._hold(piece, -len(list(group)), None)

    def lease_of(self, piece: StoredPiece) -> Any:
        return self._held[piece][1]

    def runs(self, positions: Sequence[int]) -> Iterator[tuple[StoredPiece, Sequence[int]]]:
        """Yield the positions in order, as many at a time as are in one piece."""
        start = 0
        for piece, group in groupby(map(self.pieces.__getitem__, positions)):
            stop = start + len(list(group))
            yield piece, positions[start:stop]
            start = stop

    def _hold(self, piece: StoredPiece, change: int, lease: Any) -> None:
        count, earlier_lease = self._held.pop(piece, (0, None))
        if count + change:
            self._held[piece] = count + change, lease or earlier_lease
        self._count, self.released = self._count + change, self.released - min(change, 0)
        self._nbytes += change * (piece.nbytes // len(piece.positions) + BYTES_PER_UNIT)


class StoredUnits(Units):
    """Zipped columns, of which some are earlier stages' and the others sequences."""

    def __init__(self, columns: Sequence[Any], load: Callable[[Receipt], list[Any]]) -> None:
        self._all, self._load = columns, load
        self.columns = [column for column in columns if isinstance(column, Column)]
        self._limit = min((len(x) for x in columns if not isinstance(x, Column)), default=None)
        self._opened: dict[Column, tuple[StoredPiece, list[Any]]] = {}
        self._code: dict[bytes, bytes] = {}
        #: Where the shortest of the columns that have ended ends.
        self._end: float = math.inf

    @property
    def dim(self) -> Any:
        return self.columns[0].dim

    @property
    def expected(self) -> int | None:
        return self._shortest([column.expected for column in self.columns])

    @property
    def length(self) -> int | None:  # type: ignore[override]
        return self._shortest([column.length for column in self.columns])

    @property
    def error(self) -> BaseException | None:  # type: ignore[override]
        return next((column.error for column in self.columns if column.error), None)

    def _shortest(self, lengths: list[Any]) -> int | None:
        return None if None in lengths else min(lengths + [self._limit] * (self._limit is not None))

    def arrivals(self) -> Iterator[Sequence[int]]:
        """Yield the positions of the units that have become whole."""
        if len(self._all) == 1:
            yield from self.columns[0].arrivals()
            return
        ends = [x for x in (self._limit, *(c.length for c in self.columns)) if x is not None]
        end, earlier_end = min(ends, default=math.inf), self._end
        self._end = end
        for column in self.columns:
            if end < earlier_end:  # What has no partner would fill the column's buffer for good.
                column.release([n for n in column.pieces if n >= end])
            for positions in column.arrivals():
                column.release([n for n in positions if n >= end])
                if whole := [n for n in positions if all(n in x.pieces for x in self.columns)]:
                    yield as_range(whole)

    def chunk(self, positions: Sequence[int]) -> StoredItems:
        """Return these units for a task, with any values that the driver has not yet pickled."""
        columns: list[list[Any]] = [
            [_excerpt(piece, piece.offsets_of(own)) for piece, own in column.runs(positions)]
            if isinstance(column, Column)
            else [list(pick(column, positions))]
            for column in self._all
        ]
        return StoredItems(columns, stored_apart=len(columns) == 1 and self.columns[0].are_apart)

    def item(self, position: int) -> Any:
        """Open one unit on the driver, as for a failure."""
        arguments = [self._value(column, position) for column in self._all]
        return arguments[0] if len(arguments) == 1 else tuple(arguments)

    def label(self, position: int) -> Any:
        pieces = [column.pieces[position] for column in self.columns]
        if pieces[0].label or all(piece.is_here for piece in pieces):
            return pieces[0].label or self.item(position)
        source = self.source_of(position)
        return f"the stored result {position:,}" if source is None else source

    def culprit(self, position: int) -> Any:
        return self.columns[0].pieces[position].label or self.item(position)

    def source_of(self, position: int) -> Any:
        lineage = self.columns[0].lineage
        return lineage.source_of(lineage.item_behind(position))

    def failures(self, positions: Sequence[int]) -> dict[int, Failure]:
        return {
            own[0]: piece.content[0]
            for column in reversed(self.columns)
            for piece, own in column.runs(positions)
            if isinstance(piece.content, list) and isinstance(piece.content[0], Failure)
        }

    def digests(self, positions: Sequence[int], digester: Digester) -> list[bytes]:
        """Return what a checkpoint knows the units by, with the user's code as it is now."""
        each = [
            [x for run in column.runs(positions) for x in self._digests(*run, digester)]
            if isinstance(column, Column)
            else list(map(digester.digest, pick(column, positions)))
            for column in self._all
        ]
        if len(each) == 1:
            return each[0]
        return [digester.combined(arguments) for arguments in zip(*each, strict=True)]

    def release(self, positions: Sequence[int]) -> None:
        self._opened.clear()
        for column in self.columns:
            column.release(positions)

    def snapshot(self, positions: Sequence[int]) -> tuple[Any, int]:
        runs = [(column, *run) for column in self.columns for run in column.runs(positions)]
        return runs, _held_by(runs)

    def restore(self, positions: Sequence[int], snapshot: Any) -> None:
        wanted = set(positions)
        for column, piece, own in snapshot:
            for position in wanted.intersection(own):
                column.restore(position, piece)

    def damaged(
        self, positions: Sequence[int], checksums: frozenset[int]
    ) -> tuple[set[int], list[tuple[Column, StoredPiece, Sequence[int]]]]:
        """Return those of these units that need some receipts, and the results in question."""
        found = [
            (column, piece, own)
            for column in self.columns
            for piece, own in column.runs(positions)
            if isinstance(piece.content, Receipt) and piece.content.checksum in checksums
        ]
        return {position for _, _, own in found for position in own}, found

    def _value(self, column: Any, position: int) -> Any:
        if not isinstance(column, Column):
            return column[position]
        piece = column.pieces[position]
        if self._opened.get(column, (None,))[0] is not piece:
            self._opened[column] = piece, self._results(piece)
        return self._opened[column][1][piece.offsets_of(range(position, position + 1))[0]]

    def _results(self, piece: StoredPiece) -> list[Any]:
        return piece.content if isinstance(piece.content, list) else self._load(piece.content)

    def _digests(self, piece: StoredPiece, own: Sequence[int], digester: Digester) -> list[bytes]:
        if piece.digests is None:  # It was saved before any stage read it.
            found = ResultDigests.of(self._results(piece), values.dumps)
            piece.digests = pickle.dumps(tuple(found))
        packed, code, modules = pickle.loads(piece.digests)
        for module in modules:
            digester.count_library(module)
        offsets = piece.offsets_of(own)
        digests = [packed[n * KEY_BYTES : (n + 1) * KEY_BYTES] for n in offsets]
        for place, offset in enumerate(offsets) if code else ():
            if pickled := code.get(offset):
                if pickled not in self._code:
                    self._code[pickled] = digester.digest(_code_in(piece, pickled))
                digests[place] = digester.combined((digests[place], self._code[pickled]))
        return digests


class WholeResult(StoredUnits):
    """One unit, which is all of a stage's results. It arrives with the last of them."""

    expected = length = 1

    def __init__(self, column: Column, load: Callable[[Receipt], list[Any]]) -> None:
        super().__init__([column], load)
        self.results, self._column = StoredUnits([column], load), column
        self._is_due = True

    @property
    def positions(self) -> range:
        return range(self._column.length or 0)

    def is_complete(self) -> bool:
        self._is_due |= bool(list(self._column.arrivals()))
        return len(self._column.pieces) == self._column.length

    def as_one_list(self) -> tuple[StoredPiece, Any] | None:
        """Return a piece and its lease, if its segment begins with a list of just these results."""
        piece = self._column.pieces[0]
        is_fresh = piece.row is None and piece.slices is None  # A saved list may hold others too.
        begins = isinstance(piece.content, Receipt) and piece.content.offset == 0
        if is_fresh and begins and piece.positions == piece.offsets == self.positions:
            return piece, self._column.lease_of(piece)
        return None

    def arrivals(self) -> Iterator[Sequence[int]]:
        if self.is_complete() and self._is_due:
            self._is_due = False
            yield range(1)

    def chunk(self, positions: Sequence[int]) -> StoredItems:
        return self.results.chunk(self.positions)._replace(is_whole=True)

    def item(self, position: int) -> Any:
        return [self.results.item(n) for n in self.positions]

    def label(self, position: int) -> Any:
        return "all the stored results"

    def failures(self, positions: Sequence[int]) -> dict[int, Failure]:
        return {}

    def release(self, positions: Sequence[int]) -> None:
        self.results.release(self.positions)

    def snapshot(self, positions: Sequence[int]) -> tuple[Any, int]:
        return self.results.snapshot(self.positions)

    def restore(self, positions: Sequence[int], snapshot: Any) -> None:
        self.results.restore(self.positions, snapshot)

    def damaged(
        self, positions: Sequence[int], checksums: frozenset[int]
    ) -> tuple[set[int], list[tuple[Column, StoredPiece, Sequence[int]]]]:
        _, found = self.results.damaged(self.positions, checksums)
        return {0} if found else set(), found


def _code_in(piece: StoredPiece, pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except (AttributeError, ImportError) as error:
        assert isinstance(piece.content, Receipt)
        raise piece.content.damaged(f"a class in it has gone: {error}") from error


def _held_by(runs: list[tuple[Column, StoredPiece, Sequence[int]]]) -> int:
    return sum(x.held_bytes * len(own) // len(x.positions) for _, x, own in runs)


def _excerpt(piece: StoredPiece, offsets: Sequence[int]) -> Excerpt | list[Any]:
    content = piece.content
    return picked(content, offsets) if isinstance(content, list) else Excerpt(content, offsets)


def as_range(numbers: list[int]) -> Sequence[int]:
    """Return consecutive numbers as a range, which takes no room and is cut in no time."""
    span = range(numbers[0], numbers[0] + len(numbers)) if numbers else range(0)
    return span if numbers[-1:] == list(span[-1:]) and numbers == list(span) else numbers
