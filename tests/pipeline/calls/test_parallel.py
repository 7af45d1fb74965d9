import multiprocessing
import os
import textwrap
import threading
import time

import dask
import joblib
import numpy as np
import pytest

import shoal
from shoal import Parallel, delayed
from shoal.pipeline.calls.backend import ShoalBackend
from tests.support import is_running, run_script, wait_until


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


def _pids(parallel):
    return set(parallel(delayed(os.getpid)() for _ in range(4)))


def test_takes_the_settings_of_parallel_config():
    with joblib.parallel_config(n_jobs=2):
        assert os.getpid() not in _pids(Parallel())
        assert _pids(Parallel(n_jobs=1)) == _pids(Parallel(require="sharedmem")) == {os.getpid()}
    with joblib.parallel_config("threading", n_jobs=2):
        assert _pids(Parallel()) == {os.getpid()} != _pids(Parallel(backend="loky"))
    with joblib.parallel_config(n_jobs=2, max_nbytes=None):
        table = np.ones(10**6)
        assert Parallel()(delayed(np.copyto)(table, 0) for _ in range(2)) == [None, None]


def test_takes_the_options_of_the_shoal_backend(tmp_path, calls):
    for _ in range(2):
        with joblib.parallel_config(ShoalBackend(checkpoint=tmp_path / "saved")):
            assert Parallel()(delayed(calls.note)(x) for x in "ab") == [1, 1]
    assert calls.take() == ["a", "b"]


def test_a_third_partys_backend_is_left_to_joblib(tmp_path):
    submitted = []

    class Counting(joblib.parallel.ThreadingBackend):
        def submit(self, func, callback=None):
            submitted.append(len(func))
            return super().submit(func, callback)

    assert Parallel(2, Counting())(delayed(abs)(-x) for x in range(3)) == [0, 1, 2]
    assert sum(submitted) == 3
    with pytest.raises(shoal.InputError, match="checkpoint needs shoal"):
        Parallel(2, Counting(), checkpoint=tmp_path)


@pytest.mark.parametrize("threads", [1, 3])
def test_inner_max_num_threads(threads):
    names = ["OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"]
    with joblib.parallel_config("loky", inner_max_num_threads=threads):
        assert Parallel(2)(delayed(os.getenv)(x) for x in names) == [str(threads)] * 2


def test_a_thread_count_that_the_script_sets_is_kept(monkeypatch):
    monkeypatch.setenv("MKL_NUM_THREADS", "37")
    names = ["MKL_NUM_THREADS", "OMP_NUM_THREADS"]
    assert Parallel(2)(delayed(os.getenv)(x) for x in names) == ["37", "1"]


def test_idle_worker_timeout():
    pids = _pids(Parallel(2, idle_worker_timeout=0.1))
    wait_until(lambda: not any(map(is_running, pids)))


def test_an_initializer_runs_once_in_each_process_and_leaves_no_trace(calls):
    def begin(mark):
        os.environ["MARK_OF_THE_TEST"] = mark
        calls.note(os.getpid())

    def marks(**arguments):
        return set(Parallel(2, **arguments)(delayed(os.getenv)("MARK_OF_THE_TEST") for _ in "abcd"))

    for mark in "aab":
        assert marks(initializer=begin, initargs=(mark,)) == {mark}
    assert len(calls.all()) == len(set(calls.all())) and marks() == {None}


@pytest.mark.parametrize("home", ["script", "module"])
def test_calls_see_the_globals_that_an_initializer_has_set(tmp_path, home):
    code = """
        model, table, scale = None, {}, 1

        def load(name):
            global model, scale
            model, table["x"], scale = name, 2, 3

        def use(n):
            return f"{model} {helper() * n}"

        def helper():
            return table["x"] * scale
    """
    (tmp_path / "work.py").write_text(textwrap.dedent(code))
    main = """
        import shoal

        given = {"initializer": load, "initargs": ["m"]}
        for _ in range(2):
            print(*shoal.Parallel(2, **given)(shoal.delayed(use)(n) for n in (1, 2)))
        with shoal.Executor(2, **given) as pool:
            print(pool.submit(use, 1).result(), *pool.map(lambda n: use(n), [2]))
    """
    start = code if home == "script" else "\n        from work import load, use"
    assert run_script(tmp_path, start + main)[0] == "m 6 m 12\n" * 3


def test_a_managers_objects_are_shared(isolating):
    def report(queue, seen, n):
        queue.put(n)
        seen[n] = n * n

    with multiprocessing.get_context("spawn").Manager() as manager:
        queue, seen = manager.Queue(), manager.dict()
        Parallel(2)(delayed(report)(queue, seen, n) for n in range(3))
        assert sorted(queue.get_nowait() for _ in range(3)) == [0, 1, 2]
        assert dict(seen) == {0: 0, 1: 1, 2: 4}


@pytest.mark.parametrize("way", ["Parallel", "map"])
def test_a_failed_threaded_run_keeps_no_thread_from_the_next(way):
    def run(function):
        if way == "Parallel":
            return Parallel(2, "threading")(delayed(function)(n) for n in range(2))
        with dask.config.set(num_workers=2):
            return shoal.map(function, range(2)).compute(scheduler="threads")

    def fail_or_hang(n):
        both.wait(30)
        return released.wait(60) if n else 1 / n

    both, released = threading.Barrier(2), threading.Event()
    with pytest.raises((ZeroDivisionError, shoal.ItemError)):
        run(fail_or_hang)
    assert sorted(run(lambda n: both.wait(20))) == [0, 1]
    released.set()


def test_a_timeout_on_threads_leaves_the_call_behind():
    released = threading.Event()
    with pytest.raises(TimeoutError, match="Item 0"):
        Parallel(2, "threading", timeout=0.1)([delayed(released.wait)(60)])
    released.set()


def test_a_generator_that_is_dropped_ends_its_calls(calls):
    def hang():
        calls.note(os.getpid())
        time.sleep(1000)

    parallel = Parallel(2, return_as="generator")
    results = parallel([delayed(hang)()])
    (pid,) = wait_until(calls.all)
    with pytest.raises(RuntimeError, match="already running"):
        parallel([])
    del results
    wait_until(lambda: not is_running(pid))
    assert list(parallel([delayed(abs)(-1)])) == [1]


def test_joblibs_own_loops_inside_a_call_start_no_processes():
    def inner():
        pids = joblib.Parallel(n_jobs=2)(joblib.delayed(os.getpid)() for _ in range(2))
        return set(pids) == {os.getpid()}, joblib.effective_n_jobs(-1)

    assert Parallel(2)([delayed(inner)()]) == [(True, 1)]
