"""`filter`, `flat_map` and `drop_failures`."""

import itertools
import operator
import os
import threading
import time

import dask
import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.pipeline import Incidental
from shoal.pipeline.driver.stores import RunStores

broken = Incidental(words={"x"})


def lines(path):
    with open(path) as file:
        yield from file.read().split()


def parse(word, calls=None):
    if calls:
        calls.note(word)
    if word in broken.words:
        raise ValueError(f"cannot parse {word}")
    return word.upper()


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(broken, "words", {"x"})
    texts = {"0.txt": "a b", "1.txt": "", "2.txt": "c d e f g x h", "3.txt": "i"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return [str(tmp_path / name) for name in texts]


def words(paths):
    return shoal.map(lambda path: list(lines(path)), paths).flat_map(iter)


def test_records_keep_their_order(scheduler):
    job = shoal.map(int, range(60)).filter(lambda n: n % 3).flat_map(range).filter(bool)
    job = job.flat_map(lambda n: [n] * (n % 3)).map(str)
    expected = [str(k) for n in range(60) if n % 3 for k in range(1, n) for _ in range(k % 3)]
    assert job.compute() == dask.compute(job)[0] == expected
    assert list(job.submit()) == expected


def test_nothing_left_is_an_empty_list(scheduler):
    for job in (
        shoal.map(int, range(5)).filter(lambda _: False),
        shoal.map(int, []).flat_map(range),
    ):
        assert job.compute() == job.group_by(str).compute() == dask.compute(job)[0] == []
        assert job.reduce(operator.add, 4).compute() == 4
        with pytest.raises(shoal.InputError, match="no items to reduce"):
            job.reduce(operator.add).compute()


def test_records_are_items_and_shared_inputs_of_other_jobs(scheduler):
    records = shoal.map(int, [2, 0, 3]).flat_map(range)
    assert shoal.map(operator.add, records, range(5)).compute() == [0, 2, 2, 4, 6]
    assert shoal.map(lambda n, of: of[n], [1, 4], shared={"of": records}).compute() == [1, 2]
    assert shoal.map_batches(sum, records, batch_size=2).compute() == [1, 1, 2]
    assert shoal.compute(records, records.then(len), records.reduce(max))[1:] == (5, 2)


def test_a_generator_that_reuses_its_record_gives_each_as_it_was(scheduler):
    def grow(n):
        record = []
        for number in range(n):
            record.append(number)
            yield record

    job = shoal.map(int, [3]).flat_map(grow)
    changed = job.map(lambda record: record.pop())
    assert shoal.compute(job, changed) == ([[0], [0, 1], [0, 1, 2]], [0, 1, 2])


def test_an_endless_stream_of_items_gives_records_as_they_come(scheduler):
    with shoal.map(int, itertools.count()).flat_map(lambda n: [n, -n]).filter(bool).submit() as run:
        assert list(itertools.islice(run, 4)) == [1, -1, 2, -2]


@pytest.mark.parametrize("result", ["text", {"a": 1}, 5, pd.DataFrame({"a": [1]})], ids=type)
def test_flat_map_refuses_what_is_not_records(result):
    with pytest.raises(shoal.ItemError, match="must give a list"):
        shoal.map(int, [0]).flat_map(lambda _: result).compute(scheduler="sync")


def test_filter_takes_a_mask_of_a_batchs_rows(scheduler):
    table = pd.DataFrame({"x": pd.array([1, None, 3, 4] * 5)}, index=list("abcd") * 5)
    batches = shoal.map_batches(lambda rows: rows, table, batch_size=3)
    pd.testing.assert_frame_equal(batches.filter(lambda b: b.x > 1).compute(), table[table.x > 1])
    with pytest.raises(shoal.ItemError, match="True or False for each of its 3 rows"):
        batches.filter(lambda rows: [True]).compute()


def test_filter_takes_the_rows_of_arrays_and_datasets_too():
    import xarray as xr

    cube = xr.Dataset(
        {"x": (("t", "y"), np.arange(12).reshape(6, 2))}, {"t": range(6), "y": [0, 1]}
    )
    batches = shoal.map_batches(lambda rows: rows, cube, dim="t", batch_size=2)
    found = batches.filter(lambda rows: rows["t"] > 2).compute(scheduler="sync")
    xr.testing.assert_identical(found, cube.isel(t=[3, 4, 5]))
    arrays = batches.map(lambda rows: rows["x"].values).filter(lambda rows: rows[:, 0] > 7)
    assert arrays.compute(scheduler="sync").tolist() == [[8, 9], [10, 11]]
    pairs = arrays.map(lambda rows: (rows[:, 0], rows[:, 1])).filter(lambda pair: pair[0] > 8)
    assert [x.tolist() for x in pairs.compute(scheduler="sync")] == [[10], [11]]


def test_a_filter_does_not_move_seeds():
    def draw(_, rng):
        return rng.random()

    items = shoal.map(int, range(9))
    for job in (items, items.flat_map(range)):
        values, draws = shoal.compute(job, job.map(draw, seed=1), scheduler="sync")
        kept = job.filter(lambda n: n % 2).map(draw, seed=1).compute(scheduler="sync")
        assert kept == [x for n, x in zip(values, draws, strict=True) if n % 2]
        assert len(set(draws)) == len(draws)


def test_a_failure_names_its_record_and_its_file(scheduler, paths):
    job = words(paths).map(parse)
    for compute in (job.compute, lambda: dask.compute(job)):
        with pytest.raises(shoal.ItemError, match=r"Record \(2, 5\) of .*'x'.*from .*2\.txt"):
            compute()
    *before, failure, h, i = job.compute(errors="collect")
    assert [*before, h, i] == list("ABCDEFGHI")
    assert (failure.item, failure.position, failure.source) == ("x", (2, 5), paths[2])
    with pytest.raises(ValueError, match="cannot parse x"):
        failure.replay()


def test_failures_pass_through_later_steps_until_they_are_dropped(scheduler, paths):
    job = (
        words([*paths, "missing.txt"]).map(parse).saved().flat_map(lambda x: [x, x]).map(str.lower)
    )
    found = job.compute(errors="collect")
    kept = [x for x in "abcdefghi" for _ in range(2)]
    assert [x for x in found if not isinstance(x, shoal.Failure)] == kept
    assert (found[14].item, found[-1].item) == ("x", "missing.txt")
    run = job.drop_failures().submit()
    assert run.result() == dask.compute(job.drop_failures())[0] == kept
    assert sorted(failure.item for failure in run.failures) == ["missing.txt", "x"]


@pytest.mark.parametrize("verb", ["group_by", "reduce"])
def test_a_failure_is_never_silently_left_out_of_a_total(scheduler, paths, verb):
    def ending(job):
        return (
            job.reduce(max) if verb == "reduce" else job.group_by(len).map(operator.itemgetter(0))
        )

    parsed = words(paths).map(parse)
    for job in (parsed, parsed.saved().flat_map(list), shoal.map(parse, ["I", "x"])):
        with pytest.raises(shoal.ItemError, match="drop_failures"):
            ending(job).compute(errors="collect")
        assert ending(job.drop_failures()).compute() in ("I", [1])


def test_only_earlier_failures_are_dropped_and_limits_still_hold(paths):
    dropping = words(paths).map(parse).drop_failures()
    with pytest.raises(shoal.ItemError, match="invalid literal"):
        dropping.map(int).compute(scheduler="sync")
    for options in ({"errors": "raise"}, {"max_failures": 0}):
        with pytest.raises(shoal.ItemError, match="cannot parse x"):
            dropping.compute(scheduler="sync", **options)


def test_only_the_failed_record_is_tried_again(scheduler, paths, calls):
    job = words(paths).map(parse, shared={"calls": calls})
    with dask.config.set({"shoal.retry-delay": 0}):
        assert job.compute(errors="collect", retries=2)[7].attempts == 3
    assert calls.take() == [*"abcdefghi", *"xxx"]


def test_a_record_that_crashes_or_hangs_fails_alone(isolating):
    def work(n):
        if n == 21:
            os.abort()
        time.sleep(60 * (n == 22))
        return n

    found = shoal.map(int, [40]).flat_map(range).map(work).compute(errors="collect", timeout=1)
    hung, crashed = found.pop(22), found.pop(21)
    assert found == [n for n in range(40) if n not in (21, 22)]
    assert (crashed.item, hung.item, type(hung.error)) == (21, 22, TimeoutError)
    assert "SIGABRT" in str(crashed.error)


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_resumed_run_tries_only_the_record_that_failed(paths, calls, verb):
    def parsed(word):
        return [parse(word, calls)]

    job = getattr(words(paths), verb)(parsed).drop_failures().then(lambda x: "".join(np.ravel(x)))
    for expected, called in (("ABCDEFGHI", "abcdefghix"), ("ABCDEFGHI", "x")):
        assert job.compute(scheduler="sync", checkpoint="run") == expected
        assert calls.take() == list(called)
    broken.words = set()
    for called in ("x", ""):
        assert job.compute(scheduler="sync", checkpoint="run") == "ABCDEFGXHI"
        assert calls.take() == list(called)


def test_only_a_new_or_changed_files_records_run_again(scheduler, paths, calls):
    def run(paths):
        job = words(paths).map(parse, shared={"calls": calls})
        return "".join(job.compute(checkpoint="run")), "".join(calls.take())

    assert run([paths[0], paths[1]]) == ("AB", "ab")
    assert run([paths[3], paths[0], paths[1]]) == ("IAB", "i")
    with open(paths[1], "w") as file:
        file.write("k l")
    assert run([paths[3], paths[0], paths[1]]) == ("IABKL", "kl")
    saved = [result.value for result in shoal.read_checkpoint("run") if result.stage == "parse"]
    assert sorted(saved) == [["A", "B"], ["I"], ["K", "L"]]


def test_a_resumed_records_seed_is_a_fresh_ones(tmp_path):
    def job(items):
        return shoal.map(int, items).flat_map(range).map(lambda _, rng: rng.random(), seed=0)

    job([3, 4]).compute(scheduler="sync", checkpoint=tmp_path)
    resumed = job([4, 3]).compute(scheduler="sync", checkpoint=tmp_path)
    assert resumed == job([4, 3]).compute(scheduler="sync")


def test_a_map_that_became_a_filter_is_stale(tmp_path):
    shoal.map(int, [0, 2]).map(bool).compute(scheduler="sync", checkpoint=tmp_path)
    with pytest.raises(shoal.CheckpointError, match="kind of step"):
        shoal.map(int, [0, 2]).filter(bool).compute(scheduler="sync", checkpoint=tmp_path)


def test_stored_records_last_until_the_driver_has_read_them(monkeypatch, calls):
    real = RunStores.load

    def slowly(self, receipt):
        time.sleep(0.03)  # Time for a segment that nothing holds to be removed.
        return real(self, receipt)

    def halves(n):
        calls.note(n)
        return [bytes(100_000)] * 2

    monkeypatch.setattr(RunStores, "load", slowly)
    assert len(shoal.map(int, range(4)).flat_map(halves).compute(scheduler="processes")) == 8
    assert calls.take() == list("0123")


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_result_that_cannot_be_pickled_fails_only_its_record(tmp_path, verb):
    records = shoal.map(int, [100]).flat_map(range)
    job = getattr(records, verb)(lambda n: [threading.Lock() if n == 90 else n]).drop_failures()
    run = job.submit(checkpoint=tmp_path, scheduler="sync")
    assert np.ravel(run.result()).tolist() == [n for n in range(100) if n != 90]
    assert [failure.item for failure in run.failures] == [90]


def test_a_failure_has_its_record_as_it_was_given_unless_that_is_large(scheduler):
    def spoil(record):
        record["tries"] += 1
        raise ValueError

    records = shoal.map(int, [0, 10**6]).flat_map(lambda n: [{"tries": 0, "data": bytes(n)}])
    small, large = records.map(spoil).compute(errors="collect")
    assert small.item == {"tries": 0, "data": b""}
    assert isinstance(large.item, str) and len(large.item) < 1000


def test_a_failed_item_has_its_own_position_among_records():
    job = shoal.map(lambda n: 6 // n, [6, -6, 0]).flat_map(range).map(str)
    with job.submit(errors="collect", scheduler="sync") as run:
        assert sorted(position for position, _ in run.as_completed()) == [(0, 0), (2,)]


def test_batches_of_a_dask_collection_are_cut_again_where_they_are(scheduler):
    import xarray as xr

    cube = xr.Dataset({"x": (("y", "t"), np.arange(14).reshape(2, 7))})
    halved = shoal.map_batches(lambda rows: rows / 2, cube.chunk(t=4), dim="t")
    assert shoal.map_batches(lambda x: x.sizes["t"], halved, batch_size=3).compute() == [3, 1, 3]
    doubled = shoal.map_batches(lambda rows: rows * 2.0, halved, batch_size=3)
    for found in (doubled.compute(), dask.compute(doubled)[0]):
        xr.testing.assert_identical(found, cube * 1.0)
