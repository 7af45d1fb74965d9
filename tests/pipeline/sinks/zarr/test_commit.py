import errno
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import xarray as xr
import zarr

import shoal
from shoal import InputError, ItemError, Tensor
from shoal._atomic import replacing
from shoal.data import open_store
from shoal.pipeline.sinks.folder import StoreFolder
from tests.pipeline.sinks.zarr.transforms import (
    ONE,
    assert_holds,
    files_in,
    picture,
    repeated,
    totals,
)
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import Calls, start_script


@shoal.transform(ONE)
def logged(n, folder, plus=0):
    Calls(f"{folder}/calls.log").note(n)
    if os.path.exists(f"{folder}/bad-{n}"):
        raise ZeroDivisionError("bad sample")
    return {"x": n + plus}


def fail_at(tmp_path, sample, url="s", **options):
    (tmp_path / f"bad-{sample}").touch()
    with pytest.raises(ItemError, match="bad sample") as caught:
        logged(range(10), folder=str(tmp_path)).store(url, **options).compute(errors="collect")
    assert f"In sample {sample} ({sample})" in caught.value.__cause__.__notes__
    (tmp_path / f"bad-{sample}").unlink()
    Calls(tmp_path / "calls.log").take()


def test_an_unfinished_store_is_unreadable_and_resumes(tmp_path, calls):
    fail_at(tmp_path, 5)
    for read in (xr.open_zarr, lambda url: zarr.open(f"{url}/x", mode="r")):
        with pytest.raises((FileNotFoundError, ValueError)):
            read("s")
    with pytest.raises(InputError, match="unfinished"):
        open_store("s")
    os.truncate("s/x/c.0", 3)
    Path("s/.shoal/done/1").write_text("[")
    job = logged([*range(8), 80], folder=str(tmp_path)).store("s")
    for again in (["0", "1", "2", "3", "4", "5", "80"], []):
        assert job.compute()["x"].values.tolist() == [*range(8), 80]
        assert calls.take() == again


def test_other_work_never_mixes_with_an_unfinished_store(tmp_path):
    changed = logged(range(10), folder=str(tmp_path), plus=100)
    fail_at(tmp_path, 5)
    before = files_in("s")
    with pytest.raises(InputError, match=r"Cannot resume.*arguments"):
        changed.store("s").compute()
    with pytest.raises(InputError, match="schema"):
        picture(range(10)).store("s", stale="keep").compute()
    assert files_in("s") == before
    shutil.copytree("s", "t")
    kept = changed.store("s", stale="keep").compute()
    assert kept["x"].values.tolist() == [0, 1, 2, 3, 104, 105, 6, 7, 8, 9]
    assert changed.store("t", stale="redo").compute()["x"].values.tolist() == [*range(100, 110)]


def test_a_finished_store_is_replaced_only_on_request_and_only_when_whole(tmp_path, calls):
    picture(range(5)).store("s").compute()
    before = files_in("s")
    for other in (picture(range(4)), picture(range(1, 6)), repeated(range(5))):
        with pytest.raises(InputError, match="overwrite=True"):
            other.store("s").compute()
    fail_at(tmp_path, 5, overwrite=True)
    assert files_in("s") == before
    dataset = logged(range(10), folder=str(tmp_path)).store("s", overwrite=True).compute()
    assert dataset["x"].values.tolist() == [*range(10)] and calls.take() == ["4", "5"]
    assert sorted(os.listdir("s")) == ["x", "zarr.json"] and os.listdir() == ["s"]


