"""A real Grid Engine of one node, private to the tests.

Its daemons cannot be told where to listen, so they and its commands run in a network namespace that
has only loopback. Its jobs run outside, with the tests.
"""

import os
import re
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.system import debian
from tests.system.daemons import Daemons

COMMANDS = ["qacct", "qalter", "qconf", "qdel", "qhold", "qmod", "qrls", "qstat", "qsub"]
NAMESPACES = ["--mount", "--net", "--uts"]
CONFIGURATION = {
    "mailer": "/bin/true",
    "administrator_mail": "none",
    "min_uid": 0,
    "min_gid": 0,
    "load_report_time": "00:00:02",
    "login_shells": "none",
    "reporting_params": "accounting=true reporting=false flush_time=00:00:01",
}
SCHEDULER = {"schedule_interval": "0:0:1", "flush_submit_sec": 1, "job_load_adjustments": "NONE"}
# The shell is left at /bin/sh, and so is not the one that a script's first line names.
QUEUE = {"hostlist": "localhost", "slots": 32, "load_thresholds": "NONE", "pe_list": "smp mpi"}
QUEUE |= {"notify": "00:00:05", "shell_start_mode": "posix_compliant", "shell": "/bin/sh"}


def with_settings(text, settings):
    for name, value in settings.items():
        text, found = re.subn(rf"(?m)^{name}\s.*", f"{name} {value}", text.replace("\\\n", ""))
        assert found, name
    return text + "\n"


class GridEngine(Daemons):
    name = "sge"

    def configure(self):
        debian.require(*NAMESPACES)
        home, programs = self.home, debian.ROOT / "usr/lib/gridengine"
        self.variables |= {"SGE_ROOT": str(home), "SGE_CELL": "default"}
        self.variables |= {"SGE_QMASTER_PORT": "6444", "SGE_EXECD_PORT": "6445"}
        for folder in ("default/common", "qmaster/job_scripts", "execd", "database"):
            (home / folder).mkdir(parents=True)
        (home / "lib").mkdir()
        (home / "lib/gridengine").symlink_to(programs)
        steps = ["hostname localhost", "ip link set lo up"]
        # It loads its database's library from a fixed path.
        steps += [f"mount -t overlay -o lowerdir={home}/lib:/usr/lib none /usr/lib"]
        making = " && ".join([*steps, "touch made", "exec sleep inf"])
        holder = self.start("unshare", *NAMESPACES, "sh", "-c", making, PATH="/bin:/sbin")
        wait_until(lambda: (home / "made").exists() or holder.poll() is not None)
        if holder.poll() is not None:
            pytest.skip(f"needs iproute2 and overlay mounts: {(home / 'daemons.log').read_text()}")
        inside, outside = (
            f'nsenter --target {pid} {" ".join(NAMESPACES)} env --chdir="$(pwd -P)"'
            for pid in (holder.pid, os.getpid())
        )
        for name in (*COMMANDS, "sge_qmaster", "sge_execd", "spoolinit", "spooldefaults.bin"):
            debian.write_launcher(home / "bin" / name, programs / name, inside)
        debian.write_launcher(home / "bin/sge_shepherd", programs / "sge_shepherd", outside)

    def boot(self):
        home, shared = self.home, debian.ROOT / "usr/share/gridengine"
        places = {"spooling_params": home / "database", "qmaster_spool_dir": home / "qmaster"}
        places |= {"admin_user": "none", "binary_path": home / "bin"}
        bootstrap = with_settings((shared / "default-bootstrap").read_text(), places)
        (home / "default/common/bootstrap").write_text(bootstrap)
        (home / "default/common/act_qmaster").write_text("localhost\n")
        (home / "default/common/accounting").touch()  # As at any site that has run a job.
        self._write_configuration()
        self("spoolinit", "berkeleydb", "libspoolb", home / "database", "init")
        self("spooldefaults.bin", "configuration", home / "global")
        self("spooldefaults.bin", "complexes", shared / "util/resources/centry")
        self("spooldefaults.bin", "usersets", shared / "util/resources/usersets")
        self("spooldefaults.bin", "managers", "root")
        self.start("sge_qmaster", SGE_ND="1")
        wait_until(lambda: self("qconf", "-sm", check=False))
        self("qconf", "-as", "localhost")
        self._load("-Msconf", self("qconf", "-ssconf"), SCHEDULER)
        for name, rule in [("smp", "$pe_slots"), ("mpi", "$fill_up")]:
            settings = {"pe_name": name, "allocation_rule": rule, "control_slaves": "FALSE"}
            self._load("-Ap", (shared / "util/resources/pe/smp").read_text(), settings)
        self.start("sge_execd", SGE_ND="1")
        for name in ("all.q", "gpu.q", "stalled.q"):
            self._load("-Aq", self("qconf", "-sq"), QUEUE | {"qname": name})
        self("qmod", "-d", "stalled.q")
        self.count_resources()
        wait_until(lambda: "lx-" in self("qstat", "-f", "-q", "all.q"), 120)

    def count_resources(self, how="YES"):
        """Have memory and GPUs consumed by each slot, by each JOB, or, for NO, memory measured."""
        lines = [x for x in self("qconf", "-sc").splitlines() if not re.match("mem_free|gpu", x)]
        lines += [f"mem_free mf MEMORY <= YES {how} 0 0"]
        lines += [f"gpu gpu INT <= YES {'YES' if how == 'NO' else how} 0 0"]
        self._load("-Mc", "\n".join(lines), {})
        amounts = "gpu=2" if how == "NO" else "gpu=2,mem_free=8G"
        self("qconf", "-rattr", "exechost", "complex_values", amounts, "localhost")

    def configure_cell(self, **settings):
        self._write_configuration(**settings)
        self("qconf", "-Mconf", self.home / "global")

    def _write_configuration(self, **settings):
        usual = (debian.ROOT / "usr/share/gridengine/default-configuration").read_text()
        settings = CONFIGURATION | {"execd_spool_dir": self.home / "execd"} | settings
        (self.home / "global").write_text(with_settings(usual, settings))

    def _load(self, flag, text, settings):
        Path(self.home, "object").write_text(with_settings(text, settings))
        self("qconf", flag, self.home / "object")

    def jobs(self):
        return re.findall(r"(?m)^\s*(\d+) ", self("qstat"))

    def cancel(self, *jobs):
        self("qdel", *jobs, check=False)

    def reschedule(self, job, force=True):
        self("qmod", *["-f"] * force, "-rj", job)
