import itertools
import os
import queue
import signal
import time
from concurrent.futures import CancelledError

import dask
import numpy as np
import psutil
import pytest

import shoal
from tests.support import is_running, run_script, start_script, wait_until


def settled(count):
    """Return a count once it has stopped rising."""
    before = None
    while before != (before := count()):
        time.sleep(0.5)
    return before


def test_results_come_in_order_or_as_they_finish(scheduler):
    job = shoal.map(lambda x: -x, range(2000), cost=lambda x: x % 11)
    assert list(job.submit()) == [-x for x in range(2000)]
    assert sorted(job.submit().as_completed()) == [(x, -x) for x in range(2000)]


def test_a_quick_item_is_not_held_behind_a_slow_one(calls):
    with shoal.connect("threads", workers=2):
        results = shoal.map(lambda x: x or wait_until(calls.all), [0, 1]).submit().as_completed()
        assert next(results) == (1, 1)
        calls.note("go")
        assert list(results) == [(0, ["go"])]


def test_an_endless_generator_is_drawn_only_a_little_ahead(scheduler):
    drawn = []
    with shoal.map(abs, (drawn.append(x) or x for x in itertools.count())).submit() as run:
        assert list(itertools.islice(run, 10)) == list(range(10))
        assert settled(lambda: len(drawn)) < 5000
        assert run.progress.total is None
        assert list(itertools.islice(run, 20_000))[-1] == 20_009
    assert run.progress.state == "cancelled"


def test_a_generator_may_wait_for_earlier_results():
    wanted = queue.SimpleQueue()
    wanted.put(5)
    seen = []
    for value in shoal.map(lambda x: x - 1, iter(wanted.get, 0)).submit():
        seen.append(value)
        wanted.put(value)
    assert seen == [4, 3, 2, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("cost", [None, abs])
def test_work_pauses_while_the_reader_is_behind(scheduler, calls, cost):
    job = shoal.map(lambda x: np.full(500_000, x * calls.note(x)), range(100), cost=cost)
    with dask.config.set({"shoal.stream-buffer": "10MB"}):
        run = job.submit()
    results = iter(run)
    assert next(results)[0] == 0
    assert settled(lambda: len(calls.all())) < 30
    assert [array[0] for array in results] == list(range(1, 100))
    with pytest.raises(RuntimeError, match="released"):
        run.result()


def test_a_resumed_stream_is_loaded_only_as_it_is_read(tmp_path):
    job = shoal.map(np.zeros, [500_000] * 40)
    job.compute(checkpoint=tmp_path)
    with dask.config.set({"shoal.stream-buffer": "10MB"}), job.submit(checkpoint=tmp_path) as run:
        next(iter(run))
        assert settled(lambda: run.progress.done) < 25
        assert sum(1 for _ in run) == 39


def test_small_results_can_be_read_and_then_collected():
    run = shoal.map(abs, range(50)).submit()
    assert next(iter(run)) == 0
    assert run.result() == list(run) == list(range(50))


def test_a_reader_gets_what_came_before_a_failure():
    seen = []
    with pytest.raises(shoal.ItemError, match="Item 3"):
        seen.extend(shoal.map(int, "012x4").submit(scheduler="sync"))
    assert seen == [0, 1, 2]


def test_a_generators_own_error_comes_after_its_items_are_saved(tmp_path):
    with pytest.raises(ZeroDivisionError):
        shoal.map(abs, (1 / x for x in (4, 2, 0))).compute(checkpoint=tmp_path)
    assert [saved.value for saved in shoal.read_checkpoint(tmp_path)] == [0.25, 0.5]


def test_cancel_ends_running_items(isolating, calls):
    run = shoal.map(lambda x: calls.note(os.getpid()) and time.sleep(1000), range(9)).submit()
    wait_until(calls.all)
    with pytest.raises(TimeoutError):
        run.result(timeout=0.01)
    run.cancel()
    assert not any(map(is_running, calls.all()))
    with pytest.raises(CancelledError):
        run.result()


ENDINGS = """
    import ctypes, os, subprocess, sys, numpy, shoal

    def work(x, table):
        with open("calls.log", "a") as log:
            print(os.getpid(), subprocess.Popen(["sleep", "1000"]).pid, file=log)
        if sys_ending == "error":
            raise ValueError
        while sys_ending != "success":
            ctypes.PyDLL(None).sleep(1000)

    sys_ending = sys.argv[2]
    shoal.connect(sys.argv[1], workers=2)
    shoal.map(work, range(2), shared={"table": numpy.ones(5_000_000)}).compute()
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["success", "error", "SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("target", ["processes", "local"])
def test_no_process_or_file_outlives_the_driver(tmp_path, calls, target, ending):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with start_script(tmp_path, ENDINGS, target, ending, TMPDIR=str(scratch)) as driver:
        family = []
        if ending.startswith("SIG"):
            wait_until(lambda: len(calls.all()) == 2)
            family = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
            driver.send_signal(getattr(signal, ending))
        driver.communicate(timeout=100)
    family += " ".join(calls.all()).split()
    assert family and wait_until(lambda: not any(map(is_running, family)), 10)
    assert list(scratch.rglob("*")) == []


def test_a_script_that_ends_mid_run_saves_what_had_finished(tmp_path):
    source = """
        import shoal, time
        run = shoal.map(time.sleep, [0, 1000]).submit(checkpoint="saved")
        next(iter(run))
    """
    assert "1 done and saved" in run_script(tmp_path, source)[1]
