"""A resumed run gives what a fresh run would give now, or it refuses."""

import decimal
import functools
import glob
import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow.csv import read_csv

import shoal
from tests.support import run_script

_times = itertools.count(10**18, 10**9)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def write(path, number):
    """Write a number, at a time of its own: a test is quicker than a file system's clock."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(str(number))
    os.utime(path, ns=(now := next(_times), now))


def read(path):
    return int(Path(path).read_text())


def read_natively(path):
    """As a compiled library would, with no event for Python to hear."""
    import ctypes

    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(20)
    descriptor = libc.open(os.fsencode(path), os.O_RDONLY)
    libc.read(descriptor, buffer, 19)
    libc.close(descriptor)
    return int(buffer.value)


def run(job, **options):
    """Return a job's result, and how many units ran."""
    started = job.submit(checkpoint="saved", **options)
    return started.result(), started.progress.done - started.progress.resumed


def _frame(number):
    return pd.DataFrame({"v": [number]})


def _write_hdf5(path, number):
    with h5py.File(path, "w") as file:
        file["v"] = number


def _read_hdf5(path):
    with h5py.File(path) as file:
        return file["v"][()]


def _write_database(path, number):
    with closing(sqlite3.connect(path)) as database, database:
        _frame(number).to_sql("t", database, if_exists="replace", index=False)