def test_a_swap_that_is_cut_short_is_resumed(monkeypatch):
    xr.Dataset({"old": ("n", [1])}).to_zarr("s", zarr_format=2)
    job = picture(range(13)).store("s", overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(StoreFolder, "move_to", lambda *arguments: 1 / 0)
        job.compute()
    with pytest.raises(InputError, match="unfinished"):
        open_store("s")
    assert_holds("s", job.compute(), range(13))
    assert os.listdir() == ["s"] and "old" not in os.listdir("s")


def test_changed_files_and_deleted_stores_are_noticed_under_a_checkpoint():
    size = shoal.transform(ONE)(lambda path: {"x": os.path.getsize(path)})
    Path("a").write_text("1")
    for _ in range(2):
        shutil.rmtree("s", ignore_errors=True)
        assert size(["a"]).store("s").compute(checkpoint="c")["x"].values.tolist() == [1]
    Path("a").write_text("22")
    with pytest.raises(InputError, match="files that have changed"):
        size(["a"]).store("s").compute(checkpoint="c")


def test_the_input_and_other_peoples_files_are_never_overwritten():
    dataset = picture(range(3)).store("in/s").compute()
    os.symlink("in", "link")
    for url in ("in/s", "link/s/", "in/s/more", "in"):
        for samples in (dataset, dataset["image"], xr.open_zarr("in/s").isel(sample=[0])):
            with pytest.raises(InputError, match="read from it"):
                totals(samples).store(url, overwrite=True)
    with pytest.raises(InputError, match="read from it"):
        totals(zarr.open_group("in/s")["image"]).store("in/s", overwrite=True)
    Path("in/zarr.json").write_text("{}")
    with pytest.raises(InputError, match="not a Zarr store"):
        picture(range(3)).store("in", overwrite=True).compute()
    assert_holds("in/s", open_store("in/s"), range(3))


def in_another_thread(job):
    """Return a job's result or its error, outside the item from which this is called."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(job.compute, scheduler="sync")
    return outcome.exception() or outcome.result()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_is_refused_while_the_first_writes(overwrite):
    if overwrite:
        picture([0]).store("s").compute()
    second, seen = picture(range(3)).store("s", overwrite=True), []

    @shoal.transform(ONE)
    def first(n):
        if n == 3:
            seen.append(in_another_thread(second))
        return {"x": n}

    dataset = first(range(5)).store("s", overwrite=overwrite).compute()
    assert dataset["x"].values.tolist() == [*range(5)]
    assert isinstance(seen[0], InputError) and "Another run is writing" in str(seen[0])
    assert_holds("s", second.compute(), range(3))


def test_where_there_are_no_locks_a_run_that_is_taken_over_stops(monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_locks)
    second = shoal.transform(ONE)(lambda n: {"x": -n})(range(5)).store("s", stale="redo")

    @shoal.transform(ONE)
    def first(n):
        if n == 3:
            in_another_thread(second)
        return {"x": n}

    with pytest.raises(ItemError, match="taken it over"):
        first(range(5)).store("s").compute()
    assert open_store("s")["x"].values.tolist() == [0, -1, -2, -3, -4]
    assert sorted(os.listdir("s")) == ["x", "zarr.json"]


def test_workers_that_write_elsewhere_are_noticed(monkeypatch):
    real = StoreFolder.write
    monkeypatch.setattr(StoreFolder, "write", lambda *given: "/c." in given[1] or real(*given))
    with pytest.raises(InputError, match="same storage"):
        picture(range(3)).store("s").compute()


def test_a_later_format_is_refused():
    picture([0]).store("s").compute()
    root = json.loads(Path("s/zarr.json").read_text())
    root["attributes"]["shoal"]["version"] = 2
    Path("s/zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="another version"):
        open_store("s")


@pytest.fixture
def room(monkeypatch):
    """Make the disk fill, in the middle of a file, after `room[0]` more files."""
    left = [1000]

    @contextmanager
    def filling(path, **options):
        left[0] -= 1
        with replacing(path, **options) as file:
            if left[0] < 0:
                file.write(b"half")
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            yield file

    monkeypatch.setattr("shoal.pipeline.sinks.folder.replacing", filling)
    return left


@pytest.mark.parametrize("files", [0, 1, 4, 7, 8])
def test_a_full_disk_is_named_and_loses_no_block(files, room, tmp_path, calls):
    job, room[0] = logged(range(6), folder=str(tmp_path)).store("s"), files
    with pytest.raises((InputError, ItemError, OSError), match=r"store in .*s: its disk is full"):
        job.compute()
    assert not [name for name in files_in("s") if name.endswith(".partial")]
    assert not os.path.exists("s/zarr.json")
    room[0], _ = 1000, calls.take()
    assert job.compute()["x"].values.tolist() == [*range(6)]
    assert len(calls.take()) == 6 - 2 * (max(files - 1, 0) // 2)


def test_long_names_are_refused_before_the_work(tmp_path, calls):
    work = logged([1], folder=str(tmp_path))
    for _ in range(2):  # The second is built beside the first, under a longer name.
        assert work.store("s" * 241, overwrite=True).compute()["x"].values.tolist() == [1]
    calls.take()
    for url in ("s" * 242, "é" * 121, "s" * 300 + "/s", "/".join(["s" * 200] * 30)):
        with pytest.raises(InputError, match=r"Cannot store in .*(over 241 bytes|too long)"):
            work.store(url).compute()
    with pytest.raises(InputError, match="too long"):
        open_store("s" * 300)
    assert calls.take() == []


SCRIPT = """
import os, signal, shoal

@shoal.transform({"x": shoal.Tensor((), "int64", chunks=2)})
def double(n):
    print(n, flush=True)
    if n == 5 and not os.path.exists("killed"):
        os.mkdir("killed")
        os.kill(os.getpid(), signal.SIGKILL)
    return {"x": 2 * n}

double(range(7)).store("s").compute(scheduler="sync")
"""


@pytest.mark.slow
def test_a_killed_script_resumes(tmp_path):
    for status, called in [(-signal.SIGKILL, "012345"), (0, "456")]:
        with start_script(tmp_path, SCRIPT) as script:
            output, errors = script.communicate()
        assert (script.returncode, output.split()) == (status, list(called)), errors
    assert open_store("s")["x"].values.tolist() == [*range(0, 14, 2)]


@pytest.mark.slow
def test_from_a_bucket_to_a_bucket_of_more_than_one_page(s3, cluster):  # noqa: F811
    how, url = {"storage_options": s3.options}, f"{s3.url}/s"
    s3.put({f"in/{n:04}": b"x" * n for n in range(1010)})
    files = shoal.files(f"{s3.url}/in/*", **how)
    number = shoal.transform({"x": Tensor((), "int64", chunks=600)})(lambda x: {"x": int(x[-4:])})
    dataset = number(files).store(url, **how).compute(scheduler=cluster)
    assert dataset["x"].values.tolist() == files.sizes

    s3.put({f"s/old/{n}": b"" for n in range(1010)})
    assert_holds(url, repeated([2, 0]).store(url, overwrite=True, **how).compute(), [20, 21], **how)
    left = shoal.files(f"{s3.url}/s*/**", **how)
    assert len(left) == 8 and not StoreFolder(f"{url}.shoal-partial", s3.options).sizes()
    with pytest.raises(InputError, match="is a file"):
        picture([0]).store(files[7], **how).compute()
