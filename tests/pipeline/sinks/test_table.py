import csv
import dataclasses
import datetime
import decimal
import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import shoal
from shoal.data import write_rows
from shoal.pipeline.io.tables import read_table, write, write_parquet, write_table
from tests.s3 import s3, s3_server  # noqa: F401

TEXTS = ["plain", 'a "quoted", word', "two\nlines", "carriage\rreturn", "é", "tab\t."]
READERS = {
    "t.csv": pd.read_csv,
    "t.tsv.gz": lambda path: pd.read_csv(path, sep="\t"),
    "t.csv.bz2": pd.read_csv,
    "t.csv.xz": pd.read_csv,
    "t.jsonl": lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines())),
    "t.parquet": pd.read_parquet,
}


def describe(n):
    return {"n": np.int64(n), "eighth": n / 8, "text": TEXTS[n % 6], "even": n % 2 == 0}


def scan(n):
    if n == 3:
        raise ValueError("unreadable")
    return np.full((2, 2), n).ravel(), [f"{n}-{k}.png" for k in range(n)]


@pytest.mark.parametrize("name", READERS)
def test_rows_read_back_in_input_order(tmp_path, name):
    job = shoal.map(describe, range(50), cost=range(50))
    assert write_rows(job, tmp_path / name, scheduler="threads").rows == 50
    expected = pd.DataFrame(map(describe, range(50)))
    pd.testing.assert_frame_equal(READERS[name](tmp_path / name), expected, check_exact=True)
    assert os.listdir(tmp_path) == [name]


def test_on_a_cluster_and_into_a_bucket(cluster, s3):  # noqa: F811
    def stored():
        return s3.client.get_object(Bucket=s3.bucket, Key="t.csv.gz")["Body"].read()

    url, how = f"{s3.url}/t.csv.gz", {"storage_options": s3.options}
    write_rows(shoal.map(divmod, [7, 9], [2, 5]), url, scheduler=cluster, **how)
    assert gzip.decompress(stored()) == b"3,1\n1,4\n"
    with pytest.raises(shoal.InputError):
        write_rows([[1], [1, 2]], url, **how)
    assert gzip.decompress(stored()) == b"3,1\n1,4\n"
    with pytest.raises(shoal.InputError, match="no bucket"):
        write_rows([[1]], "s3://no-such-bucket/t.csv", **how)


@pytest.mark.parametrize("errors", ["raise", "collect"])
def test_a_failure_leaves_the_old_table(tmp_path, errors):
    (path := tmp_path / "t.csv").write_text("old")
    with pytest.raises(shoal.ItemError, match=r"Item 3.*unreadable"):
        job = shoal.map(scan, range(5))
        write_rows(job, path, side_outputs=True, errors=errors, scheduler="sync")
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["t.csv"]


def test_a_skipped_failure_leaves_out_its_row_and_its_side_outputs(tmp_path):
    job, path = shoal.map(scan, [2, 0, 3, 1]), tmp_path / "t.csv"
    written = write_rows(job, path, side_outputs=True, skip_failures=True, scheduler="sync")
    assert path.read_bytes() == b"2,2,2,2\n0,0,0,0\n1,1,1,1\n"
    assert written.side_outputs == ["2-0.png", "2-1.png", "1-0.png"]
    assert written.rows == 3 and [failure.index for failure in written.failures] == [2]


@dataclasses.dataclass
class Point:
    y: int
    x: int


def test_every_form_of_row(tmp_path):
    frame = pd.DataFrame({"y": [8, 10], "x": [7, 9]})
    rows = [(1, 2), Point(4, 3), pd.Series({"x": 5, "y": 6}), frame]
    write_rows(rows, tmp_path / "t.csv", columns=["x", "y"])
    assert (tmp_path / "t.csv").read_text() == "x,y\n1,2\n3,4\n5,6\n7,8\n9,10\n"
    batches = shoal.map_batches(np.negative, np.arange(6).reshape(3, 2), batch_size=2)
    write_rows(batches, tmp_path / "t.jsonl", scheduler="sync")
    assert (tmp_path / "t.jsonl").read_text() == "[0, -1]\n[-2, -3]\n[-4, -5]\n"


