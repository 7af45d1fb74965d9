"""`group_by` and `map_groups`."""

import datetime as dt
import operator
import os
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal.pipeline import exact
from shoal.pipeline.worker import hash_ranges, outbox, shuffle
from tests.support import run_script


@dataclass(frozen=True)
class Place:
    x: float
    y: float


first = operator.itemgetter(0)
NOON = dt.datetime(2026, 1, 1, 12)
#: Each list's keys are equal, and no two lists' are.
EQUAL_KEYS = [
    [1, 1.0, True, np.int8(1), np.float32(1), np.True_, Decimal(1), Fraction(1), 1 + 0j],
    [0, -0.0, False],
    [2**70, 2.0**70],
    [2**53 + 1],
    [2**53, 2.0**53],
    [None, float("nan"), np.nan, pd.NA, pd.NaT, np.datetime64("NaT"), Decimal("NaN")],
    ["1", np.str_("1")],
    ["é"],
    [b"1"],
    [(1, "a"), (1.0, np.str_("a"))],
    [(1, None), (1, float("nan"))],
    [frozenset(["a", "b", 1]), frozenset([1.0, "b", "a"])],
    [NOON, pd.Timestamp(NOON), np.datetime64(NOON)],
    [NOON.replace(tzinfo=dt.UTC), pd.Timestamp("2026-01-01 13:00", tz="Europe/Paris")],
    [dt.timedelta(1), pd.Timedelta("24h")],
    [Path("a/b"), Path("a//b")],
    [frozenset([None]), frozenset([np.nan])],
    [Place(1, None), Place(1.0, float("nan"))],
]


def numbers_of(group):
    return [number for _, number in group[1]]


@pytest.fixture
def small_buckets(monkeypatch):
    """Chunks in this process then differ in their numbers of buckets, and have several parts."""
    for module in (shuffle, outbox):
        monkeypatch.setattr(module, "BUCKET_BYTES", 2000)
    monkeypatch.setattr(hash_ranges, "SLICE_BYTES", 500)


@pytest.mark.parametrize("partitions", [1, 7])
def test_equal_keys_meet_and_missing_ones_are_one_group(scheduler, partitions):
    pairs = [(key, number) for number, keys in enumerate(EQUAL_KEYS) for key in keys]
    job = shoal.map(tuple, pairs).group_by(first, partitions=partitions).map(numbers_of)
    expected = [[number] * len(keys) for number, keys in enumerate(EQUAL_KEYS)]
    assert sorted(job.compute()) == sorted(dask.compute(job)[0]) == expected


def test_the_order_of_groups_is_the_same_in_any_process(tmp_path):
    source = "import shoal; print(shoal.map(str, range(50)).group_by(lambda x: (x, b'b', None))"
    source += ".map(lambda group: group[1]).compute(scheduler='sync'))"
    assert len({run_script(tmp_path, source, PYTHONHASHSEED=x) for x in "12"}) == 1


@given(
    st.lists(st.lists(st.integers(0, 30) | st.sampled_from(["a", None, 2.0]), max_size=60)),
    st.sampled_from([None, 2, 5]),
)
def test_groups_are_a_loops_whatever_the_buckets(files, partitions):
    pairs = [[(key, (n, k)) for k, key in enumerate(keys)] for n, keys in enumerate(files)]
    expected = {}
    for pair in (pair for own in pairs for pair in own):
        expected.setdefault(pair[0], []).append(pair)
    records = shoal.map(list, pairs).flat_map(iter)
    found = records.group_by(first, partitions=partitions).compute(scheduler="sync")
    assert (dict(found), len(found)) == (expected, len(expected))
    assert found == records.group_by(first, partitions=1).compute(scheduler="sync")


def test_chunks_may_differ_in_their_buckets(small_buckets):
    sizes = [3, 3, 900, 0, 40, 2000, 7]
    job = shoal.map(int, iter(sizes)).flat_map(range).group_by(lambda n: n % 101)
    every = [n for size in sizes for n in range(size)]
    found = job.compute(scheduler="threads")
    assert dict(found) == {key: [n for n in every if n % 101 == key] for key in range(101)}


@pytest.mark.parametrize("key", [[1], {"a": 1}, object()], ids=type)
def test_what_cannot_be_a_key_fails_its_record(key):
    job = shoal.map(int, [3]).flat_map(range).group_by(lambda n: key if n == 2 else n)
    with pytest.raises(shoal.ItemError, match=r"Record \(0, 2\).* cannot be a key"):
        job.compute(scheduler="sync")


