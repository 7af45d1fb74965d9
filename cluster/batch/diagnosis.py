"""Explaining a job that gave no worker: its log, and the likely fix."""

import re
import socket
from contextlib import suppress
from pathlib import Path

import psutil

_LAST_LINES = 20
UNREACHABLE = "cannot reach the scheduler"


def log_of(job: str, folder: Path) -> str | None:
    """Return the end of a job's logs, or None if it left none. Each system names them by id."""
    job = job.partition("@")[0]
    # Torque leaves out the server of an id such as 12.server, and writes NAME.e12.
    number = job.partition(".")[0]
    named = re.compile(rf"(^|[-.][oe]?){re.escape(job)}($|\.)|\.[oe]{re.escape(number)}$")
    files = sorted(path for path in folder.glob(f"*{number}*") if named.search(path.name))
    lines = []
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - (1 << 16)))
            lines += file.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
    return "\n".join(f"  | {line[:500]}" for line in lines) if files else None


def explain(headline: str, job: str, folder: Path) -> str:
    log = log_of(job, folder)
    if log is None:
        return (
            f"{headline} It left no log in {folder}. If compute nodes cannot write there, give "
            "shared_temp_directory a folder that they share with this machine."
        )
    if not log:
        return f"{headline} Its log is empty."
    return f"{headline} Its log ends:\n{log}\n{_remedy(log)}".rstrip()


def network_remedy() -> str:
    addresses = [
        f"{interface} ({address.address})"
        for interface, found in psutil.net_if_addrs().items()
        for address in found
        if address.family == socket.AF_INET
    ]
    return (
        "Give interface= a network that the nodes share with this machine, or host= an address "
        f"that they can reach. This machine has {', '.join(addresses)}. If a firewall is between "
        "them, run the driver as a job, with `shoal cluster run`."
    )


def _remedy(log: str) -> str:
    if UNREACHABLE in log:
        return network_remedy()
    if re.search(r"No module named|exec: .*not found|python\S*: No such file", log):
        return (
            "Give python= an interpreter on the nodes that has shoal, or load one in "
            "job_script_prologue."
        )
    return ""
