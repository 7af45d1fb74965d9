"""The checkpoint's index, which only the driver writes: versions of stages, and their results.

It has a row for each part, since a row for each unit would cost more than a tiny item does. A run
sorts a version's digests in memory instead, at about 40 bytes for each saved result.
"""

import json
import os
import pickle
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from shoal.pipeline.checkpoint.database import (
    DATABASE,
    FORMAT_VERSION,
    Database,
    explained,
    marks,
    seal_of,
)
from shoal.pipeline.checkpoint.item_folders import CheckpointFolders
from shoal.pipeline.checkpoint.lock import driver_lease
from shoal.pipeline.checkpoint.migrate import Format1Results
from shoal.pipeline.checkpoint.segment_stores import FOLDER, SegmentStores
from shoal.pipeline.checkpoint.sharing import fence
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.io.folders import checkpoint_folder, make_folder, refuse_untrusted
from shoal.pipeline.io.lease import Lease
from shoal.pipeline.store.segments import NOWHERE, Receipt, packed
from shoal.pipeline.store.slices import Slices
from shoal.pipeline.tracing.ignored import ITEM_FOLDERS
from shoal.pipeline.worker.output import Stored

#: Smaller results are kept in the index, since a file for each would be too many.
FILE_BYTES = 1 << 20
#: The position of a result that a later one has replaced.
REPLACED = -1
# The content has a checksum of its own.
_SEALED = (
    "version, count, store, segment, offset, size, checksum, code, positions, keys, files, items, "
    "digests, slices"
)

#: New positions for saved results, by row and offset.
Moves = Mapping[int, Mapping[int, int]]


@dataclass(eq=False)
class Version:
    """A stage as it was when some results were saved."""

    name: str
    fingerprint: dict[str, str]
    #: A digest of the shared inputs that earlier stages made.
    derived: str
    #: What the stage as a whole has read.
    reads: dict[str, Any] = field(default_factory=dict)
    #: The format whose digests the fingerprint and `derived` have.
    format: int = FORMAT_VERSION
    #: Whether a later run has used another version in its place.
    is_old: bool = False
    #: The index's last row when a run last went back to it.
    old_until: int = 0
    id: int | None = None


class SavedPart(NamedTuple):
    """A row of the index: the results of some units, which were pickled together."""

    positions: Sequence[int]
    keys: bytes
    #: By offset, the state of the files that a unit depends on.
    files: dict[int, Any]
    stored: Stored


