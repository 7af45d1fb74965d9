"""`to_zarr`: what a store holds. xarray and Zarr read it back."""

import os
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import shoal
from shoal import InputError, ItemError
from tests.pipeline.sinks.zarr.transforms import picture
from tests.pipeline.weather import BOTH, CHUNKS, assert_same, summary, weather


def same(tile):
    return tile


def stored(fn, data, **options):
    options.setdefault("batch_size", CHUNKS)
    return shoal.map_batches(fn, data, **options).to_zarr("s", overwrite=True).compute().compute()


def test_a_store_has_all_of_a_dataset():
    job = shoal.map_batches(summary, weather().chunk(CHUNKS), dim=BOTH).to_zarr("s")
    assert not os.path.exists("s")
    with warnings.catch_warnings(action="error"):
        result = job.compute(scheduler="threads")
    assert result["extremes"].chunks == ((2,), (2, 2, 1), (3, 3, 1))
    for dataset in (result, xr.open_zarr("s")):
        assert_same(dataset.compute(), summary(weather()))
    assert zarr.open_array("s/lon").chunks == (7,)
    assert os.listdir() == ["s"] and os.listdir("s/.shoal") == ["tiles.json"]


@settings(max_examples=10)
@given(*[st.lists(st.integers(0, 3), min_size=1, max_size=3)] * 2, st.permutations([0, 2]))
def test_tiles_of_any_lengths(rows, columns, dims):
    values = np.arange(sum(rows) * 2 * sum(columns)).reshape(sum(rows), 2, sum(columns))
    lazy = da.from_array(values, (tuple(rows), 1, tuple(columns)))
    np.testing.assert_array_equal(
        stored(same, lazy, dim=dims, batch_size=None), values, strict=True
    )
    np.testing.assert_array_equal(zarr.open_array("s")[...], values, strict=True)


def test_batches_items_and_data_arrays():
    rain = weather()["rain"]
    wet = stored(lambda x: x.isel(time=x.values[:, 0, 0] < 0.6), rain, dim="time", batch_size=1)
    assert_same(wet, rain.isel(time=rain.values[:, 0, 0] < 0.6))
    assert_same(stored(lambda x: x.rename(None), rain), rain.rename(None))
    assert xr.open_dataarray("s", engine="zarr").name is None
    odd = stored(lambda x: [n for n in x if n % 4 == 1], list(range(9)), batch_size=2)
    np.testing.assert_array_equal(odd, [1, 5], strict=True)
    assert stored(np.sum, np.ones((3, 3)), dim=[0, 1], batch_size=2).tolist() == [[4, 2], [2, 1]]
    days = shoal.map(lambda n: rain[n], range(4)).filter(lambda x: x["time"].dt.day != 2)
    assert_same(days.to_zarr("t").compute().compute(), xr.concat(list(rain[[0, 2, 3]]), "sample"))


@pytest.mark.parametrize(
    "values",
    [
        np.array(["a", "", "é" * 9], object),
        np.array([b"a", b"bc", b""]),
        np.array(["1500-01-01", "NaT", "2020-01-01"], "M8[s]"),
        np.array([1, "NaT", 3], "m8[us]"),
        np.array([1j, np.nan, 2], "c8"),
        np.array([2**64 - 1, 0, 1], "u8"),
        np.array([1, 2, 3], "f2"),
    ],
    ids=lambda values: values.dtype.name,
)
def test_types_are_kept(values):
    found = stored(same, xr.DataArray(values, dims="n", name="v"), batch_size=2)
    np.testing.assert_array_equal(found.values.astype(values.dtype), values)
    assert found.dtype == values.dtype or (values.dtype == object and found.dtype.kind == "T")


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (np.int8(-1), np.uint8(255), "i2"),
        (np.int64(1), np.uint64(2**64 - 1), "u8"),
        (np.int64(2**53), np.float32(0.1), "f8"),
        ("a", "bcd", "U3"),
        (np.datetime64(1, "s"), np.datetime64(1, "ms"), "M8[ms]"),
        (np.int64(2**53 + 1), 0.5, None),
        (True, 1, None),
        (np.datetime64("1500", "s"), np.datetime64(1, "ns"), None),
    ],
)
def test_types_that_differ_are_unified_exactly_or_refused(first, second, dtype):
    job = shoal.map(np.atleast_1d, [first, second]).to_zarr("s")
    if dtype:
        expected = np.array([[first], [second]], dtype)
        np.testing.assert_array_equal(job.compute().compute(), expected, strict=True)
    else:
        with pytest.raises(InputError, match=r"no type holds .* in item 0 and .* in item 1"):
            job.compute()


