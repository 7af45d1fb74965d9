"""A small Dataset with every kind of variable, for the tests of tiles."""

import numpy as np
import pandas as pd
import xarray as xr

BOTH = ["lat", "lon"]
CHUNKS = {"lat": 2, "lon": 3}


def weather():
    rng = np.random.default_rng(0)
    times = pd.date_range("2020-01-01", periods=4, unit="ns")
    return xr.Dataset(
        {
            "rain": (("time", *BOTH), rng.random((4, 5, 7), "f4"), {"units": "mm"}),
            "height": (BOTH, np.arange(35, dtype="i2").reshape(5, 7)),
            "band": ("lat", np.arange(5) + 2**60),
            "is_leap": ("time", [True, False, True, True]),
        },
        {
            "time": times,
            "lat": ("lat", [50.0, 40, 30, 20, 10], {"axis": "Y"}),
            "lon": np.arange(7),
            "area": (BOTH, rng.random((5, 7))),
            "zone": ("lon", list("abcdeéf")),
            "level": 850,
        },
        {"title": "Weather", "versions": [1, 2]},
    )


def summary(tile):
    """Drop a dimension and add another, and keep variables that lack some that are cut."""
    rain = tile["rain"]
    extremes = xr.concat([rain.min("time"), rain.max("time")], "end")
    wettest = tile["time"].values[rain.values.argmax(0)]
    return tile.drop_vars("rain").assign(
        extremes=extremes.assign_coords(end=["low", "high"]), wettest=(BOTH, wettest)
    )


def assert_same(found, expected):
    """xarray's own comparison lets types differ."""
    xr.testing.assert_identical(found, expected)
    for name, variable in getattr(expected, "variables", expected.coords).items():
        assert found[name].dtype == variable.dtype, name
    assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
