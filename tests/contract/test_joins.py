"""No value changes when batches or tables are joined, converted or written."""

import datetime
import json
import random
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import scipy.sparse
import xarray as xr

import shoal
from shoal.data import Dataset, write_rows
from shoal.pipeline.io.tables import write_parquet
from tests.support import assert_identical

BIG = 2**60 + 1
DAY = pd.Timestamp("2020-01-02")
#: Values that the types which NumPy and pandas would choose cannot all hold.
PLAIN = {
    "bool": [True, False],
    "int8": [-1, 7],
    "int64": [BIG, -BIG, 3],
    "uint64": [2**63 + 1, BIG + 2, 4],
    "float32": [0.5, np.nan, 2.0],
    "float64": [0.1, np.nan, 1.0],
    "datetime64[s]": [pd.Timestamp("3000-01-01"), DAY, None],
    "datetime64[ns]": [DAY + pd.Timedelta(1), DAY],
    "timedelta64[ns]": [pd.Timedelta(1), None],
    "object": [None, Decimal("0.1"), BIG],
}
OF_PANDAS = {
    "Int64": [BIG, None, -2],
    "UInt64": [2**63 + 1, None],
    "Float64": [0.25, None],
    "boolean": [True, None],
    "int64[pyarrow]": [BIG, None, 5],
    "double[pyarrow]": [0.75, None],
    "string": ["1", None, "b"],
    "category": [BIG, BIG + 1, None, 2**63 + 1],
    "Sparse[int64]": [0, BIG],
    "datetime64[s, UTC]": [DAY.tz_localize("UTC"), None],
    "datetime64[ns, Asia/Tokyo]": [DAY.tz_localize("Asia/Tokyo")],
}
TEXT = {"U": ["1", "longer"], "S": [b"1"]}


def meaning(value):
    """Return what a value is, whatever holds it: 1 and 1.0 are one thing, but True and "1" not."""
    if value is np.ma.masked or pd.isna(value):
        return None
    if isinstance(value, np.datetime64 | datetime.datetime):
        return "time", pd.Timestamp(value).isoformat()
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return "duration", pd.Timedelta(value).value
    value = value.item() if isinstance(value, np.generic) else value
    return ("boolean", value) if isinstance(value, bool) else value


def as_series(values, dtype):
    if dtype == "category":
        known = pd.Index(sorted({x for x in values if x is not None}))
        codes = [-1 if x is None else known.tolist().index(x) for x in values]
        return pd.Series(pd.Categorical.from_codes(codes, known))
    return pd.Series(np.array(values, object), dtype=object).astype(dtype)


def as_array(values, dtype):
    return np.array(values, dtype) if dtype in TEXT else as_series(values, dtype).to_numpy()


#: Each form's types, how a batch is made of values, and how they are read again.
FORMS = {
    "array": (PLAIN | TEXT, as_array, iter),
    "masked": (
        {name: [*values, None] for name, values in PLAIN.items() if name[:3] in "boo int uin"},
        lambda x, dtype: np.ma.array([v or 0 for v in x], dtype, mask=[v is None for v in x]),
        iter,
    ),
    "series": (PLAIN | OF_PANDAS, as_series, iter),
    "frame": (PLAIN | OF_PANDAS, lambda *x: as_series(*x).to_frame("a"), lambda x: x["a"]),
    "labels": (
        PLAIN | OF_PANDAS,
        lambda x, dtype: pd.Series(0, pd.Index(own := as_series(x, dtype), own.dtype)),
        lambda x: x.index,
    ),
    "fields": (PLAIN, lambda *x: ({"a": as_array(*x)},), lambda x: x[0]["a"]),
    "xarray": (PLAIN, lambda *x: xr.Dataset({"a": ("row", as_array(*x))}), lambda x: x["a"].values),
    "sparse": (
        {name: PLAIN[name] for name in ("int8", "int64", "uint64", "float64")},
        lambda *x: scipy.sparse.csr_array(as_array(*x).reshape(-1, 1)),
        lambda x: x.toarray().ravel(),
    ),
}


def drawn_batches(rng, types):
    """Return a few batches' values and types. Some have no rows."""
    chosen = rng.sample(sorted(types), 2)
    own = [rng.choice(chosen) for _ in range(rng.randint(2, 4))]
    return [(rng.choices(types[dtype], k=rng.randint(0, 3)), dtype) for dtype in own]


