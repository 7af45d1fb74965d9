import errno
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing

import dask
import numpy as np
import pytest

import shoal
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.store.segments import Store
from tests.support import assert_identical, run_script, start_script, wait_until


def square(x, calls, rng=None):
    calls.note(x)
    return x * x


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "checkpoint.sqlite")) as database, database:
        return database.execute(statement).fetchall()


def test_only_new_items_run_on_any_scheduler(scheduler, folder, calls):
    shoal.map(square, [1, 2, 3], shared={"calls": calls}).compute(
        checkpoint=folder, scheduler="sync"
    )
    calls.take()
    job = shoal.map(square, [5, 3, 1, 4], shared={"calls": calls})
    assert job.plan(checkpoint=folder).saved == 2
    run = job.submit(checkpoint=folder)
    assert run.result() == [25, 9, 1, 16]
    assert calls.take() == ["4", "5"]
    assert (run.progress.done, run.progress.resumed) == (4, 2)


def test_moved_items_run_again_when_their_seeds_follow_position(folder, calls):
    def job(items, **options):
        return shoal.map(square, items, shared={"calls": calls}, seed=0, **options)

    job([1, 2, 3]).compute(checkpoint=folder)
    assert "2 saved items have moved" in str(job([1, 3, 2]).plan(checkpoint=folder))
    job([1, 3, 2]).compute(checkpoint=folder)
    assert calls.take() == list("12233")
    job([1, 2, 3], key=str).compute(checkpoint=folder / "keyed")
    job([3, 1, 2], key=str).compute(checkpoint=folder / "keyed")
    assert calls.take() == list("123")


def test_equal_items_each_keep_their_own_result(folder):
    job = shoal.map(os.urandom, [8] * 5)
    first = job.compute(checkpoint=folder)
    assert job.compute(checkpoint=folder) == first and len(set(first)) == 5


def test_failed_items_are_tried_again_and_raise_saves_the_rest(scheduler, folder, calls, tmp_path):
    def work(x):
        if x == 30 and not (tmp_path / "mended").exists():
            raise OSError("not yet")
        calls.note(x)
        return x

    with pytest.raises(shoal.ItemError):
        shoal.map(work, range(60)).compute(checkpoint=folder)
    assert sorted(str(saved.value) for saved in shoal.read_checkpoint(folder)) == sorted(
        calls.all()
    )
    (tmp_path / "mended").touch()
    assert shoal.map(work, range(60)).compute(checkpoint=folder) == list(range(60))
    assert calls.take() == sorted(map(str, range(60)))


def test_a_changed_file_runs_again_but_a_written_one_does_not(folder, tmp_path, calls):
    def copy(source, target):
        calls.note(os.path.basename(source))
        target.write_text(text := open(source).read())  # noqa: SIM115
        return text

    for name in "ab":
        (tmp_path / name).write_text(name)
    (tmp_path / "a.out").write_text("from an earlier night")
    job = shoal.map(
        copy, [str(tmp_path / "a"), tmp_path / "b"], [tmp_path / "a.out", tmp_path / "b.out"]
    )
    job.compute(checkpoint=folder)
    calls.take()
    (tmp_path / "b").write_text("B")
    assert job.compute(checkpoint=folder) == ["a", "B"]
    assert calls.take() == ["b"]


def test_later_stages_follow_a_change_in_earlier_ones(folder):
    def job(items):
        numbers = shoal.map(abs, items)
        return shoal.map(lambda x, total: x / total, numbers, shared={"total": numbers.then(sum)})

    assert job([1, 1]).compute(checkpoint=folder) == [0.5, 0.5]
    assert job([1, 1, 2]).compute(checkpoint=folder) == [0.25, 0.25, 0.5]


def test_a_generator_resumes(folder, calls):
    for count in (300, 400):
        job = shoal.map(square, iter(range(count)), shared={"calls": calls}, cost=abs)
        assert list(job.submit(checkpoint=folder)) == [x * x for x in range(count)]
    assert len(calls.all()) == 400


def test_a_second_driver_is_refused_and_a_reader_is_not(folder, calls):
    run = shoal.map(lambda x: x and wait_until(calls.all), [0, 1]).submit(checkpoint=folder)
    with pytest.raises(shoal.CheckpointError, match=f"process {os.getpid()}"):
        shoal.map(abs, [1]).compute(checkpoint=folder)
    assert wait_until(lambda: list(shoal.read_checkpoint(folder))) == [("lambda", 0, 0, 0)]
    calls.note("go")
    assert run.result() == [0, ["go"]]


def test_the_lock_holds_on_a_file_system_without_locks(folder, calls, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_locks)
    job = shoal.map(lambda x: wait_until(calls.all), [1])
    run = job.submit(checkpoint=folder)
    with pytest.raises(shoal.CheckpointError, match="Another run"):
        job.compute(checkpoint=folder)
    calls.note("go")
    assert run.result() == job.compute(checkpoint=folder)


