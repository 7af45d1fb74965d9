"""Fit a trend and a seasonal cycle at each location of a gridded record, from Zarr to Zarr.

    python examples/location_trends.py IN.zarr VARIABLE OUT.zarr

The variable has the dimensions time, lat and lon, and may be far larger than memory. Each location
has its own gaps, and so its own fit. One with too few values, such as the sea in a record of the
land, gets NaN.

A run that is killed goes on where it was. After a change to some of the input's chunks, only their
tiles are fitted again.
"""

import sys

import numpy as np
import xarray as xr

import shoal

TERMS = ["level", "trend_per_year", "cosine", "sine"]


def fit(series: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, float]:
    """Return one location's coefficients, and the standard deviation of what they leave."""
    known = np.isfinite(series)
    if known.sum() < 3 * len(TERMS):
        return np.full(len(TERMS), np.nan), np.nan
    coefficients = np.linalg.lstsq(design[known], series[known], rcond=None)[0]
    return coefficients, np.std(series[known] - design[known] @ coefficients, ddof=len(TERMS))


def fit_tile(tile: xr.DataArray) -> xr.Dataset:
    years = ((tile["time"] - tile["time"][0]) / np.timedelta64(1, "D")).values / 365.25
    angle = 2 * np.pi * years
    design = np.column_stack([np.ones_like(years), years, np.cos(angle), np.sin(angle)])
    coefficients, spread = xr.apply_ufunc(
        lambda series: fit(series, design),
        tile,
        input_core_dims=[["time"]],
        output_core_dims=[["term"], []],
        vectorize=True,
        keep_attrs=False,
    )
    fitted = {"coefficients": coefficients, "spread": spread, "count": tile.count("time")}
    return xr.Dataset(fitted, {"term": TERMS}).assign_coords(lat=tile["lat"], lon=tile["lon"])


def main(source: str, variable: str, out: str) -> None:
    record = xr.open_zarr(source)[variable]
    job = shoal.map_batches(fit_tile, record, dim=["lat", "lon"]).to_zarr(out, overwrite=True)
    fitted = job.compute(checkpoint=f"{out}.checkpoint")
    trends = fitted["coefficients"].sel(term="trend_per_year")
    print(f"The mean trend at {int(trends.count())} places is {float(trends.mean()):.3g} a year.")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
