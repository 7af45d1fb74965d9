import asyncio
import ctypes
import logging
import operator
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import Future

import dask
import numpy as np
import pytest

import shoal
from shoal.pipeline.driver.backends.local import LocalBackend
from tests.support import dask_cluster, is_running, wait_until, worker_pids


class Picky(Exception):
    def __init__(self, code, place, reason):
        super().__init__(f"{code} at {place}: {reason}")
        self.code, self.lock = code, threading.Lock()


def invert(x):
    return 1 / x


def segfault():
    ctypes.string_at(0)


def hang_holding_the_gil():
    while True:
        ctypes.PyDLL(None).sleep(1000)


def failed(values):
    return {value.index: value for value in values if isinstance(value, shoal.Failure)}


def test_an_error_names_its_item_and_keeps_its_cause(scheduler):
    def check(name):
        if name == "bad.wav":
            raise Picky(7, name, "no header")

    with pytest.raises(shoal.ItemError, match=r"Item 1 of 'check' \('bad.wav'\)") as caught:
        shoal.map(check, ["a.wav", "bad.wav"]).compute()
    error = caught.value
    assert (error.index, error.item) == (1, "bad.wav")
    assert type(error.__cause__) is Picky
    assert (str(error.__cause__), error.__cause__.code) == ("7 at bad.wav: no header", 7)
    assert "raise Picky(7, name" in error.failure.traceback
    assert "shoal/pipeline" not in error.failure.traceback
    assert pickle.loads(pickle.dumps(error.failure)).error.code == 7


@pytest.mark.parametrize("kind", [StopIteration, SystemExit, asyncio.CancelledError, TimeoutError])
def test_awkward_exceptions_arrive_as_themselves(scheduler, kind):
    def fail(x):
        raise kind(3)

    assert type(shoal.map(fail, [0]).compute(errors="collect")[0].error) is kind


def test_sync_stops_at_the_first_failure(calls):
    with pytest.raises(shoal.ItemError):
        shoal.map(lambda x: calls.note(x) / (x - 50), range(100)).compute(scheduler="sync")
    assert len(calls.all()) == 51


def test_collected_failures_keep_their_place_and_later_steps_pass_them_by(scheduler):
    first = shoal.map(invert, [1, 0, 2, 0]).map(str)
    for job in (first, shoal.map(str.strip, first), first.then(list).map(str.strip)):
        run = job.submit(errors="collect")
        values = run.result()
        assert values[::2] == ["1.0", "0.5"]
        assert [(f.index, f.item, type(f.error)) for f in values[1::2]] == [
            (1, 0, ZeroDivisionError),
            (3, 0, ZeroDivisionError),
        ]
        assert run.failures == values[1::2]


@pytest.mark.parametrize(
    "finish",
    [
        lambda job: job.reduce(operator.add),
        lambda job: job.then(sum),
        lambda job: shoal.map(abs, job).reduce(max),
    ],
)
def test_a_result_with_no_place_for_a_failure_saves_the_rest_and_raises(finish, tmp_path):
    with pytest.raises(shoal.ItemError, match=r"Item 3.*ZeroDivisionError"):
        finish(shoal.map(invert, range(-3, 40))).compute(errors="collect", checkpoint=tmp_path)
    assert sum(saved.stage == "invert" for saved in shoal.read_checkpoint(tmp_path)) == 42


