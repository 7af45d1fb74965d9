"""A driver and its workers in network namespaces of their own, with no folder of data in common."""

import json
import os
import subprocess
import sys
import textwrap

from tests import stand_ins
from tests.support import wait_until

DRIVER = """
    import json, os, pathlib, subprocess, sys, time
    import dask, numpy, shoal
    import helpers

    dask.config.set({
        "distributed.comm.timeouts": {"connect": "8s", "tcp": "12s"},
        "distributed.scheduler.worker-ttl": "15s",
    })
    table = numpy.arange(1_000_000)
    with shoal.connect("pbs", interface="hub", workers=2) as connection:
        connection.client.wait_for_workers(2, timeout=200)
        job = shoal.map(helpers.work, range(60), shared={"table": table})
        run = job.submit(checkpoint="saved")
        while run.progress.done < 10 and run.progress.state == "running":
            time.sleep(0.01)
        subprocess.run([sys.argv[1], "link", "set", "link1", "down"], check=True)
        results = run.result(200)
        connection.client.wait_for_workers(2, timeout=200)
        on_threads = shoal.map(helpers.double, [1, 2], releases_gil=True).compute()
        in_a_graph = shoal.submit(dask.delayed(helpers.double)(4)).result()
        try:
            shoal.map(os.path.getsize, [pathlib.Path("helpers.py")]).compute()
        except shoal.InputError as error:
            refusal = str(error)
    assert all((array == table[x : x + 200_000]).all() for x, (_, array) in enumerate(results))
    nodes = sorted({node for node, _ in results})
    saved = sum(1 for _ in shoal.read_checkpoint("saved"))
    print(json.dumps([nodes, saved, on_threads, in_a_graph, refusal]))
"""
HELPERS = """
    import os, time

    def double(x):
        return 2 * x

    def work(x, table):
        import lazily
        assert not os.path.exists(lazily.DRIVERS_FILE)
        time.sleep(0.2)
        return os.environ["NODE"], table[x : x + 200_000].copy()
"""


def test_a_run_needs_no_shared_folder_and_survives_a_cut_link(network, tmp_path):
    ip, prefix = network
    project, scratch = tmp_path / "project", tmp_path / "scratch"
    project.mkdir()
    scratch.mkdir()
    (project / "driver.py").write_text(textwrap.dedent(DRIVER))
    (project / "helpers.py").write_text(textwrap.dedent(HELPERS))
    (project / "lazily.py").write_text(f"DRIVERS_FILE = {str(project / 'driver.py')!r}")
    # `ip netns exec` also gives each node mounts of its own.
    node = tmp_path / "node.sh"
    hide = f"for x in {project} {scratch} /dev/shm; do mount -t tmpfs none $x; done"
    enter = f"export NODE=$JOB; cd /; exec {ip} netns exec {prefix}$JOB"
    node.write_text(f"""{enter} sh -c '{hide}; exec "$@"' - "$@" """)
    with stand_ins.installed("pbs", tmp_path / "queue", launcher=["sh", str(node)]) as queue:
        done = subprocess.run(
            [ip, "netns", "exec", f"{prefix}hub", sys.executable, "driver.py", ip],
            cwd=project,
            env={**os.environ, "TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == 0, done.stderr
        wait_until(lambda: not queue.live())
    nodes, saved, on_threads, in_a_graph, refusal = json.loads(done.stdout)
    assert "2" in nodes and len(queue.jobs()) > 2  # The job behind the cut was replaced.
    assert (saved, on_threads, in_a_graph) == (60, [2, 4], 8)
    assert f"cannot see {project / 'helpers.py'}" in refusal
