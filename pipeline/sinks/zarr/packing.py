"""The CF conventions' encodings: scaled integers, fill values, and times as counts of a unit.

A variable keeps its encoding through most operations, whether or not its new values fit. xarray's
encoder then rounds them, or warns. Ours is tried, and is judged by what xarray reads back.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_OF_NUMBERS = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_OF_TIMES = ("units", "calendar", "_FillValue", "missing_value")


def packed(values: np.ndarray, encoding: Mapping[Any, Any]) -> tuple[np.ndarray, str]:
    """Return values as `encoding` stores them, and its attributes, unless that changes any."""
    keys = {"f": _OF_NUMBERS, "M": _OF_TIMES}.get(values.dtype.kind, ())
    attrs = {
        key: np.asarray(encoding[key]).tolist() for key in keys if encoding.get(key) is not None
    }
    if all(value != value for value in attrs.values()):  # NaN already stands for itself.
        return values, ""
    try:
        packing = json.dumps(attrs)
        stored = pack(values, packing, np.dtype(encoding.get("dtype", "f8")).newbyteorder("<"))
        back = unpack(stored, packing)
    except (ArithmeticError, ImportError, TypeError, ValueError):
        return values, ""
    is_exact = back.dtype == values.dtype and np.array_equal(back, values, equal_nan=True)
    return (stored, packing) if is_exact else (values, "")


def pack(values: np.ndarray, packing: str, dtype: np.dtype) -> np.ndarray:
    attrs, is_missing = json.loads(packing), np.isnan(values)
    fill = attrs.get("_FillValue", attrs.get("missing_value"))
    with np.errstate(all="ignore"):
        if "units" in attrs:
            calendar = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
            zero, one = unpack(np.arange(2), json.dumps(calendar))
            divide = np.divide if dtype.kind == "f" else np.floor_divide
            numbers = divide(values - zero, one - zero)
        else:
            numbers = (values - attrs.get("add_offset", 0)) / attrs.get("scale_factor", 1)
            numbers = numbers if dtype.kind == "f" else np.rint(numbers)
        if fill is not None:
            numbers = np.where(is_missing, fill, numbers)
        return np.asarray(numbers).astype(dtype)


def unpack(stored: np.ndarray, packing: str) -> np.ndarray:
    import xarray as xr

    variable = xr.Variable(["cell"], stored.reshape(-1), json.loads(packing))
    return xr.decode_cf(xr.Dataset({"values": variable}))["values"].values.reshape(stored.shape)
