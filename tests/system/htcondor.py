"""A real HTCondor of one node and two schedds, private to the tests and listening on loopback.

It takes no job from root. So root runs it in a user namespace, under another name, and its jobs
can still read a Python that only root can.
"""

import os
import socket

from tests.support import wait_until
from tests.system import debian
from tests.system.daemons import Daemons

COMMANDS = ["history", "hold", "q", "qedit", "rm", "status", "submit", "suspend", "vacate_job"]
DAEMONS = ["master", "collector", "negotiator", "procd", "schedd", "shadow", "startd", "starter"]
OTHER_SCHEDD = "other@localhost"
GPUS = ["GPU-aaaa1111", "GPU-bbbb2222"]
SETTINGS = """
RELEASE_DIR = {home}
SBIN = {home}/bin
LIBEXEC = {home}/bin
LOCAL_DIR = {home}
LOCK = {home}/log
RUN = {home}/log
SEC_PASSWORD_DIRECTORY = {home}/spool
SEC_TOKEN_DIRECTORY = {home}/spool
LOCAL_CONFIG_DIR =
USER_CONFIG_FILE =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD OTHER STARTD

NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = False
ENABLE_IPV6 = False
USE_SHARED_PORT = False
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
CONDOR_ADMIN =
MAIL = /bin/true
PREEN =
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = $(USERNAME)@*
ALLOW_WRITE = $(ALLOW_READ)
ALLOW_DAEMON = $(ALLOW_READ)
ALLOW_NEGOTIATOR = $(ALLOW_READ)
ALLOW_ADMINISTRATOR = $(ALLOW_READ)

OTHER = $(SCHEDD)
OTHER_ARGS = -f -local-name other
OTHER.SCHEDD_NAME = {other}
OTHER.SCHEDD_LOG = {home}/log/OtherLog
OTHER.SPOOL = {home}/other
OTHER.HISTORY = {home}/other/history
OTHER.SCHEDD_ADDRESS_FILE = {home}/other/address
OTHER.SCHEDD_DAEMON_AD_FILE = {home}/other/ad
DC_DAEMON_LIST = + OTHER

NUM_CPUS = 32
MEMORY = 128000
MACHINE_RESOURCE_GPUs = {gpus}
use FEATURE : PartitionableSlot
use POLICY : Hold_If_Memory_Exceeded
BASE_CGROUP =
CREATE_CGROUP_WITHOUT_ROOT = False
RUNBENCHMARKS = False
STARTER_LIST = STARTER
STARTD_CRON_JOBLIST =
JAVA =
DOCKER =
SINGULARITY =
JOB_RENICE_INCREMENT = 0
CLAIM_WORKLIFE = 0
MachineMaxVacateTime = 8

NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
POLLING_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
PROCD_MAX_SNAPSHOT_INTERVAL = 1
"""
_AS_ANOTHER = "unshare --map-user=daemon --map-group=daemon"


class HTCondor(Daemons):
    name = "htcondor"

    def configure(self):
        debian.require(*_AS_ANOTHER.split()[1:] * (os.geteuid() == 0))
        home = self.home
        for folder in ("log", "spool", "execute", "other"):
            (home / folder).mkdir()
        prefix = f'$([ "$(id -u)" != 0 ] || echo {_AS_ANOTHER})'
        for folder, names in [("usr/bin", COMMANDS), ("usr/sbin", DAEMONS)]:
            for name in (f"condor_{name}" for name in names):
                debian.write_launcher(home / "bin" / name, debian.ROOT / folder / name, prefix)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.pool = f"127.0.0.1:{port}"
        settings = SETTINGS.format(home=home, port=port, other=OTHER_SCHEDD, gpus=", ".join(GPUS))
        (home / "condor_config").write_text(settings)
        self.variables["CONDOR_CONFIG"] = str(home / "condor_config")

    def boot(self):
        self.start("condor_master", "-f")
        asking = ["condor_status", "-any", "-af", "MyType"]

        def is_up():
            kinds = self(*asking, check=False).split()
            return "Machine" in kinds and kinds.count("Scheduler") == 2

        wait_until(is_up, 120)

    def jobs(self, *schedd):
        return self("condor_q", *schedd, "-af:j", "JobStatus").split()[::2]

    def cancel(self, *jobs):
        self("condor_rm", *jobs, check=False)

    def reschedule(self, job, force=True):
        self("condor_vacate_job", job)
