"""PBS, on stand-ins for its commands."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import shoal
from shoal.cluster.allocation import Cause
from shoal.cluster.batch.diagnosis import log_of
from shoal.cluster.batch.systems import SYSTEMS, QueueError, cancel_all, listed_jobs
from shoal.cluster.batch.systems.base import Phase
from tests import stand_ins
from tests.cluster.batch.support import submit, wait_for

PBS = SYSTEMS["pbs"]


@pytest.fixture
def install(tmp_path):
    with ExitStack() as stack:
        yield lambda **site: stack.enter_context(
            stand_ins.installed("pbs", tmp_path / "queue", **site)
        )


@pytest.mark.parametrize(
    ("kind", "spec", "lines", "granted"),
    [
        ("openpbs", None, ["-q gpuq", "-v gpus=3"], (4, 8, 1)),
        ("openpbs", "place=excl", [], (4, 8, 1)),
        ("openpbs", "select=1:ncpus=6:mem=3gb,place=excl", [], (6, 3, 1)),
        ("openpbs", "select=1:ncpus=6:mem=3gb+2:ncpus=1", [], (6, 3, 1)),
        ("openpbs", "select=1:ncpus=6:mem=3gb:ngpus=2", [], (6, 3, 2)),
        ("openpbs", "ncpus=6,mem=3gb", [], (6, 3, 1)),
        ("openpbs", "nodes=1:ppn=6,mem=3gb", [], (6, 3, 1)),
        ("openpbs", None, ["-l select=1:ncpus=6:mem=3gb -j oe"], (6, 3, 1)),
        ("openpbs", None, ["-l nodes=1:ppn=6", "-l mem=3gb"], (6, 3, 1)),
        ("openpbs", None, ["-l ngpus=2"], (4, 8, 2)),
        ("torque", None, [], (4, 8, 1)),
        ("torque", None, ["-l mem=3gb"], (4, 3, 1)),
        ("torque", "nodes=1:ppn=6,mem=3gb", [], (6, 3, 1)),
        ("torque", None, ["-l nodes=1:ppn=6:gpus=2,mem=3gb"], (6, 3, 2)),
    ],
)
def test_a_request_completes_the_users_own(install, tmp_path, kind, spec, lines, granted):
    queue = install(kind=kind)
    own = {"resource_spec": spec, "job_extra_directives": lines}
    submit("pbs", tmp_path, cores=4, memory="8GiB", gpus=1, **own)
    (job,) = queue.jobs()
    assert (job["cores"], job["memory"] / 2**30, job["gpus"]) == granted


@pytest.mark.parametrize(
    ("requeues", "lines", "reruns"), [(False, [], False), (True, [], True), (True, ["-r n"], False)]
)
def test_only_a_driver_job_may_rerun(install, tmp_path, requeues, lines, reruns):
    queue = install()
    submit("pbs", tmp_path, requeues, queue="stalled", job_extra_directives=lines)
    assert queue.jobs()[0]["reruns"] == reruns


@pytest.mark.parametrize("kind", ["openpbs", "torque"])
def test_a_waiting_job_is_found_and_cancelled_on_any_server(install, tmp_path, monkeypatch, kind):
    queue = install(kind=kind)
    monkeypatch.setenv("PBS_DPREFIX", "#OTHER")
    monkeypatch.setenv("LOGNAME", "another")
    lines = ["-N mine", "-q stalled@other"]
    job, ours = submit("pbs", tmp_path, queue="short", job_extra_directives=lines)
    assert listed_jobs(ours)[job][1:] == (Phase.WAITING, "Q", stand_ins.REASON, None)
    assert cancel_all(ours) == [job] and queue.live() == []


@pytest.mark.parametrize("history", [True, False])
def test_a_job_that_ends_while_it_is_asked_about_is_no_error(install, tmp_path, history, capsys):
    queue = install(history=history)
    (queue.folder / "qselect").rename(queue.folder / "real")
    (queue.folder / "qselect").write_text('#!/bin/sh\nreal "$@"; qdel 1 2>/dev/null; exit 0')
    (queue.folder / "qselect").chmod(0o755)
    options = {"queue": "stalled", "workers": 2, "quiet": True}
    with shoal.connect("pbs", host="127.0.0.1", **options):
        pass
    assert queue.live() == [] and capsys.readouterr().err == ""


def test_a_server_that_cannot_be_reached_does_not_mean_that_jobs_have_ended(install, tmp_path):
    queue = install()
    _, ours = submit("pbs", tmp_path, queue="stalled")
    (queue.folder / "qselect").write_text("#!/bin/sh\necho 7.server.example 1.unplugged")
    with pytest.raises(QueueError, match="cannot connect"):
        listed_jobs(ours)


@pytest.mark.parametrize(
    ("kind", "why", "cause"),
    [
        *((kind, "memory", Cause.OUT_OF_MEMORY) for kind in ("openpbs", "torque")),
        *((kind, "walltime", Cause.IMPOSED) for kind in ("openpbs", "torque")),
        *((kind, "cpu", Cause.OWN) for kind in ("openpbs", "torque")),
        ("openpbs", "cancel", Cause.IMPOSED),
        ("openpbs", None, None),
    ],
)
def test_the_queue_and_the_log_tell_why_a_job_ended(install, tmp_path, kind, why, cause):
    queue = install(kind=kind, lingers=1000)
    job, ours = submit("pbs", tmp_path, queue="@other")
    queue.end(queue.live(), why, [signal.SIGKILL])
    wait_for(queue, "ending")
    entry = listed_jobs(ours)[job]
    assert (entry.phase, entry.cause) == (Phase.ENDING, cause)
    (queue.folder / "closed").touch()
    wait_for(queue, "ended")
    entry = listed_jobs(ours).get(job) or PBS.look_up_ended(ours, job)
    assert (entry.phase, entry.cause) == (Phase.ENDED, cause)
    log = log_of(job, tmp_path)
    assert PBS.cause_in_log(log) == (None if why == "cancel" else cause)


@pytest.mark.parametrize("kind", ["openpbs", "torque"])
def test_without_a_history_nothing_is_known(install, tmp_path, kind):
    install(kind=kind, history=False)
    job, ours = submit("pbs", tmp_path, queue="stalled")
    subprocess.run(["qdel", job], check=True)
    assert listed_jobs(ours) == {} and PBS.look_up_ended(ours, job) is None


def test_a_control_groups_message_counts_only_if_something_was_killed():
    said = "  | Cgroup mem limit exceeded: {}\n  | Goodbye"
    assert PBS.cause_in_log(said.format("oom-kill:task=python")) == Cause.OUT_OF_MEMORY
    assert PBS.cause_in_log(said.format("")) is None


def test_a_job_knows_the_walltime_that_it_was_given(install, tmp_path, monkeypatch):
    install()
    unlimited, _ = submit("pbs", tmp_path, queue="stalled", walltime="unlimited")
    monkeypatch.setenv("PBS_JOBID", unlimited)
    assert PBS.seconds_left() is None
    job, _ = submit("pbs", tmp_path, queue="stalled", job_extra_directives=["-l walltime=90:00:00"])
    monkeypatch.setenv("PBS_JOBID", job)
    assert 80 < PBS.seconds_left() / 3600 < 90


@pytest.mark.slow
def test_a_worker_on_torque_has_its_gpus_and_the_drivers_folder(install, tmp_path, monkeypatch):
    install(kind="torque")
    monkeypatch.chdir(tmp_path)
    Path("near").write_text("GPU ")
    job = shoal.map(lambda x: Path(x).read_text() + os.environ["CUDA_VISIBLE_DEVICES"], ["near"])
    with shoal.connect("pbs", host="127.0.0.1", gpus=1):
        assert job.compute() == ["GPU 2"]


@pytest.mark.slow
def test_jobs_run_on_another_server(install):
    queue, where = install(), {"host": "127.0.0.1", "queue": "short@other"}
    with shoal.connect("pbs", **where):
        assert shoal.map(os.getenv, ["PBS_JOBID"]).compute() == ["1.other.example"]
    with (
        shoal.connect("pbs", **where, job_script_prologue=["echo no such module; exit 1"]),
        pytest.raises(shoal.InputError, match=r"joined \(FAILED\).*\n  \| no such module"),
    ):
        shoal.map(abs, [1]).compute()
    assert queue.live() == []
