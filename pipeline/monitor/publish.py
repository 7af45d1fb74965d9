"""Where a run's snapshots go: a page, its checkpoint, and reports."""

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from shoal._atomic import atomic_write, check_writable, remove_partials, replacing
from shoal.cluster.batch import SAVED_MARKER
from shoal.cluster.dashboard import page
from shoal.cluster.dashboard.runs import as_json, killed, summary_of
from shoal.cluster.schedulers import LocalScheduler, Scheduler
from shoal.pipeline.checkpoint import lock
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.monitor.recorder import FORMAT_VERSION, Outlet, Snapshot

STATUS_FILE = "status.json"
#: A driver on another machine counts as dead when it has not written for so long.
_SILENT_SECONDS = 120

_collectors: list[Outlet] = []


def outlets_for(
    scheduler: Scheduler | None, backend: Any, dashboard: bool | None, checkpoint: Checkpoint | None
) -> list[Outlet]:
    """Choose a run's outlets. A run inside an item has no scheduler, and is shown on no page."""
    outlets: list[Outlet] = [_StatusFile(checkpoint)] if checkpoint else []
    if scheduler is None:
        return outlets
    if scheduler.dashboard_url and dashboard is not False:
        shown_by = scheduler.page.registry if isinstance(scheduler, LocalScheduler) else backend  # type: ignore[union-attr]
        outlets.append(partial(_publish, shown_by))
    elif dashboard:
        from shoal.cluster.dashboard.server import server_of_this_process

        outlets.append(partial(_publish, server_of_this_process().registry))
    return [*outlets, *_collectors]


def _publish(target: Any, snapshot: Snapshot) -> None:
    target.publish(summary_of(snapshot), as_json(snapshot))


class _StatusFile:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._path, self._due = checkpoint, checkpoint.folder / STATUS_FILE, 0.0
        with suppress(OSError):
            remove_partials(self._path)

    def __call__(self, snapshot: Snapshot) -> None:
        if snapshot["state"] == "running" and time.monotonic() < self._due:
            return
        began = time.monotonic()
        with suppress(OSError):  # No result depends on it, so it need not reach the disk either.
            self._checkpoint.check_lease()
            # It holds what the dashboard shows, so it is for those who may run in its folder.
            mode = 0o640 if self._path.parent.stat().st_mode & stat.S_IWGRP else 0o600
            with replacing(self._path, mode=mode, sync=False) as file:
                file.write(as_json(snapshot).encode())
            if snapshot["done"] > snapshot["resumed"] and SAVED_MARKER in os.environ:
                Path(os.environ[SAVED_MARKER]).touch()
        self._due = began + min(200 * (time.monotonic() - began), 30)


def read_status(folder: str | os.PathLike[str]) -> Snapshot:
    """Return the last snapshot in a checkpoint, with whether its driver lives and what is saved."""
    with closing(Checkpoint(folder, drive=False)) as checkpoint:
        saved, held = checkpoint.count_results(), lock.is_held(checkpoint.folder)
        try:
            run = dict(json.loads((checkpoint.folder / STATUS_FILE).read_bytes()))
            version, state, silence = run["version"], run["state"], time.time() - run["updated"]
        except PermissionError:
            raise CheckpointError(f"Only its owner can see the run in {folder}.") from None
        except (OSError, ValueError, TypeError, KeyError):
            raise CheckpointError(
                f"The checkpoint {folder} holds {saved:,} results, but no record of its last run."
            ) from None
    if version > FORMAT_VERSION:
        raise CheckpointError(f"A newer shoal wrote the checkpoint {folder}. Upgrade shoal.")
    if state == "running" and not (silence < _SILENT_SECONDS if held is None else held):
        run = killed(run)
    return run | {"saved": saved}


def write_report(path: str | os.PathLike[str], runs: list[Snapshot]) -> None:
    with atomic_write(path) as file:
        file.write(page.render(runs).encode())


@contextmanager
def reporting(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write one report of the runs that start in this block, however it ends."""
    check_writable(path)
    runs: dict[str, Snapshot] = {}
    _collectors.append(lambda snapshot: runs.update({snapshot["id"]: snapshot}))
    try:
        yield
    finally:
        _collectors.pop()
        if runs:
            write_report(path, list(runs.values()))