def _read_database(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT v FROM t").fetchone()[0]


def _in_a_thread(path):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(read, path).result()


def _write_names(path, number):
    shutil.rmtree(path, ignore_errors=True)
    write(f"{path}/{number}.txt", 0)


def _write_if_even(path, number):
    write(path, 0) if number % 2 == 0 else Path(path).unlink(missing_ok=True)


#: How a number is written, and how it is read.
FORMATS = {
    "text": (write, read),
    "thread": (write, _in_a_thread),
    "program": (write, lambda path: int(subprocess.check_output(["cat", path]))),
    "shell": (write, lambda path: int(subprocess.getoutput(f"cat < {path}"))),
    "size": (lambda path, n: write(path, "x" * n), os.path.getsize),
    "exists": (_write_if_even, lambda path: 1 + Path(path).exists()),
    "listing": (_write_names, lambda path: int(os.listdir(path)[0][0])),
    "pattern": (_write_names, lambda path: int(glob.glob(f"{path}/*.txt")[0][-5])),
    "pathlib": (_write_names, lambda path: int(next(Path(path).rglob("*.txt")).stem)),
    "csv": (lambda path, n: _frame(n).to_csv(path), lambda path: read_csv(path)["v"][0].as_py()),
    "parquet": (lambda path, n: _frame(n).to_parquet(path), lambda x: pd.read_parquet(x).v[0]),
    "data set": (
        lambda path, n: os.makedirs(path, exist_ok=True) or _frame(n).to_parquet(f"{path}/a.pq"),
        lambda path: pd.read_parquet(path).v[0],
    ),
    "hdf5": (_write_hdf5, _read_hdf5),
    "zarr": (
        lambda path, n: zarr.create_array(path, data=np.array([n]), overwrite=True),
        lambda path: zarr.open_array(path, mode="r")[0],
    ),
    "sqlite": (_write_database, _read_database),
}


@pytest.mark.parametrize("target", ["threads", "processes"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_changed_file_runs_its_items_again(name, target):
    save, load = FORMATS[name]
    job = shoal.map(lambda day: load(f"day{day}"), range(3))
    for day in range(3):
        save(f"day{day}", 1)
    assert run(job, scheduler=target) == ([1, 1, 1], 3)
    assert run(job, scheduler=target) == ([1, 1, 1], 0)
    save("day1", 2)
    assert "day1" in str(job.plan(checkpoint="saved"))
    assert run(job, scheduler=target) == ([1, 2, 1], 1)


@pytest.mark.parametrize("library", ["safetensors", "soundfile"])
def test_the_readers_of_weights_and_sound_are_heard(library):
    module = pytest.importorskip({"safetensors": "safetensors.numpy"}.get(library, library))

    def load(n):
        if library == "soundfile":
            return len(module.read(f"{n}.wav")[0])
        return len(module.load_file(f"{n}.wav")["v"])

    for length in (1, 2):
        if library == "soundfile":
            module.write("0.wav", np.zeros(length), 8000)
        else:
            module.save_file({"v": np.zeros(length)}, "0.wav")
        assert run(shoal.map(load, [0])) == ([length], 1)


PATHS = ["in/0.txt", "in/1.txt"]
_model = None


def with_a_global_cache(_):
    global _model
    _model = _model or read("model" + str(0))
    return _model


@functools.cache
def load_model(number):
    return read(f"model{number}")


def per_item(function, items, **options):
    return lambda: shoal.map(function, items, **options)


#: Jobs over the files of `PATHS`, of which only the changed file's unit runs again.
BY_ITEM = {
    "path": per_item(read_natively, PATHS),
    "dict": per_item(lambda row: read_natively(row["at"][0]), [{"at": [Path(x)]} for x in PATHS]),
    "made": per_item(lambda n: read(f"in/{n}.txt"), range(2)),
    "list": per_item(lambda n, paths: read(paths[n]), range(2), shared={"paths": PATHS}),
    "folder": per_item(lambda n, at: read(f"{at}/{n}.txt"), range(2), shared={"at": Path("in")}),
    "batch": lambda: shoal.map_batches(
        lambda rows: [read_natively(x) for x in rows.at_],
        pd.DataFrame({"at_": PATHS}),
        batch_size=1,
    ),
}
#: Jobs that depend as a whole on the file in/1.txt, on model0 or on the variable RATE.
BY_STAGE = {
    "setup": per_item(lambda _, m: m, range(2), setup=lambda: {"m": read(f"in/{1}" + ".txt")}),
    "shared": per_item(lambda _, at: read(at), range(2), shared={"at": "in/1.txt"}),
    "nested": per_item(lambda _, c: read_natively(c["at"]), [0], shared={"c": {"at": "in/1.txt"}}),
    "constant": per_item(lambda _: read_natively("in/1.txt"), range(2)),
    "global": per_item(lambda n: read_natively(PATHS[n]), range(2)),
    "in a folder": per_item(
        lambda _, at: read_natively(at / "1.txt"), [0], shared={"at": Path("in")}
    ),
    "variable": per_item(lambda _: int(os.environ["RATE"]), range(2)),
    "declared": per_item(lambda n: read_natively(f"model{n}"), [0], inputs=["model0"]),
}


def set_inputs(number, monkeypatch):
    write("in/1.txt", number)
    write("model0", number)
    monkeypatch.setenv("RATE", str(number))


@pytest.mark.parametrize("name", BY_ITEM)
def test_a_path_is_found_anywhere_in_an_item(name, monkeypatch):
    write("in/0.txt", 0)
    for number, ran in [(1, 2), (2, 1)]:
        set_inputs(number, monkeypatch)
        assert run(BY_ITEM[name]()) == ([0, number], ran)


@pytest.mark.parametrize("name", BY_STAGE)
def test_a_change_to_what_the_whole_stage_read_is_named(name, monkeypatch):
    write("in/0.txt", 0)
    set_inputs(1, monkeypatch)
    job = BY_STAGE[name]()
    first, _ = run(job)
    if name != "declared":  # Writing a file again as it was changes nothing.
        set_inputs(1, monkeypatch)
    assert run(job) == (first, 0)
    set_inputs(2, monkeypatch)
    with pytest.raises(shoal.CheckpointError, match=r"file in/1\.txt|variable RATE|input `model0`"):
        run(job)
    assert "stale" in str(job.plan(checkpoint="saved"))
    assert run(job, stale="redo") == (job.compute(), len(first))
    assert run(job)[1] == 0


@pytest.mark.parametrize("function", [with_a_global_cache, lambda _: load_model(0)])
def test_a_file_that_a_cache_holds_counts_for_every_item(function, monkeypatch):
    monkeypatch.setitem(globals(), "_model", None)
    load_model.cache_clear()
    write("model0", 1)
    assert run(shoal.map(function, range(4)), scheduler="sync") == ([1] * 4, 4)
    write("model0", 2)
    with pytest.raises(shoal.CheckpointError, match="the file model0"):
        run(shoal.map(function, range(4)))


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(sorted(BY_ITEM | BY_STAGE)),
    st.lists(st.sampled_from(["in/0.txt", "in/1.txt", "model0", "RATE", None]), max_size=3),
    st.sampled_from(["sync", None]),
)
def test_a_resume_after_any_change_equals_a_fresh_run(scheduler, monkeypatch, name, changes, then):
    monkeypatch.chdir(tempfile.mkdtemp(dir=".."))
    write("in/0.txt", 0)
    set_inputs(1, monkeypatch)
    job = (BY_ITEM | BY_STAGE)[name]()
    before, _ = run(job)
    for number, change in enumerate(changes, 2):
        if change == "RATE":
            monkeypatch.setenv(change, str(number))
        else:
            write(change or "unrelated.txt", number)
        fresh = job.compute(scheduler="sync")
        try:
            resumed, ran = run(job, scheduler=then)
        except shoal.CheckpointError:
            resumed, ran = run(job, stale="redo")
        assert resumed == fresh
        assert bool(ran) == (fresh != before) or name == "in a folder"
        before = fresh


def test_a_value_stands_for_what_cannot_be_seen():
    job = shoal.map(abs, [1])
    assert run(job, inputs={"orders": "monday"}) == ([1], 1)
    assert run(job, inputs={"orders": "monday"}) == ([1], 0)
    with pytest.raises(shoal.CheckpointError, match="the input `orders`"):
        run(job, inputs={"orders": "tuesday"})
    with pytest.raises(shoal.InputError, match="not there"):
        run(job, inputs=["data/misspelt.csv"])


def test_a_setting_of_a_library_that_the_function_names_counts():
    job = shoal.map(lambda n: str(decimal.Decimal(n) / 3), [1])
    assert run(job)[1] == 1
    with pd.option_context("display.precision", 2):
        assert run(job)[1] == 0
    with decimal.localcontext(prec=2), pytest.raises(shoal.CheckpointError, match="`prec`"):
        run(job)


def test_a_url_can_be_declared():
    import fsspec

    memory = fsspec.filesystem("memory")
    job = shoal.map(abs, [1], inputs=f"memory://{os.getpid()}/orders")
    memory.pipe(f"{os.getpid()}/orders/a", b"1")
    assert run(job)[1] == 1 and run(job)[1] == 0
    memory.pipe(f"{os.getpid()}/orders/b", b"2")
    with pytest.raises(shoal.CheckpointError, match="orders"):
        run(job)


def _write_atomically(path):
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        file.write("done")
    os.replace(file.name, path)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: write(path, 1),
        _write_atomically,
        lambda path: _frame(1).to_parquet(path),
        lambda path: _write_hdf5(path, 1),
        lambda path: _write_database(path, 1),
        lambda path: subprocess.call(["touch", path]),
    ],
)
def test_a_missing_output_runs_its_item_again(save):
    job = shoal.map(lambda n: save(f"out{n}"), range(3))
    assert run(job)[1] == 3 and run(job)[1] == 0
    os.remove("out1")
    assert run(job)[1] == 1 and os.path.exists("out1")


