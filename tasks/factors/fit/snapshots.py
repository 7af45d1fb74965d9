"""A fit's checkpoint: each side's latest factors, and nothing older.

A job's own checkpoint would keep every half-step, though only the last of each side is of use.
"""

import hashlib
import os
import warnings
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from shoal._atomic import FILE_MODE, remove_partials
from shoal._errors import reason_of
from shoal._locks import Busy, FileLock
from shoal.pipeline import CheckpointError
from shoal.pipeline.io.folders import checkpoint_folder, close_to_others, make_folder
from shoal.tasks.factors.fit.job import KINDS, State
from shoal.tasks.factors.io import model_file
from shoal.tasks.factors.settings import Settings

FORMAT = "shoal.factors.checkpoint"
_NAMES = [f"als-{kind}s.npz" for kind in KINDS]
_LOCK = "als.lock"


class _Snapshot(NamedTuple):
    half_steps: int
    losses: tuple[float, ...]
    fingerprint: dict[str, Any]
    factors: np.ndarray


class Snapshots:
    """An open checkpoint folder, which no other fit can use meanwhile.

    `inputs` has the arrays that decide the fit's result, by the names that an error gives them.
    """

    def __init__(self, folder: Any, settings: Settings, inputs: dict[str, Any]) -> None:
        self._folder, self._settings = checkpoint_folder(folder), settings
        self._fingerprint = settings._asdict() | {k: _digest(v) for k, v in inputs.items()}
        del self._fingerprint["iterations"]  # A fit may go on for longer than was first meant.
        self._resumed = False

    def __enter__(self) -> Self:
        try:
            make_folder(self._folder)
            self._lock = FileLock(self._folder / _LOCK, timeout=0, mode=FILE_MODE)
        except Busy:
            raise CheckpointError(f"Another fit is using {self._folder}.") from None
        except OSError as error:
            raise CheckpointError(
                f"Cannot open the checkpoint {self._folder}: {reason_of(error)}."
            ) from None
        for name in _NAMES:
            remove_partials(self._folder / name)
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def resume(self, start: State, shape: tuple[int, int], stale: str | None) -> State:
        """Return the saved state if it is of use, and otherwise `start`."""
        saved = self._read()
        if not saved:
            return start
        latest = max(saved, key=lambda snapshot: snapshot.half_steps)
        differing = sorted({name for snapshot in saved for name in self._differences(snapshot)})
        if latest.half_steps > 2 * self._settings.iterations:
            differing.append(f"iterations (it has done {latest.half_steps / 2:g})")
        if differing and stale == "redo":
            return start
        if differing and stale != "keep":
            raise CheckpointError(
                f"Cannot resume the fit from {self._folder}, because these differ from when it was "
                f"saved: {'; '.join(differing)}. Nothing was changed. Pass "
                'stale="keep" to go on from its factors, or stale="redo" to start over.'
            )
        for snapshot, count in zip(saved, shape, strict=False):
            if snapshot.factors.shape != (count, self._settings.factors):
                raise CheckpointError(
                    f"{self._folder} holds another number of factors, users or items. "
                    'Use stale="redo".'
                )
        self._resumed = True
        items = saved[1].factors if saved[1:] else start.factors[1]
        return State(latest.half_steps, (saved[0].factors, items), latest.losses)

    def save(self, state: State) -> None:
        """Replace the factors of the side that has just been solved for."""
        side = (state.half_steps - 1) % 2
        header = {
            "half_steps": state.half_steps,
            "losses": state.losses,
            "fingerprint": self._fingerprint,
        }
        try:
            if not self._resumed:  # Only now, so that a fit that is refused loses nothing.
                discard(self._folder)
                self._resumed = True
            arrays = {"factors": state.factors[side]}
            model_file.write_archive(self._folder / _NAMES[side], FORMAT, header, arrays)
            close_to_others(self._folder / _NAMES[side])
        except OSError as error:
            raise CheckpointError(
                f"Cannot write the checkpoint {self._folder}: {reason_of(error)}. What it holds is "
                "intact, and the same fit will resume from there."
            ) from error

    def _read(self) -> list[_Snapshot]:
        """Return the users' snapshot and the items', or the first alone, or none."""
        paths = [path for name in _NAMES if (path := self._folder / name).exists()]
        with suppress(model_file.Damaged):
            saved = [model_file.read_archive(path, FORMAT, _snapshot) for path in paths]
            steps = [snapshot.half_steps for snapshot in saved]
            in_step = len(steps) == 2 and steps[0] % 2 == 1 and abs(steps[0] - steps[1]) == 1
            if in_step or steps in ([], [1]):
                return saved
        warnings.warn(
            f"The checkpoint {self._folder} is damaged. The fit starts over.", stacklevel=2
        )
        return []

    def _differences(self, snapshot: _Snapshot) -> list[str]:
        old = snapshot.fingerprint
        return [
            f"{name} (it was {old.get(name)!r})" if name in Settings._fields else name
            for name, now in self._fingerprint.items()
            if old.get(name, now) != now  # An earlier release did not note them all.
        ]


def discard(folder: str | os.PathLike[str]) -> None:
    """Remove a fit's snapshots, and nothing else, from a folder."""
    for name in _NAMES:
        (checkpoint_folder(folder) / name).unlink(missing_ok=True)


def _snapshot(header: dict[str, Any], archive: Any) -> _Snapshot:
    stored = archive["factors"]
    factors = model_file.finite_matrix(stored, stored.shape[1], header["fingerprint"]["dtype"])
    half_steps, losses = int(header["half_steps"]), tuple(map(float, header["losses"]))
    if len(losses) != half_steps // 2:
        raise ValueError("its losses do not fit its half-steps")
    return _Snapshot(half_steps, losses, dict(header["fingerprint"]), factors)


def _digest(value: Any) -> str | None:
    if value is None:
        return None
    parts = [value]
    if sparse.issparse(value):
        starts, columns = value.indptr.astype(np.int64), value.indices.astype(np.int32, copy=False)
        parts = [starts, columns, value.data]
    sha = hashlib.sha256(repr(tuple(map(int, value.shape))).encode())
    for part in parts:
        sha.update(np.ascontiguousarray(part).data)
    return sha.hexdigest()[:32]
