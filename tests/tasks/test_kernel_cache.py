"""Kernels of a made-up workload, compiled by several processes."""

import inspect
import pkgutil
from subprocess import DEVNULL, PIPE

import numba
import numpy as np
import pytest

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

    for file in (workload / "__pycache__").glob("*.nb[ic]"):
        file.write_bytes(file.read_bytes()[:20])
    assert answer(workload) == "20 1"


CHANGED = f"Numba {numba.__version__} has changed a private interface that tasks/_jit uses"
#: With the number of parameters, for the methods that are overridden or called.
PRIVATE = {
    "bytecode:FunctionIdentity._unique_ids": None,
    "caching:CompileResultCacheImpl._locator_classes": None,
    "caching:FunctionCache._impl_class": None,
    "caching:FunctionCache.cache_path": None,
    "caching:FunctionCache.flush": 1,
    "caching:FunctionCache._index_key": 3,
    "caching:FunctionCache.load_overload": 3,
    "caching:FunctionCache.save_overload": 3,
    "compiler_lock:global_compiler_lock": None,
    "dispatcher:Dispatcher.compile": 2,
}


@pytest.mark.parametrize("name", PRIVATE)
def test_numba_has_the_private_name(name):
    try:
        found = pkgutil.resolve_name(f"numba.core.{name}")
    except (ImportError, AttributeError):
        pytest.fail(f"{CHANGED}: {name} is gone")
    if PRIVATE[name]:
        assert len(inspect.signature(found).parameters) == PRIVATE[name], CHANGED


def test_numba_heeds_what_is_set_privately():
    from shoal.tasks._jit import cache, kernel

    def allocate():
        return np.zeros(1).sum()

    plain = numba.njit(allocate)
    assert isinstance(plain._cache, numba.core.caching.NullCache), CHANGED
    assert cache.FunctionCache(allocate)._py_func is allocate, CHANGED
    assert any("UserWide" in x.__name__ for x in cache._CacheImpl._locator_classes), CHANGED
    plain()
    # Ids in symbols start at a random multiple of 2**20, so that two processes' code can be linked.
    assert plain.overloads[()].fndesc.uid >= 1 << 20, CHANGED
    with pytest.raises(numba.TypingError):  # With `_nrt` off, it cannot allocate.
        kernel(allocate, allocates=False)()
