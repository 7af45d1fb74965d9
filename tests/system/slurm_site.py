"""A real Slurm of three nodes and a login node, each with its own network, name and mounts.

Only the login node and node1, which runs drivers, can see the project's folder.
"""

import shlex
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.system import slurm
from tests.system.network import NODES, address_of, namespaces

SITE = f"""
ClusterName=site
SlurmctldHost=login({address_of("hub")})
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill,UsePss
JobAcctGatherFrequency=task=1
NodeName=node1 NodeAddr={address_of(1)} CPUs=2 RealMemory=8000
NodeName=node2 NodeAddr={address_of(2)} CPUs=8 RealMemory=16000
NodeName=node3 NodeAddr={address_of(3)} CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=drivers Nodes=node1 State=UP
PartitionName=cpu Nodes=node2 Default=YES State=UP
PartitionName=lingering Nodes=node2 State=UP
PartitionName=gpu Nodes=node3 State=UP
PartitionName=urgent Nodes=ALL PriorityTier=10 State=UP
"""


class Site(NamedTuple):
    #: Runs commands on the login node.
    slurm: slurm.Slurm
    private: Path

    def preempt(self, node):
        """Take a whole node for a moment."""
        urgent = ["--partition=urgent", f"--nodelist={node}", "--exclusive", "--output=/dev/null"]
        self.slurm("sbatch", *urgent, "--wait", "--wrap=true")


@contextmanager
def running(folder):
    private, hosts = folder / "private", folder / "hosts"
    private.mkdir()
    epilog = folder / "epilog"
    epilog.write_text('#!/bin/sh\n[ "$SLURM_JOB_PARTITION" != lingering ] || sleep 22\n')
    epilog.chmod(0o755)
    names = {"hub": "login", **{number: f"node{number}" for number in NODES}}
    lines = [f"{address_of(place)} {name}" for place, name in names.items()]
    hosts.write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
    with namespaces() as (_, prefix):

        def launcher(place):
            steps = [["hostname", names[place]], ["mount", "--bind", str(hosts), "/etc/hosts"]]
            steps += [["mount", "-t", "tmpfs", "none", str(private)]] * (place in (2, 3))
            script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
            # `ip netns exec` would hide the control groups, without which slurmd does not start.
            inside = ["nsenter", f"--net=/run/netns/{prefix}{place}", "unshare", "--uts", "--mount"]
            return [*inside, "sh", "-c", script, "-"]

        nodes = {names[number]: launcher(number) for number in NODES}
        with slurm.daemons(f"{SITE}Epilog={epilog}\n", nodes, "node3", launcher("hub")) as (
            commands,
            _,
        ):
            yield Site(commands, private)
