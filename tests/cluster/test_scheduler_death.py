import os
import signal
import sys
import threading
import time

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

import shoal
from tests import stand_ins
from tests.cluster import deaths
from tests.support import dask_cluster, fetch, is_running, wait_until, worker_pids

pytestmark = pytest.mark.slow

NOTICE = "The run goes on with a new one."


class Gate:
    """Holds items back until the test opens it."""

    def __init__(self, folder):
        self.reached, self.opened = folder / "reached", folder / "open"

    def __call__(self, value):
        self.reached.touch()
        while not self.opened.exists():
            time.sleep(0.01)
        return value

    def open_after(self, death, client):
        wait_until(self.reached.exists)
        stream = client.scheduler_comm
        death(client)
        wait_until(stream.closed)
        self.opened.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def local(tmp_path, monkeypatch):
    """A connection, which must leave no process, folder or event loop behind."""

    def ours():
        loops = {thread for thread in threading.enumerate() if thread.name == "IO loop"}
        return loops | {x for x in psutil.Process().children(recursive=True) if is_running(x.pid)}

    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    before = ours()
    with shoal.connect(workers=2, dashboard_address="127.0.0.1:0", quiet=True) as connection:
        yield connection
    wait_until(lambda: ours() <= before)
    assert [path for path in folder.glob("shoal-*") if list(path.iterdir())] == []


@pytest.mark.parametrize("death", deaths.DEATHS)
def test_the_run_and_the_connection_go_on(death, local, gate, capsys):
    table = np.arange(500_000)
    job = shoal.map(lambda x, table: gate(int(table[x])), range(20), shared={"table": table})
    assert shoal.map(abs, [-1], name="earlier").compute() == [1]
    first, page = local.client, local.shareable_url
    with job.submit() as run:
        gate.open_after(death, first)
        assert run.result(120) == list(range(20))
    assert capsys.readouterr().err.count(NOTICE) == 1
    assert (local.client is first) == (death is deaths.cut)
    assert Client.current() is local.client
    assert dask.delayed(os.getpid)().compute() in worker_pids(local.client)
    assert shoal.map(lambda _: os.getppid(), [0]).compute()[0] in worker_pids(local.client)
    assert local.shareable_url == page and "earlier" in fetch(f"{page}/runs.json")


def test_two_runs_share_one_new_scheduler(local, gate):
    def job():
        return shoal.map(lambda _: gate(os.getppid()), range(6))

    with job().submit() as one, job().submit() as other:
        gate.open_after(deaths.close, local.client)
        assert {*one.result(120), *other.result(120)} == set(worker_pids(local.client))


def test_a_cluster_for_one_run_is_started_again(gate):
    with (
        dask.config.set({"shoal.dashboard-address": None}),
        shoal.map(gate, range(4)).submit(scheduler="local") as run,
    ):
        gate.open_after(deaths.close, run._run.backend._link.client)
        assert run.result(120) == [0, 1, 2, 3]
    assert dask.config.get("scheduler", None) is None


@pytest.mark.parametrize("death", [deaths.close, deaths.cut])
def test_a_graph_is_submitted_again(death, local, gate, tmp_path):
    parts = [dask.delayed(gate)(dask.delayed(abs)(-x)) for x in range(4)]
    with shoal.submit(dask.delayed(sum)(parts), checkpoint=tmp_path / "saved") as run:
        gate.open_after(death, local.client)
        assert run.result(120) == 6
    assert (run.progress.done, run.progress.total) == (9, 9)


def test_what_blocks_have_in_common_is_computed_again(local, gate):
    values = da.arange(12.0, chunks=2)
    job = shoal.map_batches(gate, values - values.mean())
    with job.submit() as run:
        gate.open_after(deaths.close, local.client)
        assert np.array_equal(run.result(120), np.arange(12.0) - 5.5)


def test_segments_that_dask_held_are_made_again(local, gate, monkeypatch, capsys):
    monkeypatch.setattr("shoal.pipeline.driver.backends.distributed._LOOPBACK", ())  # No store.
    arrays = shoal.map(lambda x: np.full(50_000, x), range(6))
    job = shoal.map(
        lambda x, whole: gate(int(x[0] + whole[5][0])), arrays, shared={"whole": arrays}
    )
    with job.submit() as run:
        gate.open_after(deaths.close, local.client)
        assert run.result(120) == [5, 6, 7, 8, 9, 10]
    assert "will be made again" in capsys.readouterr().err


def test_dask_reports_only_lost_data_that_is_the_users(local, gate, monkeypatch, caplog):
    def reports():
        return [text for text in caplog.messages if "lose scattered data" in text]

    def kill_the_worker():
        os.kill(worker_pids(local.client)[0], signal.SIGKILL)

    monkeypatch.setattr("shoal.pipeline.driver.backends.distributed._LOOPBACK", ())  # No store.
    arrays = shoal.map(lambda x: np.full(50_000, x), range(2)).saved()
    with shoal.map(lambda x: gate(int(x[0])), arrays).submit() as run:
        wait_until(gate.reached.exists)
        kill_the_worker()
        gate.opened.touch()
        assert run.result(120) == [0, 1] and not reports()
    own = local.client.scatter(1)
    kill_the_worker()
    assert own.key in wait_until(reports)[0]


