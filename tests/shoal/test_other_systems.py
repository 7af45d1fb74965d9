"""What Linux alone offers is taken away, in every process, as on macOS or a BSD."""

import subprocess
import sys

import pytest

from tests.support import is_running, start_script, wait_until

WITHOUT_LINUX = """
import fcntl, os, select, types

for module, names in [
    (os, "memfd_create sched_getaffinity sched_setaffinity pidfd_open pipe2 posix_fadvise"),
    (os, "posix_fallocate fdatasync copy_file_range splice eventfd O_TMPFILE O_DIRECT"),
    (fcntl, "F_SETSIG F_SETPIPE_SZ F_ADD_SEALS"),
]:
    for name in names.split():
        vars(module).pop(name, None)
if hasattr(os, "process_cpu_count"):  # As Python defines it where there is no affinity.
    os.process_cpu_count = os.cpu_count

from shoal.cluster import parent_death
parent_death.sys = types.SimpleNamespace(platform="darwin")
"""
SCRIPT = """
import os, time, numpy, shoal

def look(row, table):
    assert not hasattr(os, "memfd_create")
    return os._exit(1) if row == 2 else int(table[row].sum())

def stay(_):
    print(os.getpid(), flush=True)
    time.sleep(600)

job = shoal.map(look, range(4), shared={"table": numpy.ones((4, 100_000))})
for target in ("processes", "local"):
    with shoal.connect(target, workers=2, dashboard=False):
        found = job.compute(errors="collect", checkpoint=target, timeout=200)
    print([x if isinstance(x, int) else "failed" for x in found], flush=True)
shoal.map(stay, [0]).compute()
"""


@pytest.mark.slow
def test_runs_survive_and_children_end_with_their_driver(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LINUX)
    with start_script(tmp_path, SCRIPT, PYTHONPATH=str(tmp_path), PYTHONUNBUFFERED="1") as driver:
        try:
            *results, child = (driver.stdout.readline() for _ in range(3))
        finally:
            driver.kill()
        assert results == ["[100000, 100000, 'failed', 100000]\n"] * 2, driver.stderr.read()
    assert wait_until(lambda: not is_running(child))


def test_windows_is_told_what_to_do():
    pretend = [sys.executable, "-c", "import os; os.name = 'nt'; import shoal"]
    assert "inside WSL" in subprocess.run(pretend, capture_output=True, text=True).stderr
