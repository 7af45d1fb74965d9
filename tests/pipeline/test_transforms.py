import datetime
import errno
import json
import os
import shutil
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal import InputError, ItemError, Tensor
from shoal.data import open_store
from shoal.pipeline.stores import tenancy
from shoal.pipeline.stores.folder import Folder
from shoal.pipeline.stores.layout import layout_for
from tests.s3 import s3, s3_server  # noqa: F401
from tests.support import Calls, start_script

SCHEMA = {
    "image": Tensor((2, 3), "uint8", chunks=4),
    "meta": {"score": Tensor((), "float32", chunks=6), "name": Tensor((), str, compress=False)},
}
ONE = {"x": Tensor((), "int64", chunks=2)}


def row_of(n):
    return {
        "image": np.arange(6).reshape(2, 3) + n % 200,
        "meta": {"score": n / 4, "name": f"é{n}"},
    }


picture = shoal.transform(SCHEMA)(row_of)


@shoal.transform(SCHEMA)
def repeated(count):
    return [row_of(10 * count + n) for n in range(count)] if count != 1 else row_of(10)


@shoal.transform(ONE)
def logged(n, folder, plus=0):
    Calls(f"{folder}/calls.log").note(n)
    if os.path.exists(f"{folder}/bad-{n}"):
        raise ZeroDivisionError("bad sample")
    return {"x": n + plus}


@pytest.fixture(autouse=True)
def serial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="sync"):
        yield


def assert_holds(url, dataset, numbers, **options):
    """Check the dataset, and Zarr's own reading of the store, against the serial loop."""
    rows, group = [row_of(n) for n in numbers], zarr.open_group(url, mode="r", **options)
    expected = {
        "image": np.array([row["image"] for row in rows], "uint8").reshape(-1, 2, 3),
        "meta/score": np.array([row["meta"]["score"] for row in rows], "float32"),
    }
    for path, values in expected.items():
        np.testing.assert_array_equal(dataset[path].values, values, strict=True)
        np.testing.assert_array_equal(group[path][:], values, strict=True)
    assert dataset["meta/name"].values.tolist() == [row["meta"]["name"] for row in rows]


