import os
import warnings

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal import Tensor
from shoal.data import open_store
from shoal.pipeline.sinks.zarr.transform.layout import layout_for
from tests.pipeline.sinks.zarr.transforms import (
    ONE,
    assert_holds,
    files_in,
    picture,
    repeated,
    totals,
)


@pytest.mark.parametrize("count", [0, 1, 3, 5, 12, 13, 50])
def test_row_i_is_from_sample_i(count):
    job = picture(range(count)).store("s")
    assert isinstance(job, shoal.Job) and not os.path.exists("s")
    assert job.plan().stages[-1].units == -(-count // 12)
    with warnings.catch_warnings(action="error"):
        dataset = job.compute(scheduler="threads")
    assert_holds("s", dataset, range(count))
    assert dataset["image"].dims == ("sample", "image_0", "image_1")
    assert sum(dataset.chunks["sample"]) == count
    assert zarr.open_array("s/image").chunks == (4, 2, 3)
    assert sorted(os.listdir("s")) == ["image", "meta", "zarr.json"]


@given(st.lists(st.none() | st.integers(1, 40), min_size=1, max_size=3), st.integers(0, 10**7))
def test_a_block_is_whole_chunks_of_every_field(chunks, count):
    fields = {str(n): Tensor((1000**n,), "f4", chunks=rows) for n, rows in enumerate(chunks)}
    layout = layout_for(fields, count)
    for rows, given_rows in zip(layout.chunk_rows.values(), chunks, strict=True):
        assert layout.block_rows % rows == 0 and given_rows in (None, rows)


@pytest.mark.parametrize(
    "counts", [[0] * 13, [1] * 13 + [0], [0] + [1] * 24, [0, 2] * 7, [3, 0, 1, 30] * 4]
)
def test_none_or_many_rows_a_sample(counts):
    dataset = repeated(iter(counts)).store("s").compute(scheduler="threads")
    numbers = [10 * count + n for count in counts for n in range(count)]
    assert_holds("s", dataset, numbers)
    assert len(files_in("s/image")) == 1 + -(-len(numbers) // 4) and not os.path.exists("s/.shoal")


def test_chains_and_stored_inputs_agree():
    stored = picture(range(30)).store("first")
    expected = [2 * (15 + 6 * n) for n in range(30) if n % 4 for _ in range(2)]
    inputs = [stored, stored.compute(), open_store("first").load(), picture(range(30))]
    for number, samples in enumerate(inputs):
        dataset = totals(samples, times=2).store(f"s{number}").compute()
        assert dataset["total"].values.tolist() == expected
        assert len(set(dataset["draw"].values)) == len(expected)
    assert [row["draw"] for row in totals(inputs[3])] == dataset["draw"].values.tolist()
    assert inputs[2]["image"].values[1, 0, 0] == 1


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        pd.Series,
        lambda x: dask.array.from_array(np.array(x), chunks=2),
        lambda x: xr.DataArray(x),
        lambda x: zarr.array(np.array(x), chunks=(3,)),
        lambda x: shoal.map(abs, x),
    ],
)
def test_kinds_of_samples(make):
    copied = shoal.transform(ONE)(lambda n: {"x": n})
    dataset = copied(make([5, 4, 3, 2, 1])).store("s").compute()
    assert dataset["x"].values.tolist() == [5, 4, 3, 2, 1]


def test_a_frames_rows_and_names_that_xarray_treats_specially():
    schema = {"sample": Tensor((), str), "x": Tensor(2, bool), "x_0": Tensor((), "complex64")}
    frame = pd.DataFrame({"sample": ["a", "b"], "x": [[0, 1], [1, 1]], "x_0": [1j, 2]})
    dataset = shoal.transform(schema)(dict)(frame).store("s").compute()
    assert dataset.sel(sample="a")["x"].values.tolist() == [False, True]
    assert xr.open_zarr("s")["x_0"].values.tolist() == [1j, 2]
