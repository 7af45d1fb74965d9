import atexit
import functools
import shutil
import tempfile

import numpy as np
import xarray as xr

import shoal
from shoal import Tensor
from tests.contract.case import Case
from tests.pipeline.weather import BOTH, CHUNKS, assert_same, summary, weather

SCHEMA = {"tile": Tensor((2, 3), "float32", chunks=2), "about": {"sum": Tensor((), "int16")}}


@functools.cache
def folder():
    made = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, made, ignore_errors=True)
    return made


def tiles(image, rng):
    """Give none, one or two rows, so that both passes run."""
    noisy = image + rng.random(image.shape)
    return [{"tile": noisy[n:][:2], "about": {"sum": image.sum()}} for n in range(image[0, 0] % 3)]


def loaded(dataset):
    return dataset.compute(scheduler="sync")


def build(images, url, schema):
    return shoal.transform(schema, seed=5)(tiles)(images).store(url).then(loaded)


def inputs():
    images = np.random.default_rng(0).integers(100, size=(19, 3, 3))
    return {"images": images, "url": f"{folder()}/tiles.zarr", "schema": SCHEMA}


def essence(dataset):
    # A finished store would only be opened again, and the next run must write.
    shutil.rmtree(f"{folder()}/tiles.zarr", ignore_errors=True)
    return dataset


def check(dataset, images, url, schema):
    streams = map(np.random.default_rng, np.random.SeedSequence(5).spawn(len(images)))
    rows = [row for pair in zip(images, streams, strict=True) for row in tiles(*pair)]
    expected = np.stack([row["tile"] for row in rows]).astype("float32")
    np.testing.assert_array_equal(essence(dataset)["tile"].values, expected, strict=True)
    assert dataset["about/sum"].values.tolist() == [row["about"]["sum"] for row in rows]


def bad_inputs():
    return [({"schema": {"tile": 3}}, "'tile'"), ({"images": 3}, "samples"), ({"url": 3}, "URL")]


def noisy_summary(tile, rng):
    return summary(tile).assign(noise=(BOTH, rng.random(tile["height"].shape)))


def tiled(data, dim):
    return shoal.map_batches(noisy_summary, data, dim=dim, batch_size=CHUNKS, seed=2)


def stored_tiles(data, dim, url):
    return tiled(data, dim).to_zarr(url, overwrite=True).then(loaded)


def tile_inputs():
    return {"data": weather(), "dim": BOTH}


def stored_tile_inputs():
    return {"data": weather().chunk(CHUNKS), "dim": BOTH, "url": f"{folder()}/summary.zarr"}


def check_tiles(dataset, data, dim, url=None):
    streams = map(np.random.default_rng, np.random.SeedSequence(2).spawn(9))
    noise = np.block([[next(streams).random((a, b)) for b in (3, 3, 1)] for a in (2, 2, 1)])
    expected = summary(loaded(data)).assign(noise=(BOTH, noise))
    for found in [dataset, *([loaded(xr.open_zarr(url))] if url else [])]:
        assert_same(found, expected)


def without_the_store(dataset):
    shutil.rmtree(f"{folder()}/summary.zarr", ignore_errors=True)
    return dataset.drop_encoding()[sorted(dataset.variables)]


def bad_tiles():
    return [({"dim": ["lat", "depth"]}, "'lon', which is not in dim"), ({"data": [1]}, "arrays")]


def bad_stored_tiles():
    return [*bad_tiles(), ({"url": 3}, "URL")]


CASES = [
    Case("shoal.transform", inputs, build, check, bad_inputs, essence),
    Case("shoal.tiles", tile_inputs, tiled, check_tiles, bad_tiles),
    Case(
        "shoal.to_zarr",
        stored_tile_inputs,
        stored_tiles,
        check_tiles,
        bad_stored_tiles,
        without_the_store,
    ),
]