def files_in(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("count", [0, 1, 3, 5, 12, 13, 50])
def test_row_i_is_from_sample_i(count):
    job = picture(range(count)).store("s")
    assert isinstance(job, shoal.Job) and not os.path.exists("s")
    assert job.plan().stages[-1].units == -(-count // 12)
    with warnings.catch_warnings(action="error"):
        dataset = job.compute(scheduler="threads")
    assert_holds("s", dataset, range(count))
    assert dataset["image"].dims == ("sample", "image_0", "image_1")
    assert sum(dataset.chunks["sample"]) == count
    assert zarr.open_array("s/image").chunks == (4, 2, 3)
    assert sorted(os.listdir("s")) == ["image", "meta", "zarr.json"]


@given(st.lists(st.none() | st.integers(1, 40), min_size=1, max_size=3), st.integers(0, 10**7))
def test_a_block_is_whole_chunks_of_every_field(chunks, count):
    fields = {str(n): Tensor((1000**n,), "f4", chunks=rows) for n, rows in enumerate(chunks)}
    layout = layout_for(fields, count)
    for rows, given_rows in zip(layout.chunk_rows.values(), chunks, strict=True):
        assert layout.block_rows % rows == 0 and given_rows in (None, rows)


@pytest.mark.parametrize(
    "counts", [[0] * 13, [1] * 13 + [0], [0] + [1] * 24, [0, 2] * 7, [3, 0, 1, 30] * 4]
)
def test_none_or_many_rows_a_sample(counts):
    dataset = repeated(iter(counts)).store("s").compute(scheduler="threads")
    numbers = [10 * count + n for count in counts for n in range(count)]
    assert_holds("s", dataset, numbers)
    assert len(files_in("s/image")) == 1 + -(-len(numbers) // 4) and not os.path.exists("s/.shoal")


@shoal.transform({"total": Tensor((), "int64"), "draw": Tensor()}, seed=1)
def totals(row, rng, times=1):
    row["image"] *= times
    if row["meta"]["score"] % 1 == 0:
        return
    for _ in range(2):
        yield {"total": row["image"].sum(), "draw": rng.random()}


def test_chains_and_stored_inputs_agree():
    stored = picture(range(30)).store("first")
    expected = [2 * (15 + 6 * n) for n in range(30) if n % 4 for _ in range(2)]
    inputs = [stored, stored.compute(), open_store("first").load(), picture(range(30))]
    for number, samples in enumerate(inputs):
        dataset = totals(samples, times=2).store(f"s{number}").compute()
        assert dataset["total"].values.tolist() == expected
        assert len(set(dataset["draw"].values)) == len(expected)
    assert [row["draw"] for row in totals(inputs[3])] == dataset["draw"].values.tolist()
    assert inputs[2]["image"].values[1, 0, 0] == 1


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        pd.Series,
        lambda x: dask.array.from_array(np.array(x), chunks=2),
        lambda x: xr.DataArray(x),
        lambda x: zarr.array(np.array(x), chunks=(3,)),
        lambda x: shoal.map(abs, x),
    ],
)
def test_kinds_of_samples(make):
    copied = shoal.transform(ONE)(lambda n: {"x": n})
    assert copied(make([5, 4, 3, 2, 1])).store("s").compute()["x"].values.tolist() == [
        5,
        4,
        3,
        2,
        1,
    ]


def test_a_frames_rows_and_names_that_xarray_treats_specially():
    schema = {"sample": Tensor((), str), "x": Tensor(2, bool), "x_0": Tensor((), "complex64")}
    frame = pd.DataFrame({"sample": ["a", "b"], "x": [[0, 1], [1, 1]], "x_0": [1j, 2]})
    dataset = shoal.transform(schema)(dict)(frame).store("s").compute()
    assert dataset.sel(sample="a")["x"].values.tolist() == [False, True]
    assert xr.open_zarr("s")["x_0"].values.tolist() == [1j, 2]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (Tensor(3), [1.0], r"shape \(1,\), and must have \(3,\)"),
        (Tensor(3), 1.0, r"shape \(\)"),
        (Tensor((2, 2)), [[1], [1, 2]], "ragged"),
        (Tensor((), "int8"), 255, "int8, which cannot hold 255"),
        (Tensor((), "int8"), np.uint8(255), "255"),
        (Tensor((), "uint64"), -1, "-1"),
        (Tensor((), "int64"), 2**63, "9223372036854775808"),
        (Tensor((), "int64"), 2.0**63, "9.22"),
        (Tensor((), "int64"), 10**30, "cannot hold 1000"),
        (Tensor(2, "int32"), [1, 2.5], "2.5"),
        (Tensor((), "int32"), np.nan, "nan"),
        (Tensor((), "float32"), 1e39, r"1e\+39"),
        (Tensor((), "float64"), 2**53 + 1, "9007199254740993"),
        (Tensor((), "float64"), 1j, "1j"),
        (Tensor((), "float64"), "1", "'1'"),
        (Tensor((), "float64"), None, "None"),
        (Tensor((), bool), 2, "2"),
        (Tensor(1), np.ma.masked_all(1), "masked"),
        (Tensor((), str), 7, "text, which cannot hold 7"),
        (Tensor((), "U2"), "abc", "at most 2"),
        (Tensor(2, "float64"), [2**53 + 1, 0.5], "9007199254740993"),
        (Tensor((), "int64"), np.datetime64("2020-01-01"), "2020"),
        (Tensor((), "M8[s]"), 5, "5"),
        (Tensor((), "M8[s]"), "2020-01-01", "2020"),
        (Tensor((), "M8[s]"), np.timedelta64(1, "s"), "timedelta"),
        (Tensor((), "M8[us]"), pd.Timestamp(1, unit="ns"), "000000001"),
        (Tensor((), "M8[s]"), pd.Timestamp("2020", tz="UTC"), "no time zone"),
        (Tensor((), "M8[ns]"), datetime.date(3000, 1, 1), "3000"),
        (Tensor((), "m8[s]"), np.timedelta64(1, "M"), "timedelta"),
        (Tensor((), "m8[us]"), datetime.timedelta.max, "999999999"),
    ],
)
def test_a_value_that_does_not_fit_names_its_sample_and_field(field, value, message):
    wrong = shoal.transform({"g": {"f": field}})(lambda name: name and {"g": {"f": value}})
    with pytest.raises(InputError, match=rf"sample 1 \('b.png'\).*'g/f'.*{message}"):
        list(wrong([None, "b.png"]))


@pytest.mark.parametrize(
    ("row", "message"),
    [({}, "'x' is missing"), ({"x": 1, "y": 2}, "'y' is not in"), ([{"x": 1}, 7], "row 1.*dict")],
)
def test_wrong_fields_end_the_run_and_name_their_sample(row, message):
    wrong = shoal.transform(ONE)(lambda n: row if n == 5 else {"x": n})
    with pytest.raises(ItemError, match=f"sample 5 .*{message}"):
        wrong(range(9)).store("s").compute()


def test_pandas_objects_are_rows():
    results = [pd.Series({"x": 1}), pd.DataFrame({"x": [2, 3]})]
    assert [row["x"] for row in shoal.transform(ONE)(lambda x: x)(results)] == [1, 2, 3]


