"""A real Slurm of one node, private to the tests and listening on loopback."""

import fcntl
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import wait_until

GPUS = ["/dev/zero", "/dev/full"]  # Slurm only needs a GPU's file to exist.
SETTINGS = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=10
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=32 RealMemory=128000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=stalled Nodes=ALL State=DOWN
"""


def require(program, *packages):
    """Return a program's path, installing its Debian packages if we may."""
    with open(Path(tempfile.gettempdir(), f"shoal-apt-{os.getuid()}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        if not shutil.which(program, path=path) and os.geteuid() == 0 and shutil.which("apt-get"):
            quietly = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            subprocess.run(["apt-get", "install", "-yqq", *packages], check=True, env=quietly)
    return shutil.which(program, path=path) or pytest.skip(f"install {' and '.join(packages)}")


class Slurm:
    def __call__(self, *command):
        return subprocess.check_output([str(word) for word in command], text=True).strip()

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def state(self, job):
        return self("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def cancel_all(self):
        self("scancel", f"--user={getpass.getuser()}")
        wait_until(lambda: not self.jobs())


@contextmanager
def running():
    munged = require("munged", "munge")
    controller, node = (require(name, "slurm-wlm") for name in ("slurmctld", "slurmd"))
    host = socket.gethostname().partition(".")[0]
    with ExitStack() as cleanup:
        # Not pytest's folder, whose path is too long for a socket.
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o600)
        for name in ("state", "spool"):
            (home / name).mkdir()
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = {"controller_port": a.getsockname()[1], "node_port": b.getsockname()[1]}
        settings = SETTINGS.format(host=host, user=getpass.getuser(), home=home, **ports)
        (home / "slurm.conf").write_text(settings)
        (home / "gres.conf").write_text("".join(f"Name=gpu File={gpu}\n" for gpu in GPUS))
        patch = cleanup.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))

        def start(*command):
            log = cleanup.enter_context(open(home / f"{Path(command[0]).name}.log", "w"))
            daemon = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
            cleanup.callback(daemon.wait, 60)
            cleanup.callback(daemon.terminate)

        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        start(munged, "--foreground", "--force", *(f"--{k}={home / x}" for k, x in files.items()))
        wait_until((home / "munge").exists)
        start(controller, "-D", "-c")
        start(node, "-D", "-N", host)
        asking = ["sinfo", "--noheader", "--partition=main", "--format=%T"]
        wait_until(lambda: subprocess.run(asking, capture_output=True).stdout == b"idle\n", 120)
        slurm = Slurm()
        cleanup.callback(slurm.cancel_all)
        yield slurm