def test_groups_can_be_filtered_expanded_and_grouped_again(scheduler):
    groups = shoal.map(int, range(30)).group_by(lambda n: n % 7).filter(first)
    job = groups.flat_map(operator.itemgetter(1)).group_by(lambda n: n // 10)
    found = job.map(lambda group: sorted(group[1]))
    expected = [[n for n in range(start, start + 10) if n % 7] for start in (0, 10, 20)]
    assert sorted(found.compute()) == expected
    assert found.compute() == dask.compute(found)[0]


def test_a_group_fails_on_its_own_and_is_named_by_its_key(scheduler):
    job = shoal.map(int, range(12)).group_by(lambda n: n % 4).map(lambda group: 6 // group[0])
    with pytest.raises(shoal.ItemError, match=r"\(0, \[0, 4, 8\]\)"):
        job.compute()
    assert sorted(job.drop_failures().compute()) == [2, 3, 6]


@pytest.mark.slow
def test_a_group_too_large_for_a_worker_is_named():
    def events(file):
        return ((n if n % 5 == 0 else "robot", os.urandom(100_000)) for n in range(100))

    job = shoal.map(int, range(50)).flat_map(events).group_by(first).map(len)
    with (
        shoal.connect("processes", workers=1, memory_limit="300MB"),
        pytest.raises(shoal.InputError, match="cannot hold the group 'robot'"),
    ):
        job.compute()


def test_with_one_more_file_only_the_groups_that_changed_run_again(scheduler, tmp_path, calls):
    def summary(group, rng):
        calls.note(group[0])
        return group[0], len(group[1]), rng.random()

    def job(files):
        return shoal.map(str.split, files).flat_map(iter).group_by(first).map(summary, seed=0)

    files = ["ant bee cat", "asp dog eel", "fox"]
    job(files).compute(checkpoint=tmp_path / "run")
    assert calls.take() == list("abcdef")
    resumed = job(["bat gnu", *files]).compute(checkpoint=tmp_path / "run")
    assert calls.take() == ["b", "g"]
    assert resumed == job(["bat gnu", *files]).compute()


def test_lost_buckets_are_made_again(tmp_path):
    def lose_the_store(group):
        if not (tmp_path / "lost").exists():
            (tmp_path / "lost").write_text(str(len(segments := [*tmp_path.rglob("*.segment")])))
            for path in segments:
                path.unlink()
        return group[0], len(group[1])

    records = shoal.map(int, [3000] * 6).flat_map(range).map(lambda n: (n % 50, bytes(500)))
    job = records.group_by(first, partitions=8).map(lose_the_store)
    with dask.config.set({"shoal.stream-buffer": "100kB"}):
        found = job.compute(scheduler="sync", store=tmp_path / "store")
    assert sorted(found) == [(key, 360) for key in range(50)]
    assert int((tmp_path / "lost").read_text())


def ratings(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": pd.array(rng.choice([1, 2, 3, 4, 5, None], rows), "Int32"),
            "genre": pd.Categorical(rng.choice(["b", "a", None], rows), ["b", "a", "c"], True),
            "when": pd.Timestamp(NOON, tz="Asia/Tokyo") + pd.to_timedelta(np.arange(rows), "s"),
            "stars": rng.random(rows).astype("float32"),
        }
    )


def centred(group):
    return group.assign(stars=group["stars"] - group["stars"].iloc[0])


@pytest.mark.parametrize("by", ["user", ["genre"], ["user", "genre"]])
@pytest.mark.parametrize("form", ["frame", "dask", "batches", "items", "then"])
def test_map_groups_is_pandas_groupby(small_buckets, by, form):
    table = ratings()
    data = {
        "frame": table,
        "dask": dd.from_pandas(table, 7),
        "batches": shoal.map_batches(lambda rows: rows, table, batch_size=32),
        "items": shoal.map(lambda n: table[n : n + 100], range(0, 400, 100)),
        "then": shoal.map(int, [0]).then(lambda _: table),
    }[form]
    groups = table.groupby(by, dropna=False, observed=True)
    expected = pd.concat(centred(group) for _, group in groups)
    job = shoal.map_groups(centred, data, by)
    found = job.compute(scheduler="threads")
    pd.testing.assert_frame_equal(found, dask.compute(job, scheduler="sync")[0])
    in_order = [x.sort_values("when", ignore_index=True) for x in (found, expected)]
    pd.testing.assert_frame_equal(*in_order, check_exact=True)


def test_a_group_keeps_labels_and_may_be_keyed_by_them(scheduler):
    table = ratings().set_index("user")
    found = shoal.map_groups(lambda group: group.tail(1), table, "user").compute()
    expected = table.groupby("user", dropna=False).tail(1)
    pd.testing.assert_frame_equal(found.sort_values("when"), expected)


def test_keys_meet_across_batches_of_different_types(scheduler):
    columns = [[1, 2], [1.0, np.nan], pd.array([2, None])]
    tables = shoal.map(lambda keys: pd.DataFrame({"key": keys}), columns)
    job = tables.group_by("key", partitions=5).map(lambda group: (group[0], len(group[1])))
    assert dict(job.compute()) == {1: 2, 2: 2, None: 2}


def test_a_function_may_change_its_group(scheduler):
    def zeroed(group):
        total = group["stars"].sum()
        group.loc[:, "stars"] = 0
        group["more"] = 1
        return total

    table = ratings()
    found = shoal.map_groups(zeroed, table, "user").compute()
    expected = [group.sum() for _, group in ratings().groupby("user", dropna=False)["stars"]]
    assert sorted(found) == sorted(expected)
    pd.testing.assert_frame_equal(table, ratings())


def test_a_tables_group_is_known_by_its_content_and_not_its_row_labels(scheduler, tmp_path, calls):
    def size(group):
        calls.note(group["user"].iloc[0])
        return [len(group)]

    table = ratings()
    shoal.map_groups(size, table, "user").compute(checkpoint=tmp_path / "run")
    assert len(calls.take()) == 6
    more = pd.concat([table[table["user"].eq(3).fillna(False)], table], ignore_index=True)
    found = shoal.map_groups(size, more, "user").compute(checkpoint=tmp_path / "run")
    assert calls.take() == ["3"]
    assert sorted(found) == sorted(more["user"].value_counts(dropna=False))


def test_a_missing_column_or_a_value_that_is_no_table_is_named():
    tables = shoal.map(lambda _: ratings(5), [0])
    with pytest.raises(shoal.InputError, match="no column 'name' to group by"):
        shoal.map_groups(len, tables, "name").compute(scheduler="sync")
    with pytest.raises(shoal.InputError, match="Only DataFrames"):
        shoal.map(int, [0]).group_by("name").compute(scheduler="sync")


COLUMNS = [
    *([1, 2], [1.0, 2.0], [2.5, 1.0], [1, 2**60 + 1], [None, None], [np.nan, np.nan], None),
    *([True, False], ["a", None], pd.Categorical(["b", "a"]), pd.array([1, None])),
    *(np.array([1, 2], "u1"), pd.to_datetime(["2020", "2021"])),
]


@given(st.lists(st.sampled_from(COLUMNS), min_size=2, max_size=4), st.integers(0, 4))
def test_groups_have_the_types_of_the_whole_table_however_it_is_cut(columns, cut):
    def attempt(call):
        try:
            return call()
        except (shoal.InputError, ValueError):
            return None

    def merged():
        grouping = shuffle.Shuffle("key")
        chunks = [grouping.scatter([], x, 8)[0] for x in (tables[:cut], tables[cut:]) if x]
        slices = (x for own in zip(*chunks, strict=True) for x in grouping.merge(list(own)))
        return [group for groups in slices for _, group in groups[:]]

    tables = [
        pd.DataFrame({"key": [0, n + 1]} | ({} if values is None else {"x": values}))
        for n, values in enumerate(columns)
    ]
    whole, groups = attempt(lambda: exact.concat(tables)), attempt(merged)
    assert len(groups or ()) == (0 if whole is None else len(tables) + 1)
    for group in groups or ():
        expected = whole[whole["key"] == group["key"][0]].reset_index(drop=True)
        pd.testing.assert_frame_equal(group, expected, check_exact=True)


def test_groups_do_not_share_the_objects_in_their_cells():
    def tagged(group):
        group["tags"][0].append("seen")
        return len(group["tags"][0])

    tables = shoal.map(lambda n: pd.DataFrame({"key": range(n), "tags": [[]] * n}), [6])
    assert shoal.map_groups(tagged, tables, "key").compute(scheduler="sync") == [1] * 6


def test_nan_and_null_are_one_key_in_a_column_that_has_both():
    keys = pd.arrays.ArrowExtensionArray(pa.array([np.nan, None, -0.0, 0.0, np.nan]))
    groups = shoal.map(pd.DataFrame, [{"key": keys}]).group_by("key").compute(scheduler="sync")
    assert {key: len(group) for key, group in groups} == {None: 3, 0: 2}


def test_a_groups_seed_follows_its_key_past_a_filter():
    def draw(group, rng):
        return group[0], rng.random()

    def draws(letters):
        groups = shoal.map(str, letters).group_by(str)
        jobs = (
            groups.filter(first).drop_failures().map(draw, seed=0),
            shoal.map(draw, groups, seed=0),
        )
        return {dict(found)["a"] for found in shoal.compute(*jobs, scheduler="sync")}

    assert len(draws("a") | draws("abcdefgh")) == 1


def test_a_filter_keeps_or_drops_a_whole_groups_result():
    table = pd.DataFrame({"key": list("abab"), "x": [1, 2, 3, 4]})
    totals = shoal.map_groups(lambda group: group["x"].sum(), table, "key")
    assert totals.filter(lambda total: total > 4).compute(scheduler="sync") == [6]


@pytest.mark.parametrize("kept", ["frame", "array", "base", "view", "nothing"])
def test_a_frame_that_a_later_call_changes_is_taken_as_it_was_returned(kept):
    def latest(n, frame, array, wide):
        frame.iloc[0, 0] = array[0, 0] = wide[0] = n
        if kept == "view":
            return pd.DataFrame(array[:1], copy=False)
        data = {"array": array, "base": wide[:1], "nothing": [n]}.get(kept)
        return frame if kept == "frame" else pd.DataFrame(data, copy=False)

    def buffers():
        return {"frame": pd.DataFrame([0]), "array": np.zeros((1, 1)), "wide": np.zeros(3)}

    found = shoal.map(latest, range(50), setup=buffers).compute(scheduler="sync")
    assert [frame.iloc[0, 0] for frame in found] == list(range(50))
