"""Transforms that the tests of stores share."""

from pathlib import Path

import numpy as np
import zarr

import shoal
from shoal import Tensor

SCHEMA = {
    "image": Tensor((2, 3), "uint8", chunks=4),
    "meta": {"score": Tensor((), "float32", chunks=6), "name": Tensor((), str, compress=False)},
}
ONE = {"x": Tensor((), "int64", chunks=2)}


def row_of(n):
    return {
        "image": np.arange(6).reshape(2, 3) + n % 200,
        "meta": {"score": n / 4, "name": f"é{n}"},
    }


picture = shoal.transform(SCHEMA)(row_of)


@shoal.transform(SCHEMA)
def repeated(count):
    return [row_of(10 * count + n) for n in range(count)] if count != 1 else row_of(10)


def assert_holds(url, dataset, numbers, **options):
    """Check the dataset, and Zarr's own reading of the store, against the serial loop."""
    rows, group = [row_of(n) for n in numbers], zarr.open_group(url, mode="r", **options)
    expected = {
        "image": np.array([row["image"] for row in rows], "uint8").reshape(-1, 2, 3),
        "meta/score": np.array([row["meta"]["score"] for row in rows], "float32"),
    }
    for path, values in expected.items():
        np.testing.assert_array_equal(dataset[path].values, values, strict=True)
        np.testing.assert_array_equal(group[path][:], values, strict=True)
    assert dataset["meta/name"].values.tolist() == [row["meta"]["name"] for row in rows]


def files_in(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@shoal.transform({"total": Tensor((), "int64"), "draw": Tensor()}, seed=1)
def totals(row, rng, times=1):
    row["image"] *= times
    if row["meta"]["score"] % 1 == 0:
        return
    for _ in range(2):
        yield {"total": row["image"].sum(), "draw": rng.random()}
