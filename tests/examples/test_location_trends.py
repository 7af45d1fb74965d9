"""The example of a model for each location. The oracle is the terms that the record is made of."""

import runpy

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shoal
from tests.support import ROOT


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_location_trends(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, times = np.random.default_rng(0), pd.date_range("2001", periods=60, freq="MS")
    level, trend, cosine, sine = terms = rng.normal(size=(4, 3, 5))
    years = ((times - times[0]).days.to_numpy() / 365.25)[:, None, None]
    values = level + trend * years + cosine * np.cos(2 * np.pi * years)
    values += sine * np.sin(2 * np.pi * years)
    values[rng.random(values.shape) < 0.2] = values[5:, 0, 0] = terms[:, 0, 0] = np.nan
    places = {"lat": ("lat", [60.0, 50, 40], {"units": "degrees_north"}), "lon": range(5)}
    record = xr.Dataset({"heat": (("time", "lat", "lon"), values)}, {"time": times, **places})
    record.chunk(time=24, lat=2, lon=3).to_zarr("in.zarr")

    main = runpy.run_path(str(ROOT / "examples" / "location_trends.py"))["main"]
    with shoal.connect("threads", workers=2):
        for _ in range(2):
            main("in.zarr", "heat", "out.zarr")
    assert capsys.readouterr().out.count(f"at 14 places is {np.nanmean(trend):.3g} a year") == 2
    fitted = xr.open_zarr("out.zarr").compute(scheduler="sync")
    np.testing.assert_allclose(fitted["coefficients"].transpose("term", ...), terms)
    np.testing.assert_array_equal(fitted["count"], np.isfinite(values).sum(0))
    assert fitted["lat"].identical(record["lat"]) and fitted["spread"].max() < 1e-9
