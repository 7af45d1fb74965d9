"""Warm-ups of a made-up workload."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import shoal.tasks
from shoal.cli import main
from shoal.cluster import machine
from shoal.tasks._jit import prepare, warm_ups
from tests.support import wait_until

WORKLOAD = """
import os
from pathlib import Path
from shoal.tasks._jit import kernel, warm_up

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
    return package


def test_prepare_compiles_in_another_process_and_the_caller_only_loads(folder, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    calls = warm_ups.warm_ups_of([folder.name])
    prepare(*calls)
    wait_until(lambda: warm_ups.is_on_disk(calls[0]))
    assert not Path(folder, f"ran-in-{os.getpid()}").exists()
    square = calls[1].__globals__["square"]
    assert square(3) == 9 and not square.stats.cache_misses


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