def test_values_that_text_lacks(tmp_path):
    row = [np.nan, None, np.float32(0.5), Path("a/b"), datetime.date(2020, 1, 2), np.eye(1), pd.NA]
    row.append(np.datetime64("2020-01-02T03:04:05.000000000"))
    for name in ("t.csv", "t.jsonl", "t.parquet"):
        write_rows([row], tmp_path / name)
    plain = [None, None, 0.5, "a/b", "2020-01-02", [[1.0]], None, "2020-01-02T03:04:05"]
    assert json.loads((tmp_path / "t.jsonl").read_text()) == plain
    cells = next(csv.reader(io.StringIO((tmp_path / "t.csv").read_text())))
    assert cells == ["" if value is None else str(value) for value in plain]
    assert pd.read_parquet(tmp_path / "t.parquet").iloc[0, 3] == "a/b"


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_rows([{"=a": "=1+1", "b": -2, "c": "-3"}], tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "'=a,b,c\n'=1+1,-2,-3\n"
    assert read_table(tmp_path / "t.csv").to_dict("records") == [
        {"=a": "=1+1", "b": "-2", "c": "-3"}
    ]


def test_a_late_row_widens_a_parquet_column(tmp_path, monkeypatch):
    monkeypatch.setattr(write_parquet, "_GROUP_CELLS", 4)
    rows = [{"a": n, "b": None} for n in range(4)] + [{"a": 0.5, "b": "late"}]
    write_rows(rows, tmp_path / "t.parquet")
    table = pyarrow.parquet.ParquetFile(tmp_path / "t.parquet")
    assert table.num_row_groups == 3 and table.read().to_pylist() == rows


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_no_rows_keep_their_columns(tmp_path, name):
    write_rows(shoal.map(abs, []), tmp_path / name, columns=["a", "b"], scheduler="sync")
    assert READERS[name](tmp_path / name).to_dict("list") == {"a": [], "b": []}


@pytest.mark.parametrize(
    ("rows", "name", "options", "message"),
    [
        ([[1, 2], [1]], "t.csv", {}, "result 1.*1 values, and the table 2"),
        ([{"a": 1}, {"b": 1}], "t.jsonl", {}, "result 1.*lacks the column 'a'"),
        ([{"a": 1}, {"a": 1, "b": 1}], "t.csv", {}, "column 'b'"),
        ([np.eye(2)], "t.csv", {}, "many=True"),
        ([[object()]], "t.csv", {}, "holds a object"),
        ([{"a": 1}, {"a": "x"}], "t.parquet", {}, "column 'a'"),
        ([1], "t.csv", {"side_outputs": True}, "pair"),
        ([1], "t.csv", {"columns": ["a", "a"]}, "different names"),
        ([1], "t.csv", {"retries": 1}, "retries"),
        ([1], "t.xlsx", {}, "format"),
        ([1], "t.parquet.gz", {}, "format"),
        ([1], "nowhere/t.csv", {}, "does not exist"),
    ],
)
def test_bad_rows_are_named_and_nothing_is_written(tmp_path, rows, name, options, message):
    with pytest.raises(shoal.InputError, match=message):
        write_rows(rows, tmp_path / name, **options)
    assert os.listdir(tmp_path) == []


NOON = datetime.datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    "cells",
    [
        [NOON.date(), NOON],
        [NOON, NOON.replace(tzinfo=datetime.UTC)],
        [NOON, 5],
        ["a", b"b"],
        [0.5, True],
    ],
)
def test_parquet_never_forces_a_value_into_the_firsts_type(tmp_path, cells):
    with pytest.raises(shoal.InputError, match=r"column 'a'.*mixes"):
        write_rows([{"a": cell} for cell in cells], tmp_path / "t.parquet")


@pytest.mark.parametrize("group_cells", [1, 1000])
def test_parquet_keeps_blanks_nanoseconds_and_a_named_index(tmp_path, monkeypatch, group_cells):
    monkeypatch.setattr(write_parquet, "_GROUP_CELLS", group_cells)
    columns = {
        "id": np.array([2**63 + 1, 2**63 + 2], "uint64"),
        "text": [None, "a"],
        "at": pd.to_datetime([1, 2], unit="ns"),
        "wait": pd.to_timedelta([1, 2], unit="ns"),
    }
    write_rows([pd.DataFrame(columns).set_index("id")], tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), pd.DataFrame(columns))


def test_names_and_rows_are_not_lost(tmp_path):
    def written(results):
        write_rows(results, tmp_path / "t.csv")
        return (tmp_path / "t.csv").read_text().split()

    assert written([pd.DataFrame({"a": [], "b": []})]) == ["a,b"]
    assert written([np.array([(1, 2), (3, 4)], "i4,i4")]) == ["f0,f1", "1,2", "3,4"]
    assert written([np.array([1], "m8[ns]")]) == [pd.Timedelta(1).isoformat()]
    with shoal.map_batches(list, [1, 2, 3], batch_size=2).submit(scheduler="sync") as run:
        assert written(run) == ["1", "2", "3"]
    with pytest.raises(shoal.InputError, match="one name"):
        written([pd.Series([1, 2], ["a", "a"])])


