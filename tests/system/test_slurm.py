"""Runs on a real Slurm."""

import os
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import dask
import joblib
import numpy as np
import psutil
import pytest
from distributed import Client
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import shoal
from shoal.cluster.tls import make_keys, security_for
from shoal.pipeline.calls.backend import ShoalBackend
from tests.browser import fits, shows
from tests.support import Calls, assert_identical, is_running, wait_until, worker_pids
from tests.system import workloads


def job_id():
    return os.environ["SLURM_JOB_ID"]


def test_every_workload_gives_the_local_answer(on_slurm, slurm):
    with on_slurm(cores=1, workers=2):
        workloads.assert_cases_give_the_local_answers()
        assert len(slurm.jobs("RUNNING")) == 2
    assert slurm.jobs() == []


@pytest.mark.long
def test_the_demo_gives_the_local_answer(slurm, cli):
    workloads.assert_demo_gives_the_local_answers(cli, "slurm")


def test_a_search_and_an_executor_run_in_the_jobs(on_slurm, tmp_path):
    X = np.random.default_rng(0).normal(size=(20_000, 10))
    search = GridSearchCV(DecisionTreeRegressor(random_state=0), {"max_depth": [1, 2]}, refit=False)
    expected = search.fit(X, X[:, 0]).cv_results_["mean_test_score"]
    with on_slurm(cores=1, workers=2):
        with joblib.parallel_config(ShoalBackend(checkpoint=tmp_path / "saved", timeout=600)):
            assert_identical(search.fit(X, X[:, 0]).cv_results_["mean_test_score"], expected)
        with shoal.Executor() as executor:
            assert executor.submit(job_id).result().isdigit()
    assert len(list(shoal.read_checkpoint(tmp_path / "saved"))) == 10


def meet(_, calls, count):
    calls.note(os.getpid())
    wait_until(lambda: len(set(calls.all())) == count, 200)
    return os.getpid(), job_id(), os.environ["OMP_NUM_THREADS"], os.getenv("CUDA_VISIBLE_DEVICES")


def test_a_job_of_sixteen_cores_runs_sixteen_pythons_at_once(on_slurm, calls):
    with on_slurm(cores=16, memory="8GB") as connection:
        assert connection.workers == 16
        found = shoal.map(meet, range(16), shared={"calls": calls, "count": 16}).compute()
    pids, jobs, _, _ = zip(*found, strict=True)
    assert len(set(pids)) == 16 and len(set(jobs)) == 1
    assert wait_until(lambda: not any(map(is_running, pids)))


def test_each_gpu_that_slurm_grants_runs_one_item(on_slurm, calls):
    with on_slurm(cores=8, gpus=2, cores_per_item=3) as connection:
        assert connection.workers == 2
        found = shoal.map(meet, range(6), shared={"calls": calls, "count": 2}).compute()
    assert sorted(place[2:] for place in set(found)) == [("3", "0"), ("3", "1")]