def test_large_integers_in_a_list_are_not_rounded():
    schema = {"a": Tensor((1, 2), "uint64"), "b": Tensor(2, "int64")}
    (row,) = shoal.transform(schema)(dict)([{"a": [[2**63 + 1, 1]], "b": [2**53 + 1, 1.0]}])
    assert (row["a"].tolist(), row["b"].tolist()) == ([[2**63 + 1, 1]], [2**53 + 1, 1])


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_dates_and_durations(unit):
    day, hour = datetime.date(1969, 7, 20), datetime.timedelta(hours=1)
    noon = datetime.datetime(1969, 7, 20, 12)
    times = [[day, noon], [pd.Timestamp(noon), pd.NaT], [np.datetime64(day), np.datetime64("NaT")]]
    waits = [hour, pd.Timedelta(hour), np.timedelta64(1, "h")]
    schema = {"at": Tensor(2, f"M8[{unit}]", chunks=2), "wait": Tensor((), f"m8[{unit}]")}
    copied = shoal.transform(schema)(lambda row: row)
    rows = [None, *({"at": at, "wait": wait} for at, wait in zip(times, waits, strict=True))]
    dataset = copied(copied(rows).store("s")).store("t").compute()
    expected = np.array([[day, noon], [noon, "NaT"], [day, "NaT"]], f"M8[{unit}]")
    for read in (dataset, xr.open_zarr("s"), zarr.open_group("t")):
        np.testing.assert_array_equal(np.asarray(read["at"][:]), expected, strict=True)
        assert (np.asarray(read["wait"][:]) == np.timedelta64(3600, "s")).all()


def test_values_that_fit_are_cast():
    schema = {"a": Tensor((), "int8"), "b": Tensor((), "float32"), "c": Tensor(2, "uint64")}
    (row,) = shoal.transform(schema)(dict)([{"a": -128.0, "b": 0.1, "c": [True, 2**63 - 1]}])
    assert (row["a"], row["b"], row["c"].tolist()) == (-128, np.float32(0.1), [1, 2**63 - 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Tensor((2, None)), "shape"),
        (lambda: Tensor((), object), "booleans, times or str"),
        (lambda: Tensor((), "datetime64"), "needs the unit"),
        (lambda: Tensor((), "M8[D]"), "needs the unit"),
        (lambda: picture([]).store("memory://run[1]"), "its path has"),
        (lambda: picture(pd.DataFrame([[1, 2]], columns=["a", "a"])), "one name"),
        (lambda: list(shoal.transform({"g": ONE})(dict)([{"g": {"x": 1}, "g/x": 2}])), "twice"),
        (lambda: Tensor((), "floot"), "NumPy type"),
        (lambda: Tensor((), chunks=0), "chunks"),
        (lambda: Tensor((2, 2), dims=["y"]), "dims"),
        (lambda: shoal.transform({"a": Tensor(1, dims="y"), "b": Tensor(2, dims="y")}), "'y'"),
        (lambda: shoal.transform({"../a": Tensor()}), "cannot name"),
        (lambda: shoal.transform({"a": {"b": "int8"}}), "'a/b' must be a Tensor"),
        (lambda: shoal.transform(row_of), "schema"),
        (lambda: picture(zarr.group()), "open_store"),
        (lambda: picture("*.png"), "shoal.files"),
        (lambda: picture([]).store("s", stale="no"), "stale"),
        (lambda: picture([]).store(f"{__file__}/s"), "is a file"),
        (lambda: open_store("s"), "no store"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(InputError, match=message):
        build()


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
        patch.setattr(Folder, "hand_to", lambda *arguments: 1 / 0)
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

    monkeypatch.setattr(tenancy.fcntl, "flock", no_locks)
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
    real = Folder.write
    monkeypatch.setattr(Folder, "write", lambda *given: "/c." in given[1] or real(*given))
    with pytest.raises(InputError, match="same storage"):
        picture(range(3)).store("s").compute()


def test_a_later_format_is_refused():
    picture([0]).store("s").compute()
    root = json.loads(Path("s/zarr.json").read_text())
    root["attributes"]["shoal"]["version"] = 2
    Path("s/zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="another version"):
        open_store("s")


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


def test_a_killed_script_resumes(tmp_path):
    for status, called in [(-signal.SIGKILL, "012345"), (0, "456")]:
        with start_script(tmp_path, SCRIPT) as script:
            output, errors = script.communicate()
        assert (script.returncode, output.split()) == (status, list(called)), errors
    assert open_store("s")["x"].values.tolist() == [*range(0, 14, 2)]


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
    assert len(left) == 8 and not Folder(f"{url}.shoal-partial", s3.options).sizes()
    with pytest.raises(InputError, match="is a file"):
        picture([0]).store(files[7], **how).compute()
