import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import shoal
from shoal import InputError, ItemError, Tensor
from shoal.data import open_store
from tests.pipeline.sinks.zarr.transforms import ONE, picture, row_of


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
        (lambda: shoal.transform({"é" * 128: Tensor()}), "over 255 bytes"),
        (lambda: shoal.transform({"\ud800": Tensor()}), "cannot name"),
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
