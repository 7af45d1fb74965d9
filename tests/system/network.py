"""A private network: a hub's namespace, with a link to each of three nodes' namespaces."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.system.slurm import require

NODES = (1, 2, 3)


def address_of(name):
    return f"10.77.0.{100 if name == 'hub' else name}"


@contextmanager
def namespaces():
    """Yield the program `ip`, and what comes before "hub" or a number in a namespace's name."""
    ip, prefix = require("ip", "iproute2"), f"shoal{os.urandom(3).hex()}-"

    def run(words):
        subprocess.run([ip, *words.split()], check=True)

    with ExitStack() as cleanup:
        for name in ("hub", *NODES):
            if subprocess.run([ip, "netns", "add", f"{prefix}{name}"]).returncode:
                pytest.skip("network namespaces need root")
            cleanup.callback(run, f"netns delete {prefix}{name}")
            run(f"-n {prefix}{name} link set lo up")
        hub = f"-n {prefix}hub"
        run(f"{hub} link add hub type bridge")
        run(f"{hub} address add {address_of('hub')}/24 dev hub")
        run(f"{hub} link set hub up")
        for node in NODES:
            run(f"{hub} link add link{node} type veth peer name hub netns {prefix}{node}")
            run(f"{hub} link set link{node} master hub up")
            run(f"-n {prefix}{node} address add {address_of(node)}/24 dev hub")
            run(f"-n {prefix}{node} link set hub up")
        yield ip, prefix
