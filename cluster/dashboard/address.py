"""The dashboard's address, as the user's browser can reach it."""

import getpass
import os
import shlex
import socket
import stat
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from shoal.cluster import machine


def page_beside(dask_link: str) -> str:
    """Return the address of our page, given that of Dask's status page."""
    return f"{dask_link.removesuffix('/').removesuffix('/status')}/shoal"


def through_hub(url: str) -> str:
    """Under JupyterHub the browser is elsewhere, and reaches a local port by the server's proxy."""
    prefix, parts = os.environ.get("JUPYTERHUB_SERVICE_PREFIX"), urlsplit(url)
    if prefix and parts.hostname == "127.0.0.1":
        return f"{prefix.rstrip('/')}/proxy/{parts.port}{parts.path}"
    return url


def announce(url: str, on_login_node: bool = False) -> None:
    from shoal.cluster.dashboard.access import without_token

    lines, parts = [f"Dashboard: {without_token(url) if _is_overheard() else url}"], urlsplit(url)
    far_from_user = on_login_node or "SSH_CONNECTION" in os.environ or machine.inside_allocation()
    if far_from_user and parts.hostname == "127.0.0.1":
        lines.append(f"From your own machine, first run: {_tunnel(parts.port)}")
    print("\n".join(lines), file=sys.stderr, flush=True)


def _is_overheard() -> bool:
    """Tell whether standard error is a file that others can read, as a batch job's often is."""
    try:
        mode = os.fstat(sys.stderr.fileno()).st_mode
    except (OSError, ValueError, AttributeError):
        return False
    return stat.S_ISREG(mode) and bool(mode & (stat.S_IRGRP | stat.S_IROTH))


def _tunnel(port: int | None) -> str:
    user, here = "", socket.gethostname()
    with suppress(OSError, KeyError):
        user = f"{getpass.getuser()}@"
    names = ("SLURM_SUBMIT_HOST", "PBS_O_HOST", "SGE_O_HOST", "LSB_SUB_HOST")
    login = next(filter(None, map(os.environ.get, names)), here)
    jump = ["-J", user + login] if login != here else []
    return shlex.join(["ssh", "-N", "-L", f"{port}:127.0.0.1:{port}", *jump, user + here])
