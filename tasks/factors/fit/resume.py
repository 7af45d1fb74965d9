"""A fit's place in the checkpoint: each side's latest factors, and nothing older."""

import hashlib
import os
from typing import Any

import numpy as np
from scipy import sparse

from shoal.pipeline import CheckpointError, Job, LoopState
from shoal.tasks.factors.data.on_disk import windows
from shoal.tasks.factors.fit import migrate
from shoal.tasks.factors.fit.job import KINDS, State
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.settings import Settings

_NAME = "factors_fit"


class Resumption:
    """`inputs` has the digests of what decides the result, by the names that an error gives."""

    def __init__(self, options: dict[str, Any], settings: Settings, inputs: dict[str, Any]) -> None:
        self._folder, self._stale = options["checkpoint"], options.get("stale")
        self._settings, self._inputs = settings, settings._asdict() | inputs
        del self._inputs["iterations"]  # A fit may go on for longer than was first meant.
        self._state, self._has_saved = LoopState(_NAME, self._inputs), False

    def start(self, fresh: State, shape: tuple[int, int]) -> Job:
        """Return a job that gives the saved state if it is of use, and otherwise `fresh`."""
        return self._state.load().then(lambda saved: self._chosen(saved, fresh, shape))

    def save(self, state: State) -> Job:
        """Return the job that saves the side which has just been solved for."""
        # At first both, since the other may be from snapshots, or the saved one another fit's.
        sides = [(state.half_steps - 1) % 2] if self._has_saved else range(len(KINDS))
        factors = {f"{KINDS[side]}_factors": state.factors[side] for side in sides}
        saving = self._state.save(half_steps=state.half_steps, losses=state.losses, **factors)
        return saving if self._has_saved else saving.then(self._after_first_save)

    def _after_first_save(self, _: None) -> None:
        self._has_saved = True
        migrate.remove_snapshots(self._folder)

    def _chosen(self, saved: dict[str, Any], fresh: State, shape: tuple[int, int]) -> State:
        state: State | None
        if {"half_steps", "losses", "user_factors", "item_factors"} <= saved.keys():
            factors = saved.pop("user_factors"), saved.pop("item_factors")
            state = State(saved["half_steps"], factors, saved["losses"])
            differing: list[str] = []
        else:
            state, differing = migrate.read_snapshots(self._folder, fresh, self._inputs)
        if state is None:
            return fresh
        if state.half_steps > 2 * self._settings.iterations:
            differing.append(f"iterations (it has done {state.half_steps / 2:g})")
        if differing and self._stale == "redo":
            return fresh
        if differing and self._stale != "keep":
            raise CheckpointError(
                f"Cannot resume the fit from {self._folder}, because these differ from when it was "
                f"saved: {'; '.join(differing)}. Nothing was changed. Pass "
                'stale="keep" to go on from its factors, or stale="redo" to start over.'
            )
        if [x.shape for x in state.factors] != [(n, self._settings.factors) for n in shape]:
            raise CheckpointError(
                f'{self._folder} holds another number of factors, users or items. Use stale="redo".'
            )
        return state


def discard(folder: str | os.PathLike[str]) -> None:
    """Remove a fit's factors, and nothing else, from a checkpoint."""
    LoopState(_NAME).discard(folder)
    migrate.remove_snapshots(folder)


def digest_of(value: Any) -> str | None:
    """For an array, a sparse matrix or None. Snapshots hold these, so they may never change."""
    if sparse.issparse(value):
        return digest_of_rows(Rows.of(value), value.shape)
    return None if value is None else _digest(value.shape, [value])


def digest_of_rows(rows: Rows, shape: tuple[int, int]) -> str:
    return _digest(shape, list(rows))


def _digest(shape: tuple[int, ...], arrays: list[np.ndarray]) -> str:
    sha = hashlib.sha256(repr(tuple(map(int, shape))).encode())
    for window in (window for array in arrays for window in windows(array)):
        sha.update(window.data)
    return sha.hexdigest()[:32]
