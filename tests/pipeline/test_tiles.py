"""`map_batches` over several dimensions. The oracle is the function on all the data at once."""

import os
import time

import dask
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
from tests.pipeline.weather import BOTH, CHUNKS, assert_same, summary, weather

SYNC = {"scheduler": "sync"}


def same(tile):
    return tile


@settings(max_examples=12)
@given(st.integers(2, 6), st.integers(2, 8), st.booleans(), st.permutations(BOTH))
def test_any_tiles_give_the_whole_result(lat, lon, chunked, dims):
    data, sizes = weather(), {"lat": lat, "lon": lon}
    given_data = data.chunk(sizes | {"time": 3}) if chunked else data
    job = shoal.map_batches(summary, given_data, dim=dims, batch_size=sizes)
    assert job.plan().stages[0].units == -(-5 // lat) * -(-7 // lon)
    assert_same(job.compute(**SYNC), summary(data))


def test_as_a_dask_graph_and_of_a_lazy_result():
    data = weather()
    whole = shoal.map(same, [data]).then(lambda x: x[0])
    for source in (data.chunk(CHUNKS), whole):
        job = shoal.map_batches(same, source, dim=BOTH, batch_size=4).saved().map(summary)
        assert_same(job.compute(scheduler="threads"), summary(data))
        assert_same(dask.compute(job, **SYNC)[0], summary(data))


def test_later_batches_keep_the_tiles():
    first = shoal.map_batches(same, weather().chunk(CHUNKS), dim=BOTH)
    for dim in (None, BOTH):
        shapes = shoal.map_batches(lambda x: [x["height"].shape], first, dim=dim).compute(**SYNC)
        assert shapes == [(a, b) for a in (2, 2, 1) for b in (3, 3, 1)]
    assert shoal.map_batches(lambda x: 1, first, dim="time", batch_size=2).compute(**SYNC) == [1, 1]
    groups = first.flat_map(lambda x: x["height"].values.flat).group_by(bool)
    assert len(groups.compute(**SYNC)) == 2


@pytest.mark.parametrize("make", [np.asarray, lambda x: da.from_array(x, (2, 2, 3))])
@pytest.mark.parametrize("dim", [1, [2, 0], [-1, 1], [0, 1, 2]])
def test_an_array_is_cut_along_numbered_axes(make, dim):
    values = np.arange(60).reshape(3, 4, 5)
    job = shoal.map_batches(lambda x: (x[..., None] * 2, {"a": -x}), make(values), dim=dim)
    doubled, named = job.compute(**SYNC)
    np.testing.assert_array_equal(doubled, values[..., None] * 2, strict=True)
    np.testing.assert_array_equal(named["a"], -values, strict=True)


def test_masks_and_the_default_size():
    values = np.ma.masked_less(np.arange(300 * 1000.0).reshape(300, 1000), 5)
    job = shoal.map_batches(same, values, dim=[0, 1])
    assert 32 < job.plan().stages[0].units <= 64
    assert job.compute(**SYNC).tolist() == values.tolist()


def test_tiles_may_shrink_or_lose_the_dimensions_that_are_cut():
    array = xr.DataArray(np.arange(24.0).reshape(4, 6), dims=BOTH, name="a", attrs={"k": 1})
    coarse = array.coarsen(lat=2, lon=2).mean()
    for fn in (lambda x: x.coarsen(lat=2, lon=2).mean(), lambda x: x.mean(keep_attrs=True)):
        assert_same(shoal.map_batches(fn, array, dim=BOTH, batch_size=2).compute(**SYNC), coarse)


def test_types_are_unified_and_attributes_that_differ_are_dropped():
    def odd(tile):
        is_odd = tile["height"][0, 0] == 0
        return tile["height"].astype("f4" if is_odd else "i4").assign_attrs(odd=int(is_odd))

    whole = shoal.map_batches(odd, weather(), dim=BOTH, batch_size=3).compute(**SYNC)
    assert_same(whole, weather()["height"].astype("f8"))


def fails_at_one(tile):
    if tile["lat"][0] == 30 and tile["lon"][0] == 3:
        raise ZeroDivisionError("bad tile")
    return tile[["height", "rain", "band"]]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_failure_names_its_tile_and_may_leave_a_gap(chunked):
    data = weather()
    job = shoal.map_batches(
        fails_at_one, data.chunk(CHUNKS) if chunked else data, batch_size=CHUNKS
    )
    later = shoal.map_batches(same, data, batch_size=CHUNKS).saved().map(fails_at_one)
    for compute in (job.compute, later.compute, lambda **how: dask.compute(job, **how)):
        with pytest.raises(ItemError, match=r"the tile at lat 2:4, lon 3:6.*bad tile") as caught:
            compute(**SYNC)
        assert data.isel(caught.value.failure.source)["lon"].values.tolist() == [3, 4, 5]
    expected = data[["height", "rain", "band"]].copy(deep=True)
    expected["height"] = expected["height"].astype("f4")
    expected["area"] = expected["area"].copy()
    for name in ("height", "rain", "area"):
        expected[name].values[..., 2:4, 3:6] = np.nan
    assert_same(job.drop_failures().compute(**SYNC), expected)


@pytest.mark.slow
def test_seeds_timeouts_and_resuming(tmp_path, calls):
    def noise(tile, rng):
        calls.note(tile[0, 0])
        if tile[0, 0] == 10 and (tmp_path / "slow").exists():
            time.sleep(60)
        return rng.random(tile.shape)

    job = shoal.map_batches(noise, np.arange(16).reshape(4, 4), dim=[0, 1], batch_size=2, seed=3)
    draws = [np.random.default_rng(x).random((2, 2)) for x in np.random.SeedSequence(3).spawn(4)]
    (tmp_path / "slow").touch()
    with pytest.raises(ItemError, match=r"axis 0 2:4, axis 1 2:4.*TimeoutError"):
        job.compute(checkpoint=tmp_path / "c", timeout=1, errors="collect")
    (tmp_path / "slow").rename(tmp_path / "quick"), calls.take()
    whole = job.compute(checkpoint=tmp_path / "c", **SYNC)
    np.testing.assert_array_equal(whole, np.block([draws[:2], draws[2:]]))
    assert calls.take() == ["10"]


def test_a_stored_tile_is_read_where_it_is_used(tmp_path, isolating, monkeypatch):
    stored = weather().drop_vars(["level", "zone"]).chunk(CHUNKS | {"time": 2})
    stored.to_zarr(tmp_path / "in", consolidated=False)
    data = xr.open_zarr(tmp_path / "in", consolidated=False)
    expected = summary(data.compute(**SYNC))
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda *x: pytest.fail("the driver has read"))
    monkeypatch.setattr("shoal.pipeline.driver.chunk_inputs.CommonInputs", None)
    assert_same(shoal.map_batches(summary, data, dim=BOTH).compute(), expected)


