"""Sharing the SQLite file between machines, where its own locks may be missing or not reach.

SQLite takes a journal whose writer's lock it cannot see for that of a crash, and rolls it back. So
only the driver opens the file for writing, and a reader checks that it did not change meanwhile.
"""

import filecmp
import itertools
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from shoal._atomic import FILE_MODE
from shoal.pipeline.checkpoint.lock import is_held, sqlite_can_lock
from shoal.pipeline.store.segments import opener

T = TypeVar("T")

_BUSY_SECONDS, _POLL_SECONDS = 60, 0.01
#: The longest that a reader holds the driver up. It may have been killed.
_PAUSE_SECONDS = 30
#: A journal that has not changed for so long is that of a driver which is dead or suspended.
_STUCK_SECONDS = 1
_MOST_ERRORS = 4


class _Changed(Exception):
    """The driver wrote during a read."""


def connect(path: Path, *, read_only: bool = False) -> sqlite3.Connection:
    options = f"mode={'ro' if read_only else 'rwc'}"
    options += "" if sqlite_can_lock(path.parent) else "&vfs=unix-none"
    connection = sqlite3.connect(
        f"{path.as_uri()}?{options}", uri=True, timeout=_BUSY_SECONDS, check_same_thread=False
    )
    connection.text_factory = lambda text: text.decode(errors="replace")  # Its seal will tell.
    return connection


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


class Reader:
    """Reads what was committed, and writes nothing. `prepare` gets each new connection."""

    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], None]) -> None:
        self._path, self._prepare = path, prepare
        self._connection: sqlite3.Connection | None = None
        self._cleanup = ExitStack()

    def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        deadline, errors = time.monotonic() + _BUSY_SECONDS, 0
        with ExitStack() as request:
            for attempt in itertools.count():
                try:
                    return self._read_once(query)
                except _Changed:
                    errors = 0
                except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                    if getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY_ROLLBACK":
                        self._wait_for_journal()
                    elif (errors := errors + 1) == _MOST_ERRORS or time.monotonic() > deadline:
                        raise
                self._disconnect()  # Its cache may hold pages from both sides of a commit.
                if time.monotonic() > deadline:
                    break
                if attempt:
                    with suppress(OSError):  # This user may only read.
                        _request_of(self._path).touch(FILE_MODE, exist_ok=False)
                        request.callback(_withdraw_request, self._path)
                time.sleep(_POLL_SECONDS)
        raise TimeoutError("its run writes too often. Try again later")

    def close(self) -> None:
        self._disconnect()
        self._cleanup.close()

    def _read_once(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Each statement first fails on a journal in use, and then reads the count of commits."""
        is_new = self._connection is None
        connection = self._connection = self._connection or self._connect()
        before = connection.execute("PRAGMA data_version").fetchall()
        try:
            if is_new:
                self._prepare(connection)
            return query(connection)
        finally:
            if connection.execute("PRAGMA data_version").fetchall() != before:
                raise _Changed

    def _connect(self) -> sqlite3.Connection:
        if self._path.stat().st_size:
            return connect(self._path, read_only=True)
        # Even a reader would delete the journal of an empty file's first transaction.
        return sqlite3.connect(":memory:", check_same_thread=False)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _wait_for_journal(self) -> None:
        """If its transaction does not end, go on with a copy in which that is rolled back."""
        journal = journal_of(self._path)
        with suppress(FileNotFoundError):
            first, deadline = journal.stat(), time.monotonic() + _STUCK_SECONDS
            while is_held(self._path.parent) is not False and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                if not first.st_size or journal.stat() != first:
                    return
            with ExitStack() as cleanup:
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shoal-"))
                if _copy_committed(self._path, copy := Path(folder, self._path.name)):
                    self._path, self._cleanup = copy, cleanup.pop_all()


def wait_for_readers(path: Path) -> None:
    """Without this, a long read would never fit between two commits."""
    deadline = time.monotonic() + _PAUSE_SECONDS
    while _request_of(path).exists() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if time.monotonic() >= deadline:
        _withdraw_request(path)


def fence(path: Path) -> None:
    """Put a copy in the file's place, so that a driver that wakes in a transaction misses it."""
    if not path.exists():
        return
    copy = path.with_name(f"{path.name}-copy")
    try:
        while not _copy_committed(path, copy):
            time.sleep(_POLL_SECONDS)
        shutil.copymode(path, copy)
        # In this order, since to roll the copy back again changes nothing.
        copy.replace(path)
        journal_of(path).unlink(missing_ok=True)
    finally:
        _remove(copy)


def _copy_committed(path: Path, copy: Path) -> bool:
    """Copy the file as of its last commit. Return False if it was written to meanwhile."""
    _remove(copy)
    pairs = [(path, copy)]
    _copy(path, copy)
    with suppress(FileNotFoundError):
        _copy(journal_of(path), journal_of(copy))
        pairs.append((journal_of(path), journal_of(copy)))
    if not all(filecmp.cmp(*pair, shallow=False) for pair in pairs):
        return False
    with closing(connect(copy)) as connection:
        try:
            connection.execute("PRAGMA user_version")
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            pass  # Whoever opens it next tells of the damage.
    return True


def _copy(path: Path, copy: Path) -> None:
    with open(path, "rb") as source, open(copy, "xb", opener=opener) as target:
        shutil.copyfileobj(source, target)
        target.flush()
        os.fsync(target.fileno())


def _remove(path: Path) -> None:
    journal_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _request_of(path: Path) -> Path:
    return path.with_name("reader.waiting")


def _withdraw_request(path: Path) -> None:
    with suppress(OSError):
        _request_of(path).unlink()
