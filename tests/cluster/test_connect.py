import os
import signal
import socket
import sys
import time

import dask
import psutil
import pytest
from distributed import Client

import shoal
from tests.support import fetch, is_running, run_script, wait_until, worker_pids


def where(_):
    return os.getpid(), os.getppid()


def test_each_target_runs_users_code_where_it_says(cluster, new_children, tmp_path):
    me, job = os.getpid(), shoal.map(where, range(6))
    for target in ("sync", "threads"):
        with shoal.connect(target) as connection:
            assert {pid for pid, _ in job.compute()} == {me}
            assert connection.client is connection.dashboard_url is None
    with shoal.connect("processes"):
        places = job.compute()
        assert {parent for _, parent in places} == {me}
    assert not any(is_running(pid) for pid, _ in places)
    cluster.write_scheduler_file(tmp_path / "scheduler.json")
    for target in (
        cluster,
        cluster.cluster,
        cluster.scheduler.address,
        tmp_path / "scheduler.json",
    ):
        with shoal.connect(target) as connection:
            assert connection.workers == 2
            assert {parent for _, parent in job.compute()} <= set(worker_pids(cluster))
    assert cluster.submit(abs, -1).result() == 1  # What we did not open is still open.


def test_sets_dasks_own_scheduler_and_restores_the_one_before(cluster):
    plain = dask.delayed(os.getpid)
    with shoal.connect(cluster):
        with shoal.connect("threads"):
            assert plain().compute() == os.getpid()
        assert plain().compute() in worker_pids(cluster)
    assert plain().compute() == os.getpid()
    assert dask.config.get("scheduler", None) is None


def test_follows_dasks_configuration_and_current_client(cluster):
    job = shoal.map(where, [0])
    with dask.config.set(scheduler="threads"):
        assert job.compute()[0][0] == os.getpid()
        assert job.compute(scheduler="processes")[0][1] == os.getpid()
    with Client(cluster.scheduler.address):
        assert job.compute()[0][1] in worker_pids(cluster)


def test_workers_limits_the_items_at_once_on_a_larger_cluster(cluster):
    def span(_):
        start = time.monotonic()
        time.sleep(0.1)
        return start, time.monotonic()

    with shoal.connect(cluster, workers=1):
        moments = [
            moment for pair in sorted(shoal.map(span, range(6)).compute()) for moment in pair
        ]
    assert moments == sorted(moments)


@pytest.mark.slow
def test_local_is_private_survives_its_worker_and_leaves_nothing_behind(capsys, monkeypatch):
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    environment, taken = dict(os.environ), socket.create_server(("127.0.0.1", 0))
    address = f"127.0.0.1:{taken.getsockname()[1]}"
    with (
        taken,
        dask.config.set({"shoal.dashboard-address": address}),
        shoal.connect(workers=3) as connection,
    ):
        url = connection.dashboard_url
        assert address not in url and capsys.readouterr() == ("", f"Dashboard: {url}\n")
        assert "<title>shoal" in fetch(url) and "Dask" in fetch(url.replace("/shoal", "/status"))
        with pytest.raises(OSError):  # Another user of the machine has no keys.
            Client(connection.client.scheduler.address.replace("tls", "tcp"), timeout=1)
        assert connection.workers == 3
        assert shoal.map(os.getenv, ["PYTHONPATH"]).compute() == [os.getenv("PYTHONPATH") or None]
        assert Client.current() is connection.client
        (worker,) = worker_pids(connection.client)
        for process in (psutil.Process(), psutil.Process(worker)):
            listening = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
            assert set(listening) == {"127.0.0.1"}
        run = shoal.map(lambda x: time.sleep(0.05) or os.getppid(), range(60)).submit()
        wait_until(lambda: run.progress.done)
        os.kill(worker, signal.SIGKILL)
        workers = set(run.result())
    assert len(workers) == 2 and not any(map(is_running, workers))
    assert dict(os.environ) == environment


@pytest.mark.slow
def test_a_killed_driver_leaves_no_item_running_on_a_cluster(cluster, tmp_path, calls):
    from tests.support import start_script

    source = """
        import os, shoal, sys, time
        def work(x):
            print(os.getpid(), file=open("calls.log", "a"), flush=True)
            time.sleep(1000)
        shoal.map(work, [0]).compute(scheduler=sys.argv[1])
    """
    with start_script(tmp_path, source, cluster.scheduler.address) as driver:
        (pid,) = wait_until(calls.all)
        driver.kill()
    assert wait_until(lambda: not is_running(pid))


def test_closing_the_connection_ends_a_run_with_an_error(cluster):
    with shoal.connect(cluster.scheduler.address):
        run = shoal.map(time.sleep, [1000]).submit()
        wait_until(lambda: run.progress.running)
    with pytest.raises(ConnectionError, match="closed during the run"):
        run.result(60)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
def test_a_process_confined_to_one_core_gets_one_worker(tmp_path):
    source = """
        import os, shoal
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for target in ("processes", "local"):
            with shoal.connect(target) as connection:
                print(connection.workers, shoal.map(abs, [-1]).compute())
    """
    assert run_script(tmp_path, source, SLURM_JOB_CPUS_PER_NODE="24(x2)")[0] == "1 [1]\n1 [1]\n"


def test_an_address_where_nothing_listens_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(shoal.InputError, match=address):
            shoal.connect(address, timeout=1)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("cloud", {}, "cloud"),
        ("local", {"workers": 0}, "workers"),
        ("local", {"cores": 2}, "cores"),
        ("processes", {"memory_limit": "lots"}, "memory_limit"),
    ],
)
def test_bad_arguments_are_refused_by_name(target, options, message):
    with pytest.raises(shoal.InputError, match=message):
        shoal.connect(target, **options)
