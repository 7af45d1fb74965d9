"""`shoal.read_table` on Parquet and on many files, and as a job."""

import datetime
import decimal
import functools
import gzip
import http.server
import io
import os
import shutil
import threading

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import shoal
from shoal import InputError
from shoal.pipeline.io import tables
from shoal.pipeline.io.tables.files import TableFile
from tests.pipeline.io.test_tables import cells
from tests.pipeline.sources.test_text import batches, read, saved, types_of  # noqa: F401
from tests.s3 import s3, s3_server  # noqa: F401


def every_type(rows=40):
    numbers = np.arange(rows)
    return pd.DataFrame(
        {
            "small": numbers.astype(np.int8),
            "float": (numbers / 3).astype(np.float32),
            "masked": pd.array([*range(rows - 1), None], "Int64"),
            "text": [f"t{n}" for n in numbers],
            "kind": pd.Categorical.from_codes(numbers // 20, ["z", "a", "unused"], ordered=True),
            "time": pd.date_range("2024-03-30", periods=rows, freq="h", tz="Europe/Oslo"),
            "month": pd.period_range("2024-01", periods=rows, freq="M"),
            "money": [decimal.Decimal(int(n)) / 4 for n in numbers],
            "day": [datetime.date(2024, 1, 1)] * rows,
            "list": [[n] * (n % 3) for n in numbers],
            "a.b": [{"x": n, "y": "z"} for n in numbers],
            "last": numbers > 3,
        }
    )


INDEXES = {
    "numbered": lambda frame: frame,
    "stepped": lambda frame: frame.set_axis(pd.RangeIndex(5, 5 + 2 * len(frame), 2)),
    "named range": lambda frame: frame.rename_axis("id"),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "labels": lambda frame: frame.set_index(["text", "small"]),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(("group", "batch_bytes"), [(7, 10**6), (3, 900), (25, 40)])
def test_parquet_reads_as_pandas_reads_it(tmp_path, index, group, batch_bytes):
    INDEXES[index](every_type()).to_parquet(path := tmp_path / "t", row_group_size=group)
    expected, parts = pd.read_parquet(path), batches(path, batch_bytes=batch_bytes)
    assert (len(parts) == 1) == (batch_bytes == 10**6)
    assert_frame_equal(pd.concat(parts), expected)
    assert_frame_equal(tables.read_table(path), expected)
    some = read(path, columns=["last", "a.b", "time"], batch_bytes=batch_bytes)
    assert_frame_equal(some, expected[["last", "a.b", "time"]])


def test_small_row_groups_are_joined_and_huge_ones_cut(tmp_path):
    table = pa.table({"n": np.arange(100_000), "text": ["x" * 1000] * 100_000})
    pq.write_table(table, path := tmp_path / "t", row_group_size=100)
    assert 3 <= len(batches(path, columns=["n"], batch_bytes=300_000)) <= 5
    pq.write_table(table, path)  # A megabyte of it is 100 MB in memory.
    job = shoal.read_table(path, batch_bytes="1MB")
    found = job.map(lambda x: [(x.memory_usage(deep=True).sum(), x.n.to_numpy())])
    sizes, numbers = zip(*found.compute(scheduler="threads"), strict=True)
    assert max(sizes) < 10e6 and np.array_equal(np.concatenate(numbers), np.arange(100_000))


def test_only_the_columns_asked_for_are_read(tmp_path):
    pq.write_table(pa.table({"Good One": range(99), "bad": range(99)}), path := tmp_path / "t")
    with open(path, "r+b") as file:
        file.seek(pq.read_metadata(path).row_group(0).column(1).data_page_offset)
        file.write(b"\xff" * 20)
    assert read(path, columns=["good_one"]).good_one.tolist() == list(range(99))
    with pytest.raises(shoal.ItemError, match=r"t, rows 1 to 99.*as Parquet"):
        read(path)


@pytest.mark.parametrize("statistics", [True, False])
def test_files_that_differ_have_one_schema(tmp_path, statistics):
    def at(zone):
        return pa.array([0], pa.timestamp("ms", zone))

    def kind(name):
        return pa.array([name]).dictionary_encode()

    files = [
        {"n": [2**60 + 1], "x": [1], "kind": kind("b"), "at": at("Asia/Tokyo"), "id": [1]},
        {"id": ["a"], "at": at("UTC"), "Kind": kind("a"), "x": [0.5], "n": [None], "new": [True]},
        {"x": pa.array([3], pa.int8()), "n": pa.array([None], pa.int64()), "kind": [None]},
    ]
    for number, columns in enumerate(files):
        pq.write_table(pa.table(columns), tmp_path / str(number), write_statistics=statistics)
    parts = batches(tmp_path)
    assert all(part.dtypes.equals(parts[0].dtypes) for part in parts)
    epoch = pd.Timestamp(0, tz="UTC")
    found = pd.concat(parts, ignore_index=True)
    assert cells(found) == [
        ["n", "x", "kind", "at", "id", "new"],
        [2**60 + 1, 1.0, "b", epoch, "1", None],
        [None, 0.5, "a", epoch, "a", True],
        [None, 3.0, None, None, None, None],
    ]
    assert found.kind.cat.categories.tolist() == ["a", "b"]
    assert_frame_equal(tables.read_table(tmp_path), found)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([2**53 + 1], [0.5]),
        ([True], [1]),
        (*(pa.array([0], pa.timestamp("s", x)) for x in ("UTC", None)),),
    ],
)
def test_types_that_no_one_type_holds_are_refused_by_their_files(tmp_path, one, other):
    pq.write_table(pa.table({"x": one}), tmp_path / "one")
    pq.write_table(pa.table({"x": other}), tmp_path / "other")
    with pytest.raises(InputError, match=r"Column 'x' is .* in .*one and .* in .*other"):
        shoal.read_table(tmp_path)


