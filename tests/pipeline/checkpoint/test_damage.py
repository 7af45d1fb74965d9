"""Whatever is damaged in the index, a run gives the right answer or refuses."""

import shutil
import sqlite3
import warnings
from contextlib import closing, suppress

import pytest

import shoal
from shoal.pipeline.checkpoint import database
from shoal.pipeline.checkpoint.results import prune
from tests.pipeline.checkpoint.work import Folder, added, show


def sql(folder, statement):
    with closing(sqlite3.connect(folder.path / "checkpoint.sqlite")) as opened, opened:
        return opened.execute(statement).fetchall()


def jobs():
    """Two versions of one stage have the same items, and differ only in a derived input."""
    return [shoal.map(show, added(shoal.map(abs, [k]).reduce(max), [1])) for k in (10, 20)]


@pytest.mark.slow
@pytest.mark.parametrize("value", ["NULL", "{} + 1", "CAST(x'ff' AS TEXT)"])
@pytest.mark.parametrize("table", ["parts", "versions"])
def test_no_damaged_column_gives_a_wrong_value_or_a_raw_error(saved_in, tmp_path, table, value):
    expected, _ = saved_in.run(*jobs())
    for _, column, *_ in sql(saved_in, f"PRAGMA table_info({table})")[1:]:
        copy = Folder(shutil.copytree(saved_in.path, tmp_path / column))
        sql(copy, f"UPDATE {table} SET {column} = {value.format(column)}")
        with warnings.catch_warnings(action="ignore"):
            copy.read(), copy.plan(jobs()[0]), prune(copy.path, dry_run=True)
        with suppress(*[shoal.CheckpointError] * (table == "versions")):
            assert copy.run(*jobs()[::-1])[0] == expected[::-1], column
        assert copy.run(*jobs(), stale="redo")[0] == expected, column


def test_a_damaged_row_costs_only_its_own_results(saved_in):
    saved_in.run(added(0, [1]))
    saved_in.run(added(0, [1, 2]))
    sql(saved_in, "UPDATE parts SET items = x'00' WHERE id = 1")
    with pytest.warns(UserWarning, match="damaged"):
        assert saved_in.read() == [("add", 1, 2)]
    assert saved_in.run(added(0, [1, 2])) == ([1, 2], {"add": 1})
    assert saved_in.read() == [("add", 0, 1), ("add", 1, 2)]


def test_a_new_version_does_not_inherit_a_lost_ones_results(saved_in):
    saved_in.run(added(0))
    sql(saved_in, "DELETE FROM versions")
    sql(saved_in, "DELETE FROM sqlite_sequence")  # As when a damaged file is rebuilt.
    for _ in range(2):
        assert saved_in.run(added(10))[0] == [10, 11, 12]


def test_a_run_that_ends_while_it_mends_the_file_loses_nothing(saved_in, monkeypatch):
    saved_in.run(added(0))
    ((page,),) = sql(saved_in, "SELECT rootpage FROM sqlite_master WHERE type = 'index'")
    with open(saved_in.path / "checkpoint.sqlite", "r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(database, "_readable_rows", lambda *_: 1 / 0)
        saved_in.run(added(0))
    assert saved_in.run(added(0)) == ([0, 1, 2], {})


def test_a_later_format_is_left_as_it_is(saved_in):
    saved_in.run(added(0))
    sql(saved_in, "PRAGMA user_version = 3")
    (saved_in.path / "values" / f"{'0' * 32}.segment").write_text("unknown to this format")
    before = saved_in.files()
    for use in (
        lambda: saved_in.run(added(1), stale="redo"),
        lambda: saved_in.plan(added(0)),
        lambda: prune(saved_in.path),
        saved_in.read,
    ):
        with pytest.raises(shoal.CheckpointError, match="has format 3"):
            use()
    assert saved_in.files() == before