class Checkpoint:
    """An open checkpoint. Only the driver, which holds the lease, may write."""

    def __init__(
        self, folder: str | os.PathLike[str], *, drive: bool, store: str | None = None
    ) -> None:
        self.folder, self.is_driven = checkpoint_folder(folder), drive
        self.stores = SegmentStores(self.folder)
        #: Things that were mended on opening, for the user to hear.
        self.repairs: list[str] = []
        self._lease: Lease | None = None
        if not drive and not (self.folder / DATABASE).is_file():
            raise CheckpointError(f"There is no checkpoint in {self.folder}.")
        with ExitStack() as cleanup, explained(self.folder, "open"):
            if drive:
                make_folder(self.folder)
                self.refuse_if_untrusted()
                lease = driver_lease(self.folder, partial(fence, self.folder / DATABASE))
                self._lease = cleanup.enter_context(lease)
            self._database = Database(self.folder, self._lease)
            cleanup.callback(self._database.close)
            #: What format 1 saved, if the checkpoint began in that format.
            self.first: Format1Results | None = None
            if self._database.has_table("results"):
                self.first = Format1Results(self._database.ask, self.folder / FOLDER)
            if drive:
                cleanup.callback(self.stores.close)
                self.stores.open(store)
            self.item_folders = CheckpointFolders(self.folder, self.stores)
            if drive:
                cleanup.callback(self.item_folders.close)
                self._tidy()
            self.close = cleanup.pop_all().close

    def check_lease(self) -> None:
        """Raise an `OSError` if another driver has taken this one's place."""
        assert self._lease, "Only the driver writes."
        self._lease.check()

    def refuse_if_untrusted(self) -> None:
        """This must come before anything is unpickled."""
        with explained(self.folder, "open"):
            patterns = (
                f"{DATABASE}*",
                FOLDER,
                f"{FOLDER}/*.value",
                f"{FOLDER}/*.segment",
                ITEM_FOLDERS,
            )
            refuse_untrusted(self.folder, [x for each in patterns for x in self.folder.glob(each)])

    # Versions.

    def versions(self) -> list[Version]:
        """Return those that have results or items' own state, the earliest first."""
        filled = {x for (x,) in self._database.ask("SELECT DISTINCT version FROM parts")}
        filled |= self.first.versions() if self.first else set()
        filled |= self.item_folders.versions()
        rows = self._database.ask("SELECT * FROM versions")
        return [_version_in(*row) for row in rows if row[0] in filled]

    def put_versions(self, *versions: Version) -> None:
        with self._database.writing() as database:
            for x in versions:
                texts = json.dumps(x.fingerprint), x.derived, json.dumps(x.reads)
                columns = x.name, *texts, x.format, int(x.is_old), x.old_until
                row = x.id, *columns, seal_of(columns)
                query = f"INSERT OR REPLACE INTO versions VALUES ({marks(row)})"
                x.id = database.execute(query, row).lastrowid
        if old := {x.id for x in versions if x.is_old}:
            self.item_folders.remove(old.__contains__)

    def remove_versions(self, versions: Iterable[Version]) -> None:
        listed = self._listed_files()
        with self._database.writing() as database:
            for version in versions:
                database.execute("DELETE FROM parts WHERE version = ?", [version.id])
                database.execute("DELETE FROM versions WHERE id = ?", [version.id])
                if self.first:
                    self.first.remove_version(database, version.id)
        with explained(self.folder, "tidy"):
            kept = {url: set[str]() for url in listed} | self._listed_files()
            self.stores.keep_only(kept, self.check_lease)
        self._database.shrink()

    def size_of(self, version: Version) -> tuple[int, int]:
        """Return how many results a version has, and their bytes."""
        query = "SELECT total(count), total(size) FROM parts WHERE version = ?"
        count, nbytes = map(int, self._database.ask(query, version.id)[0])
        earlier = self.first.size_of(version.id) if self.first else (0, 0)
        return count + earlier[0], nbytes + earlier[1]

    def count_results(self) -> int:
        return sum(self.size_of(version)[0] for version in self.versions() if not version.is_old)

    # Results.

    def keys_of(self, version: Version) -> list[tuple[int, bytes, bytes, bool]]:
        """Return each row's number, positions and keys, and whether its units depend on files."""
        query = "SELECT id, positions, keys, files != '' FROM parts WHERE version = ? ORDER BY id"
        return [row for row in self._database.ask(query, version.id) if row[0] not in self.broken]

    def rows_with_files(self) -> list[tuple[int, int, Sequence[int]]]:
        """Return the number, version and positions of each row whose units depend on files."""
        query = "SELECT id, version, positions FROM parts WHERE files != '' ORDER BY id"
        rows = (row for row in self._database.ask(query) if row[0] not in self.broken)
        return [(row, version, array("q", positions)) for row, version, positions in rows]

    def last_row(self) -> int:
        return int(self._database.ask("SELECT ifnull(max(id), 0) FROM parts")[0][0])

    @cached_property
    def broken(self) -> set[int]:
        """The rows that are not as they were written, or whose version is lost."""
        known = "version IN (SELECT id FROM versions)"
        return self._database.scan(_broken_in, f"SELECT id, {known}, seal, {_SEALED} FROM parts")

    def files_of(self, row: int) -> dict[int, Any] | None:
        """Return None if the row has gone."""
        for (text,) in self._database.ask("SELECT files FROM parts WHERE id = ?", row):
            return {int(offset): x for offset, x in json.loads(text or "{}").items()}
        return None

    def stored(self, row: int) -> Stored:
        """A row that has gone gives a receipt that cannot be read."""
        columns = "size, checksum, CAST(content AS BLOB), store, segment, offset, code"
        query = f"SELECT {columns}, digests, items, slices FROM parts WHERE id = ?"
        for *found, digests, items, slices in self._database.ask(query, row):
            size, checksum, content, url, segment, offset, code = found
            names = tuple(x.partition(":")[::2] for x in code.split())
            store = self.stores.at(url) if segment else NOWHERE
            receipt = Receipt(size, checksum, content, store, segment, offset, names)
            return Stored(receipt, digests, items, slices and Slices(**pickle.loads(slices)))
        return Stored(Receipt(0, row))

    def save(
        self,
        version: Version,
        parts: Sequence[SavedPart],
        moves: Moves | None = None,
        carried: Sequence[int] = (),
    ) -> list[int]:
        """Add parts in one transaction, and return their rows.

        `carried` has the results of format 1 that they take the place of.
        """
        receipts, name, content = packed(
            [part.stored.receipt for part in parts], self.stores.current, FILE_BYTES
        )
        if content:
            with explained(self.folder, "write"):
                self.stores.current.write(name, content)
        with self._database.writing() as database:
            rows = []
            for part, receipt in zip(parts, receipts, strict=True):
                columns = version.id, len(part.positions), *self._columns(part, receipt)
                row = None, *columns, seal_of(columns), receipt.content
                rows.append(
                    database.execute(f"INSERT INTO parts VALUES ({marks(row)})", row).lastrowid
                )
            for number, changes in (moves or {}).items():
                _move(database, number, changes)
            if self.first:
                self.first.remove(database, carried)
        return rows  # type: ignore[return-value]

    def _columns(self, part: SavedPart, receipt: Receipt) -> tuple[Any, ...]:
        return (
            self.stores.url_of(receipt.store),
            receipt.segment,
            receipt.offset,
            receipt.size,
            receipt.checksum,
            " ".join(map(":".join, receipt.code)),
            array("q", part.positions).tobytes(),
            part.keys,
            json.dumps(part.files) if part.files else "",
            part.stored.labels,
            part.stored.digests,
            None if part.stored.slices is None else pickle.dumps(vars(part.stored.slices), 5),
        )

    def _tidy(self) -> None:
        damaged = self._database.damaged
        if self.broken or (damaged and self.first):
            # A new version may be given a lost one's number, and must not find its results.
            with self._database.writing() as database:
                database.executemany("DELETE FROM parts WHERE id = ?", zip(self.broken))
                if self.first:
                    self.first.remove_orphans(database)
        if self.broken and not damaged:
            self.repairs.append("Some saved results were damaged, and will run again.")
        self.broken = set()
        if damaged:
            self.repairs.append(
                f"The checkpoint's database was damaged. {self.count_results():,} results were "
                f"recovered, and the rest will run again. The old file is {damaged}."
            )
        self.stores.keep_only(self._listed_files(), self.check_lease)
        current = {x for (x,) in self._database.ask("SELECT id FROM versions WHERE NOT is_old")}
        self.item_folders.remove(lambda version: version not in current)

    def _listed_files(self) -> dict[str, set[str]]:
        listed = defaultdict(set, {"": self.first.files() if self.first else set()})
        for url, name in self._database.ask("SELECT store, segment FROM parts WHERE segment != ''"):
            listed[url].add(name)
        return listed


