import operator

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import shoal
from tests.support import assert_identical

ARRAY = np.arange(230.0).reshape(115, 2)
FRAME = pd.DataFrame({"a": ARRAY[:, 0], "b": np.arange(115) % 4}, index=np.arange(115) * 2)
DATASET = xr.Dataset(
    {"rain": (("site", "time"), ARRAY.T, {"unit": "mm"}), "height": ("site", [1.0, 2.0])},
    coords={"time": np.arange(115), "site": ["x", "y"], "season": ("time", np.arange(115) % 4)},
)


def same(batch):
    return batch


@pytest.mark.parametrize(
    "rows",
    [
        list(range(115)),
        ARRAY,
        ARRAY[:0],
        scipy.sparse.csr_array(ARRAY),
        FRAME,
        FRAME.a,
        FRAME.index,
        pd.MultiIndex.from_frame(FRAME),
        DATASET.rain,
    ],
    ids=lambda rows: type(rows).__name__,
)
@pytest.mark.parametrize("batch_size", [None, 7, 1000])
def test_batches_join_back_into_the_whole(rows, batch_size):
    assert_identical(
        shoal.map_batches(same, rows, batch_size=batch_size).compute(scheduler="threads"), rows
    )


def test_batches_are_fixed_by_the_data_and_the_size(scheduler):
    job = shoal.map_batches(len, ARRAY, batch_size=50, cost=np.arange(115))
    assert job.compute() == dask.compute(job)[0] == [50, 50, 15]
    assert job.reduce(operator.add).compute() == 115
    assert job.map(str).compute() == ["50", "50", "15"]


@pytest.mark.parametrize(
    "change",
    [lambda x: x, lambda x: x / 2, lambda x: x[:1], np.asfortranarray],
    ids=["nothing", "dtype", "rows", "order"],
)
@pytest.mark.parametrize("odd_one", [0, 6, 16])
def test_arrays_join_as_numpy_joins_them_when_one_batch_differs(change, odd_one):
    def work(batch):
        return change(batch) if batch[0, 0] == odd_one * 2 else batch

    table = np.arange(36).reshape(18, 2)
    expected = np.concatenate([work(table[at : at + 2]) for at in range(0, 18, 2)])
    found = shoal.map_batches(work, table, batch_size=2).compute(scheduler="threads")
    np.testing.assert_array_equal(found, expected, strict=True)


def test_tuples_and_dicts_are_joined_by_field():
    job = shoal.map_batches(lambda x: (x[:, 0], {"n": list(x[:, 1])}), ARRAY)
    assert_identical(job.compute(scheduler="sync"), (ARRAY[:, 0], {"n": list(ARRAY[:, 1])}))


def test_xarray_is_cut_along_the_named_dimension():
    job = shoal.map_batches(same, DATASET, dim="time", batch_size=10)
    assert_identical(job.compute(scheduler="sync"), DATASET)


def test_a_function_that_writes_to_its_batch_leaves_the_input_alone(scheduler):
    rows = np.zeros((10, 2))
    job = shoal.map_batches(lambda batch: np.add(batch, 1, out=batch), rows, batch_size=3)
    assert job.compute().sum() == dask.compute(job)[0].sum() == 20
    assert not rows.any()


@pytest.mark.parametrize(
    ("lazy", "dim", "sizes"),
    [
        (da.from_array(ARRAY, chunks=(50, 1)), None, [50, 50, 15]),
        (dd.from_pandas(FRAME, chunksize=50), None, [50, 50, 15]),
        (DATASET.chunk(time=50, site=1), "time", [50, 50, 15]),
        (DATASET.rain.chunk(time=60), "time", [60, 55]),
    ],
    ids=["array", "frame", "dataset", "data array"],
)
def test_dask_forms_are_taken_by_their_own_blocks(scheduler, lazy, dim, sizes):
    count = shoal.map_batches(lambda x: x.sizes[dim] if dim else len(x), lazy, dim=dim)
    assert count.compute() == sizes
    job = shoal.map_batches(same, lazy, dim=dim)
    assert_identical(job.compute(), lazy.compute())
    assert_identical(dask.compute(job)[0], lazy.compute())


