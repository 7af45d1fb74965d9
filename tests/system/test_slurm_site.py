"""Runs on three real Slurm nodes, with partitions, preemption and limits on memory."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import Calls, wait_until
from tests.system import site_pipeline, slurm_site


@pytest.fixture
def site(tmp_path, monkeypatch):
    with slurm_site.running(tmp_path) as site:
        monkeypatch.chdir(site.private)
        monkeypatch.setenv("SCRATCH", str(tmp_path))
        monkeypatch.setenv("TMPDIR", str(site.private))
        monkeypatch.setenv("DASK_SHOAL__STATE_FOLDER", str(tmp_path / "state"))
        yield site
        assert site.slurm.jobs("PENDING,RUNNING") == []


def on_login_node(site, script):
    """Return what a script prints, as JSON."""
    Path("script.py").write_text("import json, os, shoal, time\n" + textwrap.dedent(script))
    return json.loads(site.slurm(sys.executable, "script.py", timeout=400))


@pytest.mark.parametrize("store", ["", pytest.param("store", marks=pytest.mark.long)])
def test_a_pipeline_survives_cancelling_a_walltime_and_preemption(
    site, tmp_path, monkeypatch, store
):
    slurm, calls, log = site.slurm, Calls(tmp_path / "calls"), Path("pipeline.log")
    shutil.copy(site_pipeline.__file__, "pipeline.py")

    def job_at(call, other_than=None):
        """Wait until a job has made a call, and return its id."""

        def look():
            assert "ended with status" not in (log.read_text() if log.exists() else "")
            jobs = [x.split()[3] for x in calls.all() if x.startswith(f"{call} ")]
            return jobs and jobs[-1] != other_than and jobs[-1]

        return wait_until(look, 200)

    def gpu_jobs():
        return slurm("squeue", "--noheader", "--partition=gpu")

    command = [sys.executable, "-m", "shoal", "cluster", "run", "pipeline.py"]
    slurm(*command, "--queue=drivers", "--", store and tmp_path / store)
    reader = job_at("read 5")
    slurm("scancel", reader)
    job_at("read 5", other_than=reader)
    wait_until(lambda: sum(x.startswith("embed") for x in calls.all()) >= 5, 200)
    wait_until(lambda: not gpu_jobs(), 200)  # No GPU waits for the last file.
    (tmp_path / "read").touch()

    expiring = job_at("fit 1:5")
    job_at("fit 1:5", other_than=expiring)
    (tmp_path / "step-5").touch()
    preempted = job_at("fit 1:10")
    site.preempt("node2")
    job_at("fit 1:10", other_than=preempted)
    (tmp_path / "step-10").touch()

    job_at("fit 1:15")
    site.preempt("node1")
    (tmp_path / "step-15").touch()
    wait_until(lambda: "ended with status" in log.read_text() and not slurm.jobs(), 200)
    assert "status 0" in log.read_text() and "Traceback" not in log.read_text(), log.read_text()

    made = [line.split() for line in calls.take()]
    places = {(step, node, gpu != "-") for step, _, node, _, gpu in made}
    assert places == {("read", "node2", False), ("embed", "node3", True), ("fit", "node2", False)}
    assert [x[1] for x in made].count("1:0") == 1 and [x[0] for x in made].count("embed") == 6
    left = [x for x in (tmp_path / "state").rglob("*") if x.is_file() and x.suffix != ".id"]
    assert left == []
    monkeypatch.setattr(site_pipeline, "SCRATCH", tmp_path)
    on_laptop = site_pipeline.job(gpus=0).compute(scheduler="sync")
    assert json.loads(Path("results.json").read_text()) == [list(x) for x in on_laptop]


def test_an_item_that_lacks_memory_is_tried_in_larger_jobs_up_to_the_ceiling(site):
    script = """
        def hold(megabytes):
            kept = b"x" * (megabytes << 20)
            time.sleep(4 * bool(kept))
            return int(os.environ["SLURM_MEM_PER_NODE"])

        with shoal.connect("slurm", memory="400MiB", max_memory="1000MiB"):
            found = shoal.map(hold, [0, 1200]).compute(errors="collect")
            # On the worker's own thread, so that Slurm ends the whole job.
            found += shoal.map(hold, [500], releases_gil=True).compute()
        print(json.dumps([x if isinstance(x, int) else type(x.error).__name__ for x in found]))
    """
    assert on_login_node(site, script) == [400, "MemoryError", 800]
    assert "FAILED" in site.slurm("squeue", "--noheader", "--states=all", "--format=%T")


@pytest.mark.long
def test_a_slow_epilog_excuses_no_item_and_raises_no_alarm(site):
    script = """
        import dask

        def fatal(_):
            os.kill(os.getppid(), 9)
            time.sleep(60)

        dask.config.set({"distributed.scheduler.allowed-failures": 0})
        with shoal.connect("slurm", queue="lingering"):
            print(json.dumps(str(shoal.map(fatal, [0]).compute(errors="collect")[0].error)))
    """
    assert "worker died each time" in on_login_node(site, script)
    assert len(site.slurm.jobs("all")) <= 4
    check = [sys.executable, "-m", "shoal", "cluster", "check", "--queue=lingering"]
    assert site.slurm(*check, stderr=subprocess.STDOUT).endswith("The job has ended.")
    assert site.slurm.jobs("COMPLETING")


@pytest.mark.long
def test_a_gpu_job_hands_over_its_results_and_goes(site):
    script = """
        import dask, subprocess

        def embed(x):
            return os.environ["SLURM_JOB_ID"], bytes(1 << 20)

        def use(embedded):
            # The other results are still unread, and only workers have them.
            asking = ["squeue", "--noheader", "--partition=gpu"]
            while subprocess.check_output(asking):
                time.sleep(0.5)
            return embedded[0]

        job = shoal.map(embed, range(4), resources={"gpus": 1}).map(use, resources={"gpus": 0})
        groups = {"cpu": {"workers": 1}, "gpu": {"queue": "gpu", "gpus": 1}}
        with dask.config.set({"shoal.idle-timeout": "1s"}), shoal.connect("slurm", groups=groups):
            print(json.dumps(job.compute()))
    """
    assert len(set(on_login_node(site, script))) == 1


@pytest.mark.long
def test_a_larger_job_that_only_holds_results_makes_way_for_another_size(site):
    script = """
        import dask

        def needing(megabytes):
            if (granted := int(os.environ["SLURM_MEM_PER_NODE"])) < megabytes:
                raise MemoryError
            return granted, bytes(1 << 20)

        made = shoal.map(needing, [1000, 2000])
        job = shoal.map(lambda n, made: made[n][0], range(2), shared={"made": made})
        dask.config.set({"shoal.idle-timeout": "1s"})
        with shoal.connect("slurm", memory="500MiB", max_memory="2000MiB", max_jobs=1):
            print(json.dumps(job.compute()))
    """
    assert on_login_node(site, script) == [1000, 2000]