def test_an_index_that_only_some_files_have_is_a_column_if_it_is_data(tmp_path):
    frame = pd.DataFrame({"id": ["a", "b", "c"], "x": [1, 2, 3]})
    for number, own in enumerate([frame.set_index("id"), frame, frame.iloc[[2, 0, 1]]]):
        own.to_parquet(tmp_path / str(number))
    assert read(tmp_path).to_dict("list") == {
        "x": [1, 2, 3] * 2 + [3, 1, 2],
        "id": list("abcabccab"),
    }


def test_folders_give_their_keys(tmp_path):
    frame = pd.DataFrame(
        {"x": range(4), "year": [9, 10, 10, 11], "town": ["a/b", "007", "NA", None]}
    )
    folder = tmp_path / "run=1" / "table"
    pq.write_to_dataset(pa.Table.from_pandas(frame), folder, ["year", "town"])
    for litter in ("_SUCCESS", "_metadata", ".part.crc", "_temporary/0"):
        (folder / litter).parent.mkdir(exist_ok=True)
        (folder / litter).write_text("not a table")
    (folder / "empty.parquet").touch()
    files = sorted(folder.glob("year*/*/*"), key=lambda path: len(path.parts[-3]))
    for source in (folder, f"{folder}/", f"{folder}/*/*/*.parquet", f"{folder}/**", files):
        for found in (read(source), tables.read_table(source)):
            assert cells(found.sort_values("x")) == cells(frame) and found.year.iloc[0] == 9
    assert cells(read(folder / "year=10", columns=["town"])) == [["town"], ["007"], ["NA"]]
    archive = shutil.make_archive(tmp_path / "all", "zip", folder.parent)
    assert cells(read(f"zip://table::{archive}")) == cells(frame)


def test_text_files_that_differ_have_one_schema(saved, tmp_path):  # noqa: F811
    saved("User ID,hours,code\n1,1.5,1\n", "m=1/part.2.csv")
    saved(gzip.compress(b"Title;;;\ncode;user_id;hours;new\nx;2;1.200,5;1\n"), "m=2/part.10.csv.gz")
    saved("User ID\thours\n", "m=2/part.9.tsv")
    parts = batches(tmp_path)
    types = {"User ID": "int64", "hours": "float64", "code": "text", "m": "int64", "new": "Int64"}
    assert [types_of(part) for part in parts] == [types] * 2
    assert cells(pd.concat(parts))[1:] == [[1, 1.5, "1", 1, None], [2, 1200.5, "x", 2, 1]]
    whole = tables.read_table(tmp_path)
    assert cells(whole) == cells(read(tmp_path, dtype=str))
    saved("Read me\nfirst\n", "README")
    for reader in (read, tables.read_table):
        with pytest.raises(InputError, match=r"no column in common with .*README"):
            reader(tmp_path)


def test_one_files_decimal_mark_is_not_taken_for_anothers(saved, tmp_path):  # noqa: F811
    saved("a;x\n0,5;1,234\n", "german")
    saved("a,x\n0.5,2.5\n", "english")
    assert read(tmp_path).x.tolist() == [2.5, 1.234]
    whole = tables.read_table(tmp_path)
    assert tables.to_numbers(whole.a, "").tolist() == [0.5, 0.5]
    with pytest.raises(InputError, match="--decimal"):
        tables.to_numbers(whole.x, "")


def write_days(folder, days, suffix):
    folder.mkdir(exist_ok=True)
    for day in days:
        frame = pd.DataFrame({"day": day, "n": range(100)})
        if suffix == "parquet":
            frame.to_parquet(folder / f"{day}.parquet", row_group_size=50)
        else:
            frame.to_csv(folder / f"{day}.{suffix}", index=False)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz"])
