"""Faults of the machine, made for real in a mount namespace of the test's own."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT

HELPERS = """
import json, os, pathlib, subprocess, sys

def command(*words):
    done = subprocess.run([sys.executable, "-m", "shoal", *words], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr

def fill(path):
    with open(path, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            pass
"""


@pytest.fixture
def after_mounts(tmp_path):
    """Run shell lines and then a script, in a new namespace, and return the script's JSON."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("mount namespaces need Linux, and root or user namespaces")
    for name in ("disk", "temporary"):
        (tmp_path / name).mkdir()

    def run(mounts, source):
        (tmp_path / "script.py").write_text(HELPERS + textwrap.dedent(source))
        done = subprocess.run(
            [*unshare, "sh", "-ec", f'{mounts}\nexec "$0" script.py', sys.executable],
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": str(tmp_path / "temporary")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("size", "count", "target"), [(40_000, 150, "processes"), (1_100_000, 8, "local")]
)
def test_a_checkpoint_on_a_full_disk_keeps_what_it_holds(after_mounts, size, count, target):
    found = after_mounts(
        "mount -t tmpfs -o size=4m none disk",
        f"""
        import time, shoal

        def make(number):
            time.sleep({1.5 / count})
            return bytes([number]) * {size}

        job = shoal.map(make, range({count}))
        shoal.connect("{target}", workers=1, quiet=True)
        try:
            job.compute(checkpoint="disk/run")
        except shoal.CheckpointError as error:
            message = str(error)
        fill("disk/rest")
        saved = [result.value[0] == result.index for result in shoal.read_checkpoint("disk/run")]
        subprocess.run("mount -o remount,size=40m disk".split(), check=True)
        run = job.submit(checkpoint="disk/run")
        right = run.result() == [bytes([number]) * {size} for number in range({count})]
        print(json.dumps([message, saved, run.progress.resumed, right]))
        """,
    )
    message, saved, resumed, right = found
    assert "its disk is full" in message and "Free some space" in message
    assert all(saved) and 0 < len(saved) == resumed < count and right


def test_an_output_on_a_full_disk_is_refused_early_or_rescued(after_mounts, tmp_path):
    (tmp_path / "ring.txt").write_text("".join(f"{n} {(n + 1) % 9000}\n" for n in range(9000)))
    found = after_mounts(
        "mount -t tmpfs -o size=64k none disk",
        """
        pathlib.Path("disk/nodes.csv").write_text("older")
        stats = ["graph", "stats", "ring.txt", "--cluster", "sync", "--out"]
        command(*stats, "whole.csv")
        late = command(*stats, "disk/nodes.csv")
        lines = command("map", "builtins:str", "--from", "ring.txt", "--out", "disk/lines.jsonl")
        left = {path.name: path.read_text() for path in pathlib.Path("disk").iterdir()}
        fill("disk/rest")
        early = command("map", "os:mkdir", "started", "--out", "disk/nodes.csv")
        print(json.dumps([late, lines, left, early]))
        """,
    )
    late, lines, left, early = found
    assert left == {"nodes.csv": "older"}
    (table,) = tmp_path.glob("temporary/*/nodes.csv")
    assert late[0] == 2 and "its disk is full" in late[2] and str(table) in late[2]
    assert table.read_bytes() == (tmp_path / "whole.csv").read_bytes()
    (rescued,) = tmp_path.glob("temporary/*/lines.jsonl")
    assert lines[0] == 2 and str(rescued) in lines[2]
    assert len(rescued.read_text().splitlines()) == 9000
    assert early == [2, "", "Error: Cannot write disk/nodes.csv: its disk is full.\n"]
    assert not (tmp_path / "started").exists()


def test_a_read_only_install_with_no_home_compiles_once(after_mounts, tmp_path):
    first, second, batch = after_mounts(
        f"""
        mount --bind "{ROOT}" "{ROOT}" && mount -o remount,bind,ro "{ROOT}"
        unset HOME NUMBA_CACHE_DIR XDG_CACHE_HOME
        unset DASK_SHOAL__STATE_FOLDER DASK_SHOAL__COMPILE_NOTICE
        export NUMBA_OPT=2  # Kernels that the install has are of no use then.
        mount --bind /dev/null /etc/passwd
        echo "passwd: files" > sources && mount --bind sources /etc/nsswitch.conf
        """,
        """
        pathlib.Path("edges.txt").write_text("a b\\nb c\\nc a\\n")
        stats = ["graph", "stats", "edges.txt", "--json", "--properties", "degree"]
        first, second = command(*stats, "--cluster", "local"), command(*stats)
        from shoal.cluster import state_folder
        from shoal.cluster.batch import orphans
        try:
            orphans.made(state_folder.path())
        except ValueError as error:
            print(json.dumps([first, second, str(error)]))
        """,
    )
    assert first[0] == 0 and json.loads(first[1])["edges"] == 3
    assert "compiling kernels. This happens once" in first[2]
    assert second[0] == 0 and "compiling" not in second[2]
    assert "shoal.state-folder" in batch and not (tmp_path / "~").exists()


def test_a_small_dev_shm_and_a_full_temporary_folder(after_mounts):
    sums, refusal = after_mounts(
        "mount -t tmpfs -o size=4k none /dev/shm; mount -t tmpfs -o size=1m none temporary",
        """
        import numpy, shoal

        fill("/dev/shm/rest")
        shared = {"table": numpy.ones((4, 1_000_000))}
        job = shoal.map(lambda row, table: table[row].sum(), range(4), shared=shared)
        sums = [job.compute(scheduler="local", dashboard=False)]
        fill("temporary/rest")
        sums.append(job.compute(scheduler="processes"))
        try:
            shoal.connect("local", quiet=True)
        except shoal.InputError as error:
            print(json.dumps([sums, str(error)]))
        """,
    )
    assert sums == [[1_000_000] * 4] * 2
    assert "its disk is full" in refusal and "TMPDIR" in refusal
