"""Each finding, provoked. The one about queues is in the tests on Slurm."""

import time

import numpy as np
import pytest

import shoal
from tests.cluster.dashboard.test_routes import latest, listed
from tests.support import dask_cluster, wait_until


@pytest.fixture
def findings():
    """Run a job to its end, and return the texts of its findings by kind."""

    def run(job, target="threads", **options):
        with shoal.connect(target, workers=2, dashboard=True, **options) as connection:
            job.compute()
            return {x["kind"]: x["text"] for x in latest(connection.dashboard_url)["findings"]}

    return run


def test_a_healthy_run_has_none(findings):
    assert findings(shoal.map(time.sleep, [0.2, 0.5, 0.05] * 12)) == {}
    assert findings(shoal.map(abs, range(100)), "processes") == {}


def test_a_straggler_is_named_while_it_runs_and_afterwards(calls):
    def work(x):
        return wait_until(calls.all) if x == "slow" else time.sleep(0.02)

    with shoal.connect("threads", workers=2, dashboard=True) as connection:
        url, run = connection.dashboard_url, shoal.map(work, [*range(20), "slow"]).submit()
        (live,) = wait_until(lambda: listed(url) and latest(url)["findings"])
        time.sleep(0.5)
        calls.note("enough")
        run.result()
        (final,) = latest(url)["findings"]
    assert "Item 20 ('slow') has run for" in live["text"] and "cost=" in live["remedy"]
    assert "Item 20 ('slow') took" in final["text"]


def test_a_straggler_is_judged_against_its_own_stage(findings):
    quick = shoal.map(abs, range(100))
    assert findings(shoal.map(time.sleep, quick.then(lambda _: [2.1]))) == {}


@pytest.mark.slow
def test_first_items_that_all_hang_are_a_stall_but_one_that_prints_is_not(calls, monkeypatch):
    def connect(_):
        wait_until(lambda: calls.all() or print("trying at", time.time()))
        while len(calls.all()) < 2:
            time.sleep(0.3)

    monkeypatch.setattr("shoal.pipeline.monitor.diagnosis._STILL_SECONDS", 3.5)
    monkeypatch.setattr("shoal.pipeline.monitor.running._CORES_IN_USE", 100)
    with shoal.connect("threads", workers=1, dashboard=True) as connection:
        url, run = connection.dashboard_url, shoal.map(connect, [0]).submit()
        try:
            wait_until(lambda: listed(url) and latest(url)["seconds"] > 5)
            assert latest(url)["findings"] == []
            calls.note("stop printing")
            (stall,) = wait_until(lambda: latest(url)["findings"])
        finally:
            calls.note("enough"), calls.note("enough")
        run.result()
    assert stall["kind"] == "stall" and "in connect" in stall["text"]


@pytest.mark.slow
def test_a_driver_in_the_users_code_is_not_silent_and_says_where_it_is(calls):
    def plot(value):
        wait_until(calls.all)

    with shoal.connect("threads", workers=2, dashboard=True) as connection:
        url, run = connection.dashboard_url, shoal.map(abs, [1]).then_each(plot).submit()
        try:
            (finding,) = wait_until(lambda: listed(url) and latest(url)["findings"])
            assert "in plot" in latest(url)["running_now"][0]["stack"]
        finally:
            calls.note("enough")
        run.result()
    assert finding["kind"] == "driver" and "in wait_until" in finding["text"]


def test_a_long_item_that_keeps_nobody_waiting_is_no_straggler(findings):
    assert findings(shoal.map(time.sleep, [2.5, *[0.1] * 30])) == {}


def test_workers_that_wait_for_a_generator_are_idle(findings):
    items = (time.sleep(0.2) or 0.01 for _ in range(18))
    assert findings(shoal.map(time.sleep, items)).keys() == {"idle"}


def test_moving_large_items_for_little_work(findings):
    def large_items():
        rows, deadline = np.zeros(2_500_000), time.monotonic() + 1.5
        yield from [rows] * 20
        while time.monotonic() < deadline:
            yield rows

    found = findings(shoal.map(len, large_items()), "processes")
    assert "Moving data costs more" in found["data"] and "idle" not in found


@pytest.mark.slow
def test_a_worker_near_its_memory_limit(new_children, calls):
    def hold(_):
        ballast = np.ones(50_000_000)
        return wait_until(calls.all) and len(ballast)

    # The limit on items is above the ballast, and the driver's own memory comes on top.
    with shoal.connect("processes", memory_limit="500MB", dashboard=True) as connection:
        url, run = connection.dashboard_url, shoal.map(hold, [0]).submit()
        wait_until(lambda: listed(url) and latest(url)["running_now"])
        wait_until(
            lambda: any("near its memory limit" in x["text"] for x in latest(url)["findings"])
        )
        calls.note("enough")
        run.result()


@pytest.mark.slow
def test_a_paused_worker():
    always = {"distributed.worker.memory.pause": 1e-6}
    with (
        dask_cluster(workers=1, **always) as client,
        shoal.connect(client) as connection,
        shoal.map(time.sleep, [0.1] * 1000).submit(),
    ):
        url = connection.dashboard_url
        wait_until(
            lambda: listed(url) and "paused for lack of memory" in str(latest(url)["findings"])
        )