def test_a_store_in_the_drivers_memory_is_read_there():
    url = f"memory://tiles-{os.getpid()}"
    weather()[["rain"]].drop_vars("zone").chunk(CHUNKS).to_zarr(url, consolidated=False, mode="w")
    job = shoal.map_batches(same, xr.open_zarr(url, consolidated=False)["rain"], dim=BOTH)
    np.testing.assert_array_equal(job.compute(scheduler="processes"), weather()["rain"])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x.mean("lon").assign_coords(lon=x["lon"]), r"lon 0:3 and .* values of 'rain'"),
        (lambda x: x.isel(lon=slice(1 + int(x["lat"][0] > 30))), "same length along lon"),
        (lambda x: x.assign_coords(lon=x["lon"] + x["lat"].values[0]), "values of 'lon'"),
        (lambda x: x["rain"].values, "Return a DataArray"),
        (lambda x: x if x["lon"][0] else x["rain"], "lon 0:3 gave DataArray"),
        (lambda x: x["height"] > 0 if x["lon"][0] else x["height"], "bool in the tile at lat 0:2"),
    ],
)
def test_results_that_do_not_fit_are_refused(fn, message):
    with pytest.raises(InputError, match=message):
        shoal.map_batches(fn, weather(), batch_size=CHUNKS).compute(**SYNC)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (weather(), {"dim": ["lat", "x"]}, "from among .* not 'x'"),
        (weather().chunk(), {"dim": ["lat", "lat"]}, "twice"),
        (weather(), {"dim": []}, "at least one"),
        (weather(), {"dim": BOTH, "batch_size": {"time": 2}}, "not in dim"),
        (weather(), {"batch_size": {"lat": 0}}, r"batch_size\['lat'\]"),
        (weather(), {"dim": BOTH, "cost": [1]}, "cost has 1 values"),
        (np.ones((2, 2)), {"dim": [0, 2]}, "numbers of the axes"),
        (pd.DataFrame({"a": [1]}), {"dim": ["a"]}, "Only arrays"),
    ],
)
def test_bad_input_is_refused_as_the_job_is_built(data, options, message):
    with pytest.raises(InputError, match=message):
        shoal.map_batches(same, data, **options)