def test_only_new_and_changed_files_run_again(tmp_path, calls, suffix):
    def total(batch):
        calls.note(int(batch.day.iloc[0]))
        return [int((batch.day * batch.n).sum() + batch.index[0])]

    def run():
        job = shoal.read_table(folder, batch_bytes=300).map(total)
        before = len(calls.all())
        found = job.compute(scheduler="sync", checkpoint=tmp_path / "run")
        days = set(map(int, calls.all()[before:]))
        assert found == job.compute(scheduler="sync")
        return days

    write_days(folder := tmp_path / "days", [2, 3], suffix)
    assert run() == {2, 3}
    assert run() == set()
    write_days(folder, [1], suffix)
    assert run() == {1}
    os.replace(folder / f"1.{suffix}", folder / f"3.{suffix}")
    assert run() == {1}


def test_a_file_that_changes_under_a_job_is_refused(saved):  # noqa: F811
    job = shoal.read_table(path := saved("a\n1\n"))
    job.compute(scheduler="sync", checkpoint=path.parent / "run")
    saved("a\n1\n2\n")
    with pytest.raises(shoal.ItemError, match="has changed since read_table was called"):
        job.compute(scheduler="sync", checkpoint=path.parent / "run")


def fail_on_day_2(batch):
    return batch.assign(x=1 // (int(batch.day.iloc[0]) - 2))


def test_a_later_failure_names_its_file_and_rows(tmp_path):
    write_days(tmp_path, [1, 2], "parquet")
    job = shoal.read_table(tmp_path, batch_bytes=900).map(len).map(lambda n: n).saved()
    assert job.compute(scheduler="sync") == [50] * 4
    for first in (
        shoal.read_table(tmp_path, batch_bytes=900).saved(),
        shoal.read_table(tmp_path, batch_bytes=900),
    ):
        with pytest.raises(shoal.ItemError, match=r"2\.parquet, rows 1 to 50"):
            first.map(fail_on_day_2).compute(scheduler="sync")


def test_the_drivers_settings_reach_the_workers(saved, cluster):  # noqa: F811
    path = saved("junk,junk\na~b\n1,234~Москва\n".encode("cp1251"))
    with dask.config.set({"shoal.tables.encoding": "cp1251", "shoal.tables.decimal": ","}):
        job = shoal.read_table(path, delimiter="~", skip_rows=1)
    assert cells(job.compute(scheduler=cluster)) == [["a", "b"], [1.234, "Москва"]]


def test_a_stream_is_not_unpacked_again_for_each_part(saved, monkeypatch):  # noqa: F811
    path = saved(gzip.compress(b"a,b\n" + b"1,2\n" * 2000))
    passes, real = [], TableFile.pieces

    def pieces(file):
        passes.append(file)
        yield from real(file)

    monkeypatch.setattr(TableFile, "pieces", pieces)
    assert len(batches(path, batch_bytes=200)) == 40 and len(passes) < 8


@pytest.mark.slow
def test_a_bucket_is_read_on_a_cluster_and_a_change_is_noticed(s3, cluster, tmp_path):  # noqa: F811
    def total(source, **options):
        job = shoal.read_table(source, storage_options=s3.options, batch_bytes=300)
        return job.compute(**options).groupby("k").n.sum().to_dict()

    frame = pd.DataFrame({"n": range(200)})
    frame.to_parquet(parquet := io.BytesIO(), row_group_size=100)
    text = frame.to_csv(index=False).encode()
    s3.put({"t/k=a/0": parquet.getvalue(), "t/k=b/0": text, "t/k=c/0": gzip.compress(text)})
    assert total(f"{s3.url}/t", scheduler=cluster) == dict.fromkeys("abc", 19900)
    options = {"scheduler": "sync", "checkpoint": tmp_path / "run"}
    assert total(f"{s3.url}/t/*/0", **options)["b"] == 19900
    s3.put({"t/k=b/0": text.replace(b"199", b"999")})
    assert total(f"{s3.url}/t/*/0", **options)["b"] == 20700
    assert len(tables.read_table(f"{s3.url}/t/k={{b,c}}")) == 400


@pytest.mark.parametrize(
    "key", ["small", "float", "masked", "code", "time", "money", "day", "last"]
)
def test_what_to_parquet_partitions_reads_back(tmp_path, key):
    frame = every_type().iloc[[0, 1, 39]].assign(code=["1", "2", "3"]).set_index("text")
    job = shoal.map_batches(lambda batch: batch, frame).to_parquet(tmp_path / "t", partition_on=key)
    job.compute(scheduler="sync")
    for found in (read(tmp_path / "t"), tables.read_table(tmp_path / "t")):
        assert_frame_equal(found.sort_index(), frame)


def test_a_web_server_need_not_serve_ranges(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    frame = pd.DataFrame({"n": range(30_000)})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for name in ("t.csv", "t.csv.gz", "t.parquet"):
                tables.write_table(frame, tmp_path / name)
                url = f"http://127.0.0.1:{server.server_port}/{name}?signed=a,b&by=me"
                assert_frame_equal(read(url, batch_bytes="70kB"), frame)
        finally:
            server.shutdown()