def _broken_in(rows: Iterable[Any]) -> set[int]:
    return {row for row, is_known, seal, *rest in rows if not is_known or seal != seal_of(rest)}


def _version_in(number: int, *row: Any) -> Version:
    *columns, seal = row
    name, parts, derived, reads, format, is_old, old_until = columns
    with suppress(ValueError, TypeError):
        if seal == seal_of(columns) or (format == 1 and seal is None):
            fingerprint = {label: str(x) for label, x in dict(json.loads(parts)).items()}
            state = format, bool(is_old), old_until, number
            return Version(str(name), fingerprint, derived, json.loads(reads), *state)
    fingerprint = {"the checkpoint's own record, which is damaged": ""}
    return Version(str(name), fingerprint, str(derived), id=number)


def _move(database: Any, row: int, changes: Mapping[int, int]) -> None:
    for found in database.execute(f"SELECT {_SEALED} FROM parts WHERE id = ?", [row]).fetchall():
        columns = dict(zip(_SEALED.split(", "), found, strict=True))
        positions = array("q", columns["positions"])
        for offset, position in changes.items():
            positions[offset] = position
        if count := len(positions) - positions.count(REPLACED):
            columns |= {"count": count, "positions": positions.tobytes()}
            query = "UPDATE parts SET count = ?, positions = ?, seal = ? WHERE id = ?"
            database.execute(query, [count, columns["positions"], seal_of(columns.values()), row])
        else:
            database.execute("DELETE FROM parts WHERE id = ?", [row])