def test_a_worker_takes_no_gpu_that_it_was_not_granted(on_slurm, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")  # The login node's.
    with (
        on_slurm(gpus=1, job_extra_directives=["--gres=gpu:0"]),
        pytest.raises(shoal.InputError, match=r"CUDA_VISIBLE_DEVICES names (none|0)"),
    ):
        shoal.map(abs, [1]).compute()


def test_a_dask_graph_gets_jobs_of_the_group_that_it_needs(on_slurm):
    job = shoal.map(str, [0]).map(lambda _: os.getenv("SLURM_JOB_GPUS"), resources={"gpus": 1})
    with on_slurm(groups={"cpu": {}, "gpu": {"gpus": 1}}):
        assert dask.compute(job) == (["0"],)
        with pytest.raises(shoal.InputError, match="no worker has more than 1 GPU"):
            shoal.map(abs, [1], resources={"gpus": 2}).compute()


def test_the_users_variables_hide_no_job(on_slurm, slurm, monkeypatch, capsys):
    variables = {"SBATCH_JOB_NAME": "mine", "SBATCH_PARTITION": "stalled", "SBATCH_WAIT": "1"}
    variables |= {"SQUEUE_PARTITION": "stalled", "SCANCEL_PARTITION": "stalled"}
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with on_slurm(queue="main", job_extra_directives=["--job-name=theirs"], quiet=True):
            assert shoal.map(os.getenv, ["SLURM_JOB_PARTITION"]).compute() == ["main"]
    assert slurm.jobs() == [] and "Jobs may be left" not in capsys.readouterr().err


def test_only_the_owner_gets_in_and_the_keys_go_afterwards(on_slurm, tmp_path, capsys):
    with on_slurm(shared_temp_directory=tmp_path / "shared") as connection:
        client, port = connection.client, connection.dashboard_url.split(":")[2].split("/")[0]
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in capsys.readouterr().err
        assert shoal.map(abs, [-1]).compute() == [1]
        (keys,) = (tmp_path / "shared").rglob("*.pem")
        assert [stat.S_IMODE(x.stat().st_mode) for x in (keys, keys.parent)] == [0o600, 0o700]
        for process in map(psutil.Process, [os.getpid(), *worker_pids(client)]):
            listening = {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
            assert listening == {"127.0.0.1"}
        stranger, address = security_for(make_keys(tmp_path)), client.scheduler.address
        stranger.tls_ca_file = str(keys)  # The certificate is no secret.
        for target, security in [(address, stranger), (address.replace("tls", "tcp"), None)]:
            with pytest.raises(OSError):
                Client(target, security=security, timeout=3, set_as_default=False)
        with pytest.raises(shoal.InputError, match="needs its keys"):
            shoal.connect(address)
    assert list((tmp_path / "shared").iterdir()) == []


def hold(x, calls, gate):
    """Wait, in a process of the item's own, until the gate opens."""
    helper = subprocess.Popen(["sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done', gate])
    calls.note(f"{job_id()} {os.getpid()} {helper.pid}")
    assert helper.wait() == 0
    return x


def test_cancelled_jobs_are_replaced_and_blame_no_item(on_slurm, slurm, calls, tmp_path):
    gate, shared = tmp_path / "gate", {"calls": calls, "gate": str(tmp_path / "gate")}
    # Dask then gives up on a task at its worker's first death, and we after the third.
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), on_slurm():
        run = shoal.map(hold, [7], shared=shared).submit()
        for round, flags in enumerate([[], *[["--signal=KILL"]] * 3]):
            job, *pids = wait_until(lambda n=round: calls.all()[n:], 120)[0].split()
            if flags:  # As when a node fails: the worker has no time to say anything.
                psutil.Process(int(pids[0])).parent().suspend()
            slurm("scancel", *flags, job)
            wait_until(lambda pids=pids: not any(map(is_running, pids)))
        gate.touch()
        assert run.result(120) == [7] and not run.failures


def test_a_users_graph_survives_a_cancelled_job(on_slurm, slurm, calls, tmp_path):
    graph = dask.delayed(abs)(dask.delayed(hold)(-3, calls, str(tmp_path / "gate")))
    with on_slurm():
        run = shoal.submit(graph)
        slurm("scancel", wait_until(calls.all, 120)[0].split()[0])
        wait_until(lambda: calls.all()[1:], 120)
        (tmp_path / "gate").touch()
        assert run.result(120) == 3


def test_a_job_that_slurm_times_out_costs_no_finished_item(on_slurm, slurm, calls, tmp_path):
    started, gate = Calls(tmp_path / "started"), tmp_path / "gate"

    def work(x):
        started.note(x)
        time.sleep(0.03)  # Results leave a child every 20 ms.
        return hold(x, calls, str(gate)) if x == 5 else x

    with on_slurm(walltime="00:10:00"):
        run = shoal.map(work, range(8)).submit()
        job, *pids = wait_until(calls.all, 120)[0].split()
        slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        wait_until(lambda: slurm.state(job) == "TIMEOUT" and not any(map(is_running, pids)), 120)
        gate.touch()
        assert run.result(120) == list(range(8))
    assert started.take() == sorted("012345567")


def nap(seconds, calls):
    calls.note(f"{seconds} {job_id()}")
    time.sleep(seconds)
    return seconds


def test_no_item_starts_on_a_worker_that_would_expire_first(on_slurm, slurm, calls):
    times = [9.0 + n / 1000 for n in range(4)]
    with on_slurm(walltime="30s"):
        assert shoal.map(nap, times, shared={"calls": calls}).compute() == times
    items, jobs = zip(*map(str.split, calls.all()), strict=True)
    assert sorted(map(float, items)) == times and len(set(jobs)) > 1


def test_an_item_longer_than_the_walltime_is_reported(on_slurm, calls):
    with on_slurm(walltime="25s"):
        # The quick ones before it are in its chunk, and are lost with it.
        job = shoal.map(nap, [0] * 30 + [1000, 0.2], shared={"calls": calls})
        *first, failure, last = job.compute(errors="collect")
    assert (first, last) == ([0] * 30, 0.2) and isinstance(failure.error, TimeoutError)
    assert "longer walltime" in str(failure.error) and "in nap" in failure.traceback
    assert sum(line.startswith("1000") for line in calls.all()) <= 3


def fit(_, jobs):
    """Take one step in each job, and then outlast it."""
    with (shoal.item_folder() / "jobs").open("a+") as file:
        print(job_id(), file=file, flush=True)
        file.seek(0)
        seen = file.read().split()
    time.sleep(1000 * (len(seen) < jobs))
    return seen


def test_an_item_that_keeps_its_state_outlasts_any_walltime(on_slurm):
    with on_slurm(walltime="15s"):
        (jobs,) = shoal.map(fit, [0], shared={"jobs": 3}).compute()
    assert len(set(jobs)) == 3


@pytest.mark.long
def test_an_item_whose_state_stands_still_is_reported(on_slurm):
    def stuck(_):
        if not (state := shoal.item_folder() / "state").exists():
            state.touch()
        time.sleep(1000)

    with on_slurm(walltime="15s"), pytest.raises(shoal.ItemError, match="more often"):
        shoal.map(stuck, [0]).compute()


def test_max_jobs_scales_with_the_work_and_down_to_zero(on_slurm, slurm, calls):
    with dask.config.set({"shoal.idle-timeout": "3s"}), on_slurm(max_jobs=3):
        assert slurm.jobs() == []
        run = shoal.map(meet, range(30), shared={"calls": calls, "count": 3}).submit()
        assert len({job for _, job, _, _ in run.result(200)}) == 3
        wait_until(lambda: not slurm.jobs())
        assert dask.delayed(abs)(-2).compute() == 2  # Dask's own tasks bring a job back too.


def test_a_stalled_queue_gives_its_reason_and_then_advice(on_slurm, slurm, capsys, tab):
    with on_slurm(queue="stalled", memory="16GB") as connection:
        run, page = shoal.map(time.sleep, [0.5] * 6).submit(progress=True), tab.page
        page.goto(connection.dashboard_url)
        wait_until(lambda: "1 job waiting in the queue (PartitionDown)" in capsys.readouterr().err)
        shows(page, "#findings", "Jobs are waiting in the queue: 1 job")
        assert page.locator(".finding").count() == 1 and not page.locator("#left").count()
        assert page.inner_text(".title .state") == "waiting"
        job, *facts, _, _ = page.locator("#jobs td").all_inner_texts()
        assert facts == ["PENDING", "PartitionDown"] and fits(page)
        slurm("scontrol", "update", f"JobId={job}", "Partition=main")
        run.result(120)
        shows(page, "#next-time", 'memory="1GB", walltime="00:05:00" and workers=1')
        _, state, *_, left = page.locator("#jobs td").all_inner_texts()
        assert state == "RUNNING" and "25:00" < left < "30:00" and not tab.problems


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"queue": "nowhere"}, "[Ii]nvalid partition"),
        ({"queue": "nowhere", "max_jobs": 2}, "[Ii]nvalid partition"),
        ({"memory": "9TB"}, "node configuration is not available"),
        ({"job_script_prologue": ["if true"]}, "not valid bash"),
        ({"job_extra_directives": ["--no-such-flag"]}, "no-such-flag"),
    ],
)
def test_a_job_that_cannot_be_taken_is_refused_in_the_queues_words(on_slurm, slurm, options, words):
    with pytest.raises(shoal.InputError, match=words):
        on_slurm(**options)
    assert slurm.jobs() == []


