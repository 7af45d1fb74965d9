"""The package as a stranger gets it."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import shoal
from tests.support import ROOT, run_script

HEAVY = {
    "bokeh",
    "dask",
    "distributed",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "rich",
    "scipy",
    "sklearn",
    "xarray",
}


def loaded_by(tmp_path, statement):
    return set(run_script(tmp_path, f"import sys; {statement}; print(*sys.modules)")[0].split())


def test_importing_loads_nothing_heavy(tmp_path):
    in_a_child = "shoal.pipeline.isolation.child, shoal.pipeline.worker.run_units"
    assert not HEAVY & loaded_by(tmp_path, f"import shoal.cli, {in_a_child}")


def test_a_plain_map_loads_only_dask(tmp_path):
    assert HEAVY & loaded_by(tmp_path, "import shoal; shoal.map(abs, [1]).compute()") == {"dask"}


TABLES = {"dask", "numpy", "pandas", "pyarrow"}
#: Numba imports the top of SciPy, to check its version.
KERNELS = {*TABLES, "numba", "scipy"}


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("map builtins:len a", {"dask"}),
        ("exec true a", {"dask"}),
        ("columns spans.csv", TABLES),
        ("detect spans.csv spans.csv", {*KERNELS, "xarray"}),
        ("decode frames.npz --vocab labels.json --beam-width 1 --out texts.tsv", KERNELS),
        ("abx frames.item frames.npz --rate 1 --on kind", KERNELS),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_a_command_imports_only_what_it_uses(line, wanted, tmp_path):
    (tmp_path / "spans.csv").write_text("video,start,end,label,score\nv,0,1,a,1\n")
    (tmp_path / "labels.json").write_text('["<pad>", "|", "a"]')
    (tmp_path / "frames.item").write_text("#file onset offset #kind\nf 0 1 a\nf 1 2 a\nf 2 3 b\n")
    np.savez(tmp_path / "frames.npz", f=np.eye(3, dtype=np.float32))
    command = f"from shoal.cli import main; main({line.split()!r}, standalone_mode=False)"
    if "numba.np.arrayobj" in (loaded := loaded_by(tmp_path, command)):  # It had to compile.
        loaded = loaded_by(tmp_path, command)
    parts = {"dask.array", "dask.dataframe", "scipy.linalg", "scipy.sparse", "scipy.special"}
    assert (HEAVY | parts) & loaded == wanted


def test_every_public_name_is_there():
    assert all(getattr(shoal, name).__name__ == name for name in shoal.__all__)
    assert not hasattr(shoal, "no_such_name")


def test_dask_has_the_command():
    text = subprocess.check_output([sys.executable, "-m", "dask", "shoal", "--help"], text=True)
    assert "demo" in text


@pytest.mark.slow
def test_the_demo_prints_the_dashboard_and_a_table(cli):
    done = cli("demo")
    assert done.exit_code == 0 and "Dashboard: http://127.0.0.1:" in done.stderr
    assert all(
        name in done.stdout for name in ("factors", "linkage", "graphs", "decoding", "truth")
    )


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("shoal", "pipeline", "tasks", "cluster"):
        shutil.copytree(
            ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign"]):
        subprocess.run([*git, *arguments], check=True)
    return folder


def lend_kernels(package):
    """Give an install the kernels that are compiled here. Those of other source are not used."""
    for saved in (ROOT / "tasks").rglob("*.nbc"):
        copy = package / saved.relative_to(ROOT)
        if copy.parent.is_dir():
            shutil.copy(saved, copy)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_install_runs_beside_the_users_own_modules(repository, tmp_path, monkeypatch, form):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home, work = tmp_path / "environment", tmp_path / "work"
    venv.create(home, symlinks=True)
    # Dependencies are borrowed from this environment, so that no test needs the network.
    packages = sysconfig.get_path("purelib", vars={"base": home})
    with open(os.path.join(packages, "borrowed.pth"), "w") as file:
        file.write("\n".join(site.getsitepackages()))
    target = f"git+file://{repository}"
    if form == "wheel":  # By way of a source distribution.
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository]
        subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
    python = home / "bin" / "python"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run(
        [python, "-m", "pip", "install", "-q", *offline, target], check=True, cwd=tmp_path
    )
    work.mkdir()
    for name in ("tasks", "pipeline", "cluster"):
        (work / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")
    where = "import shoal.tasks.graphs as graphs; print(graphs.__file__)"
    assert subprocess.check_output([python, "-c", where], cwd=work, text=True).startswith(str(home))
    if form == "wheel":
        lend_kernels(Path(packages, "shoal"))
        report = subprocess.check_output([home / "bin" / "shoal", "demo", "--json"], cwd=work)
        report = json.loads(report)
        assert report["passed"] and len({row["workload"] for row in report["results"]}) == 4
    else:
        mapping = [python, "-m", "shoal", "map", "builtins:len", "abc"]
        assert "3" in subprocess.check_output(mapping, cwd=work, text=True)
