"""What the private Grid Engine and HTCondor have in common."""

import os
import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

import dask
import psutil
import pytest

import shoal
from tests.support import wait_until


def job_id():
    """Inside a job of either system, return its id."""
    if "_CONDOR_JOB_AD" not in os.environ:
        return os.environ["JOB_ID"]
    description = Path(os.environ["_CONDOR_JOB_AD"]).read_text()
    return re.search(r"(?m)^ClusterId = (\d+)", description)[1] + ".0"


class Daemons(ExitStack, ABC):
    """A batch system whose state is in a temporary folder. Calling it runs one of its commands."""

    #: What `shoal.connect` calls it.
    name: str

    def __enter__(self):
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix=f"{self.name}-")))
        #: What its commands need, which only the tests that use it are given.
        self.variables = {"PATH": f"{self.home}/bin:{os.environ['PATH']}"}
        self._processes = []
        self.callback(self._kill)
        try:
            with pytest.MonkeyPatch.context() as patch:
                self.configure()
                self.use(patch)
                self.boot()
        except BaseException:
            self.close()
            raise
        return self

    @abstractmethod
    def configure(self): ...

    @abstractmethod
    def boot(self): ...

    @abstractmethod
    def jobs(self): ...

    @abstractmethod
    def cancel(self, *jobs): ...

    @abstractmethod
    def reschedule(self, job, force=True):
        """Put a running job back in the queue, with `force` even if it did not ask for that."""

    def use(self, monkeypatch):
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def __call__(self, *command, check=True):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr + done.stdout
        return done.stdout.strip()

    def start(self, *command, **variables):
        """Start a daemon. Jobs inherit its environment, so that has nothing of the tests'."""
        environment = {**self.variables, "PATH": f"{self.home}/bin:{os.defpath}", **variables}
        with open(self.home / "daemons.log", "a") as log:
            output = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            daemon = psutil.Popen(
                command, cwd=self.home, env=environment, start_new_session=True, **output
            )
        self._processes.append(daemon)
        return daemon

    def processes(self):
        living = [first for first in self._processes if first.poll() is None]
        return [x for first in living for x in (first, *first.children(recursive=True))]

    def connect(self, **options):
        return shoal.connect(self.name, host="127.0.0.1", **options)

    def for_one_test(self, monkeypatch, folder):
        """Yield it with an empty queue. Jobs start in the test's own folder."""
        self.use(monkeypatch)
        monkeypatch.chdir(folder)
        import_module("distributed")  # Its defaults must be there before one is changed.
        # Dask then gives up on a task at its worker's first death, and we after the third.
        with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
            yield self
        self.cancel_all()

    def cancel_all(self):
        if jobs := self.jobs():
            self.cancel(*jobs)
        wait_until(lambda: not self.jobs(), 120)

    def _kill(self):
        for process in (processes := self.processes()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, 5)
