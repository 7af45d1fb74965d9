"""Kernels of a made-up workload, compiled by several processes."""

import os
from subprocess import DEVNULL, PIPE

import numba
import numpy as np
import pytest

from shoal.tasks._jit import cache, kernel
from tests.support import run_script, start_script

CALLEE = """
from shoal.tasks._jit import kernel

@kernel
def step(x):
    return x + {}
"""
CALLER = """
from shoal.tasks._jit import kernel
from shoal.tasks.callee import step

@kernel
def twice(x):
    return step(step(x))
"""
SCRIPT = """
import os, sys, shoal.tasks
shoal.tasks.__path__.append(os.path.abspath("workload"))
from shoal.tasks.caller import twice
print("ready", flush=True)
sys.stdin.read()
print(twice(0), sum(twice.stats.cache_misses.values()))
assert twice.stats.cache_misses or not {"scipy.linalg", "numba.np.arrayobj"} & set(sys.modules)
"""


@pytest.fixture
def workload(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (folder := tmp_path / "workload").mkdir()
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    return folder


def answer(folder):
    return run_script(folder.parent, SCRIPT, stdin=DEVNULL)[0].splitlines()[1]


@pytest.mark.slow
def test_one_process_compiles_and_an_edited_callee_or_a_damaged_cache_compiles_again(workload):
    processes = [start_script(workload.parent, SCRIPT, name=f"{n}.py", stdin=PIPE) for n in "abc"]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
    for process in processes:
        process.stdin.close()
    assert sorted(process.stdout.read() for process in processes) == ["2 0\n", "2 0\n", "2 1\n"]
    assert [process.wait() for process in processes] == [0] * 3

    (workload / "callee.py").write_text(CALLEE.format(10))
    assert answer(workload) == "20 1"

    for file in (workload / "__pycache__").glob("*.nbc"):
        file.write_bytes(file.read_bytes()[:20])
    assert answer(workload) == "20 1"


POINT = np.dtype([("x", "f8"), ("count", "i4")])


@kernel
def points(count):
    if count < 0:
        raise ValueError("negative")
    made = np.zeros(count, POINT)
    print("made", count)
    return made


@kernel
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@kernel
def mixed(count, text):
    return points(count), factorial(count), hash(text)


def test_what_is_loaded_returns_records_raises_prints_recurses_and_hashes(tmp_path):
    """Each needs a private part of Numba that could change."""
    script = """
        import pytest, sys
        from tests.tasks.test_kernel_cache import POINT, mixed
        made, product, digest = mixed(4, "abc")
        assert (made.dtype, len(made), product, digest) == (POINT, 4, 24, hash("abc"))
        with pytest.raises(ValueError, match="negative"):
            mixed(-1, "")
        assert not mixed.stats.cache_misses
    """
    mixed(0, "")
    assert run_script(tmp_path, script)[0] == "made 4\n"


def test_a_plain_numba_function_can_call_a_kernel():
    assert numba.njit(lambda n: factorial(n) + 1)(5) == 121


def test_a_kernel_that_counts_no_references_cannot_allocate():
    with pytest.raises(numba.TypingError):
        kernel(lambda: np.zeros(1).sum(), allocates=False)()


def test_symbols_differ_between_processes():
    (plain := numba.njit(lambda: 0))()
    assert plain.overloads[()].fndesc.uid >= 1 << 20


def test_a_folder_that_cannot_be_written_is_still_read(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    cache.Slot(points.py_func, "made up").save("code")
    cache._folders.cache_clear()
    monkeypatch.setattr(os, "access", lambda path, mode: tmp_path not in path.parents)
    assert cache.Slot(points.py_func, "made up").load() == "code"
    assert cache.Slot(points.py_func, "another").load() is None
