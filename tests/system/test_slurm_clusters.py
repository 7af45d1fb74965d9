"""Jobs that `--clusters` sends elsewhere, on two real Slurm clusters that share a database."""

import json
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

from tests.support import wait_until
from tests.system import slurm
from tests.system.network import namespaces

pytestmark = pytest.mark.long

CLUSTER = """
ClusterName={name}
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmdPort={node_port}
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={munge}
NodeName={name} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
"""
DATABASE = """
AuthInfo=socket={munge}
DbdHost=localhost
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """All of it is in one network namespace, so its ports are its own."""
    folder = tmp_path_factory.mktemp("database")
    slurmdbd = slurm.require("slurmdbd", "slurmdbd")
    mariadb = slurm.require("mariadbd", "mariadb-server")
    with ExitStack() as cleanup:
        _, prefix = cleanup.enter_context(namespaces())
        inside = ["nsenter", f"--net=/run/netns/{prefix}hub"]
        munge = slurm.start_munge(cleanup)
        data = ["--no-defaults", "--user=root", f"--datadir={folder}/data"]
        subprocess.run(["mariadb-install-db", *data], check=True, capture_output=True)
        server = [mariadb, *data, "--skip-grant-tables", f"--socket={munge}-db"]
        slurm.start(cleanup, folder / "mariadb.log", *inside, *server, "--bind-address=127.0.0.1")
        (folder / "slurmdbd.conf").write_text(DATABASE.format(munge=munge, folder=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        beside = ["env", f"SLURM_CONF={folder}/slurm.conf"]
        slurm.start(cleanup, folder / "slurmdbd.log", *inside, *beside, slurmdbd, "-D")
        wait_until(lambda: " started" in (folder / "slurmdbd.log").read_text())
        found = []
        for name, port in (("here", 7000), ("other", 7010)):
            site = CLUSTER.format(name=name, port=port, node_port=port + 1, munge=munge)
            found.append(
                cleanup.enter_context(slurm.daemons(site, {name: inside}, name, inside))[0]
            )
        yield found


@pytest.mark.parametrize(
    ("variables", "directives", "where"),
    [
        ([], ["--clusters=other"], {"other"}),
        (["SLURM_CLUSTERS=other"], [], {"other"}),
        (["SBATCH_CLUSTERS=here"], ["-M other"], {"other"}),
        ([], ["--clusters=here,other", "--exclusive"], {"here", "other"}),
    ],
)
def test_jobs_are_followed_to_their_cluster(clusters, tmp_path, variables, directives, where):
    script = f"""
        import json, os, shoal, time

        def meet(_):
            open(os.environ["SLURM_CLUSTER_NAME"], "w").close()
            while not all(map(os.path.exists, {where})):
                time.sleep(0.1)
            return os.environ["SLURM_CLUSTER_NAME"]

        options = {{"job_extra_directives": {directives}, "workers": 3}}
        with shoal.connect("slurm", host="127.0.0.1", **options):
            print(json.dumps(shoal.map(meet, range(3)).compute()))
    """
    command = ["env", *variables, sys.executable, "-c", textwrap.dedent(script)]
    assert set(json.loads(clusters[0](*command, cwd=tmp_path, timeout=200))) == where
    assert [cluster.jobs("PENDING,RUNNING") for cluster in clusters] == [[], []]
