"""The checkpoint on disk: an SQLite file that only the driver writes, and large values."""

import json
import os
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from shoal._errors import is_disk_full, reason_of
from shoal.pipeline.checkpoint import migrate, values
from shoal.pipeline.checkpoint.lock import DriverLock
from shoal.pipeline.checkpoint.values import Stored
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.io.folders import checkpoint_folder, make_folder, refuse_untrusted

FORMAT_VERSION = 2
DATABASE = "checkpoint.sqlite"
_PAGE = 500
_SCHEMA = """
CREATE TABLE stages (
    slot TEXT PRIMARY KEY, name TEXT, fingerprint TEXT, derived TEXT, reads TEXT, format INTEGER
);
CREATE TABLE results (
    slot TEXT, content BLOB, variant INTEGER, position INTEGER, files TEXT, item BLOB,
    value BLOB, file TEXT, checksum INTEGER, UNIQUE (slot, content, variant)
);
"""


class Identity(NamedTuple):
    """A unit as a checkpoint knows it: a digest, and a number that tells equal units apart."""

    content: bytes
    variant: int


class IndexEntry(NamedTuple):
    """What is known of a saved result without loading it."""

    row: int
    position: int
    files: str


class ResultRow(NamedTuple):
    identity: Identity
    position: int
    #: The state of the files that the item names, as JSON.
    files: str
    item: bytes
    value: Stored


class SavedStage(NamedTuple):
    name: str
    fingerprint: dict[str, str]
    #: A digest of the inputs that earlier stages made.
    derived: str
    #: What the stage as a whole has read.
    reads: dict[str, Any]
    #: The format whose digests the fingerprint and `derived` have.
    format: int = FORMAT_VERSION


class SavedResult(NamedTuple):
    """One result in a checkpoint. A large item is given as a line that describes it."""

    stage: str
    index: int  # type: ignore[assignment]
    item: Any
    value: Any


