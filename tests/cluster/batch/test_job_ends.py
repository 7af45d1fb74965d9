"""What it costs a run when PBS or LSF ends a job, on stand-ins for their commands."""

import json
import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import dask
import distributed  # noqa: F401  # Undoing a setting would otherwise take its defaults away too.
import psutil
import pytest

import shoal
from tests import stand_ins
from tests.support import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path):
    """Dask gives up on a task at its worker's first death, and shoal after the third."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"distributed.scheduler.allowed-failures": 0}))

        def start(system, site, **options):
            queue = stack.enter_context(stand_ins.installed(system, tmp_path / "queue", **site))
            stack.enter_context(shoal.connect(system, host="127.0.0.1", quiet=True, **options))
            return queue

        yield start


def hold(x, calls, until):
    """Only the last item waits, and only in the first jobs."""
    calls.note(f"{x} {os.environ['JOB']} {os.getppid()}")
    time.sleep(0.03)  # Results leave a child every 20 ms.
    time.sleep(1000 if x == 2 and int(os.environ["JOB"]) < until else 0)
    return x


def use_memory(size):
    """Tell the node, which ends the job or else takes the note away."""
    (note := Path(os.environ["JOB_MEMORY"])).write_text(str(size))
    while note.exists():
        time.sleep(0.05)
    return int(os.environ["JOB"])


def held_worker(calls, job):
    (line,) = wait_until(lambda: [x for x in calls.all() if x.startswith(f"2 {job} ")], 120)
    return psutil.Process(int(line.split()[2]))


@pytest.mark.parametrize(("system", "site"), [("pbs", {"history": False}), ("lsf", {})])
def test_a_warned_worker_hands_in_its_results_and_blames_no_item(start, calls, system, site):
    queue, ends = start(system, site), ["walltime", "cancel", "preemption"]
    run = shoal.map(hold, range(3), shared={"calls": calls, "until": 4}).submit()
    for job, why in enumerate(ends, 1):
        held_worker(calls, job)
        queue.end(queue.live(), why)
    assert run.result(120) == [0, 1, 2]
    assert [line[0] for line in calls.all()] == list("012222")


@pytest.mark.parametrize("system", ["pbs", "lsf"])
def test_a_job_that_is_killed_with_no_warning_blames_no_item(start, calls, system):
    queue, ends = start(system, {}), ["cancel", "preemption", "walltime"]
    run = shoal.map(hold, [2], shared={"calls": calls, "until": 4}).submit()
    for job, why in enumerate(ends, 1):
        held_worker(calls, job).suspend()
        queue.end(queue.live(), why, [signal.SIGKILL])
    assert run.result(120) == [2]


@pytest.mark.parametrize(
    ("system", "site", "on_a_thread"), [("pbs", {"history": False}, False), ("lsf", {}, True)]
)
def test_an_item_that_exceeds_every_jobs_memory_fails(start, system, site, on_a_thread):
    queue = start(system, site, memory="1GiB")
    with shoal.map(use_memory, [2 << 30], releases_gil=on_a_thread).submit(errors="collect") as run:
        wait_until(lambda: run.progress.state != "running" or len(queue.jobs()) > 5, 200)
        assert len(queue.jobs()) <= 5
        assert "its job ran out of memory" in str(run.result(120)[0])


def test_warnings_that_the_queue_does_not_explain_excuse_an_item_only_so_often(start, monkeypatch):
    def fatal(_):
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(1000)

    monkeypatch.setattr("shoal.pipeline.driver.stage_recovery._MOST_UNEXPLAINED", 2)
    queue = start("pbs", {"history": False})
    (failure,) = shoal.map(fatal, [0]).compute(errors="collect")
    assert "died each time" in str(failure.error) and 4 <= len(queue.jobs()) <= 5


@pytest.mark.parametrize(
    ("system", "site"), [("pbs", {"kind": "old"}), ("lsf", {"lingers": 8, "per_task": True})]
)
def test_an_item_that_exceeds_its_jobs_memory_moves_to_a_larger_job(start, system, site):
    """LSF is slow to say why, and PBS says it only in the log."""
    queue = start(system, site, memory="1GiB", max_memory="2GiB", max_jobs=1)
    with shoal.map(use_memory, [3 << 29]).submit() as run:
        wait_until(lambda: len(queue.jobs()) > 1, 120)
        wait_until(lambda: run.progress.state != "running" or len(queue.jobs()) > 3, 120)
        assert len(queue.jobs()) <= 3
        assert queue.jobs()[run.result(120)[0] - 1]["memory"] == 2 << 30


DRIVER = """
import os, shoal, time

def work(x):
    print(x, file=open("calls", "a"), flush=True)
    time.sleep(1000 if x == 2 and open("calls").read().count("2") == 1 else 0)
    return x

try:
    print(shoal.map(work, range(4)).compute(scheduler="sync", checkpoint="saved"))
except KeyboardInterrupt:
    time.sleep(1)
    print("It had time to tidy up.")
"""


@pytest.mark.parametrize(("system", "site"), [("pbs", {}), ("lsf", {"reruns": False})])
def test_a_preempted_driver_job_resumes(cli, tmp_path, monkeypatch, system, site):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(DRIVER)
    with stand_ins.installed(system, tmp_path / "queue", **site) as queue:
        said = cli("cluster", "run", "script.py", "--cluster", system, "--json").stdout
        wait_until(lambda: Path("calls").exists() and "2" in Path("calls").read_text(), 120)
        queue.end(queue.live(), "preemption")
        wait_until(lambda: queue.jobs()[0]["phase"] == "ended", 120)
    log = Path(json.loads(said)["log"]).read_text()
    assert log.count("was told to end") == 1 and "[0, 1, 2, 3]" in log
    assert ("It had time to tidy up." in log) == (system == "lsf")
    assert Path("calls").read_text().split()[-3:] in (list("223"), list("123"))
