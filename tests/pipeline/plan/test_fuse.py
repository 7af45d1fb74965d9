"""Where a plan is cut, and that the cuts change no answer and no error."""

import operator

import dask
import numpy as np
import pandas as pd
import pytest

import shoal
from tests.support import assert_identical

SYNC = {"scheduler": "sync"}


def noted(x, calls):
    calls.note(x)
    return x


def draw(x, rng):
    return x, rng.integers(1 << 60)


def invert(x):
    return 1 / x


def stages(job, **options):
    return [stage.name for stage in job.plan(**options).stages]


def test_a_plan_is_cut_only_where_it_must_be(tmp_path):
    first = shoal.map(abs, [1, 2])
    assert stages(first.map(str, seed=1, shared={}, setup=dict)) == ["abs"]
    assert stages(first.map(str, name="text")) == ["abs + text"]
    assert stages(shoal.map(str, first)) == ["abs + str"]
    for job in (
        first.saved().map(str),
        first.map(str, cost=[1, 2]),
        first.map(str, releases_gil=True),
    ):
        assert stages(job) == ["abs", "str"]
    assert stages(shoal.map(str, first), checkpoint=tmp_path) == ["abs", "str"]
    assert stages(shoal.map(max, first, first.map(str))) == ["abs", "str", "max"]


def test_each_step_has_its_own_keywords(scheduler):
    def step(earlier, tag, more):
        return earlier + tag + more

    job = shoal.map(step, ["0"], shared={"tag": "a"}, setup=lambda: {"more": "b"})
    job = job.map(step, shared={"tag": job.reduce(max)}, setup=lambda: {"more": "c"})
    assert job.map(step, shared={"tag": "d", "more": "e"}).compute() == ["0ab0abcde"]


@pytest.mark.parametrize("key", [None, str])
def test_a_step_draws_as_a_map_of_the_same_items_does(key):
    first, expected = shoal.map(abs, [-3, 1, 3]), shoal.map(draw, [3, 1, 3], seed=2, key=key)
    expected = expected.compute(**SYNC)
    assert (expected[0] == expected[2]) == bool(key)
    for earlier in (first, first.saved()):
        job = earlier.map(draw, seed=2, key=key)
        assert job.compute(**SYNC) == dask.compute(job, **SYNC)[0] == expected


def test_a_steps_cost_is_asked_of_its_own_items():
    priced = []
    job = shoal.map(abs, [-1, -2]).map(str, cost=lambda x: priced.append(x) or x)
    assert job.compute(**SYNC) == ["1", "2"] and sorted(priced) == [1, 2]


@pytest.mark.parametrize("items", [[1, 2, 3], [1]])
def test_too_few_or_too_many_costs_for_a_step_are_refused(items):
    with pytest.raises(shoal.InputError, match="cost has 2 values"):
        shoal.map(abs, items).map(str, cost=[1, 2]).compute(**SYNC)


def test_a_step_with_several_readers_runs_once_from_a_generator(scheduler, calls):
    drawn = shoal.map(noted, iter([1, 3]), shared={"calls": calls})
    shares = drawn.map(lambda x, total: x / total, shared={"total": drawn.reduce(operator.add)})
    others = {"graph": dask.delayed(abs)(-1), "job": drawn}
    assert shoal.compute(shares, drawn, others) == (
        [0.25, 0.75],
        [1, 3],
        {"graph": 1, "job": [1, 3]},
    )
    assert calls.take() == ["1", "3"]


def test_a_reader_that_changes_its_item_changes_no_others(scheduler):
    lists = shoal.map(lambda n: [n], range(2))
    popped = [lists.map(list.pop), shoal.map(list.pop, lists), lists.then(lambda x: x[0].pop())]
    expected = ([0, 1], [0, 1], 0, [[0], [1]])
    assert shoal.compute(*popped, lists) == expected
    assert dask.compute(popped[0].then(lambda *x: x, *popped[1:], lists)) == (expected,)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_failure_names_the_map_and_the_item_that_failed(scheduler, is_cut):
    first = shoal.map(int, ["1", "0"])
    job = shoal.map(invert, first.saved() if is_cut else first)
    with pytest.raises(shoal.ItemError, match=r"Item 1 of 'invert' \(0\)") as caught:
        job.compute()
    with pytest.raises(ZeroDivisionError):
        caught.value.failures[0].replay()
    with pytest.raises(shoal.ItemError, match=r"Item 1 of 'invert' \(0\)"):
        dask.compute(job)


def test_a_collected_failure_passes_through_later_stages():
    parsed = shoal.map(int, ["1", "x", "0"]).saved()
    job = shoal.map(operator.add, parsed.map(invert).saved(), parsed)
    two, unparsed, infinite = job.compute(errors="collect", **SYNC)
    assert (two, unparsed.item, infinite.item) == (2, "x", 0)


def test_fused_and_cut_plans_share_no_key_for_different_tasks():
    """A cluster that has a key from one graph does not run another graph's task for it."""
    first = shoal.map(lambda x: x + 1, [1])
    for reader in (first.map(lambda x: 2 * x), first.reduce(operator.add)):
        cut = reader.then(max, first)
        assert not reader.__dask_graph__().keys() & cut.__dask_graph__().keys()


def test_a_client_computes_jobs_that_share_steps(cluster):
    first = shoal.map(abs, iter([-1, -2]))
    second = first.map(operator.neg)
    futures = cluster.compute([first, second, shoal.map(operator.sub, first, second)])
    assert cluster.gather(futures) == [[1, 2], [-1, -2], [2, 4]]


@pytest.mark.parametrize("is_cut", [False, True])
def test_batches_become_blocks_after_steps(is_cut):
    def steps(data):
        first = shoal.map_batches(abs, data, batch_size=2)
        shared = {"top": first.then(lambda x: np.asarray(x).max()) if is_cut else 5}
        return first.map(lambda rows, top: rows / top, shared=shared)

    frame = pd.DataFrame({"x": np.arange(-5, 0)})
    with dask.config.set(**SYNC):
        array = steps(frame.to_numpy()).to_dask_array()
        assert array.chunks == ((2, 2, 1), (1,))
        assert_identical(array.compute(), (frame / -5).to_numpy())
        assert_identical(steps(frame).to_dask_dataframe().compute(), frame / -5)
