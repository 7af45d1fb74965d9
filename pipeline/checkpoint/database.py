"""The checkpoint's SQLite file: opening it, mending it, and saying why it cannot be used.

A checkpoint folder of format 2 holds:

- `checkpoint.sqlite`, whose `PRAGMA user_version` is the format. `versions` has each stage's name,
  fingerprint and what it read. Each row of `parts` has the results of some units: their digests,
  positions and files, and their bytes or their place in a segment, with a CRC-32C.
- `values/`, with a segment file for each chunk whose results are large. With `store=`, segments are
  in a folder of the store, which `store-id` helps to name.
- `driver.lease/` and `driver.lock`, which keep a second driver out. The name of the lease's one
  file has the driver's process id and host.
- `reader.waiting`, which holds back the driver's next commit for at most 30 seconds.
- `shoal-item-folders/`, with unfinished items' own folders, by version and digest. Each has a
  journal of what its item had read.
- `numpy-state.json`, the state of NumPy's global generator, if the joblib backend was used.
- `status.json` and `failures.jsonl`, the last run as `shoal status` shows it.

A part's bytes are a count of pieces and their sizes, as little-endian 64-bit integers, and then the
pieces on 64-byte boundaries: a protocol 5 pickle of the list of results, and its out-of-band
buffers. A `flat_map`'s part is several such pickles, of up to 65,536 records each, and the column
`slices` says where each is. A class that the user's script defines is stored with the results, so
that other programs can read them. `migrate` describes format 1.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from shoal._errors import is_disk_full, reason_of
from shoal.pipeline.checkpoint import migrate
from shoal.pipeline.checkpoint.sharing import Reader, connect, journal_of, wait_for_readers
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.io.lease import Lease

T = TypeVar("T")

FORMAT_VERSION = 2
DATABASE = "checkpoint.sqlite"
_SCHEMA = """
CREATE {kind} TABLE versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, fingerprint TEXT, derived TEXT, reads TEXT,
    format INTEGER, is_old INTEGER, old_until INTEGER, seal INTEGER
);
CREATE {kind} TABLE parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, version INTEGER, count INTEGER, store TEXT, segment TEXT,
    offset INTEGER, size INTEGER, checksum INTEGER, code TEXT, positions BLOB, keys BLOB,
    files TEXT, items BLOB, digests BLOB, slices BLOB, seal INTEGER, content BLOB
);
CREATE INDEX parts_of_version ON parts (version);
"""
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)


def checkpoint_error(folder: Path, action: str, cause: Exception) -> CheckpointError:
    message = f"Cannot {action} {folder}: {reason_of(cause).rstrip('.')}."
    if is_disk_full(cause):
        message += " What it holds is safe. Free some space or move the folder, and run again."
    return CheckpointError(message)


@contextmanager
def explained(folder: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
        raise checkpoint_error(folder, f"{verb} the checkpoint", error) from error


class Database:
    """An earlier format is upgraded only at the first write, so that a refusal changes nothing.

    Without the driver's `lease`, it can only be read.
    """

    def __init__(self, folder: Path, lease: Lease | None) -> None:
        self._folder, self._path, self._lease = folder, folder / DATABASE, lease
        #: Where the file went, if it was damaged.
        self.damaged: Path | None = None
        self._reader = Reader(self._path, self._prepare)
        if lease is None:
            return
        self._connection = connect(self._path)
        try:
            if not self._is_whole():
                self._rebuild()
            self._prepare(self._connection)
            # A write-ahead log needs shared memory, which NFS and Lustre do not give.
            self._connection.executescript("PRAGMA journal_mode = TRUNCATE")
            if not self._format:
                self._upgrade()
        except BaseException:
            self.close()
            raise

    def ask(self, query: str, *parameters: Any) -> list[Any]:
        return self.scan(list, query, *parameters)

    def scan(self, reduce: Callable[[Iterable[Any]], T], query: str, *parameters: Any) -> T:
        """Reduce rows that may be too large to hold together. That may begin more than once."""
        with explained(self._folder, "read"):
            if self._lease is None:
                return self._reader.read(lambda x: reduce(x.execute(query, parameters)))
            self._check_lease()  # Even a read would roll back a successor's transaction.
            return reduce(self._connection.execute(query, parameters))

    def has_table(self, name: str) -> bool:
        return bool(self.ask("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection in a transaction."""
        with self._turn_to_write():
            if self._format < FORMAT_VERSION:
                self._upgrade()
            with self._connection:
                yield self._connection

    def shrink(self) -> None:
        with self._turn_to_write(), suppress(sqlite3.OperationalError):  # It needs room for a copy.
            self._connection.execute("VACUUM")

    def close(self) -> None:
        (self._connection if self._lease else self._reader).close()

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        with explained(self._folder, "write"):
            wait_for_readers(self._path)
            self._check_lease()
            try:
                yield
            finally:
                self._check_lease()  # A successor may have copied the file before this commit.

    def _check_lease(self) -> None:
        assert self._lease, "Only the driver writes."
        self._lease.check()

    def _prepare(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._format = self._checked_format()
        connection.execute("PRAGMA temp_store = 2")
        if self._format < FORMAT_VERSION:
            self._make_tables("TEMP")

    def _checked_format(self) -> int:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise CheckpointError(
                f"The checkpoint {self._folder} has format {version}, and this version of shoal "
                f"reads up to {FORMAT_VERSION}. Upgrade shoal."
            )
        return int(version)

    def _make_tables(self, kind: str, before: str = "", after: str = "") -> None:
        script = (_SCHEMA + migrate.UPGRADES.get(self._format, "")).format(kind=kind)
        try:
            self._connection.executescript(f"BEGIN; {before} {script} {after} COMMIT;")
        finally:
            self._connection.rollback()

    def _upgrade(self) -> None:
        temporary = self.ask("SELECT name FROM temp.sqlite_master WHERE type = 'table'")
        drops = [f"DROP TABLE temp.{x};" for (x,) in temporary if not x.startswith("sqlite")]
        self._make_tables("", " ".join(drops), f"PRAGMA user_version = {FORMAT_VERSION};")
        self._format = FORMAT_VERSION

    def _is_whole(self) -> bool:
        try:
            self._checked_format()
            return bool(self._connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",))
        except sqlite3.OperationalError:
            raise  # The disk or its permissions are at fault, not the file.
        except _DAMAGE:
            return False

    def _rebuild(self) -> None:
        """Replace a damaged file with the rows that can still be read from it."""
        self.close()
        mended = self._path.with_name(f"{DATABASE}-mended")  # A kill must leave the old one.
        for leftover in self._folder.glob(f"{mended.name}*"):
            leftover.unlink()
        with closing(connect(self._path)) as old, closing(connect(mended)) as new:
            try:
                _copy_readable(old, new)
            except _DAMAGE as error:
                if is_disk_full(error):
                    raise
        self._check_lease()
        journal_of(self._path).unlink(missing_ok=True)
        self.damaged = self._path.replace(self._path.with_suffix(".damaged"))
        self._connection = connect(mended.replace(self._path))


def seal_of(columns: Iterable[Any]) -> int:
    """SQLite checks only its own structure, so each row has a checksum of its columns."""
    seal = 0
    for value in columns:
        seal = zlib.crc32(value if isinstance(value, bytes) else ascii(value).encode(), seal)
    return seal


def marks(values: Any) -> str:
    return ",".join("?" * len(values))


def _copy_readable(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    (version,) = old.execute("PRAGMA user_version").fetchone()
    query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
    schema = old.execute(query).fetchall()
    with new:
        new.execute("BEGIN")
        for kind, name, statement in schema:
            new.execute(str(statement))
            for row in _readable_rows(old, name) if kind == "table" else ():
                with suppress(sqlite3.IntegrityError):
                    new.execute(f"INSERT INTO {name} VALUES ({marks(row)})", row)
        new.execute(f"PRAGMA user_version = {version}")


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
        except (*_DAMAGE, MemoryError):  # A damaged row may claim any size.
            after, stride = after + stride, stride + 1 + stride // 8
