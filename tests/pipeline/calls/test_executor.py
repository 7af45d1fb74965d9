import asyncio
import gc
import os
import pickle
import signal
import threading
import time
import weakref
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    as_completed,
    wait,
)
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import dask
import numpy as np
import pytest

import shoal
from tests.support import run_script, start_script, wait_until

SCALE = 1


def scaled(x):
    return SCALE * x


def until_there_is(path):
    wait_until(Path(path).exists)
    return "there"


def test_gives_what_a_loop_gives(scheduler):
    with shoal.Executor() as executor:
        futures = [executor.submit(round, n / 7, ndigits=n % 3) for n in range(300)]
        mapped = executor.map(divmod, range(1000), iter(range(1, 900)))
        assert list(executor.map(abs, [])) == []
        assert list(mapped) == list(map(divmod, range(1000), range(1, 900)))
        assert set(as_completed(futures)) == set(futures)
    assert [future.result() for future in futures] == [round(n / 7, n % 3) for n in range(300)]
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_serves_asyncio_and_dask():
    async def gather():
        run = asyncio.get_running_loop().run_in_executor
        return await asyncio.gather(*(run(executor, pow, n, 2) for n in range(4)))

    with shoal.Executor(2) as executor:
        assert asyncio.run(gather()) == [0, 1, 4, 9]
        assert dask.delayed(sum)([dask.delayed(abs)(-2), 1]).compute(scheduler=executor) == 3


def test_a_failure_of_any_kind_is_one_futures_alone(isolating):
    failing = {
        ValueError: (int, "x"),
        BrokenProcessPool: (os.abort,),
        TimeoutError: (time.sleep, 1000),
        pickle.PicklingError: (id, threading.Lock()),
        TypeError: (threading.Lock,),
    }
    with shoal.Executor(timeout=2) as executor:
        pairs = [(executor.submit(*call), executor.submit(abs, -1)) for call in failing.values()]
        for kind, (failed, next_one) in zip(failing, pairs, strict=True):
            assert isinstance(failed.exception(), kind) and next_one.result() == 1
        assert "abort()" in str(pairs[1][0].exception())
        results = executor.map(int, "12x4")
        assert [next(results), next(results)] == [1, 2]
        with pytest.raises(ValueError, match="'x'"):
            next(results)
        assert executor.submit(abs, -2).result() == 2


def test_a_quick_call_does_not_wait_for_a_slow_one(isolating, tmp_path):
    with shoal.Executor() as executor:
        assert sum(executor.map(abs, range(2000))) == 1999000  # Calls now seem to be quick.
        quick, slow = executor.submit(abs, -1), executor.submit(until_there_is, tmp_path / "go")
        assert wait([quick, slow], 30, FIRST_COMPLETED).done == {quick}
        with pytest.raises(TimeoutError):
            next(executor.map(until_there_is, [tmp_path / "go"], timeout=0.1))
        (tmp_path / "go").touch()


def test_max_workers_calls_run_at_once_whatever_another_executor_does(tmp_path, calls):
    def meet(n):
        calls.note(n)
        wait_until(lambda: len(calls.all()) == 3)
        return os.getpid()

    with shoal.Executor(3) as busy, shoal.Executor(3) as executor:
        held = [busy.submit(until_there_is, tmp_path / "go") for _ in range(3)]
        assert len(set(executor.map(meet, range(3)))) == 3
        assert all(future.running() for future in held)
        (tmp_path / "go").touch()


def test_a_cancelled_call_is_never_made_or_saved(tmp_path, calls):
    with shoal.Executor(1, checkpoint=tmp_path / "saved") as executor:
        first = executor.submit(until_there_is, tmp_path / "go")
        a, b, c = (executor.submit(calls.note, x) for x in "abc")
        assert b.cancel() and not first.cancel()
        (tmp_path / "go").touch()
    assert (a.result(), b.cancelled(), c.result(), calls.take()) == (1, True, 1, ["a", "c"])
    with shoal.Executor(1, checkpoint=tmp_path / "saved") as executor:
        assert list(executor.map(calls.note, "abc")) == [1, 1, 1]
    assert calls.take() == ["b"]


