"""What `to_parquet` writes, as pandas, Arrow and Dask read it."""

import dataclasses
import datetime
import decimal
import random
from collections import namedtuple
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import shoal
from shoal import InputError, ItemError
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.sinks.parquet import pieces
from tests.contract.test_joins import OF_PANDAS, PLAIN, as_series, drawn_batches, job_of, meaning


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def same(value):
    return value


def items_of(*results):
    return shoal.map(lambda number: results[number], range(len(results)))


BOTH_WAYS = pytest.mark.parametrize("make", [job_of, items_of])


def written(job, out, **options):
    """Return the table, once all its files are seen to have one schema."""
    assert job.to_parquet(out, **options).compute(scheduler="sync") == str(out)
    first, *others = (pq.read_schema(path) for path in Path(out).rglob("*.parquet"))
    assert all(first.equals(other, check_metadata=True) for other in others)
    return pd.read_parquet(out)


def read_table(folder):
    return shoal.read_table(folder).compute(scheduler="sync").reset_index(drop=True)


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def typed_table():
    times = pd.date_range("2020-03-28", periods=6, freq="D", tz="Europe/Paris", unit="ns")
    return pd.DataFrame(
        {
            "f4": np.float32([0.1, np.nan, 2, 3, 4, 5]),
            "u1": np.uint8([0, 255, 1, 2, 3, 4]),
            "id": pd.array([2**53 + 1, None, 1, 2, None, None], "Int64"),
            "whole": pd.array(range(6), "Int16"),
            "flag": pd.array([True, None, False, True, True, True], "boolean"),
            "share": pd.array([0.5, None, 1, 2, 3, 4], "Float32"),
            "text": ["=1+1", "", "é", "b", None, None],
            "string": pd.array(["a", None, "b", "c", "d", "e"], "string"),
            "size": pd.Categorical(["s", "l", "s", "s", None, None], ["s", "m", "l"], ordered=True),
            "when": times + pd.Timedelta(1, "ns"),
            "wait": pd.to_timedelta(range(6), "s").as_unit("us"),
            "month": pd.period_range("2020-01", periods=6, freq="M"),
            "range": pd.interval_range(0, 6),
            "arrow": pd.array([1, 2, None, 4, 5, 6], "int32[pyarrow]"),
            "day": [datetime.date(2020, 1, n + 1) for n in range(6)],
            "price": [decimal.Decimal(x) for x in ("1.5", "2", "100.25", "3", "4", "0.001")],
        }
    )


@BOTH_WAYS
def test_types_are_kept(out, make):
    table = typed_table()
    assert_frame_equal(written(make(table[:2], table[:0], table[2:4], table[4:]), out), table)
    with dask.config.set({"dataframe.convert-string": False}):
        by_dask = dd.read_parquet(out).compute(scheduler="sync")
    assert_frame_equal(by_dask.reset_index(drop=True), table)
    assert_frame_equal(read_table(out), table)


def test_types_that_cannot_be_restored_keep_their_values(out):
    lists = pd.array([[1], [2]], pd.ArrowDtype(pa.list_(pa.int8())))
    table = pd.DataFrame(
        {"bin": pd.cut([1, 5], [0, 2, 6]), "code": pd.Categorical([3, 1]), "l": lists}
    )
    assert written(job_of(table), out).to_dict("list") == table.to_dict("list")


@BOTH_WAYS
@pytest.mark.parametrize("index", ["u1", "when", "size", ["text", "u1"], None])
def test_an_index_that_is_data_is_kept(out, make, index):
    table = typed_table()[["f4", "id", "when", "size", "text", "u1"]].dropna(subset="id")
    table = table.set_index(index, drop=index != "when") if index else table.set_axis([*"abc"])
    assert_frame_equal(written(make(table[:2], table[2:]), out), table)


@BOTH_WAYS
def test_labels_of_columns_are_kept(out, make):
    table = pd.DataFrame({"k": [1, 1, 2], "v": [1.0, 2, 3]})
    for own in (
        table.groupby("k").agg(["min", "max"]),
        table.pivot(columns="k", values="v"),
        pd.DataFrame(np.eye(3)),
    ):
        found = written(make(own[:1], own[1:]), out)
        assert_frame_equal(found, own, check_index_type=False, check_column_type=False)


