"""Reading the snapshots that 0.1 kept in a fit's checkpoint folder, one for each side."""

import os
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shoal._atomic import remove_partials
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.tasks.factors.fit.job import State
from shoal.tasks.factors.io import model_file

_FORMAT = "shoal.factors.checkpoint"
_NAMES = ("als-users.npz", "als-items.npz")


class _Snapshot(NamedTuple):
    half_steps: int
    losses: tuple[float, ...]
    fingerprint: dict[str, Any]
    factors: np.ndarray


def read_snapshots(
    folder: str | os.PathLike[str], fresh: State, inputs: dict[str, Any]
) -> tuple[State | None, list[str]]:
    """Return the state that they hold, if any, and the names of the inputs that differ."""
    if not (saved := _read(folder)):
        return None, []
    latest = max(saved, key=lambda snapshot: snapshot.half_steps)
    factors = saved[0].factors, saved[1].factors if saved[1:] else fresh.factors[1]
    differing = [
        name
        for name, now in inputs.items()
        if any(x.fingerprint.get(name, now) != now for x in saved)
    ]
    return State(latest.half_steps, factors, latest.losses), differing


def remove_snapshots(folder: str | os.PathLike[str]) -> None:
    for path in (checkpoint_folder(folder) / name for name in (*_NAMES, "als.lock")):
        if path.exists():
            remove_partials(path)
            path.unlink()


def _read(folder: str | os.PathLike[str]) -> list[_Snapshot]:
    """Return the users' snapshot and the items', or the first alone, or none."""
    paths = [path for name in _NAMES if (path := checkpoint_folder(folder) / name).exists()]
    with suppress(model_file.Damaged):
        saved = [model_file.read_archive(path, _FORMAT, _snapshot) for path in paths]
        steps = [snapshot.half_steps for snapshot in saved]
        in_step = len(steps) == 2 and steps[0] % 2 == 1 and abs(steps[0] - steps[1]) == 1
        if in_step or steps in ([], [1]):
            return saved
    warnings.warn(f"The checkpoint {folder} is damaged. The fit starts over.", stacklevel=2)
    return []


def _snapshot(header: dict[str, Any], archive: Any) -> _Snapshot:
    stored = archive["factors"]
    factors = model_file.finite_matrix(stored, stored.shape[1], header["fingerprint"]["dtype"])
    half_steps, losses = int(header["half_steps"]), tuple(map(float, header["losses"]))
    if len(losses) != half_steps // 2:
        raise ValueError("its losses do not fit its half-steps")
    return _Snapshot(half_steps, losses, dict(header["fingerprint"]), factors)
