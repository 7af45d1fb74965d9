"""Measuring a driver in a process of its own, so that the process's peak is the driver's."""

import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import CORES, own_peak
from benchmarks.harness.measure import watch


def in_new_process(function, *arguments, memory=None, python=sys.executable):
    """Return what a module's function returns, and the most that `memory` measured."""
    with tempfile.TemporaryDirectory() as folder:
        call, out = f"{function.__name__}(*{arguments!r})", Path(folder, "out")
        source = f"from {function.__module__} import *; import json"
        source += f"; open({str(out)!r}, 'w').write(json.dumps({call}))"
        peak = watch([python, "-c", source], memory)
        return json.loads(out.read_text()), peak


def timed(call, repeats=3):
    """Return the median seconds of calls that each get a new folder, the answer, and our peak."""
    seconds = []
    for _ in range(repeats + 1):
        with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp may not be a disk.
            start = time.perf_counter()
            answer = list(call(os.path.abspath(folder)))
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), answer, own_peak()


@contextmanager
def plain_cluster(processes):
    from distributed import Client, LocalCluster

    addresses = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    size = {"n_workers": processes, "threads_per_worker": CORES // processes}
    with (
        LocalCluster(**size, host="127.0.0.1", **addresses) as cluster,
        Client(cluster) as client,
    ):
        yield client