@BOTH_WAYS
def test_parts_of_other_types_are_read_back_as_they_are_joined(out, make):
    parts = [
        pd.DataFrame(),
        pd.DataFrame({"n": [1], "t": [None], "c": pd.Categorical(["z"]), "i": [7], "b": [True]}),
        pd.DataFrame({"t": ["a"], "n": [1.5], "c": pd.Categorical(["a"]), "i": [None]}),
        pd.DataFrame({"n": ["no rows"]})[:0],
        pd.DataFrame({"n": [np.nan], "t": [np.nan], "c": [None], "i": [2**60], "late": [3]}),
    ]
    expected = job_of(*parts).compute(scheduler="sync").reset_index(drop=True)
    assert_frame_equal(written(make(*parts), out), expected)


@BOTH_WAYS
def test_it_has_the_values_of_a_plain_loop_or_is_refused(out, make):
    rng, types = random.Random(0), PLAIN | OF_PANDAS
    del types["datetime64[ns, Asia/Tokyo]"]  # Several zones are stored as UTC.
    for _ in range(30):
        batches = drawn_batches(rng, types)
        job = make(*(as_series(*batch).to_frame("a") for batch in batches))
        expected = [value for values, _ in batches for value in values]
        try:
            found = written(job, out).a
        except (InputError, ItemError) as error:
            assert "no one type" in str(error) or "conflict" in str(error), batches
            assert len({type(x) for x in expected}) > 1 or len({x for _, x in batches}) > 1, batches
        else:
            assert list(map(meaning, found)) == list(map(meaning, expected)), batches


Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Place:
    x: int
    y: float


XY = {"x": [1, 2], "y": [0.5, 1.5]}
RECORDS = np.array([(1, 0.5), (2, 1.5)], [("x", int), ("y", float)])


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (items_of({"x": 1, "y": 0.5}, {"y": 1.5, "x": 2}), XY),
        (items_of(Point(1, 0.5), Place(2, 1.5)), XY),
        (items_of(pd.DataFrame(XY)[:1], pd.Series({"x": 2, "y": 1.5}, dtype=object)), XY),
        (items_of([Point(1, 0.5)], [], [Point(2, 1.5), None]).flat_map(iter).filter(bool), XY),
        (items_of({"x": 1}, {"y": [1, 2]}), {"x": [1, None], "y": [None, [1, 2]]}),
        (items_of("a", "b"), {"value": ["a", "b"]}),
        (
            items_of("a", "bc", "d").group_by(len).filter(lambda x: x[0] < 2),
            {"0": [1], "1": [["a", "d"]]},
        ),
        (items_of(1, 2).then(lambda _: pd.DataFrame(XY)), XY),
        (items_of(1, 2).then(lambda ns: [Place(n, n - 0.5) for n in ns]), XY),
        (job_of(pa.table(XY)[:1], pa.record_batch(XY)[1:]), XY),
        (job_of(RECORDS[:1], RECORDS[1:]), XY),
        (job_of({"x": np.array([1]), "y": [0.5]}, Point(np.array([2]), np.array([1.5]))), XY),
        (job_of([Place(1, 0.5)], [], [{"x": 2, "y": 1.5}]), XY),
        (job_of(pd.Series([1], name="x"), pd.Series([2], name="x")), {"x": [1, 2]}),
        (job_of(np.array([1]), np.ma.array([2, 3], mask=[1, 0])), {"value": [1, None, 3]}),
        (job_of(np.array([[1, 2]]), np.array([[3, 4]])), {"0": [1, 3], "1": [2, 4]}),
        (job_of(pd.DataFrame(XY)).filter(lambda x: x.x > 2), {"x": [], "y": []}),
        (items_of(), {}),
    ],
)
def test_any_job_of_rows_is_taken(out, job, expected):
    written(job, out)
    assert pq.read_table(out).to_pydict() == expected


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (items_of({"x": 1}, None), "None is neither a row nor a table"),
        (items_of([{"x": 1}]), "flat_map"),
        (items_of({"x": 1}, {"x": "a"}), "column 'x' has no one type"),
        (items_of({"x": object()}), "column 'x' has no one type"),
        (items_of({"x": {}}), "Cannot write"),
        (job_of(pd.DataFrame({"x": [1]}), pd.DataFrame({"x": ["a"]})), "column 'x' has no one"),
        (job_of(pd.DataFrame({"x": [2**60]}), pd.DataFrame({"x": [0.5]})), "column 'x' has no one"),
        (job_of(pd.DataFrame([[1, 2]], columns=["x", "x"])), "two of its columns are named 'x'"),
        (job_of(pd.DataFrame({"x": [1]}), pd.DataFrame({"x": [1]}, ["a"])), "indexes"),
        (job_of(np.zeros((1, 2, 2))), "no table"),
    ],
)
def test_what_is_no_table_is_refused(out, job, message):
    with pytest.raises((InputError, ItemError), match=message):
        written(job, out)
    assert not out.exists()


