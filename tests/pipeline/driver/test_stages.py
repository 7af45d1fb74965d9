"""Several stages in one run: overlap, back-pressure, zips, failures and reductions."""

import itertools
import operator
import os
import tracemalloc
from collections import Counter
from contextlib import suppress

import dask.config
import numpy as np
import pytest

import shoal
from shoal.pipeline.plan.stored_units import Column, StoredPiece, StoredUnits
from shoal.pipeline.store.values import load

SLOW_CLUSTER = pytest.param("cluster", marks=pytest.mark.slow)
TIGHT = {"shoal.stream-buffer": "200kB"}
WITH_AND_WITHOUT_CHECKPOINT = (
    ("scheduler", "saves"),
    [("threads", False), ("threads", True), ("processes", False)],
)


def padded(number):
    return number, bytes(50_000)


def first_of(pair):
    return pair[0]


def same(value):
    return value


def result_of(job, **options):
    """A deadlock fails the test, and does not hang it."""
    with job.submit(**options) as run:
        return run.result(60)


def test_later_stages_go_first(calls):
    def step(name):
        return lambda item: calls.note(name) and item

    job = shoal.map(step("a"), range(600)).saved().map(step("b")).saved().map(step("c"))
    assert job.compute(scheduler="sync") == list(range(600))
    assert calls.all()[: calls.all().index("c")].count("a") < 100


