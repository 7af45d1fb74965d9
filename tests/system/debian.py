"""Grid Engine and HTCondor from Debian 13, unpacked into a folder with all that they link to.

Installed, they would start services and a mail server, and put a `qsub` on every PATH. And neither
Debian 12 nor conda-forge has HTCondor's daemons.
"""

import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SUITE = "trixie"
PACKAGES = ["condor", "gridengine-client", "gridengine-exec", "gridengine-master"]
KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
ROOT = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "shoal-tests", SUITE)


def unpack():
    """Fetch them from the mirror that this machine uses, and leave its own apt state alone."""
    ROOT.parent.mkdir(parents=True, exist_ok=True)
    with open(ROOT.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if ROOT.exists():
            return
        listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirrors = subprocess.check_output(listing, text=True).split()
        mirror = next((x for x in mirrors if x.endswith("/debian/")), mirrors[0])
        with tempfile.TemporaryDirectory(dir=ROOT.parent) as name:
            state = Path(name)
            for folder in ("lists/partial", "archives/partial", "none"):
                (state / folder).mkdir(parents=True)
            (state / "status").touch()
            (state / "sources.list").write_text(f"deb [signed-by={KEYS}] {mirror} {SUITE} main\n")
            places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "Cache": ""}
            places |= {"State::Lists": "lists", "State::status": "status"}
            apt = ["apt-get", "-qq", *(f"-oDir::{k}={state / x}" for k, x in places.items())]
            subprocess.run([*apt, "update"], check=True)
            fetch = ["install", "--download-only", "--no-install-recommends", *PACKAGES]
            subprocess.run([*apt, *fetch], check=True)
            for package in state.glob("archives/*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, state / "root"], check=True)
            (state / "root").rename(ROOT)


def require(*namespaces):
    """Skip unless the programs can be had, and these options of `unshare` are allowed."""
    if not (shutil.which("unshare") and shutil.which("apt-get") and KEYS.exists()):
        pytest.skip("needs Debian's apt-get, and unshare")
    if namespaces and subprocess.run(["unshare", *namespaces, "true"]).returncode:
        pytest.skip(f"needs the right to `unshare {' '.join(namespaces)}`")
    try:
        unpack()
    except subprocess.CalledProcessError:
        pytest.skip(f"apt-get could not fetch {', '.join(PACKAGES)} from Debian {SUITE}")


def write_launcher(path, program, prefix=""):
    """Write a script that runs a program with its own C library, which its children do not get."""
    (loader,) = ROOT.glob("usr/lib/*-linux-*/ld-linux*")
    libraries = f"{loader.parent}:{ROOT}/usr/lib:{ROOT}/usr/lib/condor:{ROOT}/usr/lib/gridengine"
    command = shlex.join(map(str, [loader, "--library-path", libraries, program]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {prefix} {command} "$@"\n')
    path.chmod(0o755)


if __name__ == "__main__":
    unpack()
