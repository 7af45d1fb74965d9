"""Job scripts for every batch system, and what PBS and LSF have in common, on stand-ins."""

import os
import re
import signal
import time
from functools import partial

import dask
import pytest

import shoal
from shoal.cluster.batch import walltime
from tests import stand_ins
from tests.support import wait_until


@pytest.fixture(params=["pbs", "lsf"])
def system(request, tmp_path):
    with stand_ins.installed(request.param, tmp_path / "queue") as queue:
        yield partial(shoal.connect, request.param, host="127.0.0.1"), queue


@pytest.mark.slow
def test_a_lost_job_is_replaced_and_the_queue_is_left_empty(system):
    connect, queue = system
    with connect(cores=2):
        job = shoal.map(lambda _: os.environ["JOB"], range(4))
        assert job.compute() == ["1"] * 4
        queue.cancel(queue.live(), signal.SIGKILL)
        assert job.compute() == ["2"] * 4
    assert queue.live() == []


@pytest.mark.slow
def test_the_queue_speaks_for_itself(system):
    connect, queue = system
    with pytest.raises(shoal.InputError, match=r"did not take the job: .*(Unknown|No such) queue"):
        connect(queue="nowhere")
    with connect(queue="stalled", workers=2), shoal.map(abs, [1]).submit() as run:
        wait_until(
            lambda: run.progress.waiting == f"2 jobs waiting in the queue ({stand_ins.REASON})"
        )
    with (
        connect(job_script_prologue=["echo no such module >&2", "exit 1"]),
        pytest.raises(
            shoal.InputError, match=r"ended before its worker joined.*\n  \| no such module"
        ),
    ):
        shoal.map(abs, [1]).compute()
    assert queue.live() == []


@pytest.mark.slow
def test_one_bad_node_does_not_end_a_run_that_has_others(tmp_path, capsys):
    bad_node = ['[ "$JOB" != 1 ] || { echo disk is gone >&2; exit 1; }']
    with (
        stand_ins.installed("pbs", tmp_path / "queue"),
        shoal.connect(
            "pbs", host="127.0.0.1", workers=2, job_script_prologue=bad_node
        ) as connection,
    ):
        connection.client.wait_for_workers(2, timeout=120)
        assert shoal.map(abs, [-1]).compute() == [1]
    assert capsys.readouterr().err.count("disk is gone") == 1


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("slurm", ["-p short", "--cpus-per-task=8", "--mem=16G", "-t 01:30:00", "--gres=gpu:2"]),
        ("pbs", ["-q short", "-l select=1:ncpus=8:mem=16384MB:ngpus=2", "-l walltime=01:30:00"]),
        ("lsf", ["-q short", "-n 8", "-W 01:30", "-M 16384MB", '-gpu "num=2"']),
    ],
)
def test_the_script_asks_for_what_was_said(cli, name, lines):
    queue = ["--queue", "short"]
    size = ["--cores", 8, "--memory", "16GiB", "--gpus", 2, "--walltime", "90min"]
    script = cli("cluster", "script", name, *queue, *size).stdout
    directives = {re.sub(r"^#\S+ ", "", line) for line in script.splitlines()}
    assert directives >= set(lines) and "-m shoal.cluster.batch.worker tls://" in script


def test_options_come_from_flags_then_a_profile_then_jobqueues_configuration(cli):
    profile = {"target": "slurm", "queue": "a", "cores": 2, "gpus": 1}
    profile["job-extra-directives"] = ["--gres=gpu:a100:1"]
    settings = {"jobqueue.slurm": {"queue": "b", "account": "lab", "cores": 3}}
    with (
        dask.config.set({"shoal.profiles.site": profile}),
        dask.config.set(
            {f"jobqueue.slurm.{name}": x for name, x in settings["jobqueue.slurm"].items()}
        ),
    ):
        script = cli("cluster", "script", "site", "--cores", 4).stdout
    assert all(f"#SBATCH {x}\n" in script for x in ("-p a", "-A lab", "--cpus-per-task=4"))
    assert script.count("--gres") == 1


@pytest.mark.parametrize(
    ("name", "text", "seconds"),
    [
        ("slurm", "30", 1800),
        ("slurm", "30:15", 1815),
        ("slurm", "1-12", 129600),
        ("slurm", "2-00:10:05", 173405),
        ("lsf", "01:30", 5400),
        ("pbs", "90", 90),
        ("sge", "100:00:00", 360000),
        ("pbs", "2h", 7200),
    ],
)
def test_walltimes_mean_what_their_system_means(name, text, seconds):
    assert walltime.parse(name, text) == seconds
    assert walltime.parse(name, walltime.spell(name, seconds)) == seconds


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"walltime": 43200}, "in quotes"),
        ({"walltime": "soon"}, "walltime must be"),
        ({"partition": "a"}, "called queue"),
        ({"memroy": "1GB"}, "mean memory"),
        ({"memory": 4}, "size such as"),
        ({"cores": 2, "gpus": 4}, "need 4 cores"),
        ({"max_jobs": 0}, "max_jobs"),
        ({"queue": "a\nrm -rf b"}, "one line"),
        ({"worker_extra_args": ["--nworkers", "2"]}, "not --nworkers"),
        ({"shared_temp_directory": "/dev/null/keys"}, "Cannot write in"),
        ({}, "qsub is not on PATH"),
    ],
)
def test_bad_options_are_refused_by_name(options, words, monkeypatch, tmp_path):
    (tmp_path / "bash").symlink_to("/bin/bash")
    (tmp_path / "rm").symlink_to("/bin/rm")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(shoal.InputError, match=words):
        shoal.connect("pbs", host="127.0.0.1", **options)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_users_own_adaptive_cluster_hears_of_all_the_work(cluster):
    def target():
        return cluster.sync(cluster.scheduler.adaptive_target)

    with shoal.map(time.sleep, [30] * 100).submit(scheduler=cluster):
        assert wait_until(lambda: target() == 100)
    assert wait_until(lambda: target() <= 2)
