import ctypes
import fcntl
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

import shoal
from shoal.pipeline.isolation.protocol import BETWEEN_ITEMS, LOADING
from shoal.pipeline.worker import cache
from shoal.pipeline.worker.context import TaskContext
from shoal.pipeline.worker.inspection import stack_of_thread
from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def wait_at(gate, library=ctypes.CDLL):
    """Block in native code until the gate opens. A signal would make this return -1."""
    with open(gate) as file:
        return library(None).flock(file.fileno(), fcntl.LOCK_SH)


def sleep_until(gate):
    while os.path.exists(gate):
        time.sleep(0.01)
    return 0


class Gate:
    def __init__(self, path):
        self.path, self._file = str(path), path.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def open(self):
        if not self._file.closed:
            os.unlink(self.path)
            self._file.close()


@pytest.fixture
def gate(tmp_path):
    closed = Gate(tmp_path / "gate")
    yield closed
    closed.open()


@pytest.fixture
def contexts(monkeypatch):
    """The contexts that this process makes."""
    made, init = [], TaskContext.__init__

    def noting(self, *arguments):
        init(self, *arguments)
        made.append(self)

    monkeypatch.setattr(TaskContext, "__init__", noting)
    return made


@pytest.fixture
def watch(contexts, gate):
    """Start a job, and give the run and a function that waits for an inspection."""

    def look(position, stack, output="", stage=0):
        def matching():
            found = [x for c in contexts for x in c.inspect([(stage, position)])]
            return [x for x in found if stack in x.stack and output in x.output]

        return wait_until(matching, 30)[0]

    @contextmanager
    def watching(job, scheduler="processes", **options):
        with shoal.connect(scheduler, workers=1, quiet=True):
            run = job.submit(**options)
            try:
                yield run, look
            finally:
                gate.open()
            run.result()

    return watching


def names_in(stack):
    return re.findall(r'^  File ".*", line \d+, in (.*)$', stack, re.MULTILINE)


@pytest.mark.parametrize("library", [ctypes.CDLL, ctypes.PyDLL], ids=["GIL free", "GIL held"])
def test_a_native_call_is_seen_and_not_woken(watch, gate, library):
    def größe(path):
        woken = []
        before = signal.signal(signal.SIGUSR2, lambda *_: woken.append(1))
        threads = {*os.listdir("/proc/self/task")}
        result = wait_at(path, library), woken, {*os.listdir("/proc/self/task")} <= threads
        signal.signal(signal.SIGUSR2, before)
        return result

    with watch(shoal.map(größe, [gate.path])) as (run, look):
        first, later = look(0, ".flock("), look(0, ".flock(")
    line = wait_at.__code__.co_firstlineno + 3
    assert names_in(first.stack)[:2] == ["größe", "wait_at"]
    assert f'  File "{__file__}", line {line}, in wait_at\n    return library(' in first.stack
    assert 0 < first.seconds < later.seconds
    assert run.result() == [(0, [], True)]


@pytest.mark.parametrize("scheduler", ["processes", "threads"])
def test_an_item_shows_its_own_output_only(watch, gate, scheduler, capsys):
    def talk(number, path):
        if number == 39:
            print("x" * 3000, "early")
            print("warned", file=sys.stderr)
            print("unfinished", end="")
            return sleep_until(path)
        print("earlier", end="\n" * (number % 2))

    job = shoal.map(talk, range(40), shared={"path": gate.path})
    with watch(job, scheduler) as (_, look):
        seen = look(39, "time.sleep", "warned\nunfinished")
    assert names_in(seen.stack) == ["talk", "sleep_until"]
    assert seen.output == ("x" * 3000 + " early\nwarned\nunfinished")[-2000:]
    assert capsys.readouterr().out.endswith(" early\nunfinished")
    assert "write" not in vars(sys.stdout)


def test_output_from_c_and_subprocesses_is_kept_apart_and_still_relayed(watch, gate, capfd):
    def talk(number, path):
        if number < 299:
            return os.write(1, b"earlier\n")
        ctypes.CDLL(None).puts(b"from C")
        subprocess.run(["sh", "-c", "echo from sh >&2"], check=True)
        print("last", end="")
        return sleep_until(path)

    with watch(shoal.map(talk, range(300), shared={"path": gate.path})) as (_, look):
        seen = look(299, "sleep_until", "from sh\n")
    assert sorted(seen.output.splitlines()) == ["from C", "from sh", "last"]
    assert capfd.readouterr().out == "earlier\n" * 299 + "from C\nlast"