def job_of(*results, size=1):
    """Return a job whose batches give these results."""
    rows = range(len(results) * size)
    return shoal.map_batches(lambda batch: results[batch[0] // size], rows, batch_size=size)


def joined(*results):
    return job_of(*results).compute(scheduler="sync")


def check_drawn_join(rng, form):
    types, make, read = FORMS[form]
    batches = drawn_batches(rng, types)
    job = job_of(*(make(*batch) for batch in batches), size=rng.randint(1, 3))
    try:
        found = list(read(job.compute()))
    except shoal.InputError as error:
        assert len({dtype for values, dtype in batches if values}) > 1, batches
        assert "no type holds all the values" in str(error) and "in batch" in str(error), batches
    else:
        expected = [value for values, _ in batches for value in values]
        assert list(map(meaning, found)) == list(map(meaning, expected)), batches


def test_a_join_has_the_values_of_a_plain_loop_or_is_refused(scheduler):
    rng = random.Random(scheduler)
    for form in list(FORMS) * (25 if scheduler == "sync" else 1):
        check_drawn_join(rng, form)


def test_a_dask_collection_has_the_values_of_a_plain_loop_or_is_refused():
    rng = random.Random(0)
    for form in ["array", "masked", "frame", "labels"] * 10:
        types, make, read = FORMS[form]
        batches = [(rng.choices(types[x], k=2), x) for _, x in drawn_batches(rng, types)]
        job = job_of(*(make(*batch) for batch in batches), size=2)
        try:
            with shoal.connect("sync", quiet=True):
                lazy = (
                    job.to_dask_dataframe() if form in ("frame", "labels") else job.to_dask_array()
                )
                found = list(read(lazy.compute()))
        except shoal.InputError:
            assert len({dtype for _, dtype in batches}) > 1 or batches[0][1] == "U", batches
        else:
            expected = [value for values, _ in batches for value in values]
            assert list(map(meaning, found)) == list(map(meaning, expected)), batches


def test_parquet_has_the_values_of_a_plain_loop_or_is_refused(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "t.parquet"
    types = PLAIN | OF_PANDAS
    del types["datetime64[ns, Asia/Tokyo]"]  # Several zones are stored as UTC.
    for _ in range(150):
        monkeypatch.setattr(write_parquet, "_GROUP_CELLS", rng.choice([1, 1000]))
        batches = drawn_batches(rng, types)
        frames = [as_series(*batch).to_frame("a") for batch in batches]
        expected = [value for values, _ in batches for value in values]
        try:
            write_rows(rng.choice([frames, [{"a": x} for x in expected]]), path, columns=["a"])
        except shoal.InputError:
            assert len({type(x) for x in expected}) > 1 or len({x for _, x in batches}) > 1, batches
        else:
            for found in (
                pyarrow.parquet.read_table(path)["a"].to_pylist(),
                pd.read_parquet(path).a,
            ):
                assert list(map(meaning, found)) == list(map(meaning, expected)), batches


def frame(**columns):
    return pd.DataFrame(columns)


def labelled(values, **coordinates):
    return xr.DataArray(np.array(values), coordinates, list(coordinates))


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([np.array([]), np.array([[BIG]]), []], np.array([[BIG]])),
        ([np.array([BIG]), np.array([2**63])], np.array([BIG, 2**63], "uint64")),
        ([np.array([1]), np.array([1.5])], np.array([1, 1.5])),
        (
            [np.array([(BIG,)], [("id", "i8")]), np.array([(2**63,)], [("id", "u8")])],
            np.array([BIG, 2**63], "u8").view([("id", "u8")]),
        ),
        ([frame(b=[]), frame(a=[True]), pd.DataFrame()], frame(a=[True])),
        ([pd.RangeIndex(2), pd.Index([2**63])], pd.Index([0, 1, 2**63])),
        (
            [frame(a=[BIG], b=[True]), frame(c=[0.5])],
            frame(a=pd.array([BIG, None]), b=pd.array([True, None]), c=[np.nan, 0.5]).set_axis(
                [0, 0]
            ),
        ),
        ([pd.Series([BIG]), pd.Series([np.nan], [1])], pd.Series([BIG, None], dtype="Int64")),
        ([pd.Series([DAY]), pd.Series([None], [1])], pd.Series([DAY, None])),
        (
            [pd.Series(["b"], dtype="category"), pd.Series(["a"], [1], "category")],
            pd.Series(["b", "a"], dtype="category"),
        ),
        (
            [pd.MultiIndex.from_tuples([("a", x)]) for x in (BIG, 2**63)],
            pd.MultiIndex.from_tuples([("a", BIG), ("a", 2**63)]),
        ),
        (
            [labelled([1], x=[BIG]), labelled([], x=[]), labelled([2], x=[2**63])],
            labelled([1, 2], x=np.array([BIG, 2**63], "uint64")),
        ),
    ],
)
def test_the_type_is_the_one_that_holds_the_rows(batches, expected):
    assert_identical(joined(*batches), expected)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (
            [np.array([-1]), np.array([]), np.array([2**63])],
            "int64 in batch 0 and uint64 in batch 2",
        ),
        ([np.array([True]), np.array([2])], "bool in batch 0 and int64 in batch 1"),
        ([frame(id=[BIG]), frame(id=[0.5])], "of column 'id', which are int64 in batch 0"),
        ([pd.Series(pd.Categorical(["a"], list(x), True)) for x in ("ab", "ba")], "ordered"),
        ([labelled([[BIG]], x=[n], y=[n]) for n in (0, 1)], "would round the integers"),
        ([labelled([BIG], x=[0]).to_dataset(name=name) for name in "ab"], "integers of 'a'"),
    ],
)
def test_a_refusal_names_the_batches_and_their_types(batches, message):
    with pytest.raises(shoal.InputError, match=message):
        joined(*batches)