def test_rows_never_go_missing_in_silence():
    job = shoal.map_batches(lambda x: x * (1 // int(x[0])), np.arange(9), batch_size=3)
    with pytest.raises(shoal.ItemError, match=r"Batch 0 .*shape \(3,\)"):
        job.compute(errors="collect")


def test_max_failures(scheduler, calls):
    job = shoal.map(invert, [0, 1, 0])
    assert len(failed(job.compute(errors="collect", max_failures=2))) == 2
    with pytest.raises(shoal.ItemError, match="max_failures=5"):
        shoal.map(lambda x: calls.note(x) / 0, range(100_000)).compute(max_failures=5)
    assert len(calls.all()) < 50


def test_retries_back_off_and_keep_the_seed(scheduler, calls):
    def flaky(item, rng):
        value = rng.random()
        if item == 1 and calls.note("try") < 3:
            raise OSError("busy")
        return value

    expected = shoal.map(lambda x, rng: rng.random(), range(3), seed=0).compute()
    start = time.monotonic()
    assert shoal.map(flaky, range(3), seed=0).compute(retries=2) == expected
    assert time.monotonic() - start >= 0.1 + 0.2
    (failure,) = shoal.map(invert, [0]).compute(retries=1, errors="collect")
    assert failure.attempts == 2


def test_replay_runs_the_item_here_with_the_same_seed(isolating):
    def fail(item, rng, base, extra):
        raise ValueError(os.getpid(), rng.random() + base + extra)

    job = shoal.map(fail, range(3), seed=4, shared={"base": 1}, setup=lambda: {"extra": 2})
    failure = job.compute(errors="collect")[2]
    with pytest.raises(ValueError) as caught:
        failure.replay()
    assert caught.value.args == (os.getpid(), failure.error.args[1])


def test_one_exception_one_segfault_and_one_hang_are_three_failures(isolating):
    def work(x):
        {100: lambda: 1 / 0, 200: segfault, 300: hang_holding_the_gil}.get(x, int)()
        return x

    values = shoal.map(work, range(500)).compute(errors="collect", timeout=2)
    failures = failed(values)
    assert [x for x in values if isinstance(x, int)] == sorted({*range(500)} - {100, 200, 300})
    assert type(failures[100].error) is ZeroDivisionError
    assert "SIGSEGV" in str(failures[200].error) and "in segfault" in failures[200].traceback
    assert type(failures[300].error) is TimeoutError
    assert "in hang_holding_the_gil" in failures[300].traceback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "reason", "knows_where"),
    [
        (lambda: os._exit(3), "exited with status 3", True),
        (os.abort, "SIGABRT", True),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL.*memory", False),
    ],
)
def test_a_sudden_end_fails_its_item_alone(isolating, end, reason, knows_where):
    def leave(x):
        if x == 30:
            print("about to leave")
            end()
        return x

    with pytest.raises(shoal.ItemError, match=rf"Item 30 .*{reason}") as caught:
        shoal.map(leave, range(60)).compute()
    assert caught.value.failure.output == "about to leave"
    assert ("in leave" in caught.value.failure.traceback) == knows_where


@pytest.mark.slow
def test_running_out_of_memory_fails_the_item_that_took_it(new_children):
    def take(megabytes):
        held = b"x" * (megabytes << 20)
        time.sleep(5 * (megabytes > 100))
        return len(held) >> 20

    with shoal.connect("processes", workers=2, memory_limit="400MB"):
        values = shoal.map(take, [1, 2, 600, 3, 4]).compute(errors="collect")
    assert values[:2] + values[3:] == [1, 2, 3, 4]
    assert type(values[2].error) is MemoryError and "in take" in values[2].traceback


@pytest.mark.slow
def test_an_item_is_not_blamed_for_what_earlier_ones_did(isolating):
    def wear_out(x):
        sys.uses = getattr(sys, "uses", 0) + 1
        if sys.uses > 20:
            os.abort()
        return x

    assert shoal.map(wear_out, range(100)).compute() == list(range(100))


def test_a_crash_is_seen_though_a_grandchild_lives_on_and_that_is_ended_too(calls):
    def crash(x):
        calls.note(subprocess.Popen(["sleep", "1000"], close_fds=False).pid)
        if (pid := os.fork()) == 0:
            time.sleep(1000)
        calls.note(pid)
        segfault()

    with pytest.raises(shoal.ItemError, match="SIGSEGV"):
        shoal.map(crash, [0]).compute()
    assert wait_until(lambda: not any(map(is_running, calls.all())))


@pytest.mark.slow
def test_the_timeout_is_for_each_item_and_leaves_out_setup(isolating):
    job = shoal.map(time.sleep, [0.2] * 16, setup=lambda: time.sleep(1.2))
    assert job.compute(timeout=1) == [None] * 16


@pytest.mark.parametrize("name", ["sync", "threads"])
def test_a_timeout_that_cannot_be_kept_names_a_scheduler_that_can(name):
    with pytest.raises(shoal.InputError, match='"processes"'):
        shoal.map(abs, [1]).submit(scheduler=name, timeout=1)


