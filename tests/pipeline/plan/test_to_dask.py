"""A job as a Dask collection."""

import os

import dask
import pytest
from dask.utils import key_split

import shoal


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
