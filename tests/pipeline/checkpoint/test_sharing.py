"""Drivers and readers on several nodes, where locks are missing or hold only within one."""

import signal
from contextlib import contextmanager
from subprocess import PIPE

import pytest

import shoal
from shoal.pipeline.checkpoint import sharing
from shoal.pipeline.io import lease
from tests.nodes import node
from tests.promises.checkpoints import unpack_to_read
from tests.support import run_script, start_script

pytestmark = pytest.mark.slow
LOCKS = pytest.mark.parametrize("locks", ["ENOSYS", "local"])

EVERY_USE = """
import shoal
from shoal.pipeline.checkpoint.results import prune
from shoal.pipeline.monitor.status_file import read_status

for function in (abs, abs, str):
    job = shoal.map(lambda x: function(x), [-1, -2])
    run = job.submit(checkpoint="a b?#%", scheduler="sync", stale="redo")
    print(run.result(), run.progress.resumed)
print([x.value for x in shoal.read_checkpoint("a b?#%")], read_status("a b?#%")["saved"])
print([x.results for x in prune("a b?#%")])
"""


@pytest.mark.parametrize("locks", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_a_checkpoint_needs_no_locks(tmp_path, locks):
    lines = run_script(tmp_path, EVERY_USE, **node(locks))[0].splitlines()
    assert lines == ["[1, 2] 0", "[1, 2] 2", "['-1', '-2'] 0", "['-1', '-2'] 2", "[2]"]


RELEASED = """
import shoal
from tests.promises import saved_work

before = repr(list(shoal.read_checkpoint("frames")))
saved_work.frames(offset=1).compute(checkpoint="frames", scheduler="sync", stale="redo")
print(before.count("SavedResult"), [x.value for x in shoal.read_checkpoint("frames")])
"""


def test_format_1_is_read_and_upgraded_without_locks(tmp_path):
    unpack_to_read("saved work", tmp_path)
    assert run_script(tmp_path, RELEASED, **node("ENOSYS"))[0] == "4 [1, 1001, 2001, 3001]\n"


#: Saves two results, and then stops in a transaction that has reached the file and deletes them.
HALFWAY = """
import sys, shoal
from shoal.pipeline.checkpoint.index import Checkpoint

shoal.map(bytes, [5, 2 << 20]).compute(checkpoint="run", scheduler="sync")
checkpoint = Checkpoint("run", drive=True)
try:
    with checkpoint._database.writing() as database:
        database.execute("PRAGMA cache_size = 0")
        database.execute("DELETE FROM parts")
        database.execute("CREATE TABLE filling AS SELECT zeroblob(1 << 20)")
        print("halfway", flush=True)
        sys.stdin.readline()
        database.execute("DELETE FROM versions")
except shoal.CheckpointError as error:
    print(error)
try:
    checkpoint.stores.keep_only({}, checkpoint.check_lease)
except OSError as error:
    print(error)
checkpoint.close()
"""


@contextmanager
def halfway(folder, locks):
    with start_script(folder, HALFWAY, name="first.py", stdin=PIPE, **node(locks, "far")) as first:
        try:
            assert first.stdout.readline() == "halfway\n", first.stderr.read()
            yield first
        finally:
            first.kill()


def resumed(folder, sizes=(5, 2 << 20)):
    run = shoal.map(bytes, sizes).submit(checkpoint=folder / "run", scheduler="sync")
    assert list(map(len, run.result())) == list(sizes)
    return run.progress.resumed


@LOCKS
def test_a_second_driver_is_refused(tmp_path, locks):
    with halfway(tmp_path, locks) as first:
        with pytest.raises(shoal.CheckpointError, match=rf"Another .*process {first.pid} on far"):
            resumed(tmp_path)
        assert first.communicate("\n") == ("", "")


@LOCKS
def test_a_driver_that_was_killed_on_another_node_is_replaced(tmp_path, locks, monkeypatch):
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0.2)
    with halfway(tmp_path, locks):
        pass
    assert resumed(tmp_path) == 2


@LOCKS
def test_a_driver_that_wakes_after_it_was_replaced_changes_nothing(tmp_path, locks, monkeypatch):
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0.2)
    sizes = 5, 2 << 20, 3 << 20
    with halfway(tmp_path, locks) as first:
        first.send_signal(signal.SIGSTOP)
        assert resumed(tmp_path, sizes) == 2
        first.send_signal(signal.SIGCONT)
        assert first.communicate("\n")[0].count("another run has taken it over") == 2
    assert resumed(tmp_path, sizes) == 3 and not list(tmp_path.glob("run/*.damaged"))


@LOCKS
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_reader_sees_the_last_commit_and_rolls_nothing_back(tmp_path, locks, is_killed):
    read = "import shoal; print([len(x.value) for x in shoal.read_checkpoint('run')])"
    with halfway(tmp_path, locks) as first:
        if is_killed:
            first.kill()
        before = {path: path.read_bytes() for path in tmp_path.glob("run/*.sqlite*")}
        assert run_script(tmp_path, read, **node(locks))[0] == f"[5, {2 << 20}]\n"
        assert all(before.values()) and before == {path: path.read_bytes() for path in before}


#: Commits as fast as it can. Every row always has the same number.
RESTLESS = """
import itertools
from shoal.pipeline.checkpoint.index import Checkpoint

database = Checkpoint("run", drive=True)._database
with database.writing() as connection:
    connection.execute("CREATE TABLE counts (count, filling)")
    connection.executemany("INSERT INTO counts VALUES (0, ?)", [[bytes(3000)]] * 50)
print("ready", flush=True)
for count in itertools.count():
    with database.writing() as connection:
        connection.execute("UPDATE counts SET count = ?", [count])
"""
READING = """
import time
from shoal.pipeline.checkpoint.index import Checkpoint

database, seen = Checkpoint("run", drive=False)._database, set()
while len(seen) < 30:
    pause = 0.002 * (len(seen) % 10 == 0)
    slowly = lambda rows: [time.sleep(pause) or count for (count,) in rows]
    counts = database.scan(slowly, "SELECT count FROM counts")
    assert counts == counts[:1] * 50, counts
    seen.add(counts[0])
"""


@LOCKS
def test_no_read_mixes_two_commits_and_a_slow_one_gets_its_turn(tmp_path, locks):
    with start_script(tmp_path, RESTLESS, name="driver.py", **node(locks)) as driver:
        try:
            assert driver.stdout.readline() == "ready\n", driver.stderr.read()
            run_script(tmp_path, READING, **node(locks))
            assert driver.poll() is None
        finally:
            driver.kill()


def test_a_reader_that_was_killed_holds_the_driver_up_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_PAUSE_SECONDS", 0.1)
    resumed(tmp_path, [1])
    (request := tmp_path / "run/reader.waiting").touch()
    assert resumed(tmp_path, [1, 2]) == 1 and not request.exists()