class Checkpoint:
    """An open checkpoint. Only the driver, which holds the lock, may write."""

    def __init__(self, folder: str | os.PathLike[str], *, drive: bool) -> None:
        self.folder = checkpoint_folder(folder)
        self.values = values.ValueFolder(str(self.folder / "values"), os.urandom(8).hex())
        #: Things that were mended on opening, for the user to hear.
        self.repairs: list[str] = []
        self._lock: DriverLock | None = None
        self._database: sqlite3.Connection = None  # type: ignore[assignment]
        try:
            with self._explained("open"):
                self._open(drive)
        except BaseException:
            self.close()
            raise

    def stage(self, slot: str) -> SavedStage | None:
        for row in self._ask("SELECT * FROM stages WHERE slot = ?", slot):
            _, name, parts, derived, reads, version = migrate.stage_row(row)
            try:
                fingerprint, reads = dict(json.loads(parts)), dict(json.loads(reads))
            except (ValueError, TypeError):
                fingerprint, reads = {"the checkpoint's own record, which is damaged": ""}, {}
            return SavedStage(name, fingerprint, derived, reads, version)
        return None

    def refuse_if_untrusted(self) -> None:
        """This must come before anything is unpickled."""
        with self._explained("open"):
            contents = [*self.folder.glob(f"{DATABASE}*"), *self.folder.glob("values")]
            refuse_untrusted(self.folder, [*contents, *self.folder.glob("values/*.value")])

    def has_results(self, slot: str) -> bool:
        return bool(self._ask("SELECT 1 FROM results WHERE slot = ? LIMIT 1", slot))

    def earlier_digester(self, slot: str) -> migrate.Format1Digester | None:
        """Return an earlier format's digester, if the slot has results that only it can find."""
        query = "SELECT 1 FROM results WHERE slot = ? AND length(content) = ? LIMIT 1"
        digester = migrate.Format1Digester()
        return digester if self._ask(query, slot, digester.size) else None

    def count_results(self) -> int:
        return int(self._ask("SELECT count(*) FROM results")[0][0])

    def put_stage(self, slot: str, stage: SavedStage, *, discard_results: bool) -> None:
        with self._writing():
            if discard_results:
                self._database.execute("DELETE FROM results WHERE slot = ?", [slot])
            parts, reads = json.dumps(stage.fingerprint), json.dumps(stage.reads)
            row = (slot, stage.name, parts, stage.derived, reads, stage.format)
            self._database.execute("INSERT OR REPLACE INTO stages VALUES (?,?,?,?,?,?)", row)
        if discard_results:
            self._remove_unlisted_files()

    def put_reads(self, slot: str, reads: dict[str, Any]) -> None:
        with self._writing():
            query = "UPDATE stages SET reads = ? WHERE slot = ?"
            self._database.execute(query, [json.dumps(reads), slot])

    def entries(self, slot: str, contents: Sequence[bytes]) -> dict[Identity, IndexEntry]:
        found = {}
        for start in range(0, len(contents), _PAGE):
            page = contents[start : start + _PAGE]
            query = "SELECT content, variant, rowid, position, files FROM results WHERE slot = ?"
            for row in self._ask(
                f"{query} AND content IN ({','.join('?' * len(page))})", slot, *page
            ):
                found[Identity(*row[:2])] = IndexEntry(*row[2:])
        return found

    def load(self, row: int) -> tuple[Any, int]:
        """Return a saved value and its size, or raise `values.Damaged`."""
        query = "SELECT value, file, checksum FROM results WHERE rowid = ?"
        return self.values.load(Stored(*next(iter(self._ask(query, row)), (None, None, 0))))

    def save(self, slot: str, records: Iterable[ResultRow]) -> None:
        """Save records in one transaction."""
        rows = ((slot, *r.identity, r.position, r.files, r.item, *r.value) for r in records)
        with self._writing():
            self._database.executemany(
                "INSERT OR REPLACE INTO results VALUES (?,?,?,?,?,?,?,?,?)", rows
            )

    def move(self, positions_and_rows: list[tuple[int, int]]) -> None:
        if self._lock and positions_and_rows:
            with self._writing():
                query = "UPDATE results SET position = ? WHERE rowid = ?"
                self._database.executemany(query, positions_and_rows)

    def carry_over(
        self, slot: str, earlier: Mapping[Identity, Identity], items: Mapping[Identity, Any]
    ) -> dict[Identity, IndexEntry]:
        """Find units by the identities that they had earlier, and give their rows today's."""
        entries = self.entries(slot, list({old.content for old in earlier.values()}))
        found = {
            new: entry
            for new, old in earlier.items()
            if (entry := entries.get(old))
            and not (new in items and migrate.is_lookalike(self._item(entry.row), items[new]))
        }
        if self._lock and found:
            with self._writing():
                query = "UPDATE results SET content = ?, variant = ? WHERE rowid = ?"
                self._database.executemany(query, [(*new, x.row) for new, x in found.items()])
        return found

    def results(self) -> Iterator[SavedResult]:
        """Yield every result that is whole. No query stays open, which would block the driver."""
        for slot, name in self._ask("SELECT slot, name FROM stages ORDER BY rowid"):
            query = (
                "SELECT rowid, position, item FROM results WHERE slot = ? ORDER BY position, rowid"
            )
            for row, position, item in self._ask(query, slot):
                try:
                    value, _ = self.load(row)
                except values.Damaged as error:
                    warnings.warn(
                        f"Result {position} of {name!r} cannot be read: {error}", stacklevel=3
                    )
                else:
                    yield SavedResult(name, position, values.load_item(item), value)

    def close(self) -> None:
        if self._database:
            self._database.close()
        if self._lock:
            self.values.close()
            self._lock.release()
            self._lock = None

    def _item(self, row: int) -> Any:
        return values.load_item(self._ask("SELECT item FROM results WHERE rowid = ?", row)[0][0])

    def _ask(self, query: str, *parameters: Any) -> list[Any]:
        with self._explained("read"):
            return self._database.execute(query, parameters).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Begin a transaction. Tables are upgraded only now, so that a refusal changes nothing."""
        with self._explained("write"), self._database:
            if formats := range(self._check_version(), FORMAT_VERSION):
                self._make_tables("".join(migrate.UPGRADES[format] for format in formats))
            yield

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise self.error(f"{verb} the checkpoint", error) from error

    def error(self, action: str, cause: Exception) -> CheckpointError:
        message = f"Cannot {action} {self.folder}: {reason_of(cause).rstrip('.')}."
        if is_disk_full(cause):
            message += " What it holds is safe. Free some space or move the folder, and run again."
        return CheckpointError(message)

    def _open(self, drive: bool) -> None:
        path = self.folder / DATABASE
        if not drive:
            if not path.is_file():
                raise CheckpointError(f"There is no checkpoint in {self.folder}.")
            self._database = _connect(path)
            self._check_version()
            return
        make_folder(self.folder)
        self.refuse_if_untrusted()
        self._lock = DriverLock(self.folder)
        try:
            self._database = _connect(path)
            if self._check_version() == 0:
                self._make_tables(_SCHEMA)
            whole = self._database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
        except sqlite3.OperationalError:
            raise  # The disk or its permissions are at fault, not the file.
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            whole = False
        if not whole:
            self._rebuild(path)
        self.values.open()
        self._remove_unlisted_files()

    def _make_tables(self, statements: str) -> None:
        script = f"BEGIN; {statements} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
        self._database.executescript(script)

    def _check_version(self) -> int:
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise CheckpointError(
                f"The checkpoint {self.folder} has format {version}, and this version of shoal "
                f"reads up to {FORMAT_VERSION}. Upgrade shoal."
            )
        return int(version)

    def _rebuild(self, path: Path) -> None:
        """Replace a damaged database with the rows that can still be read from it."""
        if self._database:
            self._database.close()
        damaged = path.replace(path.with_suffix(".damaged"))
        path.with_name(f"{DATABASE}-journal").unlink(missing_ok=True)
        self._database = _connect(path)
        self._make_tables(_SCHEMA)
        with closing(sqlite3.connect(damaged)) as old, self._database:
            stages = map(migrate.stage_row, _readable_rows(old, "stages"))
            self._database.executemany("INSERT OR IGNORE INTO stages VALUES (?,?,?,?,?,?)", stages)
            self._database.executemany(
                "INSERT OR IGNORE INTO results VALUES (?,?,?,?,?,?,?,?,?)",
                _readable_rows(old, "results"),
            )
            self._database.execute(
                "DELETE FROM results WHERE slot NOT IN (SELECT slot FROM stages)"
            )
        count = self.count_results()
        self.repairs.append(
            f"The checkpoint's database was damaged. {count:,} results were recovered, and the "
            f"rest will run again. The old file is {damaged}."
        )

    def _remove_unlisted_files(self) -> None:
        listed = self._ask("SELECT file FROM results WHERE file IS NOT NULL")
        self.values.keep_only({name for (name,) in listed})


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60, check_same_thread=False)
    try:
        # A write-ahead log needs shared memory, which NFS and Lustre do not give.
        database.execute("PRAGMA journal_mode = TRUNCATE")
    except BaseException:
        database.close()
        raise
    return database


def _readable_rows(database: sqlite3.Connection, table: str) -> Iterator[Any]:
    """Yield a table's rows, stepping over damaged pages with ever longer strides."""
    after, stride = 0, 1
    while stride < 1 << 32:
        try:
            query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid"
            for rowid, *row in database.execute(query, [after]):
                after, stride = rowid, 1
                yield row
            return
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            after, stride = after + stride, stride + 1 + stride // 8


def read_checkpoint(folder: str | os.PathLike[str]) -> Iterator[SavedResult]:
    """Yield what a checkpoint holds, also while its run is going, without running anything.

    Each result has `stage` (its name), `index`, `item` and `value`. They come by stage, then by
    index. A checkpoint holds pickles, which can run code, so read only those that you trust.
    """
    with ExitStack() as cleanup:
        checkpoint = cleanup.enter_context(closing(Checkpoint(folder, drive=False)))
        checkpoint.refuse_if_untrusted()
        cleanup.pop_all()

    def results() -> Iterator[SavedResult]:
        with closing(checkpoint):
            yield from checkpoint.results()

    return results()
