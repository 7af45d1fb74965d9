"""Values between stages, on machines that share no files, and on a disk that fills."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT
from tests.system.test_faults import after_mounts  # noqa: F401

MEGABYTES = 96
DRIVER = """
    import json, operator, os, subprocess, sys, time
    import numpy, psutil, shoal
    from distributed import Client, LocalCluster
    from tests.support import wait_until

    prefix, log = sys.argv[1:]
    COUNT, found = 192, {}

    def start_node(number, workers, address):
        # Process ids of its own, or it could open the other machine's memory.
        enter = f"nsenter --net=/run/netns/{prefix}{number} unshare --pid --kill-child --mount-proc"
        worker = f"{sys.executable} -m distributed.cli.dask_worker {address} --nthreads 1"
        worker += f" --no-nanny --no-dashboard --host 10.77.0.{number} & "
        lines = f"mount -t tmpfs none {os.getcwd()}; {worker * workers} wait"
        variables = {**os.environ, "NODE": str(number)}
        return subprocess.Popen([*enter.split(), "sh", "-c", lines], cwd="/", env=variables)

    def traffic():
        links = psutil.net_io_counters(pernic=True)
        hub = links["hub"]
        return numpy.array([hub.bytes_recv, hub.bytes_sent, links["link1"].bytes_sent]) / 1e6

    def made():
        with open(log, "r+") as file:
            lines = file.read().splitlines()
            file.truncate(0)
        return [tuple(map(int, line.split())) for line in lines]

    def measure(name, job, **options):
        before, result = traffic(), job.compute(**options)
        counts = dict(zip(["to driver", "from driver", "to node 1"], traffic() - before))
        found[name] = {"result": result, "made": len(made()), **counts}

    def make(number):
        with open(log, "a") as file:
            file.write(f"{number} {os.environ['NODE']}\\n")
        return numpy.full(62_500, number)

    def last(array):
        return int(array[-1])

    def look_up(number, arrays):
        time.sleep(0.1)
        return last(arrays[number]), os.environ["NODE"], os.getppid()

    def kill_node_2():
        wait_until(lambda: run and run.progress.done == COUNT)
        found["before the kill"] = made()
        nodes[1].kill()
        yield 0

    place = {"host": "10.77.0.100", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **place) as cluster, Client(cluster) as client:
        nodes = [start_node(n, 3 - n, cluster.scheduler_address) for n in (1, 2)]
        client.wait_for_workers(3, timeout=200)
        shoal.connect(client, quiet=True)
        arrays = shoal.map(make, range(COUNT))
        measure("stages", arrays.saved().map(numpy.negative).saved().map(last))
        measure("reduction", arrays.saved().reduce(operator.add).then(last))
        measure("shared", shoal.map(look_up, range(30), shared={"arrays": arrays}))
        measure("saved", shoal.map(last, arrays), checkpoint="saved")
        measure("resumed", shoal.map(last, arrays), checkpoint="saved")
        measure("read again", arrays.reduce(operator.add).then(last), checkpoint="saved")

        run, gate = None, shoal.map(abs, kill_node_2())
        run = shoal.map(lambda x, gate: last(x), arrays.saved(), shared={"gate": gate}).submit()
        found["killed"] = {"result": run.result(60), "made": made()}
        wait_until(lambda: not any(client.has_what().values()))
        print(json.dumps(found), flush=True)
        os._exit(0)
"""


def test_values_go_from_worker_to_worker(network, tmp_path):
    ip, prefix = network
    (project := tmp_path / "project").mkdir()
    (project / "driver.py").write_text(textwrap.dedent(DRIVER))
    # The nodes end with the driver, which is the first process of its namespace.
    enter = f"{ip} netns exec {prefix}hub unshare --pid --kill-child --mount-proc".split()
    done = subprocess.run(
        [*enter, sys.executable, "driver.py", prefix, tmp_path / "made.log"],
        cwd=project,
        env={**os.environ, "TMPDIR": str(project), "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=130,
    )
    assert done.returncode == 0, done.stderr
    found, numbers = json.loads(done.stdout), list(range(192))

    def through_driver(name):
        return (found[name]["to driver"] + found[name]["from driver"]) / MEGABYTES

    assert found["stages"]["result"] == [-number for number in numbers]
    assert through_driver("stages") < 0.06  # Each chunk's request does, and each heartbeat.
    assert found["reduction"]["result"] == sum(numbers)
    assert through_driver("reduction") < 0.3

    looked_up = found["shared"]["result"]
    assert [number for number, _, _ in looked_up] == numbers[:30]
    assert len({tuple(worker) for _, *worker in looked_up}) == 3
    assert through_driver("shared") < 0.05
    # At most the parts, if the whole is made here, or else the whole. Not once for each worker.
    assert 0 < found["shared"]["to node 1"] < 1.1 * MEGABYTES

    assert found["saved"]["result"] == found["resumed"]["result"] == numbers
    assert found["saved"]["to driver"] > MEGABYTES and through_driver("saved") < 1.1
    assert found["resumed"]["made"] == 0 and through_driver("resumed") < 0.01
    assert (found["read again"]["result"], found["read again"]["made"]) == (sum(numbers), 0)

    lost = sorted(number for number, node in found["before the kill"] if node == 2)
    assert found["killed"]["result"] == numbers
    assert lost and sorted(found["killed"]["made"]) == [[number, 1] for number in lost]


@pytest.mark.parametrize("saves", [False, True])
def test_a_full_store_ends_the_run_and_a_rerun_resumes(after_mounts, saves):  # noqa: F811
    message, left, resumed, result = after_mounts(
        "mount -t tmpfs -o size=4m none disk",
        f"""
        import shoal

        made = shoal.map(lambda number: bytes([number]) * 300_000, range(40))
        job = shoal.map(lambda number, whole: whole[number][0], range(40), shared={{"whole": made}})
        options = dict(store="disk/store", checkpoint="saved" if {saves} else None)
        shoal.connect("processes", workers=1, quiet=True)
        try:
            job.compute(**options)
        except shoal.InputError as error:
            message = str(error)
        left = os.listdir("disk/store")
        subprocess.run("mount -o remount,size=40m disk".split(), check=True)
        run = job.submit(**options)
        result = run.result()
        print(json.dumps([message, left, run.progress.resumed, result]))
        """,
    )
    assert "disk/store" in message and "its disk is full" in message and "store=" in message
    assert ("a rerun resumes" in message, len(left), resumed > 0) == (saves, saves, saves)
    assert result == list(range(40))
