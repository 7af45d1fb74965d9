"""Tools that tests share. Child processes import this, so it imports little itself."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Dask's watch on its own processes takes a tenth of a core, even while a cluster is idle.
_UNWATCHED = {
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.profile.enabled": False,
}


class Calls:
    """A log of calls that any process can add to."""

    def __init__(self, path):
        self.path = str(path)

    def note(self, what):
        """Log a call, and return how many calls with this label there have been."""
        with open(self.path, "a") as log:
            log.write(f"{what}\n")
        return self.all().count(str(what))

    def all(self):
        return Path(self.path).read_text().splitlines() if os.path.exists(self.path) else []

    def take(self):
        """Return the labels logged so far, sorted, and start again."""
        labels = sorted(self.all())
        Path(self.path).unlink(missing_ok=True)
        return labels


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(min(0.01 + (time.monotonic() - deadline + seconds) / 20, 0.25))
    return found


def fetch(url, **options):
    """Return the text at a loopback address, whatever proxy is set."""
    import urllib.request

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, **options), timeout=60) as response:
        return response.read().decode()


def is_running(pid):
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start_script(folder, source, *arguments, name="script.py", stdin=None, **environment):
    """Start a Python script in `folder`, with its output piped."""
    Path(folder, name).write_text(textwrap.dedent(source))
    return subprocess.Popen(
        [sys.executable, name, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **environment},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_script(folder, source, *arguments, status=0, **options):
    """Run a script to its end, check its exit status, and return its output and its errors."""
    with start_script(folder, source, *arguments, **options) as process:
        try:
            output, errors = process.communicate(timeout=200)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return output, errors


def capped(folder, setup, *statements, megabytes=500, seconds=20):
    """Return the message with which each statement is refused, under caps on memory and CPU time.

    One new process in `folder` runs `setup` (imports), and then each statement with `megabytes`
    more memory and `seconds` of CPU time, on the "sync" scheduler. Each must raise `InputError`,
    and not because it ran out of memory. A process is dear, so give many statements to one call.
    """
    source = f"""
        import sys
        sys.path.append({str(ROOT)!r})
        from tests.support import _refusals
        _refusals({textwrap.dedent(setup)!r}, {statements!r}, {megabytes}, {seconds})
    """
    # Allocators that reserve memory ahead would spend the allowance on nothing.
    frugal = {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    output, _ = run_script(folder, source, name="capped.py", OPENBLAS_NUM_THREADS="1", **frugal)
    return json.loads(output.splitlines()[-1])


def _refusals(setup, statements, megabytes, seconds):
    import resource
    import signal

    import psutil

    import shoal

    names, messages = {"shoal": shoal}, []
    shoal.connect("sync", quiet=True)
    exec(setup, names)
    for statement in statements:
        print(statement, file=sys.stderr, flush=True)  # Names the culprit if we are killed.
        used = getattr(psutil.Process().memory_info(), "data", None)
        if used is not None:  # Only Linux heeds the cap.
            resource.setrlimit(resource.RLIMIT_DATA, (used + megabytes * 2**20, -1))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal kills, even inside a kernel.
        try:
            exec(textwrap.dedent(statement), names)
        except (shoal.InputError, shoal.ItemError) as error:
            refusal = error.__cause__ if isinstance(error, shoal.ItemError) else error
            if not isinstance(refusal, shoal.InputError):
                raise
            assert not isinstance(refusal.__context__, MemoryError), "it ran out of memory first"
            messages.append(str(refusal))
        else:
            raise AssertionError("it was not refused")
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(messages))


@contextmanager
def dask_cluster(workers, threads=1, **config):
    """Start a cluster as a user of Dask would, on loopback, and yield a client of it."""
    import logging

    import dask
    from distributed import Client, LocalCluster

    environment = dict(os.environ)
    # Held to the end: Dask reads it at each death, and 15 s later closes a worker in mid-restart.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h", **_UNWATCHED, **config}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for name in os.environ.keys() - environment.keys():  # Dask leaves its thread limits behind.
            del os.environ[name]
        yield client


def worker_pids(client):
    return list(client.run(os.getpid).values())


def die_in_the_next_chunk(marker):
    """Make this worker die after it has run a chunk, unless another has already."""
    from shoal.pipeline.worker import cache

    real = cache.run_chunk

    def fatal(*arguments):
        cache.run_chunk = real
        outcome = real(*arguments)
        try:
            os.mkdir(marker)
        except FileExistsError:
            return outcome
        os._exit(1)

    cache.run_chunk = fatal


def assert_identical(actual, expected):
    """Assert that two results are the same, bit for bit."""
    import numpy as np
    import pandas as pd
    import xarray as xr

    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_identical(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_identical(ours, theirs)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_exact=True)
    elif isinstance(expected, xr.Dataset | xr.DataArray):
        xr.testing.assert_identical(actual, expected)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(actual, expected)
    elif hasattr(expected, "toarray"):
        assert_identical(actual.toarray(), expected.toarray())
    else:
        assert actual == expected or (actual != actual and expected != expected)
