import atexit
import functools
import shutil
import tempfile

import numpy as np

import shoal
from shoal import Tensor
from tests.contract.case import Case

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


CASES = [Case("shoal.transform", inputs, build, check, bad_inputs, essence)]