def test_shutdown_cancels_what_has_not_started(tmp_path, calls):
    executor = shoal.Executor(1)
    first = executor.submit(until_there_is, tmp_path / "go")
    second, mapped = executor.submit(calls.note, 1), executor.map(calls.note, "ab")
    executor.shutdown(wait=False, cancel_futures=True)
    assert wait([second], 30).done and second.cancelled()
    with pytest.raises(CancelledError):
        next(mapped)
    (tmp_path / "go").touch()
    executor.shutdown()
    assert first.result(0) == "there" and not calls.all()


def test_a_call_sees_its_inputs_as_they_are_now(isolating, tmp_path, monkeypatch):
    def spoil(table, point):
        found = table[0], point["n"]
        table[:] = -1
        return found

    table, point = np.zeros(10**5), {}
    for _ in range(2):  # The second time, all are saved.
        with shoal.Executor(checkpoint=tmp_path / "saved") as executor:
            for step in range(3):
                monkeypatch.setitem(globals(), "SCALE", step)
                table[:], futures = step, []
                for point["n"] in range(3):
                    futures.append(executor.submit(spoil, table, point))
                assert [x.result() for x in futures] == [(step, n) for n in range(3)]
                assert executor.submit(scaled, 2).result() == 2 * step
                assert executor.submit(lambda: scaled(3)).result() == 3 * step


def test_equal_calls_keep_their_own_results(tmp_path):
    def draws():
        with shoal.Executor(checkpoint=tmp_path) as executor:
            return [executor.submit(os.urandom, 8).result() for _ in range(3)]

    first = draws()
    assert len(set(first)) == 3 and draws() == first


def test_a_call_whose_file_has_changed_runs_again(tmp_path):
    path = tmp_path / "input.txt"
    path.write_text("one")
    for later in ("one", "three"):
        with shoal.Executor(checkpoint=tmp_path / "saved") as executor:
            assert executor.submit(Path.read_text, path).result() == "one"
            if later != "one":
                path.write_text(later)
            assert executor.submit(Path.read_text, path).result() == later


def test_a_variable_that_goes_back_to_an_earlier_value_is_followed(monkeypatch):
    with shoal.Executor(1) as executor:
        assert list(executor.map(scaled, [1, 2])) == [1, 2]
        for is_shared in (False, True):
            monkeypatch.setitem(globals(), "SCALE", 2)
            if is_shared:
                assert list(executor.map(lambda x: scaled(x), [1])) == [2]
            else:
                assert executor.submit(lambda x: scaled(x), 1).result() == 2
            monkeypatch.setitem(globals(), "SCALE", 1)
            assert executor.submit(scaled, 1).result() == 1


def test_a_result_is_saved_under_the_variables_that_it_was_made_with(tmp_path, monkeypatch):
    def results(later):
        monkeypatch.setitem(globals(), "SCALE", 1)
        with shoal.Executor(1, checkpoint=tmp_path / "saved") as executor:
            executor.submit(lambda f: until_there_is(tmp_path / f"go{later}"), scaled)
            futures = [executor.submit(lambda n: scaled(n), n) for n in (1, 2)]
            time.sleep(0.2)
            monkeypatch.setitem(globals(), "SCALE", later)
            (tmp_path / f"go{later}").touch()
        return [future.result() for future in futures]

    assert results(100) == [100, 200] and results(1) == [1, 2]


class Unloadable:
    def __call__(self, x):
        return x

    def __reduce__(self):
        return int, ("x",)


def test_a_function_that_cannot_be_loaded_fails_only_its_calls(isolating):
    with shoal.Executor() as executor:
        with pytest.raises(ValueError, match="invalid literal"):
            list(executor.map(Unloadable(), range(3)))
        assert list(executor.map(abs, [-1, -2])) == [1, 2]