def test_an_encoding_is_kept_while_it_changes_no_value():
    data = weather()[["height"]].drop_vars("zone").assign_coords(time=weather()["time"])
    data["height"] = data["height"].where(data["height"] > 1).astype("f8") / 2
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "compressors": None}
    days = {"units": "days since 2000-01-01", "dtype": "i4"}
    encoding = {"height": packing, "time": days, "area": {"_FillValue": -9.0}}
    data.chunk(CHUNKS).to_zarr("in", encoding=encoding, consolidated=False)
    data = xr.open_zarr("in", consolidated=False)
    assert_same(found := stored(same, data), data.compute())
    for name, own in encoding.items():
        assert all(found[name].encoding[key] == (x or ()) for key, x in own.items())

    def finer(tile):
        height = tile["height"]
        return tile.assign(height=height.copy(data=height.where(height != 5, 5.25).values))

    assert_same(found := stored(finer, data), finer(data.compute()))
    assert "scale_factor" not in found["height"].encoding


def test_a_dropped_tile_or_a_missing_variable_is_nan():
    def some(tile, names):
        corner = tile["height"].values[0, 0]
        tile = tile[names].assign_attrs(corner=corner, count=np.int8(1))
        return tile.drop_vars("rain") if corner == 0 else 1 / 0 if corner == 17 else tile

    job = shoal.map_batches(
        some, weather(), batch_size=CHUNKS, shared={"names": ["rain", "height"]}
    )
    expected = weather()[["rain", "height"]].astype("f4").assign_attrs(count=1)
    expected["rain"][:, :2, :3] = np.nan
    for name in ("rain", "height", "area"):
        expected[name].values[..., 2:4, 3:6] = np.nan
    assert_same(job.drop_failures().to_zarr("s").compute().compute(), expected)
    assert_same(job.drop_failures().compute(), expected)
    flags = job.map(lambda tile: tile["height"] > 1).drop_failures()
    with pytest.raises(InputError, match="NaN cannot stand"):
        flags.to_zarr("t").compute()


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x.mean("lon").assign_coords(lon=x["lon"]), r"lon 0:3 and .* values of 'rain'"),
        (lambda x: x.isel(lon=slice(1 + int(x["lat"][0] > 30))), "same length along lon"),
        (lambda x: x.isel(time=slice(1 + int(x["lat"][0] > 30))), "same length along time"),
        (lambda x: x.isel(time=[int(x["lat"][0] > 30)]), "values of 'is_leap'"),
        (lambda x: x.transpose() if x["lon"][0] else x, "same dimensions of 'rain'"),
        (lambda x: x["rain"].values, "Return a DataArray"),
        (lambda x: x if x["lon"][0] else x["rain"], "same type of result"),
        (lambda x: x.to_dataframe(), "the tile at lat 0:2, lon 0:3.*use to_parquet"),
        (lambda x: x["band"].to_series(), "use to_parquet"),
        (lambda x: x.assign_attrs(at=pd.Timestamp(0)), "attribute, 'at', that is Timestamp"),
        (lambda x: x.rename(rain="a/b"), "'a/b' cannot name a variable"),
        (lambda x: x.rename(area="a b"), "'a b' must have no spaces"),
        (lambda x: x.stack(cell=BOTH), "reset_index"),
        (lambda x: x.assign(kind=("time", pd.Categorical(list("abab")))), "'kind' is category"),
        (lambda x: np.ma.masked_all(2), "masked values"),
    ],
)
def test_what_a_store_cannot_hold_is_refused_by_name(fn, message):
    with pytest.raises((InputError, ItemError), match=message):
        stored(fn, weather())
    assert not os.path.exists("s/zarr.json")


def test_an_attribute_with_our_name_is_the_users_unless_it_is_a_transforms_record():
    for _ in range(2):
        assert stored(same, weather().assign_attrs(shoal="Nantucket")).attrs["shoal"] == "Nantucket"
    picture(range(3)).store("t").compute()
    assert not stored(same, xr.open_zarr("t"), dim="sample", batch_size=None).attrs


def test_jobs_with_no_tiles_are_refused():
    job = shoal.map(range, [1, 2])
    for other, message in [(job.then(len), "before any reduce"), (job.flat_map(list), "records")]:
        with pytest.raises(InputError, match=message):
            other.to_zarr("s")
    with pytest.raises(InputError, match="no results"):
        shoal.map(abs, []).to_zarr("s").compute()
