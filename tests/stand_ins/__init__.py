"""Stand-ins for the commands of PBS and LSF, which run jobs on this machine.

They refuse the flags, fields and resources that they do not know. A job for the queue "stalled"
waits for ever, and one for "nowhere" is refused. Each job has its number in the variable JOB.
"""

import json
import os
import re
import signal
from contextlib import contextmanager
from importlib import import_module

from .common import REASON, Queue, command_line

__all__ = ["REASON", "installed"]

# What a login would set up on a node, where a job inherits nothing.
_LOGIN = re.compile(r"PATH|HOME|LANG|LD_LIBRARY_PATH|(PYTHON|COVERAGE|NUMBA|XDG|SHOAL).*")


@contextmanager
def installed(system, folder, launcher=(), lingers=0.2, **site):
    """Put a system's commands on PATH, and yield its `Queue`. `site` changes the system's SITE.

    Jobs are started through `launcher`, and are listed for `lingers` seconds after their processes.
    """
    import pytest

    module = import_module(f".{system}", __name__)
    assert site.keys() <= module.SITE.keys()
    folder.mkdir()
    for name in module.COMMANDS:
        (folder / name).write_text(f'#!/bin/sh\nexec {command_line(system, name, folder)} "$@"\n')
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        login = {name: x for name, x in os.environ.items() if _LOGIN.fullmatch(name)}
        site |= {"system": system, "launcher": launcher, "lingers": lingers, "login": login}
        (folder / "site").write_text(json.dumps(module.SITE | site))
        queue = Queue(folder)
        try:
            yield queue
        finally:
            (folder / "closed").touch()
            queue.cancel(queue.live(), signal.SIGKILL)