def summary(group):
    """Its types differ from group to group."""
    key = group.k.iloc[0]
    row = {"n": len(group) if key % 3 else 0.5, "note": None if key % 2 else "even"}
    return pd.DataFrame(row | {"c": pd.Categorical([f"c{key % 4}"])}, pd.Index([key], name="k"))


def test_small_groups_share_files_that_no_chunking_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_FILE_BYTES", 700)
    job = shoal.map_groups(summary, pd.DataFrame({"k": np.arange(120) % 50}), "k")
    assert_frame_equal(written(job, tmp_path / "out"), job.compute(scheduler="sync"))
    expected = files_in(tmp_path / "out")
    assert 1 < len(expected) < 5
    monkeypatch.setattr(ChunkSizer, "most_cost", lambda *arguments: float("inf"))
    for units, piece_bytes in [(1, 1000), (7, 100), (1000, 10**6)]:
        monkeypatch.setattr(ChunkSizer, "most_units", lambda self, units=units: units)
        monkeypatch.setattr(pieces, "_PIECE_BYTES", piece_bytes)
        job.to_parquet(tmp_path / str(units)).compute(scheduler="threads")
        assert files_in(tmp_path / str(units)) == expected


def by_row(table):
    return table.sort_values("row", ignore_index=True)[sorted(table)]


def test_partitions_are_folders_that_give_their_values_back(out):
    odd = ["a/b", "..", "", " ", "50%", "x=y", "é\n", "*[?]", "_a", "A", "a", "a/b"]
    table = pd.DataFrame({"_k y": odd, "n": [1, -2] * 6, "row": range(12)})
    found = written(shoal.map_batches(same, table), out, partition_on=["_k y", "n"])
    for each in (found, dd.read_parquet(out).compute(scheduler="sync"), read_table(out)):
        assert_frame_equal(by_row(each.astype(table.dtypes)), by_row(table))
    assert len(list(out.glob("*/n=*/*.parquet"))) == 12


def test_partitions_of_codes_stay_text(out):
    table = pd.DataFrame({"zip": ["007", "7", "0x1F"], "row": range(3)})
    found = written(shoal.map_batches(same, table), out, partition_on="zip")
    assert list(by_row(found).zip) == list(by_row(read_table(out)).zip) == ["007", "7", "0x1F"]


@pytest.mark.parametrize("key", ["id", "flag", "f4", "text", "size", "day", "when"])
def test_partitions_keep_their_types_and_missing_values(out, key):
    table = typed_table()[[key]].assign(row=range(6))
    job = job_of(table[:4], table[4:]).to_parquet(out, partition_on=key)
    schema = pq.read_schema(f"{job.compute(scheduler='sync')}/_common_metadata")
    as_text = {key: "str"} if key == "size" else {}  # Folders have no order, and no unused ones.
    for found in (pd.read_parquet(out, schema=schema), read_table(out)):
        assert_frame_equal(by_row(found.astype(as_text)), by_row(table.astype(as_text)))


def test_partitions_may_be_many_and_of_an_index(out):
    table = pd.DataFrame({"row": range(1100)}, pd.Index(np.arange(1100)[::-1], name="k"))
    shoal.map_batches(same, table, batch_size=600).to_parquet(out, partition_on="k").compute(
        scheduler="sync"
    )
    assert len(list(out.glob("k=*"))) == 1100
    assert pq.read_table(*out.glob("k=99/*"), partitioning=None).to_pydict() == {"row": [1000]}


@pytest.mark.parametrize(
    ("row", "by", "message"),
    [
        ({"k": 1, "v": 1}, 3, "partition_on must be"),
        ({"k": 1, "v": 1}, ["k", "k"], "partition_on must be"),
        ({"k": 1, "v": 1}, "key", "no column 'key'"),
        ({"k": 1}, "k", "leaves none"),
        ({"k": [1], "v": 1}, "k", "cannot name a folder"),
        ({"k": "é" * 50, "v": 1}, "k", "too long"),
        ({"k": "__HIVE_DEFAULT_PARTITION__", "v": 1}, "k", "read as missing"),
    ],
)
def test_bad_partitions_are_refused(out, row, by, message):
    with pytest.raises(InputError, match=message):
        written(items_of(row), out, partition_on=by)
    assert not out.exists()