def other_version(package, version):
    folder = Path(f"other/{package}-{version}.dist-info")
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    return [f"export PYTHONPATH={folder.parent.absolute()}"]


def test_a_job_that_dies_at_the_start_shows_its_log_and_the_fix(on_slurm, slurm):
    with on_slurm(python="/no/such/python"), pytest.raises(shoal.InputError) as caught:
        shoal.map(abs, [1]).compute()
    assert "/no/such/python: No such file" in str(caught.value) and "python=" in str(caught.value)
    assert slurm.jobs() == []


def test_other_package_versions_are_explained(on_slurm, capsys):
    with (
        on_slurm(job_script_prologue=other_version("distributed", "2001.1")),
        pytest.raises(shoal.InputError, match=r"distributed 2001.1 here.*distributed==20"),
    ):
        shoal.map(abs, [1]).compute()
    Path("other").rename("earlier")
    with on_slurm(job_script_prologue=other_version("scipy", "0.1")):
        assert shoal.map(time.sleep, [1.5]).compute() == [None]
    assert "scipy 0.1 here" in capsys.readouterr().err


def test_a_worker_that_cannot_reach_the_scheduler_is_explained(on_slurm):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = {"contact_address": f"tls://127.0.0.1:{closed.getsockname()[1]}"}
        with (
            on_slurm(scheduler_options=wrong, death_timeout=2),
            pytest.raises(
                shoal.InputError, match=r"(?s)cannot reach.*interface=.*lo \(127.0.0.1\)"
            ),
        ):
            shoal.map(abs, [1]).compute()


def test_local_uses_only_what_its_job_was_granted(slurm):
    source = (
        "import shoal; c = shoal.connect(); (w,) = c.client.scheduler_info()['workers'].values()"
    )
    Path("inside.py").write_text(f"{source}; print(c.workers, w['memory_limit'] >> 20)")
    command = f"{sys.executable} inside.py > out.txt"
    slurm("sbatch", "--cpus-per-task=1", "--mem=1500M", f"--wrap={command}")
    wait_until(lambda: not slurm.jobs(), 120)
    assert Path("out.txt").read_text() == "1 1500\n"
