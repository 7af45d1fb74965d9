"""How drivers end, and `shoal cluster`, on a real Slurm."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import dask
import pytest

import shoal
from shoal.cluster import state_folder
from tests.support import run_script, start_script, wait_until

DRIVER = """
    import shoal, signal, sys
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    shoal.connect("slurm", host="127.0.0.1", queue="stalled", workers=2)
    run = shoal.map(abs, [1]).submit()
    if input() == "wait":
        run.result()
    1 / int(sys.argv[1])
"""


def waiting_driver(slurm, folder, divisor=1):
    before = len(slurm.jobs())
    driver = start_script(folder, DRIVER, divisor, stdin=subprocess.PIPE)
    wait_until(lambda: len(slurm.jobs()) == before + 2, 120)
    return driver


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("success", 0),
        ("error", 1),
        (signal.SIGINT, -2),
        (signal.SIGTERM, 143),
        (signal.SIGHUP, 129),
    ],
)
def test_every_tidy_ending_leaves_the_queue_empty(slurm, tmp_path, ending, status):
    with waiting_driver(slurm, tmp_path, int(ending != "error")) as driver:
        if not isinstance(ending, str):
            driver.send_signal(ending)
        _, errors = driver.communicate("go on\n" if isinstance(ending, str) else "wait\n", 120)
    assert driver.returncode == status, errors
    assert slurm.jobs() == []


def test_clean_cancels_what_a_killed_driver_left_and_only_that(slurm, on_slurm, tmp_path, cli):
    with waiting_driver(slurm, tmp_path) as driver:
        left = slurm.jobs()
        driver.kill()
    slurm("sbatch", "--partition=stalled", "--job-name=shoal-0badcafe", "--wrap=true")
    with on_slurm(queue="stalled"):
        others = set(slurm.jobs()) - set(left)
        listed = json.loads(cli("cluster", "clean", "--dry-run", "--json").stdout)
        assert sorted(listed["jobs"]) == sorted(left) and len(slurm.jobs()) == 4
        assert cli("cluster", "clean").stdout.startswith("Cancelled")
        assert set(slurm.jobs()) == others and len(others) == 2
        assert cli("cluster", "clean").stdout == "No dead driver has left a job.\n"


def test_check_reports_each_step(slurm, cli):
    done = cli("cluster", "check", "slurm", "--host", "127.0.0.1", "--cores", "16", "--json")
    steps = [step["text"] for step in json.loads(done.stdout)["steps"] if step["verdict"] == "ok"]
    assert done.exit_code == 0 and len(steps) == 7 and "An item ran there" in steps[4]
    wrong = cli("cluster", "check", "--host", "127.0.0.1", "--queue", "nowhere")
    assert (
        wrong.exit_code == 1 and wrong.stdout.startswith("FAILED") and "partition" in wrong.stdout
    )
    stalled = cli("cluster", "check", "--host", "127.0.0.1", "--queue", "stalled", "--timeout", 10)
    assert stalled.exit_code == 1 and "PartitionDown" in stalled.stdout.splitlines()[-1]
    assert slurm.jobs() == []


def test_a_command_takes_a_profile_and_options(slurm, cli):
    profiles = {"my-site": {"target": "slurm", "host": "127.0.0.1", "queue": "nowhere"}}
    with dask.config.set({"shoal.profiles": profiles}):
        arguments = ["map", "os:getenv", "SLURM_JOB_PARTITION", "--cluster", "my-site"]
        refused = cli(*arguments)
        assert refused.exit_code == 2 and "partition" in refused.stderr
        assert (
            json.loads(cli(*arguments, "--cluster-option", "queue=main").stdout)["result"] == "main"
        )


def test_a_started_cluster_serves_several_scripts_and_scales_for_them(slurm, tmp_path, cli):
    command = [sys.executable, "-m", "shoal", "cluster", "start", "slurm", "--max-jobs", "1"]
    command += ["--host", "127.0.0.1", "--scheduler-file", "../cluster.json"]
    (tmp_path / "elsewhere").mkdir()
    file = tmp_path / "cluster.json"
    Path("mine.py").write_text("import os\ndef job(_): return os.environ['SLURM_JOB_ID']")
    script = """
        import dask, mine, shoal
        with shoal.connect("cluster.json"):
            print(*shoal.map(mine.job, [0]).compute())
            print(shoal.submit(dask.delayed(mine.job)(0)).result())
    """
    with subprocess.Popen(command, cwd="elsewhere") as server:
        try:
            wait_until(file.exists, 120)
            assert file.stat().st_mode & 0o077 == 0 and slurm.jobs() == []
            answers = [run_script(tmp_path, script)[0].split() for _ in range(2)]
            assert answers[0][0] == answers[0][1] and answers[1][0] in slurm.jobs()
            assert json.loads(cli("status", file, "--json").stdout)["state"] == "finished"
            assert "still running" in cli("cluster", "start", "--scheduler-file", file).stderr
        finally:
            server.terminate()
    assert slurm.jobs() == [] and not file.exists()


def test_a_driver_job_requeues_itself_and_resumes(slurm, cli):
    Path("long run.py").write_text(
        "import os, shoal, sys, time\n"
        "def work(x):\n"
        "    print(x, os.environ['SLURM_JOB_ID'], file=open('calls', 'a'), flush=True)\n"
        "    first = open('calls').read().split()[1] == os.environ['SLURM_JOB_ID']\n"
        "    time.sleep(1000 if first and x == 3 else 0.1)\n"
        "    return x\n"
        "print(sys.argv[1:], shoal.map(work, range(6)).compute(checkpoint='saved'))\n"
    )
    done = cli("cluster", "run", "long run.py", "--walltime", "20s", "--json", "--", "a b;c", "--n")
    log = Path(json.loads(done.stdout)["log"])
    wait_until(lambda: log.exists() and "ended with status" in log.read_text(), 200)
    assert "['a b;c', '--n'] [0, 1, 2, 3, 4, 5]" in log.read_text()
    assert log.read_text().count("will resume") == 1
    assert [line[0] for line in Path("calls").read_text().splitlines()] == list("0123345")
    wait_until(lambda: not slurm.jobs())


def test_a_driver_job_is_requeued_for_an_items_own_state(slurm, cli):
    Path("fit.py").write_text(
        "import shoal, time\n"
        "def fit(x):\n"
        "    if not (state := shoal.item_folder() / 'state').exists():\n"
        "        state.touch()\n"
        "        time.sleep(1000)\n"
        "shoal.map(fit, [0]).compute(checkpoint='saved')\n"
    )
    assert cli("cluster", "run", "fit.py", "--walltime", "15s").exit_code == 0
    wait_until(lambda: not slurm.jobs(), 120)
    assert (
        "will resume" in Path("fit.log").read_text() and "status 0" in Path("fit.log").read_text()
    )


def test_a_driver_job_that_is_killed_and_requeued_cancels_the_jobs_that_it_left(slurm, cli):
    Path("driver.py").write_text(
        "import os, shoal, time\n"
        "if not os.getenv('SLURM_RESTART_COUNT'):\n"
        "    shoal.connect('slurm', host='127.0.0.1', queue='stalled')\n"
        "    open('pids', 'w').write(f'{os.getppid()} {os.getpid()}')\n"
        "    time.sleep(1000)\n"
    )
    job = json.loads(cli("cluster", "run", "driver.py", "--json").stdout)["job"]
    pids = wait_until(lambda: Path("pids").exists() and Path("pids").read_text().split(), 120)
    for pid in pids:  # As if its node had failed.
        os.kill(int(pid), signal.SIGKILL)
    wait_until(lambda: slurm.state(job) == "FAILED")
    assert len(slurm.jobs("PENDING")) == 1
    slurm("scontrol", "requeue", job)
    wait_until(lambda: not slurm.jobs(), 120)
    assert "status 0" in Path("driver.log").read_text()


def test_clean_removes_a_cancelled_driver_jobs_folder(slurm, cli):
    Path("idle.py").touch()
    before = set(state_folder.path().glob("driver-*"))
    arguments = "cluster", "run", "idle.py", "--queue", "stalled", "--json"
    job = json.loads(cli(*arguments).stdout)["job"]
    (folder,) = set(state_folder.path().glob("driver-*")) - before
    os.utime(folder / "queue.json", (0, 0))
    assert cli("cluster", "clean").exit_code == 0 and folder.exists()
    slurm("scancel", job)
    assert cli("cluster", "clean").exit_code == 0 and not folder.exists()


def test_a_driver_job_that_saves_nothing_is_not_requeued(slurm, cli):
    Path("stuck.py").write_text("import time; time.sleep(1000)")
    assert cli("cluster", "run", "stuck.py", "--walltime", "12s").exit_code == 0
    wait_until(lambda: not slurm.jobs(), 120)
    assert "nothing new was saved" in Path("stuck.log").read_text()


def test_one_run_can_have_a_cluster_of_its_own(slurm):
    with dask.config.set({"jobqueue.slurm.scheduler-options": {"host": "127.0.0.1"}}):
        assert shoal.map(abs, [-4]).compute(scheduler="slurm") == [4]
    assert slurm.jobs() == []