@pytest.mark.parametrize(
    ("scheduler", "saves"),
    [
        ("threads", False),
        ("processes", True),
        pytest.param("cluster", False, marks=pytest.mark.slow),
    ],
    indirect=["scheduler"],
)
def test_an_endless_generator_flows_in_bounded_memory_and_disk(scheduler, saves, tmp_path):
    def cut(job):
        return job.unsaved() if saves else job.saved()

    def on_disk():
        total = 0
        for path in tmp_path.rglob("*.segment"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    arrays = shoal.map(lambda n: np.full(25_000, n), itertools.count())
    job = shoal.map(lambda x: -int(x[-1]), cut(shoal.map(np.negative, cut(arrays))))
    options = {"store": tmp_path / "store", "checkpoint": tmp_path / "saved" if saves else None}
    most_on_disk = 0
    with dask.config.set({"shoal.stream-buffer": "2MB"}), job.submit(**options) as run:
        try:
            for number, value in zip(range(600), run, strict=False):  # 240 MB pass.
                assert value == number
                if number % 20 == 0:
                    most_on_disk = max(most_on_disk, on_disk())
                    tracemalloc.start()  # From the first result, when all has been imported.
            _, most_in_memory = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    # Segments are removed on a thread, which lags on a busy machine.
    assert 0 < most_on_disk < 120e6 and most_in_memory < 40e6


@pytest.mark.parametrize("scheduler", ["threads", "processes", SLOW_CLUSTER], indirect=True)
def test_setup_runs_once_a_process_though_stages_alternate(scheduler, calls):
    def stage(name, items):
        def setup():
            return {"state": calls.note(f"{name} {os.getpid()}")}

        return shoal.map(lambda item, state: item, items, setup=setup).saved()

    job = stage("c", stage("b", stage("a", list(map(padded, range(40)))))).map(first_of)
    with dask.config.set(TIGHT):
        assert result_of(job) == list(range(40))
    counts = Counter(calls.all())
    assert set(counts.values()) == {1} and {label[0] for label in counts} == set("abc")


def zips():
    def add(left, right):
        return left[0] + right[0]

    def source(count, **options):
        return shoal.map(padded, range(count), **options)

    rising, root = list(range(30)), source(30)
    doubled = [2 * n for n in rising]
    total = root.map(first_of).reduce(operator.add)
    return {
        "unequal": (shoal.map(add, source(60), source(30)), doubled),
        "a short list": (shoal.map(add, source(60), [(n,) for n in rising]), doubled),
        "empty": (shoal.map(add, source(30), source(0)), []),
        "a generator": (shoal.map(add, source(30), shoal.map(padded, iter(range(40)))), doubled),
        "opposite costs": (
            shoal.map(add, source(30, cost=rising), source(30, cost=rising[::-1]), cost=rising),
            doubled,
        ),
        "diamond": (shoal.map(add, root, shoal.map(same, root, cost=rising).saved()), doubled),
        "itself": (shoal.map(add, root, root), doubled),
        "items and total": (
            shoal.map(lambda x, total: x[0] + total, root, shared={"total": total}),
            [n + 435 for n in rising],
        ),
        "items and whole": (
            shoal.map(add, root, root.then(lambda pairs: pairs[::-1])),
            [29] * 30,
        ),
    }


@pytest.mark.parametrize("name", zips())
@pytest.mark.parametrize(
    ("scheduler", "saves"),
    [
        ("sync", False),
        ("processes", False),
        ("threads", True),
    ],
    indirect=["scheduler"],
)
def test_zipped_jobs_never_deadlock(scheduler, saves, name, tmp_path):
    for _ in range(1 + saves):
        job, expected = zips()[name]
        with dask.config.set(TIGHT), job.submit(checkpoint=tmp_path if saves else None) as run:
            assert run.result(60) == expected


def test_results_past_the_end_of_a_shorter_job_do_not_hold_the_longer_back():
    longer, shorter = Column(None), Column(None)
    zipped = StoredUnits([longer, shorter], load)
    longer.receive(StoredPiece(range(9), list(range(9)), range(9), 9000), None, range(9))
    assert not list(zipped.arrivals()) and longer.waiting_bytes > 9000
    shorter.length = 0
    assert not list(zipped.arrivals()) and longer.waiting_bytes == 0


@pytest.mark.parametrize(*WITH_AND_WITHOUT_CHECKPOINT, indirect=["scheduler"])
def test_failures_pass_by_later_stages(scheduler, saves, calls, tmp_path):
    first = shoal.map(lambda n: padded(6 // (n - 2) and n), range(6))
    second = shoal.map(lambda x: calls.note(x[0]) and padded(6 // (x[0] - 4) and x[0]), first)
    job = shoal.map(lambda x, y: x[0] + y[0], second, first)
    with job.submit(errors="collect", checkpoint=tmp_path / "saved" if saves else None) as run:
        results = run.result(60)
    assert results == [0, 2, run.failures[0], 6, run.failures[1], 10]
    assert [failure.item for failure in run.failures] == [2, padded(4)]
    assert calls.take() == list("01345")
    with pytest.raises(shoal.ItemError, match="no place for failures, and there were 2"):
        job.reduce(operator.add).compute(errors="collect")


@pytest.mark.parametrize(*WITH_AND_WITHOUT_CHECKPOINT, indirect=["scheduler"])
def test_a_generators_error_arrives_after_its_items(scheduler, saves, tmp_path):
    def job():
        def items():
            yield from range(20)
            raise OSError("the tape has snapped")

        return shoal.map(padded, items()).saved().map(same).saved().map(first_of)

    seen, options = [], {"checkpoint": tmp_path if saves else None}
    with pytest.raises(OSError, match="snapped"):
        seen.extend(job().submit(**options))
    assert seen == list(range(20))
    with pytest.raises(OSError, match="snapped"):
        job().reduce(operator.add).compute(**options)


@pytest.mark.parametrize("isolating", ["processes", SLOW_CLUSTER], indirect=True)
def test_a_reduction_folds_on_workers_and_gives_the_same_bits(isolating, calls, tmp_path):
    def add(left, right):
        calls.note(os.getpid())
        left += right
        return left

    noise = shoal.map(lambda n: np.random.default_rng(n).normal(0, 10.0**n, 5000), [0, 5, 9] * 100)
    expected = noise.reduce(operator.add).compute(scheduler="sync").tobytes()
    for job, options in [
        (noise, {}),
        (noise.saved(), {}),
        (noise, {"checkpoint": tmp_path / "saved"}),
        (noise, {"checkpoint": tmp_path / "saved"}),
    ]:
        assert job.reduce(add).compute(**options).tobytes() == expected
        folds = calls.take()
        assert len(folds) == 299 and folds.count(str(os.getpid())) < 150


def test_a_reduction_in_place_leaves_another_readers_values_alone():
    ones = shoal.map(np.ones, [3] * 20)
    total = ones.reduce(operator.iadd)
    job = shoal.map(lambda x, total: (x / total).tolist(), ones, shared={"total": total})
    assert job.compute(scheduler="threads") == [[0.05] * 3] * 20