@pytest.mark.parametrize("rows", [0, 2])
def test_parquet_keeps_a_frames_types(tmp_path, rows):
    columns = {
        "small": np.int8([1, 2]),
        "single": np.float32([0.1, np.nan]),
        "id": pd.array([2**60 + 1, None]),
        "flag": pd.array([True, False]),
        "at": pd.to_datetime([1, 2], unit="ns", utc=True).tz_convert("Asia/Tokyo"),
    }
    frame = pd.DataFrame(columns)[:rows]
    frame = frame.assign(size=pd.Categorical(["S", "L"], ["S", "M", "L"], True)) if rows else frame
    write_rows([frame[:1], frame.iloc[1:, ::-1]][: rows + 1], tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), frame)


@pytest.mark.parametrize("group_cells", [1, 1000])
@pytest.mark.parametrize(
    ("cells", "is_refused"),
    [
        ([[], [2**60 + 1, None], [2**63 + 1]], False),
        ([{"at": pd.Timestamp(1)}, None], False),
        ([np.float16(1.5), 2049], False),
        (
            [NOON.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=n))) for n in (1, 2)],
            False,
        ),
        ([[0.5], [True]], True),
        ([{"x": "a"}, {"x": b"a"}], True),
        ([decimal.Decimal("0.1"), 0.5], True),
        ([datetime.time(1, tzinfo=datetime.UTC)], True),
    ],
)
def test_parquet_keeps_nested_and_mixed_values(
    tmp_path, monkeypatch, group_cells, cells, is_refused
):
    monkeypatch.setattr(write_parquet, "_GROUP_CELLS", group_cells)
    rows, path = [{"a": cell} for cell in cells], tmp_path / "t.parquet"
    if is_refused:
        with pytest.raises(shoal.InputError, match="column 'a' has no one type"):
            write_rows(rows, path)
    else:
        write_rows(rows, path)
        assert pyarrow.parquet.read_table(path).to_pylist() == rows


def test_a_row_is_written_as_it_was_given(tmp_path):
    def refilled():
        row = {"list": [0], "array": np.zeros(1, int)}
        for row["list"][0] in range(2):
            row["array"] += 1
            yield row

    write_rows(refilled(), tmp_path / "t.parquet")
    found = pyarrow.parquet.read_table(tmp_path / "t.parquet").to_pydict()
    assert found == {"list": [[0], [1]], "array": [[1], [2]]}


def test_labels_and_fields_are_columns(tmp_path):
    def written(result, **options):
        job = shoal.map_batches(lambda _: result, [0])
        write_rows(job, tmp_path / "t.csv", scheduler="sync", **options)
        return (tmp_path / "t.csv").read_text().split()

    sums = pd.Series([1, 2], ["a", "b"], name="n")
    assert written(sums.rename_axis("key")) == ["key,n", "a,1", "b,2"]
    assert written(sums.to_frame()) == ["index,n", "a,1", "b,2"]
    assert written(sums.to_frame(), columns=["n"]) == ["n", "1", "2"]
    assert written((np.array([1, 2]), np.array([0.5, 1.5]))) == ["1,0.5", "2,1.5"]
    with pytest.raises(shoal.InputError, match="index and its column 'n' differ"):
        written(sums.rename_axis("n").to_frame())


def test_a_commands_table_keeps_long_lists_and_refuses_mixed_kinds(tmp_path):
    values = np.arange(2000) / 3
    write_table(pd.DataFrame({"a": [values, None], "b": 1}), tmp_path / "t.csv")
    assert json.loads(pd.read_csv(tmp_path / "t.csv")["a"][0]) == values.tolist()
    with pytest.raises(shoal.InputError, match="column 'a' has no one type"):
        write_table(pd.DataFrame({"a": [NOON.date(), NOON]}), tmp_path / "t.parquet")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
@pytest.mark.parametrize("more", [{}, {"n": 1}])
def test_rows_frames_and_commands_give_the_same_text(tmp_path, name, more):
    texts = [*TEXTS, " padded ", "a;b", "a|b", "=1", None]
    frame, path = pd.DataFrame({"-text": texts, **more}), tmp_path / name
    write_table(frame, path)
    expected = path.read_bytes()
    for results in ([frame], frame.to_dict("records")):
        write_rows(results, path)
        assert path.read_bytes() == expected
    assert read_table(path)["-text"].dropna().tolist() == texts[:-1]


