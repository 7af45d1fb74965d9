import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shoal._locks import Busy
from shoal.pipeline.io import lease
from shoal.pipeline.io.lease import Lease, Lost, holder_of

ELSEWHERE = "7,far,0123456789ab,nonce,1"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.01)
    return tmp_path / "it"


def leave(path, *names):
    os.mkdir(folder := path.with_suffix(".lease"))
    for name in names:
        (folder / name).touch()


@pytest.mark.parametrize("left", [None, [], ["free"], [ELSEWHERE], [ELSEWHERE, "free"]])
def test_of_those_that_start_together_one_wins(path, monkeypatch, left):
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 1)
    if left is not None:
        leave(path, *left)
    gate, fences = threading.Barrier(8), []

    def start(_):
        gate.wait()
        with suppress(Busy):
            return Lease(path, fence=lambda: fences.append(1))

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(start, range(8)))
    winner.check()
    assert holder_of(path).pid == os.getpid() and len(fences) == (ELSEWHERE in (left or []))
    winner.release()
    assert os.listdir(path.with_suffix(".lease")) == ["free"]


def test_those_that_wait_take_turns(path):
    def add_one(_):
        with Lease(path, wait=True):
            count = len(path.read_text())
            threading.Event().wait(0.02)
            path.write_text("x" * (count + 1))

    path.touch()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(6)))
    assert path.read_text() == "x" * 6


def test_a_silent_holder_finds_that_it_was_replaced(path, monkeypatch):
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 600)
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0.1)
    first = Lease(path)
    with Lease(path) as second:
        with pytest.raises(Lost):
            first.check()
        first.release()
        second.check()


def test_a_fence_that_failed_is_left_to_the_next(path, monkeypatch):
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0.1)
    leave(path, ELSEWHERE)
    with pytest.raises(ZeroDivisionError):
        Lease(path, fence=lambda: 1 / 0)
    fences = []
    for _ in range(2):
        Lease(path, fence=lambda: fences.append(1)).release()
    assert fences == [1]
