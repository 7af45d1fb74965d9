"""A Parquet folder is whole or absent, through failures, kills and resumes."""

import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.dataframe as dd
import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import shoal
from shoal import InputError, ItemError
from shoal.pipeline.io import lease
from shoal.pipeline.sinks.folder import StoreFolder
from shoal.pipeline.sinks.parquet.commit import commit
from tests.pipeline.sinks.test_parquet import files_in, same
from tests.s3 import s3, s3_server  # noqa: F401

SYNC = {"scheduler": "sync", "progress": False}


def batches(values, fn=same):
    return shoal.map_batches(fn, pd.DataFrame({"v": values}), batch_size=2, name="work")


def rows(values, fn=same):
    return shoal.map(fn, [pd.DataFrame({"v": [x]}) for x in values], name="work")


def records(values, fn=same):
    return rows(values).flat_map(lambda table: [table]).map(fn)


def read(url, **options):
    return pd.read_parquet(url, **options).v.tolist()


def fails_at_3(table):
    return 1 / 0 if 3 in table.v.values else table


@pytest.fixture
def out(tmp_path):
    (tmp_path / "place").mkdir()
    return tmp_path / "place" / "out"


@pytest.mark.parametrize("make", [batches, rows, records])
@pytest.mark.parametrize("saves", [False, True])
def test_an_older_output_outlives_failures_until_they_are_dropped(out, tmp_path, make, saves):
    make([7, 8, 9]).to_parquet(out).compute(**SYNC)
    failing = make([1, 2, 3], fails_at_3)
    options = SYNC | ({"checkpoint": tmp_path / "c", "stale": "redo"} if saves else {})
    for errors in ("raise", "collect"):
        with pytest.raises(ItemError, match="ZeroDivisionError"):
            failing.to_parquet(out).compute(errors=errors, **options)
        assert read(out) == [7, 8, 9]
    failing.drop_failures().to_parquet(out).compute(**options)
    assert read(out) == [1, 2] and os.listdir(out.parent) == ["out"]


def test_failures_in_a_gathered_result_are_no_rows(out):
    job = rows([1, 3], fails_at_3).then(list).to_parquet(out)
    with pytest.raises(ItemError, match="ZeroDivisionError"):
        job.compute(errors="collect", **SYNC)
    assert not out.exists()


@pytest.mark.parametrize("name", ["notes.txt", "part.0.parquet", "k=1/mine.parquet", "day=1"])
def test_a_folder_with_other_things_is_never_replaced(out, calls, name):
    table = shoal.map(lambda _: calls.note(0) and {"k": 1, "v": 1}, [0])
    job = table.to_parquet(out, partition_on="k" if name != "day=1" else None)
    if name == "day=1":
        table.to_parquet(out / name).compute(**SYNC)
    else:
        job.compute(**SYNC)
        (out / name).write_text("mine")
    before, _ = files_in(out), calls.take()
    with pytest.raises(InputError, match=f"holds something else, {name}"):
        job.compute(**SYNC)
    with pytest.raises(InputError, match="holds something else"):
        table.to_parquet(out)
    assert files_in(out) == before and not calls.take()


def test_what_is_put_in_the_folder_during_the_run_is_kept(out):
    out.mkdir()
    job = batches([1], lambda table: (out / "notes").write_text("mine") and table)
    with pytest.raises(InputError, match="holds something else"):
        job.to_parquet(out).compute(**SYNC)
    assert os.listdir(out) == ["notes"]


def test_what_cannot_be_a_folder_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    for url, message in [
        (tmp_path / "file", "it is a file"),
        (tmp_path / "file" / "out", "Cannot write"),
        (tmp_path / ("x" * 250), "bytes long"),
        ("/", "whole disk"),
        ("memory://a*/b", "its path has"),
        (3, "path or a URL"),
    ]:
        with pytest.raises(InputError, match=message):
            batches([1]).to_parquet(url).compute(**SYNC)
    assert os.listdir(tmp_path) == ["file"]


def test_a_link_is_followed_and_permissions_are_kept(out, tmp_path):
    out.mkdir(0o710)
    (tmp_path / "link").symlink_to(out)
    batches([1]).to_parquet(tmp_path / "link").compute(**SYNC)
    assert (
        read(out) == [1]
        and (tmp_path / "link").is_symlink()
        and out.stat().st_mode & 0o777 == 0o710
    )


def test_the_folder_that_is_read_can_be_written(out):
    batches([1, 2, 1, 2, 5]).to_parquet(out).compute(**SYNC)
    for reader in (dd.read_parquet, shoal.read_table):
        shoal.map_batches(lambda x: x * 2, reader(out)).to_parquet(out).compute(**SYNC)
    assert read(out) == [4, 8, 4, 8, 20]


def test_a_resume_makes_only_the_parts_that_are_nowhere(out, tmp_path, calls):
    def work(table):
        calls.note(table.v.iloc[0])
        if table.v.iloc[0] == 5 and os.path.exists(f"{calls.path}-stop"):
            raise OSError
        return table / 2 if table.v.iloc[0] == 7 else table

    def run(count, url=out):
        calls.take()
        job = batches(range(1, count + 1), work)
        job.to_parquet(url).compute(checkpoint=tmp_path / "c", stale="keep", **SYNC)
        made = calls.take()
        job.to_parquet(tmp_path / "fresh").compute(**SYNC)
        assert files_in(url) == files_in(tmp_path / "fresh")
        return made

    def stopped():
        (stop := Path(f"{calls.path}-stop")).touch()
        with pytest.raises(ItemError):
            run(6)
        stop.unlink()

    stopped()
    assert run(6) == ["5"] and run(6) == []
    assert run(8) == ["7"] and read(out) == [1, 2, 3, 4, 5, 6, 3.5, 4]  # The others become floats.
    assert run(8) == []
    min(out.iterdir()).write_bytes(b"PAR1 cut off")
    assert "1" in run(8) and run(6) == []
    min(out.iterdir()).unlink()
    assert "1" in run(6)
    max(out.iterdir()).write_bytes(b"PAR1")
    assert "5" in run(6)
    shutil.rmtree(out)
    assert run(6) == ["1", "3", "5"] == run(6, tmp_path / "elsewhere")
    shutil.rmtree(out)
    stopped()
    shutil.rmtree(*out.parent.iterdir())
    assert run(6) == ["1", "3", "5"]


