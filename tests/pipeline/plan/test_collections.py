"""Jobs as Dask frames, and Dask's collections as jobs' input."""

import os

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import shoal
from shoal.pipeline.driver import user_graph

TABLE = pd.DataFrame({"k": np.arange(12) % 3, "v": np.arange(12) / 2, "s": [*"abcdefghijkl"]})
ROWS = TABLE.to_dict("records")
SUMS = TABLE.groupby("k", as_index=False).v.sum()


def same(value):
    return value


def total(group):
    return pd.DataFrame({"k": [group.k.iloc[0]], "v": [group.v.sum()]})


def jobs():
    batches = shoal.map_batches(same, TABLE, batch_size=3)
    rows, late = shoal.map(same, ROWS), TABLE[3:]
    return {
        "filter of batches": (batches.filter(lambda x: x.v > 1), late),
        "drop_failures": (batches.map(lambda x: x if x.index[0] else 1 / 0).drop_failures(), late),
        "Arrow": (batches.map(lambda x: pa.Table.from_pandas(x, preserve_index=False)), TABLE),
        "frames": (shoal.map(lambda n: TABLE[n : n + 3], [3, 6, 9], cost=[1, 2, 3]), late),
        "rows": (rows.filter(lambda row: row["v"] > 1), late),
        "flat_map": (batches.flat_map(lambda x: x.itertuples(index=False)), TABLE),
        "groups": (shoal.map_groups(total, batches, "k"), SUMS),
        "lazy data": (shoal.map_batches(same, dask.delayed(TABLE), batch_size=5), TABLE),
        "lazy items": (shoal.map(same, rows.then(lambda all: all[3:])), late),
        "then": (rows.then(pd.DataFrame), TABLE),
        "no rows": (batches.filter(lambda x: x.v < 0), TABLE[:0]),
        "no items": (shoal.map(same, []), pd.DataFrame()),
    }


@pytest.mark.parametrize("name", jobs())
def test_any_job_of_tables_gives_a_dask_frame(name):
    job, expected = jobs()[name]
    with shoal.connect("sync", quiet=True):
        lazy = job.to_dask_dataframe()
        found = lazy.compute()
    found = found.sort_values("k") if name == "groups" else found
    assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True))
    assert list(lazy.dtypes) == list(expected.dtypes)


def test_rows_with_gaps_stay_exact_and_what_is_no_table_is_refused():
    rows = [{"id": 2**60 + 1}, {"id": None}]
    with shoal.connect("sync", quiet=True):
        found = shoal.map(same, [rows]).flat_map(iter).to_dask_dataframe().compute()
        assert found.id.tolist() == [2**60 + 1, pd.NA]
        with pytest.raises(shoal.InputError, match=r"no table.*flat_map"):
            shoal.map(same, [rows]).to_dask_dataframe()


@pytest.fixture
def never_gathered(monkeypatch):
    monkeypatch.setattr(user_graph, "GraphRun", None)


def draw(value, rng):
    return value, rng.integers(1 << 30)


@pytest.mark.parametrize("scheduler", ["sync", "cluster"], indirect=True)
def test_collections_come_in_without_being_gathered(scheduler, never_gathered):
    frame, bag = dd.from_pandas(TABLE, npartitions=3), db.from_sequence(ROWS, npartitions=3)
    tables = [dask.delayed(TABLE.take)(range(n, n + 4)) for n in (0, 4, 8)]
    values, one = TABLE.v.tolist(), dask.delayed(same)(1)
    members = [
        bag.pluck("v"),
        frame.v,
        da.from_array(TABLE.v.values, chunks=5),
        [dask.delayed(same)(x) for x in values],
        [one * x for x in values],
    ]
    found = shoal.compute(
        *(shoal.map(draw, x, seed=0) for x in members),
        shoal.map(pow, bag.pluck("k"), range(5)),
        shoal.map_batches(len, bag.filter(lambda row: row["k"])),
        shoal.map_batches(same, tables),
        *(shoal.map_groups(total, x, "k") for x in (frame, bag, tables)),
    )
    assert found[:5] == (shoal.map(draw, values, seed=0).compute(scheduler="sync"),) * 5
    assert found[5:7] == ([1, 1, 4, 0, 1], [2, 3, 3])
    assert_frame_equal(found[7], TABLE)
    for sums in found[8:]:
        assert_frame_equal(sums.sort_values("k", ignore_index=True), SUMS)


def test_a_round_trip_through_dask_on_a_cluster(cluster, never_gathered):
    with shoal.connect(cluster, quiet=True):
        frame = shoal.map_groups(total, TABLE, "k").to_dask_dataframe(SUMS[:0])
        job = shoal.map_batches(lambda x: x.assign(v=-x.v), frame.merge(SUMS[["k"]], on="k"))
        assert sorted(job.compute().v) == sorted(-SUMS.v)


@pytest.mark.slow
def test_delayed_items_run_in_children_and_are_resumed(tmp_path, calls, never_gathered):
    def make(number):
        calls.note(number)
        return os.getpid()

    for _ in range(2):
        job = shoal.map(same, [dask.delayed(make)(n) for n in range(3)])
        assert os.getpid() not in job.compute(scheduler="processes", checkpoint=tmp_path / "c")
    assert len(calls.take()) == 3


def test_a_member_fails_on_its_own_and_has_a_cost():
    for members in (db.from_sequence([2, 0, 1], 2), [dask.delayed(same)(x) for x in (2, 0, 1)]):
        for cost in (None, float):
            job = shoal.map(lambda x: 2 // x, members, cost=cost)
            first, failure, last = job.compute(scheduler="sync", errors="collect")
            assert (first, failure.index, failure.item, last) == (1, 1, 0, 2)