@pytest.mark.parametrize("as_record", [False, True], ids=["in a new chunk", "in the same chunk"])
def test_a_retry_has_its_own_age_and_output(watch, gate, calls, as_record):
    def flaky(path):
        if calls.note("attempt") == 1:
            print("first")
            os.write(1, b"first\n")
            calls.note(time.monotonic())
            raise ConnectionError
        print("second")
        return sleep_until(path)

    job = shoal.map(flaky, [gate.path])
    if as_record:
        job = shoal.map(str, [gate.path]).flat_map(lambda path: [path]).map(flaky)
    with watch(job, retries=1) as (_, look):
        seen = look(0, "sleep_until", "second", stage=int(as_record))
        assert seen.seconds < time.monotonic() - float(calls.all()[1])
    assert seen.output == "second\n"


class SlowToLoad:
    def __init__(self, path):
        self.path = path

    def __call__(self, item):
        return 0

    def __setstate__(self, state):
        print("loading")
        sleep_until(state["path"])


class SlowToSend(SlowToLoad):
    def __reduce__(self):
        return int, (sleep_until(self.path),)


@pytest.mark.parametrize("what", ["function", "item", "result"])
def test_a_chunk_outside_its_items_is_listed_and_seen(watch, gate, contexts, what):
    job, position, name = {
        "function": (shoal.map(SlowToLoad(gate.path), [0]), LOADING, "__setstate__"),
        "item": (shoal.map(bool, [SlowToLoad(gate.path)]), LOADING, "__setstate__"),
        "result": (shoal.map(SlowToSend, [gate.path]), BETWEEN_ITEMS, "__reduce__"),
    }[what]
    with watch(job) as (_, look):
        seen = look(position, "sleep_until", "loading\n" * (position == LOADING))
        assert [unit[:2] for x in contexts for unit in x.running()] == [(0, position)]
    assert names_in(seen.stack) == [name, "sleep_until"]
    assert not any(x.running() for x in contexts)


def test_a_deep_stack_is_cut_and_the_items_threads_are_labelled(watch, gate):
    def down(depth, path):
        if depth % 2:  # From two lines, since a traceback folds one that repeats.
            return down(depth - 1, path)
        if depth:
            return down(depth - 1, path)
        threads = [threading.Thread(target=wait_at, args=(path,)) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    with watch(shoal.map(down, [500], shared={"path": gate.path})) as (_, look):
        seen = look(0, f'3 other threads of its process:\n  File "{__file__}"')
    own, others = seen.stack.split(" of its process")[0], seen.stack.split("3 other threads")[1]
    assert len(names_in(own)) == 40 and re.search(r"\n  \[46\d more frames\]\n", own)
    assert names_in(others)[0] == "wait_at"


def test_a_worker_of_a_cluster_answers_for_runs_that_it_knows(cluster, gate):
    def ask():
        return [x for run in list(cache._caches) for x in cache.inspect(run, [(0, 0)])]

    def blocked():
        return [x for found in cluster.run(ask).values() for x in found if "flock" in x.stack]

    def ask_of_another():
        return cache.inspect("other", [(0, 0)]), "other" in cache._caches

    def hold(path):
        print("holding")
        return wait_at(path, ctypes.PyDLL)

    with shoal.connect(cluster, quiet=True):
        run = shoal.map(hold, [gate.path]).submit()
        try:
            (seen,) = wait_until(blocked)
            assert list(cluster.run(ask_of_another).values()) == [([], False)] * 2
        finally:
            gate.open()
        assert run.result() == [0]
    assert (names_in(seen.stack)[:2], seen.output) == (["hold", "wait_at"], "holding\n")


def test_inspecting_does_not_wait_for_the_stack(watch, gate, contexts, monkeypatch):
    readers = []

    def slow_stack(thread):
        readers.append(threading.get_ident())
        sleep_until(gate.path)
        return ""

    monkeypatch.setattr("shoal.pipeline.worker.slot.stack_of_thread", slow_stack)
    with watch(shoal.map(sleep_until, [gate.path]), "threads"):
        (context,) = wait_until(lambda: [x for x in contexts if x.running()])
        wait_until(lambda: context.inspect([(0, 0)]) or readers)
        assert [context.inspect([(0, 0)]) for _ in range(10)] == [[]] * 10
    assert len(readers) == 1


def test_a_sync_runs_stack_leaves_out_the_callers_own_frames():
    def item(_):
        return stack_of_thread(threading.get_ident())

    with shoal.connect("sync", quiet=True):
        (stack,) = shoal.map(item, [0]).compute()
    assert names_in(stack)[0] == "item"
    assert stack_of_thread(0) == ""


def test_a_stdout_of_the_users_own_works_as_before(monkeypatch):
    class Tee:
        written = ()

        def write(self, text, to_file=False):
            self.written += ((text, to_file),)

    monkeypatch.setattr(sys, "stdout", tee := Tee())
    shoal.map(lambda x: sys.stdout.write(x, to_file=True), "a").compute(scheduler="sync")
    assert tee.written == (("a", True),)