def test_damaged_entries_are_computed_again(folder, calls, monkeypatch):
    monkeypatch.setattr(ChunkSizer, "most_units", lambda self: 1)
    job = shoal.map(lambda n: np.ones(n * calls.note(n)), [1, 2, 300_000, 300_001, 300_002])
    expected = job.compute(checkpoint=folder)
    calls.take()
    sql(folder, "UPDATE parts SET content = zeroblob(size) WHERE positions = zeroblob(8)")
    query = "SELECT segment FROM parts WHERE segment != '' ORDER BY positions"
    missing, flipped, _ = (folder / "values" / name for (name,) in sql(folder, query))
    missing.unlink()
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\x01")
    assert_identical(job.compute(checkpoint=folder), expected)
    assert calls.take() == ["1", "300000", "300001"]
    assert_identical(job.compute(checkpoint=folder), expected)
    assert calls.take() == []
    assert len(list(shoal.read_checkpoint(folder))) == 5 and not flipped.exists()


@pytest.mark.slow
@pytest.mark.parametrize(("page", "most_repeated"), [(20, 500), (0, 3000)])
def test_a_damaged_database_gives_up_what_it_can(folder, calls, page, most_repeated, monkeypatch):
    monkeypatch.setattr(ChunkSizer, "most_units", lambda self: 5)
    job = shoal.map(lambda x: open(calls.path, "a").write("call\n") * x, range(3000))  # noqa: SIM115
    expected = job.compute(checkpoint=folder, scheduler="sync")
    calls.take()
    with open(folder / "checkpoint.sqlite", "r+b") as file:
        file.seek(4096 * page)
        file.write(b"\xff" * 4096 * 3)
    assert job.compute(checkpoint=folder, scheduler="sync") == expected
    assert 0 < len(calls.all()) <= most_repeated


def test_the_format_is_versioned_and_needs_no_write_ahead_log(folder):
    shoal.map(abs, [1]).compute(checkpoint=folder)
    assert sql(folder, "PRAGMA user_version") == [(2,)]
    assert sql(folder, "PRAGMA journal_mode") != [("wal",)]
    sql(folder, "PRAGMA user_version = 99")
    with pytest.raises(shoal.CheckpointError, match="Upgrade"):
        shoal.map(abs, [1]).compute(checkpoint=folder)


@pytest.mark.parametrize("workers_write", [True, False])
def test_workers_that_see_the_folder_write_large_results(
    cluster, folder, monkeypatch, workers_write
):
    written_here, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda *x: written_here.append(len(x[2])) or write(*x))
    job = shoal.map(os.urandom, [2 << 20, 5])
    with dask.config.set({"shoal.worker-writes": workers_write}):
        values = job.compute(checkpoint=folder, scheduler=cluster)
    assert sum(written_here) >> 20 == (0 if workers_write else 2)
    assert job.compute(checkpoint=folder) == values


def test_what_cannot_be_saved_or_known_again_is_named(folder, tmp_path):
    with pytest.raises(shoal.ItemError, match=r"Item 0 .* cannot be stored"):
        shoal.map(lambda x: threading.Lock(), [1]).compute(checkpoint=folder, scheduler="sync")
    with pytest.raises(shoal.CheckpointError, match="item 0"):
        shoal.map(id, [threading.Lock()]).compute(checkpoint=folder, scheduler="sync")
    (tmp_path / "file").touch()
    with pytest.raises(shoal.CheckpointError, match="Cannot open"):
        shoal.map(abs, [1]).compute(checkpoint=tmp_path / "file")
    with pytest.raises(shoal.CheckpointError, match="no checkpoint"):
        shoal.read_checkpoint(tmp_path / "nowhere")


NIGHT = """
    import dataclasses, sys, time, shoal

    @dataclasses.dataclass
    class Score:
        value: int

    def work(x):
        with open("calls.log", "a") as log:
            print(x, file=log)
        time.sleep(0.02)
        return Score(x)

    with shoal.connect(sys.argv[1], workers=int(sys.argv[2])):
        scores = shoal.map(work, range(200)).compute(checkpoint="checkpoint")
    print(scores == [*map(Score, range(200))])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [("processes", "threads"), ("local", "processes")])
def test_after_a_kill_only_what_was_in_flight_runs_again(tmp_path, calls, folder, first, then):
    with start_script(tmp_path, NIGHT, first, 2) as driver:
        wait_until(lambda: len(calls.all()) > 120)
        driver.kill()
    time.sleep(0.3)
    started, saved = calls.take(), {str(x.index) for x in shoal.read_checkpoint(folder)}
    # On each of two workers, the running item and a second of finished ones.
    assert len(started) - len(saved) <= 2 * (1 + 1 / 0.02) < len(started)
    assert run_script(tmp_path, NIGHT, then, 3)[0] == "True\n"
    assert set(calls.all()) == {str(n) for n in range(200)} - saved
    # This process has no class `Score`.
    assert [result.value.value for result in shoal.read_checkpoint(folder)] == list(range(200))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sync", "processes", "local"])
def test_ctrl_c_saves_and_says_how_to_resume(tmp_path, calls, folder, target):
    with start_script(tmp_path, NIGHT, target, 2) as driver:
        wait_until(lambda: len(calls.all()) > 40)
        driver.send_signal(signal.SIGINT)
        _, errors = driver.communicate(timeout=60)
    ((saved,),) = sql(folder, "SELECT sum(count) FROM parts")
    assert f"{saved} done and saved in {folder}. Run it again to resume." in errors
    assert errors.rstrip().endswith("KeyboardInterrupt")
    assert len(calls.all()) - 2 <= saved < 200
