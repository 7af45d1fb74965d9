"""Run contenders in their own processes and environments, and compare them."""

import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.harness import Benchmark, Contender

ROOT = Path(__file__).resolve().parents[2]


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    answer: Any


def peer_python(peer: str) -> Path:
    """Return the Python of a peer's own environment, building it on first use."""
    requirements = ROOT / "benchmarks" / "peers" / f"{peer}.txt"
    home = ROOT / ".peers" / peer
    python, installed = home / "bin" / "python", home / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {peer} into {home.relative_to(ROOT)}", file=sys.stderr)
        _create_environment(home, requirements.read_text())
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def _create_environment(home: Path, requirements: str) -> None:
    """Make an environment with pip, heeding the comments `# python: 3.12` and `# conda: PACKAGES`.

    The second names builds to prefer where there is micromamba, such as PyTorch without CUDA.
    """
    wishes = dict(re.findall(r"(?m)^# (python|conda): (.+)$", requirements))
    version = wishes.get("python")
    if version is None:
        venv.create(home, clear=True, with_pip=True, symlinks=True)
    elif micromamba := shutil.which("micromamba"):
        shutil.rmtree(home, ignore_errors=True)
        packages = [f"python={version}", "pip", *wishes.get("conda", "").split()]
        create = [micromamba, "create", "-qy", "-p", str(home), "-c", "conda-forge", *packages]
        subprocess.run(create, check=True, stdout=sys.stderr)
    elif python := shutil.which(f"python{version}"):
        environment = {**os.environ, "PYENV_VERSION": version}  # In case it is pyenv's shim.
        subprocess.run([python, "-m", "venv", "--clear", home], check=True, env=environment)
    else:
        sys.exit(f"{home.name} needs Python {version}. Install python{version} or micromamba.")


def tree_memory(pid: int) -> int:
    """Return the memory of a process and its descendants, counting shared pages once."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def seldom_tree_memory(pid: int) -> int:
    """For a long run that is timed too. Looking all the time would take half a core."""
    time.sleep(1)
    return tree_memory(pid)


def watch(
    command: list[Any],
    memory: Callable[[int], int] | None = tree_memory,
    over: Callable[[], bool] = lambda: False,
) -> int:
    """Run a command to its end, and return the most memory seen before `over()` held."""
    # Settings that pin an old BLAS kernel would slow whoever leans on BLAS most.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed peers have theirs already.
    environment["DASK_SHOAL__PROGRESS"] = "False"
    process = subprocess.Popen([str(word) for word in command], cwd=ROOT, env=environment)
    peak = 0
    while memory and process.poll() is None and not over():
        peak = max(peak, memory(process.pid))
        time.sleep(0.01)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def measure(
    contender: Contender, python: Path | str, folder: Path, repeats: int, cluster: str = ""
) -> Measurement:
    """Time a contender, then run it again for its memory: watching memory takes half a core."""
    command = [python, "-m", "benchmarks.harness.contender"]
    command += [contender.__module__, contender.__name__, folder]
    watch([*command, repeats, cluster], memory=None)
    seconds, answer = pickle.loads((folder / "outcome.pickle").read_bytes())
    (folder / "timed").unlink()
    peak = watch([*command, 1, cluster], over=(folder / "timed").exists)
    return Measurement(seconds, peak, answer)


def compare(benchmark: Benchmark) -> None:
    """Print the peer's time and memory, and ours on the default scheduler and a local cluster."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"\n## {benchmark.title}\n\n{benchmark.prepare(folder)}\n", flush=True)
        theirs = measure(benchmark.theirs, peer_python(benchmark.peer), folder, benchmark.repeats)
        rows = {benchmark.peer: theirs}
        for label, cluster in [("shoal", "processes"), ('shoal on "local"', "local")]:
            rows[label] = measure(
                benchmark.ours, sys.executable, folder, benchmark.repeats, cluster
            )
            agreement = benchmark.check(rows[label].answer, theirs.answer, folder)
    print("| | seconds | speed against the peer | peak MB |\n|---|---|---|---|")
    for label, row in rows.items():
        ratio = theirs.seconds / row.seconds
        print(f"| {label} | {row.seconds:.3f} | {ratio:.1f}x | {row.peak_bytes / 1e6:.0f} |")
    print(f"\n{agreement}", flush=True)