def test_what_all_blocks_need_is_computed_once(scheduler, calls):
    lazy = da.from_array(ARRAY, chunks=(10, 2))
    mean = dask.delayed(lambda value: calls.note("mean") * value)(lazy.mean())
    centred = lazy - da.from_delayed(mean, (), float)
    assert_identical(shoal.map_batches(same, centred).compute(), ARRAY - ARRAY.mean())
    assert calls.all() == ["mean"]


def test_shuffled_and_persisted_collections(cluster):
    with shoal.connect(cluster):
        shuffled = dd.from_pandas(FRAME, npartitions=4).shuffle("b")
        assert_identical(shoal.map_batches(same, shuffled).compute().sort_index(), FRAME)
        persisted = cluster.persist(da.from_array(ARRAY, chunks=(50, 2)) + 1)
        assert_identical(shoal.map_batches(same, persisted).compute(), ARRAY + 1)


def test_a_block_that_cannot_be_made_is_named(scheduler):
    def spoil(block):
        if block[0, 0] == 100:
            raise OSError("bad sector")
        return block

    lazy = da.from_array(ARRAY, chunks=(50, 2)).map_blocks(spoil, meta=ARRAY[:0])
    with pytest.raises(shoal.ItemError, match=r"Batch 1 .*bad sector"):
        shoal.map_batches(same, lazy).compute()


def test_blocks_resume_by_their_structure(tmp_path, calls):
    def job(offset):
        parts = [da.from_delayed(dask.delayed(np.full)(2, n), (2,), int) for n in (1, offset)]
        return shoal.map_batches(lambda x: x * calls.note(x[0]), da.concatenate(parts) + 1)

    job(2).compute(checkpoint=tmp_path / "saved")
    assert calls.take() == ["2", "3"]
    assert job(5).compute(checkpoint=tmp_path / "saved").tolist() == [2, 2, 6, 6]
    assert calls.take() == ["6"]


def test_a_job_can_be_the_data(scheduler):
    job = shoal.map_batches(np.negative, shoal.map_batches(same, ARRAY), batch_size=40)
    assert_identical(job.compute(), -ARRAY)
    assert_identical(dask.compute(job)[0], -ARRAY)


def test_converts_to_a_dask_array(scheduler, calls):
    def widen(batch):
        calls.note("call")
        return np.hstack([batch, batch]).astype(np.float32)

    job = shoal.map_batches(widen, ARRAY, batch_size=50)
    lazy = job.to_dask_array(np.empty((0, 4), np.float32))
    assert calls.all() == []
    assert lazy.chunks == ((50, 50, 15), (4,))
    assert_identical(lazy[:3].compute(), widen(ARRAY)[:3])
    assert len(calls.all()) == 2
    assert_identical(job.to_dask_array().compute(), widen(ARRAY))
    with pytest.raises(shoal.InputError, match="gave shape"):
        job.to_dask_array(np.empty((0, 3))).compute()


def test_converts_to_a_dask_frame(scheduler):
    job = shoal.map_batches(lambda x: x[x.b > 0], dd.from_pandas(FRAME, npartitions=3))
    lazy = job.to_dask_dataframe()
    assert lazy.npartitions == 3
    assert_identical(lazy.compute(), FRAME[FRAME.b > 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: shoal.map_batches(same, iter([1])), "use map"),
        (lambda: shoal.map_batches(same, ARRAY, batch_size=0), "batch_size"),
        (lambda: shoal.map_batches(same, ARRAY, dim="time"), "dim is for xarray"),
        (lambda: shoal.map_batches(same, DATASET), "dim must name"),
        (lambda: shoal.map_batches(same, DATASET.chunk(), dim="depth"), "depth"),
        (lambda: shoal.map_batches(same, ARRAY, cost=[1, 2]), "2 values for 115"),
        (lambda: shoal.map_batches(np.transpose, ARRAY).compute(), "cannot be joined"),
        (lambda: shoal.map(same, [1]).to_dask_array(), "map_batches"),
    ],
)
def test_bad_input_is_refused_by_name(build, message):
    with pytest.raises(shoal.InputError, match=message):
        build()
