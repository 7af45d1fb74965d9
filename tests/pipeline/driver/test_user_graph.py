"""Users' own Dask graphs."""

import ctypes
import os
import time

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import shoal
from tests.support import run_script, start_script, wait_until


@pytest.mark.filterwarnings("ignore:Computing mixed collections")
def test_takes_any_collection_in_any_form(scheduler):
    total = dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(5)])
    run = shoal.submit(total)
    assert run.result() == 10
    assert (run.progress.done, run.progress.total, run.progress.unit) == (6, 6, "task")
    frame = dd.from_pandas(pd.DataFrame({"a": range(10)}), npartitions=3)
    array, bag = da.arange(10, chunks=3), dask.bag.from_sequence(range(4), npartitions=2)
    results = shoal.submit(array.sum(), frame.a.max(), bag.map(str), shoal.map(abs, [-1])).result()
    assert results == (45, 9, list("0123"), [1])
    assert shoal.submit({"x": [total, 1], "y": dask.delayed(3)}).result() == {"x": [10, 1], "y": 3}
    assert shoal.submit(dask.delayed(sum)(shoal.map(abs, [-1, -2]))).result() == 3


def test_takes_shuffled_and_persisted_collections(cluster):
    frame = pd.DataFrame({"a": np.arange(40) % 7})
    with shoal.connect(cluster):
        assert len(shoal.submit(dd.from_pandas(frame, npartitions=4).shuffle("a")).result()) == 40
        assert shoal.submit((cluster.persist(da.ones(9, chunks=3)) + 1).sum()).result() == 18
        assert shoal.submit(dask.delayed(len)(cluster.scatter("abc"))).result() == 3


def test_keeps_annotations(cluster):
    for address in cluster.nthreads():
        with dask.annotate(workers=[address]):
            task = dask.delayed(os.getppid)()
        assert shoal.submit(task, scheduler=cluster).result() == cluster.run(os.getpid)[address]


def test_a_failed_task_is_named_retried_and_passed_by(scheduler, calls):
    flaky = dask.delayed(lambda: 1 / (calls.note("try") // 3))()
    assert shoal.submit(flaky, retries=2).result() == 1
    bad = dask.delayed(int)("x")
    with pytest.raises(shoal.ItemError, match="The task 'int'") as caught:
        shoal.submit(bad + 1).result()
    assert isinstance(caught.value.__cause__, ValueError)
    failure, good = shoal.submit(bad + 1, dask.delayed(int)("2"), errors="collect").result()
    assert good == 2 and failure.item == bad.key
    with pytest.raises(ValueError):
        failure.replay()
    with pytest.raises(shoal.ItemError, match="no place"):
        shoal.submit(da.from_delayed(bad, (), int) + 1, errors="collect").result()


@pytest.mark.slow
def test_a_crash_or_a_hang_fails_its_task_alone(isolating):
    tasks = dask.delayed(ctypes.string_at)(0), dask.delayed(time.sleep)(1000), dask.delayed(abs)(-1)
    crashed, hung, good = shoal.submit(*tasks, errors="collect", timeout=2).result()
    assert "SIGSEGV" in str(crashed.error) and type(hung.error) is TimeoutError and good == 1


@pytest.mark.slow
def test_slow_tasks_and_results_are_saved_and_known_by_structure(scheduler, tmp_path, calls):
    def step(name, seconds, *inputs):
        calls.note(name)
        time.sleep(seconds)
        return name + "".join(inputs)

    def graph(last):
        quick = dask.delayed(step)("a", 0)
        return dask.delayed(step)(
            last, 0, dask.delayed(step)("b", 1, quick), dask.delayed(step)("c", 0)
        )

    for last, ran in [("d", "abcd"), ("d", ""), ("e", "ce")]:
        assert shoal.submit(graph(last), checkpoint=tmp_path / "saved").result() == f"{last}bac"
        assert calls.take() == list(ran)


def test_equal_tasks_each_keep_their_own_result(tmp_path):
    def draws():
        return shoal.submit(
            [dask.delayed(os.urandom)(8) for _ in range(4)], checkpoint=tmp_path
        ).result()

    first = draws()
    assert draws() == first and len(set(first)) == 4


def test_a_job_inside_a_graph_is_known_again(tmp_path, calls):
    for _ in range(2):
        total = dask.delayed(sum)(shoal.map(calls.note, range(3)))
        assert shoal.submit(total, checkpoint=tmp_path / "saved").result() == 3
    assert len(calls.all()) == 3


GRAPH = """
    import os, sys, time, dask, shoal

    @dask.delayed
    def load(n):
        print(n, file=open("calls.log", "a"))
        time.sleep(1 if n < 2 or os.path.exists("again") else 1000)
        return n

    with shoal.connect(sys.argv[1], workers=4):
        total = dask.delayed(sum)([load(n) * 2 for n in range(4)])
        print(shoal.submit(total, checkpoint="saved").result())
"""


@pytest.mark.slow
@pytest.mark.parametrize("target", ["processes", "local"])
def test_a_killed_script_repeats_no_saved_task(tmp_path, calls, target):
    with start_script(tmp_path, GRAPH, target) as driver:
        wait_until(lambda: len(calls.all()) == 4)
        wait_until(lambda: len(list(shoal.read_checkpoint(tmp_path / "saved"))) == 2)
        driver.kill()
    calls.take()
    (tmp_path / "again").touch()
    assert run_script(tmp_path, GRAPH, target)[0] == "12\n"
    assert calls.take() == ["2", "3"]
