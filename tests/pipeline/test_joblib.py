import multiprocessing
import os
import threading
import time

import joblib
import numpy as np
import pytest

import shoal
from shoal import Parallel, delayed
from tests.support import wait_until


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"n_jobs": 2},
        {"n_jobs": -1, "backend": "loky", "verbose": 1},
        {"n_jobs": -2, "backend": "multiprocessing"},
        {"n_jobs": 2, "backend": "threading", "batch_size": 3},
        {"n_jobs": 2, "prefer": "threads", "pre_dispatch": "1.5*n_jobs"},
        {"n_jobs": 2, "pre_dispatch": "all", "max_nbytes": None, "mmap_mode": None},
        {"n_jobs": 2, "pre_dispatch": 1, "max_nbytes": "1K", "timeout": 60},
        {"n_jobs": 2, "return_as": "generator"},
    ],
    ids=str,
)
def test_gives_what_joblib_gives(arguments):
    def calls(delayed):
        yield from (delayed(round)(x / 7, ndigits=x % 3) for x in range(50))
        yield from (delayed(max)(1, 2), delayed(dict)(function=1), delayed(int)())

    expected = joblib.Parallel(n_jobs=1)(calls(joblib.delayed))
    assert list(Parallel(**arguments)(calls(delayed))) == expected


def test_is_a_context_manager_and_takes_joblibs_delayed():
    with Parallel(n_jobs=2, return_as="generator_unordered") as parallel:
        assert sorted(parallel([joblib.delayed(abs)(-x) for x in range(5)])) == [0, 1, 2, 3, 4]
        assert list(parallel([])) == []


def test_sharedmem_shares_the_callers_objects(cluster):
    table, seen = np.zeros(10**6), []

    def mark(table, x):
        table[x] = 1
        seen.append(x)

    with shoal.connect(cluster):
        Parallel(n_jobs=2, require="sharedmem")(delayed(mark)(table, x) for x in range(9))
    assert table.sum() == len(seen) == 9


def test_n_jobs_calls_run_at_once(calls):
    def meet(x):
        calls.note(x)
        wait_until(lambda: len(calls.all()) >= 3, 30)
        return os.getpid()

    assert len(set(Parallel(n_jobs=3)(delayed(meet)(x) for x in range(6)))) == 3
    assert Parallel()([delayed(threading.get_ident)()]) == [threading.get_ident()]


def test_follows_the_connection(cluster):
    with shoal.connect(cluster):
        parents = Parallel(n_jobs=-1)(delayed(os.getppid)() for _ in range(4))
    assert set(parents) <= set(cluster.run(os.getpid).values())


@pytest.mark.parametrize("return_as", ["list", "generator"])
def test_raises_the_original_exception(return_as):
    with pytest.raises(ValueError, match="invalid literal") as caught:
        list(Parallel(n_jobs=2, return_as=return_as)(delayed(int)(x) for x in "12x"))
    assert "Item 2 of 'int'" in caught.value.__notes__[0]


@pytest.mark.parametrize("kind", [TimeoutError, multiprocessing.TimeoutError])
def test_times_out(kind):
    with pytest.raises(kind):
        Parallel(n_jobs=2, timeout=0.2)([delayed(time.sleep)(1000)])


def test_a_large_argument_is_sent_once_and_read_only():
    def look(x, table):
        return table.flags.writeable, table.ctypes.data, os.getpid()

    table = np.ones(10**6)
    seen = set(Parallel(n_jobs=2)(delayed(look)(x, table=table) for x in range(100)))
    assert len(seen) <= 2 and not any(writable for writable, _, _ in seen)


def test_pre_dispatch_bounds_what_is_drawn(calls):
    def work():
        for x in range(30):
            assert x - len(calls.all()) <= 4
            yield delayed(calls.note)(x)

    assert Parallel(n_jobs=2, pre_dispatch=2, batch_size=1)(work()) == [1] * 30


def test_takes_shoals_options(tmp_path, calls):
    def work(x):
        return calls.note(x) / x

    parallel = Parallel(n_jobs=2, checkpoint=tmp_path / "saved", errors="collect")
    assert parallel(delayed(work)(x) for x in range(3))[0].item == (0,)
    assert parallel(delayed(work)(x) for x in range(1, 4)) == [1, 1 / 2, 1 / 3]
    assert calls.take() == list("0123")


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_jobs": 0},
        {"backend": "ray"},
        {"pre_dispatch": "open('x')"},
        {"return_as": "set"},
        {"jobs": 2},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_by_name(arguments):
    with pytest.raises(shoal.InputError, match=next(iter(arguments))):
        Parallel(**arguments)


def test_a_call_that_was_not_delayed_is_explained():
    with pytest.raises(shoal.InputError, match="delayed"):
        Parallel()(abs(x) for x in range(3))