def test_what_cannot_cross_between_processes_fails_alone(isolating):
    class Fragile:
        def __reduce__(self):
            return invert, (0,)

    def make(x):
        return {150: threading.Lock, 160: Fragile}.get(x, int)()

    items = [*range(300)]
    items[100], items[200] = threading.Lock(), Fragile()
    values = shoal.map(make, items).compute(errors="collect")
    assert sorted(failed(values)) == [100, 150, 160, 200]
    assert values.count(0) == 296


def test_prints_logs_and_warnings_reach_the_driver(isolating, capsys, caplog):
    def talk(x):
        print(f"out {x}")
        print(f"err {x}", file=sys.stderr, end="")
        os.write(1, b"native\n")
        logging.getLogger("mine").info("logged %d", x)
        logging.getLogger("mine").debug("too quiet")
        warnings.warn("careful", RuntimeWarning, stacklevel=1)

    with caplog.at_level(logging.INFO, "mine"), pytest.warns(RuntimeWarning, match="careful"):
        shoal.map(talk, range(3)).compute()
    printed = capsys.readouterr()
    assert sorted(printed.out.splitlines()) == [*["native"] * 3, "out 0", "out 1", "out 2"]
    assert all(f"err {x}" in printed.err for x in range(3))
    mine = [record.getMessage() for record in caplog.records if record.name == "mine"]
    assert sorted(mine) == ["logged 0", "logged 1", "logged 2"]


def test_a_print_arrives_while_its_item_still_runs(isolating, capsys, calls):
    def talk(x):
        print("halfway")
        return wait_until(calls.all)

    run = shoal.map(talk, [0]).submit()
    assert wait_until(lambda: "halfway" in capsys.readouterr().out)
    calls.note("heard")
    assert run.result() == [["heard"]]


def test_a_failure_keeps_only_its_own_last_lines(isolating):
    def talk(x):
        for line in range(50):
            print(f"item {x} line {line}")
        return 1 / (x - 20)

    output = shoal.map(talk, range(30)).compute(errors="collect")[20].output
    assert output.splitlines() == [f"item 20 line {line}" for line in range(30, 50)]


@pytest.mark.slow
def test_a_killed_worker_costs_no_item_and_no_shared_input(calls):
    def work(x, table):
        calls.note(x)
        time.sleep(0.02)
        return table[x]

    config = {"distributed.scheduler.allowed-failures": 0}
    with dask_cluster(2, **config) as client, shoal.connect(client):
        run = shoal.map(work, range(200), shared={"table": np.arange(10**6)}).submit(
            scheduler=client
        )
        pids = worker_pids(client)
        wait_until(lambda: len(calls.all()) > 20)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert run.result() == list(range(200))


@pytest.mark.slow
def test_an_item_that_keeps_taking_its_worker_fails_alone():
    def work(x):
        if x == 5:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(100)
        return x

    def kernel(x):
        return segfault() if x == 2 else x

    with dask_cluster(1, threads=2, **{"distributed.scheduler.allowed-failures": 0}) as client:
        values = shoal.map(work, range(8)).compute(scheduler=client, errors="collect")
        assert list(failed(values)) == [5] and "worker died" in str(values[5].error)
        values = shoal.map(kernel, range(4), releases_gil=True).compute(
            scheduler=client, errors="collect"
        )
        assert list(failed(values)) == [2] and "SIGSEGV" in str(values[2].error)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["job", "graph"])
def test_a_run_that_is_cancelled_while_it_fetches_leaves_the_client_working(kind):
    with dask_cluster(workers=1) as client:
        client._gather_semaphore = fetches = asyncio.Semaphore(0)  # Holds every fetch back.
        run = shoal.submit(
            shoal.map(abs, [-1]) if kind == "job" else dask.delayed(abs)(-1), scheduler=client
        )
        wait_until(lambda: client._gather_future)
        run.cancel()
        client.loop.add_callback(fetches.release)
        assert client.submit(abs, -2).result(timeout=30) == 2
        assert shoal.map(abs, [-3, -4]).compute(scheduler=client) == [3, 4]


def test_a_chunk_that_something_else_cancels_runs_again(monkeypatch):
    cancelled, submit = Future(), LocalBackend.submit
    cancelled.cancel()
    first = [cancelled]
    monkeypatch.setattr(LocalBackend, "submit", lambda *x: first.pop() if first else submit(*x))
    assert shoal.map(abs, [-1, -2, -3]).compute(scheduler="sync") == [1, 2, 3]
