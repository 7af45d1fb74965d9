"""What is HTCondor's own, on a real one."""

import json
import os
import time
from pathlib import Path

import dask
import pytest

import shoal
from shoal.cluster.allocation import Cause
from shoal.cluster.batch.systems import SYSTEMS, cancel_all, listed_jobs
from shoal.cluster.batch.systems.base import Phase, Queue
from shoal.cluster.resources import visible_gpus
from tests.support import wait_until
from tests.system.daemons import job_id
from tests.system.htcondor import GPUS, OTHER_SCHEDD, HTCondor

QUEUE = Queue("htcondor", "listed", "condor_rm")


@pytest.fixture(scope="module")
def daemons():
    with HTCondor() as started:
        yield started


@pytest.fixture
def condor(daemons, monkeypatch, tmp_path):
    yield from daemons.for_one_test(monkeypatch, tmp_path)


def submit(condor, command, *lines):
    Path("job.sub").write_text(
        "\n".join(["executable = /bin/sh", f"arguments = \"-c '{command}'\"", *lines, "queue"])
    )
    return condor("condor_submit", "-terse", 'MY.ShoalQueue="listed"', "job.sub").split()[0]


def test_clean_cancels_the_jobs_in_a_record_of_version_1(condor, cli, tmp_path):
    Path("job.sub").write_text("executable = /bin/true\nhold = true\nbatch_name = shoal-0a\nqueue")
    condor("condor_submit", "job.sub")
    record = {"version": 1, "queue": ["htcondor", "shoal-0a", "condor_rm "], "host": "elsewhere"}
    Path("shoal-0a.json").write_text(json.dumps(record))
    os.utime("shoal-0a.json", (0, 0))
    with dask.config.set({"shoal.state-folder": str(tmp_path)}):
        assert cli("cluster", "clean").stdout.startswith("Cancelled")
    wait_until(lambda: not condor.jobs())


def own_slot():
    return Path(os.environ["_CONDOR_MACHINE_AD"]).read_text().splitlines()


def granted(_):
    return os.environ["CUDA_VISIBLE_DEVICES"], os.getcwd(), own_slot()


def test_a_job_has_what_was_meant_even_in_a_sandbox_that_hides_no_gpu(condor):
    other = submit(condor, "sleep 1000", "request_gpus = 1")
    (taken,) = wait_until(
        lambda: set(condor("condor_q", other, "-af", "AssignedGPUs").split()) & {*GPUS}
    )
    options = {"job_extra_directives": {"should_transfer_files": "YES", "batch_name": "mine"}}
    options["job_script_prologue"] = ["unset CUDA_VISIBLE_DEVICES"]
    with condor.connect(cores=3, memory="3GiB", gpus=1, **options):
        ((gpu, folder, slot),) = shoal.map(granted, [0]).compute()
        assert {gpu, taken} == set(GPUS) and folder == os.getcwd()
        assert {"Cpus = 3", "Memory = 3072", "GPUs = 1"} <= set(slot)
    wait_until(lambda: condor.jobs() == [other])


def test_a_job_that_asked_for_no_gpu_sees_none(condor):
    submit(condor, "echo $CUDA_VISIBLE_DEVICES > told; mv told seen")
    wait_until(Path("seen").exists)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", Path("seen").read_text())
        assert visible_gpus() == ()


@pytest.mark.parametrize("flag", ["-name", "-remote"])
def test_jobs_are_followed_to_another_schedd(condor, flag):
    elsewhere = ["-pool", condor.pool, "-name", OTHER_SCHEDD]
    where = ["-pool", condor.pool, flag, OTHER_SCHEDD]
    with (
        condor.connect(submit_command_extra=where, python="/no/such/python"),
        pytest.raises(shoal.InputError, match=r"(?s)\(FAILED\).*/no/such/python: No such file"),
    ):
        shoal.map(abs, [-1]).compute()
    with condor.connect(submit_command_extra=where, job_script_prologue=["sleep 1000"]):
        assert condor.jobs(*elsewhere) and not condor.jobs()
    wait_until(lambda: not condor.jobs(*elsewhere))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"job_extra_directives": {"requirements": "a b"}}, "Parse error"),
        ({"submit_command_extra": ["-name", "nobody@localhost"]}, "nobody@localhost"),
    ],
)
def test_a_job_that_cannot_be_taken_is_refused_in_the_queues_words(condor, options, words):
    with pytest.raises(shoal.InputError, match=words):
        condor.connect(max_jobs=1, **options)


def test_each_state_has_its_phase_and_cause(condor):
    def verdicts(jobs):
        found = listed_jobs(QUEUE)
        return [(found[job].state, found[job].phase, found[job].cause) for job in jobs]

    jobs = [submit(condor, f"touch {n}; exec sleep 1000", "request_memory = 99") for n in range(5)]
    jobs.append(submit(condor, "sleep 1000", "allowed_job_duration = 1", "request_memory = 99"))
    jobs.append(submit(condor, "true", "requirements = false"))
    crashed = submit(condor, "kill -9 $$")
    wait_until(lambda: all(map(os.path.exists, "01234")))
    condor("condor_suspend", jobs[1])
    condor("condor_hold", jobs[2])
    condor("condor_qedit", jobs[3], "Requirements", "false")
    condor.reschedule(jobs[3])
    condor.cancel(removed := jobs.pop(4))
    expected = [
        ("Running", Phase.RUNNING, None),
        ("Suspended", Phase.RUNNING, Cause.IMPOSED),
        *[(state, Phase.WAITING, Cause.IMPOSED) for state in ("Held", "Idle", "Held")],
        ("Idle", Phase.WAITING, None),
    ]
    wait_until(lambda: verdicts(jobs) == expected)
    for job, cause in [(removed, Cause.IMPOSED), (crashed, Cause.OWN)]:
        ended = wait_until(lambda job=job: SYSTEMS["htcondor"].look_up_ended(QUEUE, job))
        assert ended.cause == cause
    cancel_all(QUEUE)
    wait_until(lambda: not condor.jobs())


FILLER = "(until [ -e fill-$$ ]; do sleep 0.1; done; perl -e '$x = 1 x 3e8; sleep 1000') &"


def overfill(x, calls):
    """Have memory taken where only HTCondor sees it, and go on if the job has room for that."""
    if x == 1:
        calls.note(job_id())
        Path(f"fill-{os.getppid()}").touch()
        while "Memory = 512" in own_slot():
            time.sleep(1)
    return x


@pytest.mark.parametrize("ceiling", ["1GiB", pytest.param(None, marks=pytest.mark.long)])
def test_an_item_whose_job_is_held_for_memory_moves_or_fails(condor, calls, ceiling):
    with condor.connect(memory="512MiB", max_memory=ceiling, job_script_prologue=FILLER):
        run = shoal.map(overfill, range(3), shared={"calls": calls}).submit(errors="collect")
        first, middle, last = run.result(200)
    assert (first, last) == (0, 2) and 2 <= len(calls.all()) <= 5
    assert middle == 1 if ceiling else "job ran out of memory" in str(middle.error)
    wait_until(lambda: not condor.jobs())
