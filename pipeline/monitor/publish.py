"""Where a run's snapshots go: a page, its checkpoint, and reports."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from shoal._atomic import atomic_write, check_writable
from shoal.cluster.dashboard import page
from shoal.cluster.dashboard.runs import RunRegistry, as_json, summary_of
from shoal.cluster.schedulers import LocalScheduler, Scheduler
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.monitor.failures import FailureLog
from shoal.pipeline.monitor.recorder import Snapshot
from shoal.pipeline.monitor.sender import Outlet
from shoal.pipeline.monitor.status_file import StatusFile

_collectors: list[Outlet] = []


def outlets_for(
    scheduler: Scheduler | None, backend: Any, dashboard: bool | None, checkpoint: Checkpoint | None
) -> list[Outlet]:
    """Choose a run's outlets. A run inside an item has no scheduler, and is shown on no page."""
    outlets: list[Outlet] = [StatusFile(checkpoint)] if checkpoint else []
    if scheduler is None:
        return outlets
    if scheduler.dashboard_url and dashboard is not False:
        here = scheduler.page if isinstance(scheduler, LocalScheduler) else None
        outlets.append(partial(_show, here.registry) if here else partial(_send, backend))
    elif dashboard:
        from shoal.cluster.dashboard.server import server_of_this_process

        outlets.append(partial(_show, server_of_this_process().registry))
    return [*outlets, *_collectors]


def _show(registry: RunRegistry, snapshot: Snapshot, failures: FailureLog) -> None:
    held = registry.publish(summary_of(snapshot), as_json(snapshot))
    while held is not None and held < len(failures):
        held = registry.add_failures(snapshot["id"], **failures.sent_from(held))


def _send(backend: Any, snapshot: Snapshot, failures: FailureLog) -> None:
    backend.publish(summary_of(snapshot), as_json(snapshot), failures)


def with_failures(snapshot: Snapshot, failures: FailureLog) -> Snapshot:
    return snapshot | {"failure_log": list(failures.batches())}


def write_report(path: str | os.PathLike[str], runs: list[Snapshot]) -> None:
    with atomic_write(path) as file:
        file.write(page.render(runs).encode())


@contextmanager
def reporting(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write one report of the runs that start in this block, however it ends."""
    check_writable(path)
    runs: dict[str, tuple[Snapshot, FailureLog]] = {}
    _collectors.append(lambda snapshot, log: runs.update({snapshot["id"]: (snapshot, log)}))
    try:
        yield
    finally:
        _collectors.pop()
        if runs:
            write_report(path, [with_failures(*run) for run in runs.values()])