class Killed(BaseException):
    pass


def kill_after(count, monkeypatch, *functions):
    """From some call on, none of these functions does anything more, as in a dead process."""
    numbers = itertools.count()

    def dying(real):
        def call(*arguments, **options):
            if next(numbers) >= count:
                raise Killed
            return real(*arguments, **options)

        return call

    for owner, name in functions:
        monkeypatch.setattr(owner, name, dying(getattr(owner, name)))


@pytest.mark.parametrize(("make", "place"), [(batches, "disk"), (batches, "store"), (rows, "disk")])
def test_a_kill_at_any_step_of_the_commit_leaves_one_whole_table(out, tmp_path, calls, make, place):
    old, new = [1, 2, 8, 9], [0, 0, 1, 2, 3]
    steps = [(Path, "rename"), (shutil, "copyfile"), (StoreFolder, "discard")]
    if place == "store":
        out = f"memory:/{out}"
        steps = [(MemoryFileSystem, "cp_file"), (MemoryFileSystem, "rm"), steps[-1]]
    job = make(new, lambda table: calls.note(0) and table).to_parquet(out)
    for count in itertools.count():
        make(old).to_parquet(out).compute(**SYNC)
        options = SYNC | {"checkpoint": tmp_path / str(count)}
        try:
            with pytest.MonkeyPatch.context() as patch:
                kill_after(count, patch, *steps)
                job.compute(**options)
            break
        except Killed:
            calls.take()
        try:
            assert read(out) in (old, new)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            assert place == "disk" or "UNFINISHED" in str(error)
        with pytest.raises(ItemError):
            make([3], fails_at_3).to_parquet(out).compute(**SYNC)
        assert read(out) in (old, new)
        job.compute(**options)
        assert read(out) == new and not calls.take()
    assert count >= 4
    system, path = fsspec.url_to_fs(str(out))
    assert all(name.startswith(f"{path}/part-") for name in system.find(os.path.dirname(path)))


@pytest.mark.parametrize("make", [batches, rows])
def test_the_commit_may_run_twice(out, monkeypatch, make):
    monkeypatch.setattr(
        "shoal.pipeline.sinks.parquet.job.commit", lambda *x: commit(*x) or commit(*x)
    )
    make([1, 2, 3]).to_parquet(out).compute(**SYNC)
    assert read(out) == [1, 2, 3]


def test_commits_take_turns_where_locks_do_not_reach(out, monkeypatch):
    def at_once(*arguments):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: commit(*arguments), range(4)))

    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr("shoal.pipeline.sinks.parquet.job.commit", at_once)
    batches(range(40)).to_parquet(out).compute(**SYNC)
    assert read(out) == list(range(40))


def test_a_commit_that_wakes_after_it_was_replaced_leaves_the_old_table(out, monkeypatch):
    def suspended(*arguments):
        def meanwhile(*_):
            with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
                kill_after(2, patch, (Path, "rename"))  # It has taken some of the files.
                commit(*arguments)

        monkeypatch.setattr(shutil, "copymode", meanwhile)
        commit(*arguments)

    batches([9]).to_parquet(out).compute(**SYNC)
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 600)
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0.1)
    monkeypatch.setattr("shoal.pipeline.sinks.parquet.job.commit", suspended)
    with pytest.raises(FileNotFoundError):
        batches(range(8)).to_parquet(out).compute(**SYNC)
    assert read(out) == [9]


@pytest.mark.parametrize("make", [batches, rows])
def test_workers_that_see_other_storage_are_found_out(tmp_path, make):
    with pytest.raises((InputError, ItemError), match="same storage"):
        make([1]).to_parquet(f"memory:/{tmp_path}").compute(scheduler="processes")


@pytest.mark.slow
def test_a_cluster_writes_to_a_bucket(s3, cluster, tmp_path, calls):  # noqa: F811
    url, options = f"{s3.url}/out", {"storage_options": s3.options}
    table = pd.DataFrame({"k": ["a/b", "c", "a/b"], "v": [1, 2, 3]})
    parted = shoal.map_batches(same, table).to_parquet(url, partition_on="k", **options)
    assert dask.compute(parted, scheduler=cluster) == (url,)
    assert read(url, **options) == [1, 3, 2]
    job = batches([1, 2, 3], lambda x: calls.note(0) and (x / 2 if len(x) < 2 else x))
    for _ in range(2):
        job.to_parquet(url, **options).compute(scheduler=cluster, checkpoint=tmp_path / "c")
        assert read(url, **options) == [1, 2, 1.5] and len(calls.all()) == 2
    assert s3.client.list_objects_v2(Bucket=s3.bucket)["KeyCount"] == 2
    with pytest.raises(InputError, match="no bucket"):
        job.to_parquet("s3://absent/out", **options).compute(**SYNC)
