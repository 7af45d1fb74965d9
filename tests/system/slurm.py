"""A real Slurm that is private to the tests. This one has one node, and listens on loopback."""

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
_KEY = os.urandom(128)  # Clusters that share a database must share it too.
SETTINGS = """
SlurmUser={user}
SlurmdUser={user}
# A requeued job waits until its credentials have expired.
AuthInfo=socket={home}/munge,cred_expire=12
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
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
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
"""
ONE_NODE = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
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
    """`launcher` comes before each command."""

    def __init__(self, launcher=()):
        self.launcher = launcher

    def __call__(self, *command, **options):
        words = map(str, [*self.launcher, *command])
        return subprocess.check_output(list(words), text=True, **options).strip()

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def state(self, job):
        return self("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def cancel_all(self):
        self("scancel", f"--user={getpass.getuser()}")
        wait_until(lambda: not self.jobs())


@contextmanager
def running():
    host = socket.gethostname().partition(".")[0]
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = {"controller_port": a.getsockname()[1], "node_port": b.getsockname()[1]}
    with (
        daemons(ONE_NODE.format(host=host, **ports), {host: []}, host) as (slurm, settings),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SLURM_CONF", settings)
        yield slurm


def start(cleanup, log, *command):
    with open(log, "w") as file:
        daemon = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    cleanup.callback(daemon.wait, 60)
    cleanup.callback(daemon.terminate)
    return daemon


def start_munge(cleanup):
    """Return its socket, in a new folder. The path of pytest's is too long for one."""
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
    home.chmod(0o755)
    (home / "key").write_bytes(_KEY)
    (home / "key").chmod(0o600)
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    options = ["--foreground", "--force", *(f"--{name}={home / x}" for name, x in files.items())]
    start(cleanup, home / "munged.log", require("munged", "munge"), *options)
    wait_until((home / "munge").exists)
    return home / "munge"


@contextmanager
def daemons(site, nodes, gpu_node, launcher=()):
    """Start the controller behind `launcher`, and each of the `nodes` behind its own."""
    controller, node = (require(name, "slurm-wlm") for name in ("slurmctld", "slurmd"))
    with ExitStack() as cleanup:
        home = start_munge(cleanup).parent
        for name in ("state", *(f"spool-{name}" for name in nodes)):
            (home / name).mkdir()
        settings = home / "slurm.conf"
        settings.write_text(SETTINGS.format(user=getpass.getuser(), home=home) + site)
        gpus = "".join(f"NodeName={gpu_node} Name=gpu File={gpu}\n" for gpu in GPUS)
        (home / "gres.conf").write_text(gpus)
        configured = ["env", f"SLURM_CONF={settings}"]
        commands = {"controller": [*launcher, *configured, controller, "-D", "-c"]}
        commands |= {x: [*own, *configured, node, "-D", "-N", x] for x, own in nodes.items()}
        started = {x: start(cleanup, home / f"{x}.log", *words) for x, words in commands.items()}
        slurm = Slurm([*launcher, *configured])

        def is_ready():
            for name, daemon in started.items():
                assert daemon.poll() is None, (home / f"{name}.log").read_text()
            asking = [*slurm.launcher, "sinfo", "--noheader", "--format=%T"]
            return subprocess.run(asking, capture_output=True).stdout == b"idle\n"

        wait_until(is_ready, 120)
        cleanup.callback(slurm.cancel_all)
        yield slurm, str(settings)
