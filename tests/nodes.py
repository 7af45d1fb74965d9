"""Processes that behave as if they were on other nodes of a parallel file system."""

import atexit
import errno
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import uuid

import pytest

from tests.support import ROOT

# SQLite locks from C, so the calls are replaced below Python.
_LIBRARY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

static int answer(void) { return (errno = atoi(getenv("NODE_LOCK_ERRNO"))) ? -1 : 0; }

int flock(int descriptor, int operation) { return answer(); }

int gethostname(char *name, size_t size) {
    return snprintf(name, size, "%s", getenv("NODE_NAME")) < 0;
}

static int control(int descriptor, int command, struct flock *lock) {
    if (command == F_GETLK) lock->l_type = F_UNLCK;
    if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) return answer();
    int (*real)(int, int, ...) = dlsym(RTLD_NEXT, "fcntl");
    return real(descriptor, command, lock);
}

int short_name(int, int, struct flock *) __asm__("fcntl") __attribute__((alias("control")));
int long_name(int, int, struct flock *) __asm__("fcntl64") __attribute__((alias("control")));
"""


def node(locks, name=None):
    """Return the environment of a process on a node of its own.

    `locks` names the error with which they fail. "local" ones succeed, and keep nobody out.
    """
    return {
        "LD_PRELOAD": _library(),
        "NODE_LOCK_ERRNO": str(0 if locks == "local" else getattr(errno, locks)),
        "NODE_NAME": name or f"node-{uuid.uuid4().hex[:6]}",
        "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(ROOT)])),
    }


@functools.cache
def _library():
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    command = ["cc", "-shared", "-fPIC", "-o", f"{folder}/node.so", "-x", "c", "-", "-ldl"]
    subprocess.run(command, input=_LIBRARY, text=True, check=True)
    return f"{folder}/node.so"
