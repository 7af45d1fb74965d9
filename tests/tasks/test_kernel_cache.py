"""Kernels of a made-up workload, compiled by several processes."""

import os
from subprocess import DEVNULL, PIPE

import numba
import numpy as np
import pytest

from shoal.tasks._jit import cache, intrinsics, kernel
from tests.support import ROOT, run_script, start_script

CALLEE = """
from shoal.tasks._jit import kernel
from shoal.tasks.constants import FACTOR

@kernel
def step(x):
    return x + {} * FACTOR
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
    (folder / "constants.py").write_text("FACTOR = 1")
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    return folder


def answer(folder):
    return run_script(folder.parent, SCRIPT, stdin=DEVNULL)[0].splitlines()[1]


@pytest.mark.slow
def test_one_process_compiles_and_an_edited_callee_or_constant_compiles_again(workload):
    processes = [start_script(workload.parent, SCRIPT, name=f"{n}.py", stdin=PIPE) for n in "abc"]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
    for process in processes:
        process.stdin.close()
    assert sorted(process.stdout.read() for process in processes) == ["2 0\n", "2 0\n", "2 1\n"]
    assert [process.wait() for process in processes] == [0] * 3

    (workload / "callee.py").write_text(CALLEE.format(10))
    assert answer(workload) == "20 1"

    (workload / "constants.py").write_text("FACTOR = 100")
    assert answer(workload) == "2000 1"


@pytest.mark.parametrize("damage", [lambda x: x[:20], lambda x: x.replace(b"ccc", bytes(3))])
def test_a_file_that_is_cut_short_or_has_a_hole_is_not_loaded(damage, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (slot := cache.Slot(points.py_func, "made up")).save(b"c" * 99)
    assert slot.load() == b"c" * 99
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert slot.load() is None


def test_code_for_another_processor_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    script = """
        from shoal.tasks._jit import cache, intrinsics
        cache.Slot(intrinsics.instruction, "made up").save("code")
    """
    run_script(tmp_path, script)
    assert list(tmp_path.rglob("*.nbc"))
    assert cache.Slot(intrinsics.instruction, "made up").load() is None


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
    assert run_script(tmp_path, script, PYTHONPATH=str(ROOT))[0] == "made 4\n"


def test_empty_makes_arrays_as_numpy_does():
    @kernel
    def make(count):
        return intrinsics.empty(count, POINT), intrinsics.empty((count, 3), np.int32)

    for made, wanted in zip(make(5), (np.empty(5, POINT), np.empty((5, 3), np.int32)), strict=True):
        assert (made.shape, made.strides, made.dtype) == (
            wanted.shape,
            wanted.strides,
            wanted.dtype,
        )
    with pytest.raises(MemoryError):
        make(2**55)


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
