"""A job as a Dask collection."""

import os

import dask
import pytest
from dask.utils import key_split

import shoal
from shoal.cluster.schedulers import default_workers
from tests.support import wait_until


def squares():
    return shoal.map(lambda x, power: x**power, range(200), shared={"power": 2}, name="als v2-0")


EXPECTED = [x * x for x in range(200)]


def test_works_with_dasks_own_functions(scheduler):
    job = squares()
    assert dask.is_dask_collection(job)
    assert dask.compute(job, dask.delayed(len)("ab")) == (EXPECTED, 2)
    assert dask.delayed(sum)(job).compute() == sum(EXPECTED)
    assert job.to_delayed().compute() == EXPECTED
    assert job.persist().compute() == EXPECTED
    assert dask.optimize(job)[0].compute() == EXPECTED


@pytest.mark.parametrize("name", [None, "sync", "threads", "processes"])
def test_works_on_dasks_own_schedulers(name):
    job = squares()
    assert dask.compute(dask.delayed(len)("ab"), job, scheduler=name) == (2, EXPECTED)
    assert dask.compute(job, dask.delayed(len)("ab"), scheduler=name) == (EXPECTED, 2)


def test_a_client_computes_it(cluster):
    assert cluster.compute(squares()).result() == EXPECTED
    assert cluster.compute(shoal.map(abs, iter([-1])).then(sum)).result() == 1


def test_runs_in_children_by_default_and_not_on_threads():
    job = shoal.map(lambda _: os.getpid(), range(4))
    assert os.getpid() not in dask.compute(job)[0]
    assert set(dask.compute(job, scheduler="threads")[0]) == {os.getpid()}


def test_an_error_names_its_item(scheduler):
    with pytest.raises(shoal.ItemError, match=r"Item 2 of 'int' \('x'\)") as caught:
        dask.compute(shoal.map(int, "12x4"))
    assert isinstance(caught.value.__cause__, ValueError)


def test_the_graph_grows_with_chunks_and_not_with_items():
    small, large = (len(shoal.map(abs, range(n)).__dask_graph__()) for n in (10**4, 10**9))
    assert small == large


def test_tasks_have_readable_names():
    names = {key_split(key) for key in squares().__dask_graph__()}
    assert names == {"als_v2_0", "als_v2_0_inputs", "als_v2_0_result"}


def test_visualizes():
    from dask.dot import to_graphviz

    assert "als_v2_0" in to_graphviz(squares().__dask_graph__()).source


def test_runs_on_a_scheduler_function_of_the_users():
    graphs = []

    def get(graph, keys):
        graphs.append(graph)
        return dask.get(graph, keys, callbacks=[])

    with dask.config.set(scheduler=get):
        assert squares().compute() == EXPECTED
    assert graphs


def meet(number, calls):
    calls.note(number)
    return wait_until(lambda: len(calls.all()) == 2, seconds=20)


def meeting(calls):
    """A job whose `then` returns two items, each of which waits for the other to start."""
    return shoal.map(abs, [0, 1]).then(lambda x: shoal.map(meet, x, shared={"calls": calls}))


@pytest.mark.parametrize("scheduler", ["threads", "processes", "cluster"], indirect=True)
def test_what_then_returns_runs_in_parallel(scheduler, calls):
    assert dask.compute(meeting(calls)) == ([True, True],)


@pytest.mark.skipif(default_workers() < 2, reason="needs two cores")
@pytest.mark.parametrize("name", [None, "threads"])
def test_what_then_returns_runs_in_parallel_with_no_connection(name, calls):
    assert dask.compute(meeting(calls), scheduler=name) == ([True, True],)


@pytest.mark.parametrize("target", ["sync", "threads", "processes"])
def test_one_worker_runs_what_several_thens_return(target):
    def count_down(values):
        return shoal.map(lambda x: x - 1, values).then(count_down) if values[0] else values

    with shoal.connect(target, workers=1, quiet=True):
        jobs = [shoal.map(abs, [2, n]).then(count_down) for n in (3, 4)]
        assert dask.compute(*jobs) == ([0, 1], [0, 2])
