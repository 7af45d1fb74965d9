"""Kernels of a made-up workload, compiled by several processes."""

from subprocess import DEVNULL, PIPE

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