def test_modules_are_uploaded_again(local, gate, tmp_path, monkeypatch):
    source = tmp_path / "code" / "gone_by_then.py"
    source.parent.mkdir()
    source.write_text("def double(x, gate):\n    return gate(2 * x)\n")
    monkeypatch.syspath_prepend(source.parent)
    import gone_by_then

    try:
        with shoal.map(gone_by_then.double, range(4), shared={"gate": gate}).submit() as run:
            source.unlink()
            gate.open_after(deaths.close, local.client)
            assert run.result(120) == [0, 2, 4, 6]
    finally:
        del sys.modules["gone_by_then"]


def test_a_job_that_kills_every_scheduler_is_given_up(local, tmp_path):
    def ask_for_a_death(_):
        wanted.touch()
        time.sleep(1000)

    wanted, killed = tmp_path / "wanted", 0
    with shoal.map(ask_for_a_death, [0]).submit() as run:
        while wait_until(lambda: wanted.exists() or run.progress.state != "running"):
            if not wanted.exists():
                break
            wanted.unlink()
            deaths.close(local.client)
            killed += 1
        with pytest.raises(ConnectionError, match="lost 4 times with no work finished"):
            run.result()
    assert killed == 4


def test_deaths_with_work_between_them_are_not_limited(local, monkeypatch, tmp_path):
    monkeypatch.setattr("shoal.pipeline.driver.backends.distributed._MOST_RESTARTS", 1)
    gates = []
    for name in "ab":
        (tmp_path / name).mkdir()
        gates.append(Gate(tmp_path / name))
    with shoal.map(gates[0], [7]).then(lambda found: shoal.map(gates[1], found)).submit() as run:
        for gate in gates:
            gate.open_after(deaths.close, local.client)
        assert run.result(120) == [7]


def test_a_start_that_fails_is_tried_again_and_then_explained(local, monkeypatch):
    from shoal.cluster.local import cluster

    def refuse(_):
        attempts.append(1)
        raise RuntimeError("No room.")

    attempts, job = [], shoal.map(abs, [-1])
    local.client.shutdown()
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "_wait_for_workers", refuse)
        with pytest.raises(ConnectionError, match=r"no new one could be started\. No room"):
            job.compute()
    assert len(attempts) == 3 and job.compute() == [1]


def test_closing_the_connection_starts_nothing(local):
    client, run = local.client, shoal.map(time.sleep, [1000]).submit()
    wait_until(lambda: run.progress.running)
    local.close()
    with pytest.raises(ConnectionError, match="closed during the run"):
        run.result(120)
    assert local.client is client and client.status == "closed"
    with pytest.raises(shoal.InputError, match="closed"):
        shoal.map(abs, [1]).compute(scheduler=local)


def test_a_batch_cluster_gets_new_jobs_and_leaves_none(tmp_path, gate):
    settings = dask.config.set({"shoal.state-folder": str(state := tmp_path / "state")})
    with settings, stand_ins.installed("pbs", tmp_path / "queue") as queue:
        with shoal.connect("pbs", host="127.0.0.1", dashboard_address="127.0.0.1:0") as connection:
            with shoal.map(lambda _: gate(os.environ["JOB"]), range(4)).submit() as run:
                gate.open_after(deaths.close, connection.client)
                assert run.result(120) == ["2"] * 4
            assert [job["id"] for job in queue.live()] == [2]
        assert queue.live() == []
    assert [x.suffix for x in state.iterdir()] == [".id"]


def test_an_idle_scheduler_gives_up_its_jobs_until_it_is_needed(tmp_path):
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "queue": "stalled"}
    with (
        stand_ins.installed("pbs", tmp_path / "queue") as queue,
        shoal.connect("pbs", **where, scheduler_options={"idle_timeout": "3s"}),
    ):
        wait_until(lambda: not queue.live())
        assert len(queue.jobs()) == 1
        with shoal.map(abs, [1]).submit():
            assert [job["id"] for job in queue.live()] == [2]


def test_a_scheduler_of_another_process_ends_the_run_and_a_rerun_resumes(tmp_path, gate):
    file, saved = tmp_path / "scheduler.json", tmp_path / "saved"
    command = [sys.executable, "-m", "shoal", "cluster", "start", "local", "--scheduler-file", file]
    job = shoal.map(lambda x: x and gate(x), range(2))
    environment = os.environ | {"DASK_SHOAL__DASHBOARD_ADDRESS": "127.0.0.1:0"}
    with psutil.Popen(command, env=environment) as keeper:
        try:
            wait_until(file.exists)
            with shoal.connect(file) as connection, job.submit(checkpoint=saved) as run:
                wait_until(lambda: run.progress.done)
                gate.open_after(lambda _: keeper.kill(), connection.client)
                with pytest.raises(ConnectionError, match=r"tls://.* has gone.*same checkpoint"):
                    run.result(120)
        finally:
            keeper.kill()
    with job.submit(checkpoint=saved, scheduler="threads") as run:
        assert run.result() == [0, 1] and run.progress.resumed == 1


def test_a_users_own_cluster_is_not_started_again(gate):
    with dask_cluster(workers=1) as client, shoal.map(gate, [1]).submit(scheduler=client) as run:
        gate.open_after(deaths.close, client)
        with pytest.raises(ConnectionError, match="did not start it"):
            run.result(120)
        client.close()
        client.cluster.shutdown_scheduler = False  # It would call it until its time ran out.
