import errno
import threading
from subprocess import PIPE

import pytest

from shoal._locks import Busy, FileLock
from tests.support import start_script


def test_shared_locks_keep_out_only_an_exclusive_one(tmp_path):
    path = tmp_path / "lock"
    with FileLock(path, shared=True), FileLock(path, shared=True, timeout=0):
        for timeout in (0, 0.1):
            with pytest.raises(Busy):
                FileLock(path, timeout=timeout)
    with FileLock(path, timeout=0) as lock:
        assert lock.is_open
    lock.release()  # A second time does nothing.


@pytest.mark.parametrize("timeout", [None, 60])
def test_it_waits_for_the_holder(tmp_path, timeout):
    first = FileLock(tmp_path / "lock")
    threading.Timer(0.1, first.release).start()
    with FileLock(tmp_path / "lock", timeout=timeout):
        assert not first.is_open


def test_a_file_system_without_locks_keeps_nobody_out(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_locks)
    with FileLock(tmp_path / "lock"), FileLock(tmp_path / "lock", timeout=0) as second:
        assert second.is_open


FORKING = """
import os, sys
from shoal._locks import FileLock
lock = FileLock("lock")
if not os.fork():
    lock.release()
    print("forked", flush=True)
sys.stdin.read()
"""


def test_a_forked_child_neither_releases_the_lock_nor_keeps_it(tmp_path):
    with start_script(tmp_path, FORKING, stdin=PIPE) as parent:
        assert parent.stdout.readline() == "forked\n"
        with pytest.raises(Busy):
            FileLock(tmp_path / "lock", timeout=0)
        parent.kill()
        parent.wait()
        FileLock(tmp_path / "lock", timeout=0).release()
