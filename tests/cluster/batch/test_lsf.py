"""LSF, on stand-ins for its commands."""

import signal

import pytest

from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems import SYSTEMS, QueueError, cancel_all, listed_jobs
from shoal.cluster.batch.systems.base import Phase
from tests import stand_ins
from tests.cluster.batch.support import submit, wait_for


@pytest.fixture
def queue(tmp_path):
    with stand_ins.installed("lsf", tmp_path / "queue") as queue:
        yield queue


@pytest.mark.parametrize("per_task", [False, True])
@pytest.mark.parametrize(("unit", "told"), [("KB", None), ("GB", None), ("MB", "mb")])
def test_a_job_has_the_total_that_was_meant_on_any_site(tmp_path, unit, told, per_task):
    with stand_ins.installed("lsf", tmp_path / "queue", unit=unit, per_task=per_task) as queue:
        submit("lsf", tmp_path, queue="stalled", cores=4, memory="6GiB", gpus=2, lsf_units=told)
        (job,) = queue.jobs()
    assert (job["cores"], job["gpus"], job["memory"], job["reserved"]) == (4, 2, 6 << 30, 6 << 30)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"job_extra_directives": ["-G gpu-group", '-R "select[gpu] rusage[tmp=5]"']}, {}),
        ({"job_extra_directives": ['-P "a -n b"'], "use_stdin": False}, {}),
        ({"job_extra_directives": ['-x -gpu "num=2:gmodel=A100"']}, {"gpus": 2}),
        ({"job_extra_directives": ["-M 3G"]}, {"memory": 3 << 30}),
        ({"job_extra_directives": ['-R "rusage[mem=3G] span[ptile=4]"']}, {"reserved": 3 << 30}),
        ({"job_extra_directives": ["-n 6 -W 5"]}, {"cores": 6, "seconds": 300}),
        ({"job_extra_directives": ["-r"]}, {"reruns": True}),
        ({"requeues": True}, {"reruns": True}),
        ({"mem": 3 << 30}, {"memory": 3 << 30, "reserved": 3 << 30}),
        ({"job_directives_skip": ["-M", "-R"]}, {"memory": 0, "reserved": 0}),
        ({"walltime": "unlimited"}, {"seconds": 0}),
    ],
)
def test_a_request_completes_the_users_own(queue, tmp_path, options, changes):
    submit("lsf", tmp_path, queue="stalled", cores=4, memory="8GiB", gpus=1, **options)
    usual = {"cores": 4, "gpus": 1, "memory": 8 << 30, "reserved": 8 << 30}
    usual |= {"seconds": 1800, "reruns": False}
    assert {name: queue.jobs()[0][name] for name in usual} == usual | changes


@pytest.mark.parametrize("quiet", ["BSUB_QUIET", "BSUB_STDERR"])
def test_the_users_variables_change_no_answer(queue, tmp_path, monkeypatch, quiet):
    for name in (quiet, "LSB_BJOBS_CONSISTENT_EXIT_CODE"):
        monkeypatch.setenv(name, "Y")
    monkeypatch.setenv("LSB_BJOBS_FORMAT", "stat")
    job, ours = submit("lsf", tmp_path, queue="stalled", job_extra_directives=["-J mine"])
    assert listed_jobs(ours) == {job: (job, Phase.WAITING, "PEND", stand_ins.REASON, None)}
    assert listed_jobs(ours._replace(name="another")) == {}
    assert cancel_all(ours) == [job] and queue.live() == []


def test_a_broken_command_does_not_mean_that_jobs_have_ended(queue, tmp_path):
    _, ours = submit("lsf", tmp_path, queue="stalled")
    (queue.folder / "bjobs").write_text("#!/bin/sh\necho lsf.conf not found >&2; exit 255")
    with pytest.raises(QueueError, match="not found"):
        listed_jobs(ours)


@pytest.mark.parametrize(
    ("why", "cause"),
    [
        *((why, Cause.IMPOSED) for why in ("cancel", "preemption", "walltime")),
        ("memory", Cause.OUT_OF_MEMORY),
        ("cpu", Cause.OWN),
        (None, None),
    ],
)
def test_the_queue_tells_why_a_job_ended(queue, tmp_path, why, cause):
    job, ours = submit("lsf", tmp_path)
    queue.end(queue.live(), why, [signal.SIGKILL])
    wait_for(queue, "ended")
    entry = listed_jobs(ours)[job]
    assert (entry.phase, entry.cause) == (Phase.ENDED, cause)


def test_a_job_knows_the_walltime_that_it_was_given(queue, tmp_path, monkeypatch):
    unlimited, _ = submit("lsf", tmp_path, queue="stalled", walltime="unlimited")
    monkeypatch.setenv("LSB_JOBID", unlimited)
    assert SYSTEMS["lsf"].seconds_left() is None
    job, _ = submit("lsf", tmp_path, queue="stalled", job_extra_directives=["-W 90:00"])
    monkeypatch.setenv("LSB_JOBID", job)
    assert 80 < SYSTEMS["lsf"].seconds_left() / 3600 < 90
