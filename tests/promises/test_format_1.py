"""What format 1 saved is checked by its own digests, and then carried over to today's."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import shoal
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.checkpoint.migrate import Format1Results
from tests.promises import saved_jobs, saved_work
from tests.promises.checkpoints import skip_unless_it_can_resume, unpack_to_read
from tests.promises.saved_work import BIG, FRAMES, SAMPLES, calls
from tests.support import ROOT, run_script


@pytest.fixture
def saved(tmp_path):
    skip_unless_it_can_resume(unpack_to_read("saved work", tmp_path))
    calls.made.clear()
    return tmp_path


def resume(job, folder, **options):
    return job.compute(checkpoint=folder, scheduler="sync", **options)


@pytest.mark.parametrize("name", ["frames", "stages", "batches", "keyed"])
def test_a_job_resumes_twice_with_nothing_done_again(saved, name):
    job = getattr(saved_work, name)
    assert job().plan(checkpoint=saved / name).saved
    results = [repr(resume(job(), saved / name)) for _ in range(2)]
    assert not calls.made
    assert results == [repr(job().compute(scheduler="sync"))] * 2


def test_a_graph_resumes_twice_with_nothing_done_again(saved):
    for _ in range(2):
        run = shoal.submit(saved_work.graph(), checkpoint=saved / "graph", scheduler="sync")
        assert (run.result(), calls.made) == (1000, [])


def test_items_that_only_a_later_run_names_are_still_there(saved):
    assert resume(saved_work.frames(FRAMES[2:3]), saved / "frames") == [2000]
    assert resume(saved_work.frames(), saved / "frames") == [0, 1000, 2000, 3000]
    assert not calls.made and len(list(shoal.read_checkpoint(saved / "frames"))) == 4


def test_a_run_that_ends_while_it_carries_over_loses_nothing(saved, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Format1Results, "remove", lambda *_: 1 / 0)
        resume(saved_work.frames(), saved / "frames")
    assert (resume(saved_work.frames(), saved / "frames")[3], calls.made) == (3000, [])


def test_a_change_is_refused_and_leaves_format_1(saved):
    database = saved / "frames" / "checkpoint.sqlite"
    before = database.read_bytes()
    with pytest.raises(shoal.CheckpointError, match=r"saved: the shared input `offset`\. "):
        resume(saved_work.frames(offset=1), database.parent)
    assert database.read_bytes() == before
    assert resume(saved_work.frames(offset=1), database.parent, stale="redo")[0] == 1
    with closing(sqlite3.connect(database)) as opened:
        assert opened.execute("PRAGMA user_version").fetchone() == (2,)


def test_an_item_that_format_1_took_for_a_saved_one_runs(saved):
    job = shoal.map(saved_work.keyed()._node.functions.fns[0], [0, 1], seed=1, key=abs)
    assert resume(job, saved / "keyed") == saved_work.keyed().compute(scheduler="sync")[:2]
    assert len(calls.made) == 2 + 3  # It saved NumPy's integers, and these are Python's.


def test_a_result_that_was_carried_over_is_not_given_to_a_lookalike(saved):
    resume(saved_work.frames(), saved / "frames")
    lookalike = pd.DataFrame({"n": pd.array([BIG + 1, None], "Int64")})
    assert resume(saved_work.frames([lookalike]), saved / "frames") == [1]


@pytest.mark.parametrize(("name", "missing"), [("finished.zarr", 0), ("unfinished.zarr", 2)])
def test_a_store_resumes_and_then_refuses_other_samples(saved, name, missing):
    for _ in range(2):
        dataset = saved_work.store(saved / name).compute(scheduler="sync")
        assert dataset["total"].values.tolist() == [0, 4096, 8192, 12288]
        assert len(calls.made) == missing
    with pytest.raises(shoal.InputError, match="other samples"):
        saved_work.store(saved / name, SAMPLES[::-1]).compute(scheduler="sync")


KILLED = """
import itertools, os, shutil, signal, sqlite3, sys
sys.path.append(sys.argv[1])
import shoal.pipeline.checkpoint.lookup
from tests.promises import saved_work

job, connect = saved_work.stages(), sqlite3.connect
expected = repr(job.compute(scheduler="sync"))
saved_work.calls.made.clear()

def resume(last_write):
    writes = itertools.count(1)

    def hear(statement):
        is_write = statement.split()[0] in ("CREATE", "INSERT", "DELETE", "COMMIT", "COMMIT;")
        if is_write and "TEMP" not in statement and next(writes) == last_write:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 0")  # Unfinished transactions reach the file.
        connection.set_trace_callback(hear)
        return connection

    if not (child := os.fork()):
        sqlite3.connect = traced
        result = repr(job.compute(checkpoint="copy", scheduler="sync"))
        os._exit(result != expected or bool(saved_work.calls.made))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

count = len(list(shoal.read_checkpoint("stages")))
for last_write in itertools.count(1):
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree("stages", "copy")
    if (status := resume(last_write)) == 0:
        break
    assert status == -signal.SIGKILL
    assert len(list(shoal.read_checkpoint("copy"))) == count
    assert resume(None) == 0, last_write
print(last_write)
"""


@pytest.mark.slow
def test_a_kill_at_any_write_of_the_upgrade_loses_nothing(saved):
    output, _ = run_script(saved, KILLED, ROOT)
    assert int(output) > 12


def test_equal_stages_find_their_own_results_whichever_starts_first(tmp_path):
    """Format 1 had a version for each of two stages that differ only in their items."""

    def job(*parts):
        first, *others = (shoal.map(saved_jobs.double, items) for items in parts)
        return first.then(max, *others)

    resume(job([1]), tmp_path)
    with closing(Checkpoint(tmp_path, drive=True)) as checkpoint:
        (first,) = checkpoint.versions()
        first.name = "aside"
        checkpoint.put_versions(first)
    resume(job([2]), tmp_path)
    with closing(Checkpoint(tmp_path, drive=True)) as checkpoint:
        first.name = "double"
        checkpoint.put_versions(first)
    saved_jobs.calls.made.clear()
    late = shoal.map(abs, [1], name="abs").then(list)
    resume(
        shoal.map(saved_jobs.double, late).then(max, shoal.map(saved_jobs.double, [2])), tmp_path
    )
    assert not saved_jobs.calls.made
