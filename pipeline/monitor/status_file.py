"""The record of a checkpoint's last run: its latest snapshot, and its failures."""

import json
import os
import stat
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from shoal._atomic import remove_partials, replacing
from shoal.cluster.batch import SAVED_MARKER
from shoal.cluster.dashboard.runs import as_json, killed, silent
from shoal.pipeline.checkpoint import lock
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.monitor.failures import Batch, FailureLog, FailureRow, brief
from shoal.pipeline.monitor.recorder import FORMAT_VERSION, Snapshot

_STATUS, _FAILURES = "status.json", "failures.jsonl"
#: A driver on another machine counts as dead when it has not written for so long.
_DEAD_SECONDS = 120


class StatusFile:
    """An outlet. No result depends on it, so its errors are ignored, and it is not synced."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._folder, self._due = checkpoint, checkpoint.folder, 0.0
        #: The failures that have been written, and their bytes.
        self._count = self._size = 0
        self._log: IO[bytes] | None = None
        with suppress(OSError):
            remove_partials(self._folder / _STATUS)
            (self._folder / _FAILURES).unlink()

    def __call__(self, snapshot: Snapshot, failures: FailureLog) -> None:
        if snapshot["state"] == "running" and time.monotonic() < self._due:
            return
        began = time.monotonic()
        with suppress(OSError):
            self._checkpoint.check_lease()
            # They hold what the dashboard shows, so they are for those who may run in the folder.
            mode = 0o640 if self._folder.stat().st_mode & stat.S_IWGRP else 0o600
            with suppress(OSError):
                self._append(failures, mode)
            with replacing(self._folder / _STATUS, mode=mode, sync=False) as file:
                file.write(as_json(snapshot).encode())
            if snapshot["done"] > snapshot["resumed"] and SAVED_MARKER in os.environ:
                Path(os.environ[SAVED_MARKER]).touch()
        if self._log and snapshot["state"] != "running":
            with suppress(OSError):
                self._log.close()
        self._due = began + min(200 * (time.monotonic() - began), 10)

    def _append(self, failures: FailureLog, mode: int) -> None:
        for batch in failures.batches(self._count):
            if self._log is None:  # Never one that someone else has put there.
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                self._log = open(os.open(self._folder / _FAILURES, flags, mode), "wb")  # noqa: SIM115
            self._log.seek(self._size)  # Over any part of a batch that a full disk has left.
            size = self._log.write(as_json(batch).encode() + b"\n")
            self._log.flush()
            self._count, self._size = self._count + len(batch["rows"]), self._size + size


def read_status(folder: str | os.PathLike[str], *, with_failures: bool = False) -> Snapshot:
    """Return the last snapshot in a checkpoint, with whether its driver lives and what is saved."""
    with closing(Checkpoint(folder, drive=False)) as checkpoint:
        saved, held = checkpoint.count_results(), lock.is_held(checkpoint.folder)
        try:
            run = dict(json.loads((checkpoint.folder / _STATUS).read_bytes()))
            version, state, silence = run["version"], run["state"], time.time() - run["updated"]
        except PermissionError:
            raise CheckpointError(f"Only its owner can see the run in {folder}.") from None
        except (OSError, ValueError, TypeError, KeyError):
            raise CheckpointError(
                f"The checkpoint {folder} holds {saved:,} results, but no record of its last run."
            ) from None
    if version > FORMAT_VERSION:
        raise CheckpointError(f"A newer shoal wrote the checkpoint {folder}. Upgrade shoal.")
    if version == 1:
        run = _from_version_1(run)
    elif with_failures:
        run["failure_log"] = _batches_in(checkpoint.folder / _FAILURES)
    if state == "running" and not (silence < _DEAD_SECONDS if held is None else held):
        run = killed(run)
    return silent(run, silence) | {"saved": saved}


def _batches_in(path: Path) -> list[Batch]:
    batches = []
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        for line in file:  # A driver that was killed may have left part of the last.
            batches.append(json.loads(line))
    return batches


def _from_version_1(run: Snapshot) -> Snapshot:
    """It had no stages and no stacks, and three examples of each cause."""
    unit, causes, rows = run["unit"], [], []
    for group in run["failures"]:
        examples = [
            FailureRow(group["cause"], unit=unit, source="", attempts="", **_renamed(example))
            for example in group["examples"]
        ]
        causes.append({"cause": group["cause"], "count": group["count"], **brief(examples[0])})
        rows += examples
    unknown = {"stage": run["stage"], "unit": unit, "stack": "", "output": "", "attempt": 1}
    return run | {
        "share": (run["done"] + run["failed"]) / run["total"] if run["total"] else None,
        "place": "",
        "traceback": "",
        "all_failed": bool(run["failed"] and not run["done"]),
        "stages": [],
        "slowest": [{"unit": unit} | each for each in run["slowest"]],
        "running_now": [unknown | each for each in run["running_now"]],
        "failures": causes,
        "failure_log": list(FailureLog(rows).batches()),
    }


def _renamed(example: Snapshot) -> dict[str, str]:
    return {"position" if key == "index" else key: str(x) for key, x in example.items()}
