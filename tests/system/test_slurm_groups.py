"""Groups, larger jobs and blame, when things go wrong on a real Slurm."""

import os
import signal
import time
from pathlib import Path

import dask
import pytest

import shoal
from tests.support import wait_until


def kill_the_worker():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(60)


def needing(megabytes):
    if (granted := int(os.environ["SLURM_MEM_PER_NODE"])) < megabytes:
        raise MemoryError
    return granted


def test_a_group_that_stays_queued_holds_up_no_other_even_after_crashes(on_slurm, calls):
    def crash_twice(x):
        return kill_the_worker() if calls.note(x) <= 2 and x == 2 else x

    groups = {"cpu": {}, "gpu": {"gpus": 1, "queue": "stalled"}}
    job = shoal.map(crash_twice, range(30)).map(str, resources={"gpus": 1})
    with on_slurm(groups=groups), job.submit() as run:
        wait_until(lambda: len(set(calls.all())) == 30 and calls.all().count("2") == 3, 200)
        assert not run.failures


@pytest.mark.long
def test_a_group_that_cannot_start_ends_only_the_runs_that_need_it(on_slurm, slurm):
    groups = {"cpu": {}, "gpu": {"gpus": 1, "job_script_prologue": ["exit 3"]}}
    before = len(slurm.jobs("FAILED"))
    with on_slurm(groups=groups):
        other = shoal.map(lambda _: wait_until(Path("gate").exists, 200), [0]).submit()
        with pytest.raises(shoal.InputError, match="before its worker joined"):
            shoal.map(abs, [1], resources={"gpus": 1}).compute()
        Path("gate").touch()
        assert other.result(120) == [True] and len(slurm.jobs("FAILED")) == before + 3


def test_records_move_to_a_larger_job_before_their_retries(on_slurm, calls):
    def work(megabytes):
        calls.note(megabytes)
        return needing(megabytes)

    job = shoal.map(list, [(1500, 5000)]).flat_map(iter).map(work)
    with on_slurm(memory="1GiB", max_memory="2GiB"):
        granted, failure = job.compute(errors="collect", retries=1)
    assert granted == 2048 and isinstance(failure.error, MemoryError)
    assert calls.take() == ["1500", "1500", "5000", "5000"]


@pytest.mark.long
def test_larger_jobs_of_all_sizes_are_no_more_than_max_jobs(on_slurm, slurm):
    most = 0
    with dask.config.set({"shoal.idle-timeout": "1s"}), on_slurm(memory="1GiB", max_memory="8GiB"):
        runs = [shoal.map(needing, [size]).submit() for size in (2000, 4000, 8000)]
        while any(run.progress.state == "running" for run in runs):
            most = max(most, len(slurm.jobs("PENDING,RUNNING")))
    assert [run.result() for run in runs] == [[2048], [4096], [8192]] and most == 2


@pytest.mark.long
def test_one_fatal_item_among_many_costs_about_a_dozen_jobs(on_slurm, slurm):
    before = len(slurm.jobs("all"))
    job = shoal.map(lambda x: kill_the_worker() if x == 15_000 else x, range(20_000))
    with on_slurm():
        results = job.compute(errors="collect")
    assert isinstance(results.pop(15_000), shoal.Failure) and sum(results) == 199_975_000
    assert len(slurm.jobs("all")) - before <= 16


@pytest.mark.long
def test_an_item_is_not_blamed_for_another_runs(on_slurm):
    def fatal(_):
        time.sleep(1)
        kill_the_worker()

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), on_slurm(cores=2):
        runs = [shoal.map(fn, [4]).submit(errors="collect") for fn in (fatal, time.sleep)]
        (failure,), innocent = (run.result(300) for run in runs)
    assert isinstance(failure, shoal.Failure) and innocent == [None]