def test_a_mask_and_its_fill_value_are_kept():
    batches = np.array([1]), np.ma.array([2], mask=[True], fill_value=-9)
    assert joined(*batches).filled().tolist() == [1, -9]


def test_a_dask_frame_has_the_columns_and_categories_of_all_batches():
    one = frame(x=[1], c=pd.Categorical(["b"]))
    other = frame(c=pd.Categorical([None, "a"]), x=np.int8([2, 3]))
    with shoal.connect("sync", quiet=True):
        lazy = job_of(frame(x=[]), one, other).to_dask_dataframe()
        assert lazy.c.cat.codes.compute().tolist() == [1, -1, 0]
        assert lazy.values.compute()[:, 0].tolist() == [1, 2, 3]


def test_a_later_batch_that_does_not_fit_points_to_meta():
    with shoal.connect("sync", quiet=True):
        arrays, frames = job_of([1], [1.5]), job_of(frame(x=[1]), frame(x=[1.5]).set_axis([0.5]))
        for lazy in (arrays.to_dask_array(), frames.to_dask_dataframe()):
            with pytest.raises(shoal.InputError, match=r"Batch 1 .*float64.*int64.*meta="):
                lazy.compute()
        assert arrays.to_dask_array(np.empty(0)).compute().tolist() == [1, 1.5]
        assert frames.to_dask_dataframe({"x": float}).compute().x.tolist() == [1, 1.5]
        shuffled = job_of(frame(x=[1], y=[2]), frame(y=[2], x=[1]))
        assert shuffled.to_dask_array().compute().tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([[2**63 + 1, 1], [2, 3]], [[2**63 + 1, 1], [2, 3]]),
        ([BIG, 2.0], [BIG, 2]),
        ([b"a\0", b"b"], [b"a\0", b"b"]),
        ([np.array([1]), np.ma.array([2], mask=[True])], [[1], [None]]),
        ([pd.Series({"a": 1, "b": 2}), pd.Series({"b": 4, "a": 3})], [[1, 2], [3, 4]]),
        ([frame(id=[BIG], x=[1.0])], [[[BIG, 1]]]),
        ([BIG, 0.5], None),
        ([[1, "a"]], None),
    ],
)
def test_a_loaders_batch_has_its_items_values(items, expected):
    batches = Dataset(range(len(items)), items.__getitem__).subset().batches(2)
    if expected is None:
        with pytest.raises(shoal.InputError, match=r"no (one )?type holds"):
            next(batches)
    else:
        assert next(batches).data.tolist() == expected


def test_a_store_takes_no_rounded_or_masked_value(tmp_path):
    keep = shoal.transform({"x": shoal.Tensor((1, 2), "int64")})(lambda x: {"x": x})
    stored = keep([frame(id=[BIG], x=[1.0])]).store(tmp_path / "s").compute(scheduler="sync")
    assert stored["x"].values.tolist() == [[[BIG, 1]]]
    masked = np.ma.array([[[1, 2]]], mask=[[[0, 1]]])
    for samples in (masked, da.from_array(masked), [list(masked[0])]):
        with pytest.raises(shoal.InputError, match="masked"):
            list(keep(samples))


def test_json_has_the_values(tmp_path):
    row = {
        "times": np.array([[1]], "M8[ns]"),
        "masked": np.ma.array([BIG, 2], mask=[0, 1]),
        "limits": [np.inf, -np.inf, "Infinity"],
        "counts": pd.Series({"a": 1}),
    }
    write_rows([row], path := tmp_path / "t.jsonl")
    assert json.loads(path.read_text(), parse_constant=pytest.fail) == {
        "times": [["1970-01-01T00:00:00.000000001"]],
        "masked": [BIG, None],
        "limits": [np.inf, -np.inf, "Infinity"],
        "counts": {"a": 1},
    }
    with pytest.raises(shoal.InputError, match="one name"):
        write_rows([{"a": {1: 0, "1": 0}}], path)
