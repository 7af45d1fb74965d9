"""Warm-ups of a made-up workload, and of the real ones."""

import ast
import json
import os
import sys
from collections import deque
from pathlib import Path

import numba
import pytest
from click.testing import CliRunner

import shoal.tasks
from shoal.cli import main
from shoal.cluster import machine
from shoal.tasks._jit import dispatch, prepare, warm_ups
from tests.support import ROOT, run_script, wait_until

TASKS = Path(shoal.tasks.__file__).parent
WITH_KERNELS = sorted(
    {x.relative_to(TASKS).parts[0] for x in TASKS.rglob("*.py") if "\n@kernel" in x.read_text()}
)
WORKLOAD = """
import os
from pathlib import Path
from shoal.tasks._jit import as_callee, kernel, warm_up

@kernel
def double(x):
    return 2 * x

@kernel
def square(x):
    return x * x

@warm_up
def warm_double():
    double(1)

@warm_up
def warm_square():
    square(1)
    Path(__file__).with_name(f"ran-in-{os.getpid()}").touch()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A workload's package, with a name of its own, which other processes can import too."""
    (package := tmp_path / f"made_up_{os.urandom(4).hex()}").mkdir()
    (package / "__init__.py").touch()
    (package / "kernels.py").write_text(WORKLOAD)
    (tmp_path / "sitecustomize.py").write_text(
        f"import shoal.tasks; shoal.tasks.__path__.append({str(tmp_path)!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(shoal.tasks, "__path__", [*shoal.tasks.__path__, str(tmp_path)])
    waiting = deque()  # An earlier test's process may still be taking from the usual one.
    for module in dispatch, warm_ups:
        monkeypatch.setattr(module, "waiting", waiting)
    return package


def test_prepare_compiles_in_another_process_and_the_caller_only_loads(folder, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    calls = warm_ups.warm_ups_of([folder.name])
    prepare(*calls)
    wait_until(lambda: warm_ups.is_on_disk(calls[0]))
    assert not Path(folder, f"ran-in-{os.getpid()}").exists()
    square = calls[1].__globals__["square"]
    assert square(3) == 9 and not square.stats.cache_misses


def test_a_caller_takes_the_warm_ups_in_order_as_far_as_it_needs(folder, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 1)
    parts = """
@kernel
def quadruple(x):
    return double(double(x))

@warm_up
def warm_part():
    as_callee(double, 1.0)

@warm_up
def warm_whole():
    quadruple(1.0)
"""
    (folder / "kernels.py").write_text(WORKLOAD + parts)
    first, last, part, whole = warm_ups.warm_ups_of([folder.name])
    prepare(part, first, whole, last)
    double, quadruple = (first.__globals__[name] for name in ("double", "quadruple"))
    assert quadruple(2.0) == 8
    assert list(double.stats.cache_misses) == [(numba.float64,), (numba.int64,)]
    assert double.signatures == [(numba.int64,)]
    assert warm_ups.waiting.pop() is last


def called_from_python(prefix):
    """Yield the kernels that plain functions in a workload's modules call by name."""

    def calls(node):
        marks = " ".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        if not marks.startswith("kernel"):
            if isinstance(node, ast.Call):
                yield ast.unparse(node.func).split(".")
            for child in ast.iter_child_nodes(node):
                yield from calls(child)

    for name in [name for name in sys.modules if name.startswith(prefix)]:
        for path in calls(ast.parse(Path(sys.modules[name].__file__).read_text())):
            found = sys.modules[name]
            for part in path:
                found = getattr(found, "__dict__", {}).get(part)
            if isinstance(found, dispatch.Kernel):
                yield found


@pytest.mark.slow
@pytest.mark.parametrize("workload", WITH_KERNELS)
def test_warm_ups_reach_every_kernel_that_python_calls(workload, tmp_path):
    script = f"""
        from shoal.tasks._jit.warm_ups import warm_ups_of
        from tests.tasks.test_warm_ups import called_from_python
        for call in warm_ups_of([{workload!r}]):
            call()
        assert (kernels := set(called_from_python("shoal.tasks.{workload}.")))
        print(sorted(each.__name__ for each in kernels if not each.signatures))
    """
    assert run_script(tmp_path, script, PYTHONPATH=str(ROOT))[0] == "[]\n"


def test_compile_leaves_nothing_missing_and_shows_a_failure(folder):
    def run(*words):
        return CliRunner().invoke(main, ["compile", folder.name, "--workers", "1", *words])

    before = run("--check", "--json")
    assert (before.exit_code, json.loads(before.stdout)["missing"]) == (1, 2)
    (folder / "kernels.py").write_text(WORKLOAD.replace("double(1)", "raise ValueError('no')"))
    os.utime(folder / "kernels.py", ns=(0, 0))
    failed = run()
    assert failed.exit_code == 2 and "ValueError: no" in failed.stderr
    assert "There is no workload 'link'" in run("link").stderr