def test_a_memmap_that_is_made_anew_is_filled_again():
    for _ in range(2):
        out = np.memmap("out", float, "w+", shape=3)
        os.utime("out", ns=(now := next(_times), now))
        calls = (shoal.delayed(np.copyto)(out[n : n + 1], n + 1) for n in range(3))
        shoal.Parallel(n_jobs=2, checkpoint="saved")(calls)
        assert out.tolist() == [1, 2, 3]


def test_a_file_that_an_earlier_stage_writes_is_followed():
    def job(items):
        model = shoal.map(abs, items).then(lambda all: Path("m.txt").write_text(str(sum(all))))
        return shoal.map(lambda _, after, m: m, [0], shared={"after": model}, setup=load)

    def load():
        return {"m": read("m.txt")}

    assert [run(job(items)) for items in ([1], [1], [1, 2])] == [([1], 2), ([1], 0), ([3], 2)]


@pytest.mark.slow
def test_an_unchanged_script_resumes_also_on_another_node(tmp_path):
    source = """
        import json, logging, os, subprocess, tempfile, time, pathlib, shoal

        OUT, CACHE = pathlib.Path("out"), "cache.json"
        OUT.mkdir(exist_ok=True)
        (OUT / "started.txt").write_text("yes")
        pathlib.Path(CACHE).exists() or pathlib.Path(CACHE).write_text("{}")

        def setup():
            folder = tempfile.mkdtemp()
            pathlib.Path(folder, "unpacked").write_text("1")
            return {"scratch": folder}

        def work(n, scratch, report):
            import decimal, psutil, zoneinfo
            psutil.virtual_memory(), open("/proc/self/status").read(), time.localtime()
            print(n, os.environ["SLURM_JOB_ID"], file=open("run.log", "a"))
            subprocess.run(["true"], env={**os.environ, "A": "1"})
            with tempfile.TemporaryDirectory() as own:
                pathlib.Path(own, "a").write_text(open(f"{scratch}/unpacked").read())
                open(f"{own}/a").read()
            known = json.load(open(CACHE))
            pathlib.Path(CACHE).write_text(json.dumps(known | {n: 1}))
            (OUT / f"{n}.txt").write_text("done")
            return n

        with shoal.connect("processes", workers=1):
            job = shoal.map(work, range(3), setup=setup, shared={"report": "report.json"})
            run = job.submit(checkpoint="saved")
            json.dump([run.result(), time.time()], open("report.json", "w"))
        print(run.progress.resumed)
    """
    for node, resumed in enumerate("033"):
        (scratch := tmp_path / f"node{node}").mkdir()
        place = {"TMPDIR": str(scratch), "SLURM_JOB_ID": str(node), "ANY": str(node)}
        assert run_script(".", source, **place)[0].strip() == resumed
        shutil.rmtree(scratch)