def test_a_commands_table_in_several_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "_ROWS_AT_A_TIME", 1)
    monkeypatch.setattr(write_parquet, "_GROUP_CELLS", 1)
    columns = {
        "score": np.float32([np.nan, 0.1]),
        "id": np.array([np.nan, 2**60 + 1], object),
        "at": pd.to_datetime(["2020-01-01 00:00", "2020-01-01 12:00"]),
    }
    for name in ("t.txt", "t.parquet"):
        write_table(pd.DataFrame(columns, [7, 7]), tmp_path / name)
    assert (tmp_path / "t.txt").read_text() == (
        f"score,id,at\n,,2020-01-01 00:00:00\n0.1,{2**60 + 1},2020-01-01 12:00:00\n"
    )
    found = pyarrow.parquet.read_table(tmp_path / "t.parquet").to_pydict()
    assert found["score"] == [None, np.float32(0.1)] and found["id"] == [None, 2**60 + 1]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_a_narrow_float_is_written_with_its_own_digits(dtype, tmp_path):
    write_rows(pd.DataFrame({"x": pd.array([0.1, None], dtype), "n": 1}), tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == "x,n\n0.1,1\n,1\n"


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_frame_is_written_as_its_rows_are(tmp_path, suffix):
    times = ["2020-01-01", "1960-02-03 04:05:06.5", None, "2020-01-01 00:00:00.000000001"]
    columns = {
        "100%": [0.1, np.nan, -np.inf, 1e22],
        "f4": np.float32([0.1, 1, np.inf, np.nan]),
        "F4": pd.array([0.1, 1, None, 2], "Float32"),
        "i": np.uint64([0, 1, 2, 2**64 - 1]),
        "I": pd.array([-1, None, 2**60, 0], "Int64"),
        "b": [True, False, True, True],
        "s": pd.array(["=1", 'a"b,', None, "é "], "string"),
        "c": pd.Categorical([1, None, -2, 1]),
        "t": pd.to_datetime(times, format="ISO8601"),
        "z": pd.to_datetime(times, format="ISO8601", utc=True),
    }
    table = pd.concat([pd.DataFrame(columns)] * 10, ignore_index=True)
    for own in (table, table[["t"]]):
        rows = [{name: own[name].array[n] for name in own} for n in range(len(own))]
        write_rows(own, by_column := tmp_path / f"columns.{suffix}")
        write_rows(rows, by_row := tmp_path / f"rows.{suffix}")
        assert by_column.read_text() == by_row.read_text()


def test_every_kind_of_job_gives_its_rows(tmp_path):
    table = pd.DataFrame({"k": [1, 2, 1], "v": [3, 4, 5]})
    batches = shoal.map_batches(lambda batch: batch, table, batch_size=2)
    rows = shoal.map(lambda n: [{"k": n, "v": x} for x in range(n)], [2, 0, 1]).flat_map(iter)
    sums = ["k,v", "1,8", "2,4"]
    for job, expected in [
        (rows.filter(lambda row: row["k"] > 1), ["k,v", "2,0", "2,1"]),
        (rows.group_by(lambda row: row["k"]).map(lambda x: (x[0], len(x[1]))), ["1,1", "2,2"]),
        (batches.filter(lambda batch: batch.k < 2), ["k,v", "1,3", "1,5"]),
        (batches.flat_map(lambda batch: batch.values.tolist()), ["1,3", "1,5", "2,4"]),
        (batches.map(pa.table), ["k,v", "1,3", "1,5", "2,4"]),
        (batches.map(lambda x: {"k": x.k.values, "v": x.v}), ["k,v", "1,3", "1,5", "2,4"]),
        (batches.group_by("k").map(lambda x: {"k": x[0], "v": x[1].v.sum()}), sums),
        (shoal.map_groups(lambda x: x.groupby("k").v.sum(), table, "k"), sums),
        (shoal.map_groups(lambda x: {"k": x.k.max(), "v": x.v.sum()}, table, "k"), sums),
        (shoal.map_groups(len, table, "k"), ["1", "2"]),
    ]:
        write_rows(job, tmp_path / "t.csv", scheduler="sync")
        assert sorted((tmp_path / "t.csv").read_text().split()) == sorted(expected)


def test_parquet_keeps_the_types_of_tables_and_arrays(tmp_path):
    table = pd.DataFrame(
        {
            "id": pd.array([2**53 + 1, None], "Int64"),
            "c": pd.Categorical(["x", "y"], ["y", "unused", "x"], ordered=True),
            "f": np.float32([1, 2]),
            "s": pd.array(["a", None], "string"),
        }
    )
    write_rows(
        shoal.map_batches(lambda x: x, table), path := tmp_path / "t.parquet", scheduler="sync"
    )
    pd.testing.assert_frame_equal(pd.read_parquet(path), table)
    write_rows([np.int8([[1, 2]]), np.int8([[3, 4]])], path, many=True, columns=["a", "b"])
    pd.testing.assert_frame_equal(
        pd.read_parquet(path), pd.DataFrame({"a": [1, 3], "b": [2, 4]}, dtype="i1")
    )