def test_the_failure_that_is_one_too_many_keeps_its_own_error():
    with shoal.Executor(1, max_failures=1) as executor:
        futures = [executor.submit(int, x) for x in "ab3"]
    assert [type(x.exception()) for x in futures] == [ValueError, ValueError, BrokenExecutor]


def test_an_initializers_variables_last_and_it_never_runs_twice(tmp_path):
    (tmp_path / "settings.py").write_text("RATE = 1\ndef rate(): return RATE")
    source = """
        import operator, settings, shoal

        def begin():
            global count
            count = 0
            print("begun")

        def step():
            global count
            count += 1
            return count * settings.rate()

        with shoal.Executor(1, initializer=begin) as executor:
            for settings.RATE in (1, 10):
                for call in [(step,), (step,), (operator.call, step)]:
                    print(executor.submit(*call).result())
    """
    assert run_script(tmp_path, source)[0].split() == ["begun", "1", "2", "3", "40", "50", "60"]


def test_ctrl_c_ends_the_running_calls(tmp_path):
    source = """
        import time, shoal
        executor = shoal.Executor(1)
        try:
            executor.submit(lambda: print("begun") or time.sleep(1000)).result()
        except KeyboardInterrupt:
            executor.shutdown(wait=False, cancel_futures=True)
    """
    with start_script(tmp_path, source, PYTHONUNBUFFERED="1") as script:
        assert script.stdout.readline() == "begun\n"
        script.send_signal(signal.SIGINT)
        assert script.wait(60) == 0


def test_what_a_checkpoint_cannot_know_fails_one_future(tmp_path):
    with shoal.Executor(checkpoint=tmp_path, scheduler="threads") as executor:
        unknown, known = executor.submit(id, threading.Lock()), executor.submit(abs, -1)
    assert isinstance(unknown.exception(), shoal.CheckpointError) and known.result() == 1


def test_an_initializer_that_fails_breaks_it():
    with shoal.Executor(initializer=int, initargs=["x"]) as executor:
        with pytest.raises(BrokenExecutor, match="invalid literal"):
            executor.submit(abs, 1).result()
        with pytest.raises(BrokenExecutor):
            executor.submit(abs, 1)


def test_it_keeps_neither_arguments_nor_results():
    with shoal.Executor() as executor:
        argument = np.ones(3)
        result = executor.submit(np.negative, argument).result()
        assert executor.submit(int, argument).exception()
        references = weakref.ref(argument), weakref.ref(result)
        del argument, result
        wait_until(lambda: gc.collect() >= 0 and not any(x() is not None for x in references), 20)


@pytest.mark.parametrize("arguments", [{"max_workers": 0}, {"retry": 1}, {"timeout": -1}], ids=str)
def test_bad_arguments_are_refused_by_name(arguments):
    with pytest.raises(shoal.InputError, match=next(iter(arguments))):
        shoal.Executor(**arguments)


def test_a_script_ends_only_when_its_calls_have(tmp_path):
    source = """
        import time, shoal
        shoal.Executor(1).submit(lambda: time.sleep(0.3) or print("made"))
    """
    assert run_script(tmp_path, source) == ("made\n", "")


@pytest.mark.slow
def test_a_killed_script_resumes(tmp_path):
    source = """
        import os, time, shoal

        def square(n):
            print("made", n)
            while n == 5 and not os.path.exists("go"):
                time.sleep(0.1)
            return n * n

        with shoal.Executor(1, checkpoint="saved") as executor:
            for future in [executor.submit(square, n) for n in range(8)]:
                print("got", future.result(), flush=True)
    """
    with start_script(tmp_path, source) as script:
        assert "got 16\n" in iter(script.stdout.readline, "")
        script.kill()
    (tmp_path / "go").touch()
    lines = run_script(tmp_path, source)[0].splitlines()
    assert [x for x in lines if "made" in x] == ["made 5", "made 6", "made 7"]
    assert [x for x in lines if "got" in x] == [f"got {n * n}" for n in range(8)]
