"""`memory_limit` counts the programs and forks that an item starts, and shared pages once."""

import mmap
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import shoal
from shoal.tasks import commands
from tests.support import is_running, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]

HOG = """
import os, sys, time
print(os.getpid(), file=open(sys.argv[1], "a"), flush=True)
held = b"x" * (int(sys.argv[2]) << 20)
time.sleep(30)
"""


@pytest.fixture(autouse=True)
def limited(new_children):
    with shoal.connect("processes", workers=1, memory_limit="300MB"):
        yield


def hog(calls, megabytes=400):
    return [sys.executable, "-Sc", HOG, calls.path, str(megabytes)]


def from_a_thread(calls):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(subprocess.run, hog(calls)).result()


def in_the_background(calls):
    subprocess.run(f"{shlex.join(hog(calls))} &", shell=True)
    time.sleep(30)


def several_small(calls):
    for program in [subprocess.Popen(hog(calls, 100)) for _ in range(4)]:
        program.wait()


def in_forks(count, work):
    pids = []
    for _ in range(count):
        if not (pid := os.fork()):
            work()
            os._exit(0)
        pids.append(pid)
    for pid in pids:
        os.waitpid(pid, 0)


def forks_that_write(calls):
    held = bytearray(b"x") * (100 << 20)

    def write():
        calls.note(os.getpid())
        held[:: mmap.PAGESIZE] = bytes(len(held) // mmap.PAGESIZE)
        time.sleep(30)

    in_forks(3, write)


STARTS = {
    "a program": lambda calls: subprocess.run(hog(calls)),
    "a shell": lambda calls: subprocess.run(f"{shlex.join(hog(calls))}; true", shell=True),
    "a new session": lambda calls: subprocess.run(hog(calls), start_new_session=True),
    "a thread": from_a_thread,
    "the background": in_the_background,
    "several": several_small,
    "forks": forks_that_write,
}


@pytest.mark.parametrize("way", STARTS)
def test_what_an_item_starts_is_counted_and_ended(way, calls):
    start = STARTS[way]
    job = shoal.map(lambda x: start(calls) if x == 1 else x, range(3))
    first, failure, last = job.compute(errors="collect")
    assert (first, type(failure.error), last) == (0, MemoryError, 2)
    assert calls.all() and wait_until(lambda: not any(map(is_running, calls.all())), 10)


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_command_is_counted(calls, timeout):
    with pytest.raises(shoal.ItemError, match="out of memory"):
        commands.run(lambda _: hog(calls), ["a"], timeout=timeout).compute()


def many_forks():
    in_forks(6, lambda: time.sleep(1))


def brief_forks():
    for _ in range(10):
        in_forks(4, lambda: time.sleep(0.2))


def a_slow_start():
    """To open the pipe keeps the program between vfork and exec for a second."""
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := f"{folder}/pipe")
        with subprocess.Popen(f"sleep 1; : > {pipe}", shell=True):
            opening = os.POSIX_SPAWN_OPEN, 0, pipe, os.O_RDONLY, 0
            os.waitpid(os.posix_spawnp("true", ["true"], os.environ, file_actions=[opening]), 0)


@pytest.mark.parametrize("work", [many_forks, brief_forks, a_slow_start])
def test_pages_that_processes_share_are_counted_once(work, calls):
    def innocent(megabytes):
        calls.note("began")
        held = b"x" * (megabytes << 20)
        work()
        return len(held) >> 20

    assert shoal.map(innocent, [170]).compute() == [170]
    assert calls.all() == ["began"]