def test_a_secret_is_not_saved(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    assert run(shoal.map(lambda _: len(os.getenv("TOKEN")), [0])) == ([14], 1)
    assert b"hunter2" not in Path("saved/checkpoint.sqlite").read_bytes()


def _write_dataset(number):
    xr.Dataset({"v": ("x", [number])}).to_zarr("data", mode="w", consolidated=False)


COLLECTIONS = {
    "parquet": (FORMATS["data set"][0], lambda: dd.read_parquet("data").v),
    "csv": (FORMATS["csv"][0], lambda: dd.read_csv("data").v),
    "zarr": (FORMATS["zarr"][0], lambda: da.from_zarr("data")),
    "xarray": (lambda _, n: _write_dataset(n), lambda: xr.open_zarr("data", consolidated=False).v),
    "delayed": (write, lambda: da.from_delayed(dask.delayed(_row)("ta"), (1,), int)),
    "mean": (
        write,
        lambda: da.from_delayed(dask.delayed(_row)("ta"), (1,), int) * da.ones(2, chunks=1),
    ),
}


def _row(end):
    return np.array([read("da" + end)])


@pytest.mark.parametrize("name", COLLECTIONS)
@pytest.mark.parametrize("way", ["blocks", "graph"])
def test_the_files_behind_a_collection_are_watched(name, way, cluster):
    save, load = COLLECTIONS[name]
    for number, is_new in [(1, True), (1, False), (22, True)]:
        if is_new:
            save("data", number)
        options = {"checkpoint": "saved", "scheduler": cluster if name == "zarr" else "threads"}
        lazy = load()
        started = (
            shoal.map_batches(abs, lazy).submit(**options)
            if way == "blocks"
            else shoal.submit(lazy, **options)
        )
        assert np.asarray(started.result())[0] == number
        assert (started.progress.done > started.progress.resumed) == is_new


def test_a_task_depends_on_all_that_its_ancestors_read(scheduler, monkeypatch):
    def total():
        numbers = [dask.delayed(_row)("ta"), dask.delayed(lambda: int(os.getenv("RATE")))()]
        job = shoal.map(lambda n: read(f"model{n}"), [0]).then(sum)
        return shoal.submit(dask.delayed(sum)([*numbers, job]), checkpoint="saved").result()[0]

    write("data", 1)
    set_inputs(1, monkeypatch)
    assert total() == 3
    write("data", 2)
    assert total() == 4
    monkeypatch.setenv("RATE", "2")
    assert total() == 5
    write("model0", 2)
    assert total() == 6


@pytest.mark.parametrize("url", ["out.zarr", "memory://out.zarr"])
def test_a_store_that_is_begun_again_is_written_again(url):
    array = xr.DataArray(np.arange(1.0, 4), dims="x", name="v").chunk(x=1)
    for _ in range(2):
        store = array.to_zarr(url, mode="w", compute=False, consolidated=False)
        shoal.submit(store, checkpoint="saved", scheduler="threads").result()
        assert xr.open_zarr(url, consolidated=False).v.values.tolist() == [1, 2, 3]


def test_a_task_that_writes_is_skipped_only_if_its_files_are_as_it_left_them(calls):
    def save(path):
        Path(path).write_text(json.dumps(calls.note("file")))

    def send():
        calls.note("sent")

    for damage, ran in [(0, "file sent"), (0, "sent"), (1, "file sent")]:
        if damage:
            write("out.json", "")
        tasks = dask.delayed(save)("out.json"), dask.delayed(send)()
        shoal.submit(*tasks, checkpoint="saved").result()
        assert calls.take() == ran.split()


def test_a_copy_in_a_temporary_folder_leaves_its_source_an_input():
    def work(_):
        with tempfile.TemporaryDirectory() as folder:
            return read(shutil.copy("rate", folder))

    for number in (1, 2):
        write("rate", number)
        assert run(shoal.map(work, range(3))) == ([number] * 3, 3)


@pytest.mark.parametrize("way", ["parallel", "graph", "second job"])
def test_a_cache_is_followed_wherever_it_is_used(way):
    def add(n):
        return n + load_model(0)

    def results():
        load_model.cache_clear()
        options = {"checkpoint": "saved", "scheduler": "sync", "stale": "redo"}
        if way == "parallel":
            return shoal.Parallel(**options)(shoal.delayed(add)(n) for n in range(3))
        if way == "graph":
            return shoal.submit([dask.delayed(add)(n) for n in range(3)], **options).result()
        shoal.map(add, [0]).compute(scheduler="sync", checkpoint=tempfile.mkdtemp(dir=".."))
        return shoal.map(add, range(3)).compute(**options)

    for number in (1, 7):
        write("model0", number)
        assert results() == [number, number + 1, number + 2]


def test_a_database_that_all_items_fill_must_be_as_they_left_it():
    def insert(n):
        with closing(sqlite3.connect("out" + ".db")) as database, database:
            database.execute("INSERT INTO t VALUES (?)", [n])

    job = shoal.map(insert, range(4))
    _write_database("out.db", 0)
    assert run(job, scheduler="sync")[1] == 4 and run(job)[1] == 0
    _write_database("out.db", 0)
    with pytest.raises(shoal.CheckpointError, match=r"the file out\.db"):
        run(job)


def test_a_program_may_fill_a_folder():
    os.mkdir("out")
    for n in range(3):
        write(f"{n}.txt", n)
    job = shoal.map(lambda n: subprocess.call(["cp", f"{n}.txt", "out"]), range(3))
    assert run(job, scheduler="sync")[1] == 3 and run(job)[1] == 0
    os.remove("out/1.txt")
    assert run(job)[1] == 1 and read("out/1.txt") == 1


def test_a_configurations_other_files_do_not_count():
    config = SimpleNamespace(model="in/1.txt", report="out/report.txt")
    job = shoal.map(lambda _, config: read_natively(config.model), [0], shared={"config": config})
    write("in/1.txt", 1)
    for number, ran in [(1, 1), (2, 0)]:
        write("out/report.txt", number)
        assert run(job) == ([1], ran)


def test_an_open_database_counts_by_its_file():
    _write_database("in.db", 1)
    with closing(sqlite3.connect("in.db", check_same_thread=False)) as database:
        job = shoal.map(lambda _: database.execute("SELECT v FROM t").fetchone()[0], [0])
        assert run(job, scheduler="sync") == ([1], 1)
        _write_database("in.db", 2)
        with pytest.raises(shoal.CheckpointError, match=r"in\.db"):
            run(job, scheduler="sync")


def test_a_copy_of_the_project_is_checked_where_it_is(monkeypatch):
    job = shoal.map(lambda n: read(os.path.abspath(f"in/{n}")), range(2))
    write("in/0", 0), write("in/1", 1)
    assert run(job) == ([0, 1], 2)
    monkeypatch.chdir(shutil.copytree(".", "../copy"))
    assert run(job) == ([0, 1], 0)
    write("in/1", 2)
    assert run(job) == ([0, 2], 1)
