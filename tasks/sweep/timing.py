"""How long a function takes at each point of a grid."""

from __future__ import annotations

import gc
import math
import socket
import time
import timeit
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from shoal import pipeline
from shoal._errors import InputError, whole_number
from shoal.tasks.sweep import grids
from shoal.tasks.sweep.grids import Trial

_OURS = ("repeat", "seconds", "loops", "totals", "host", "concurrency", "error")


class Measurement(NamedTuple):
    loops: int | None = None
    totals: tuple[float, ...] = ()
    host: str | None = None
    began: float = math.nan
    ended: float = math.nan


def timings(
    fn: Callable[..., Any],
    grid: Any,
    *,
    prepare: Callable[..., Mapping[str, Any]] | None = None,
    rounds: int = 5,
    loops: int | None = None,
) -> pipeline.Job:
    """Describe timing `fn` at each point of a grid, as `timeit` does.

    Parameters
    ----------
    fn, grid
        As for `table`.
    prepare
        Called with each point, off the clock. It returns the keyword arguments of `fn`, which are
        otherwise the point itself.
    rounds : int
        How often the loops are timed.
    loops : int, optional
        Calls in a round. By default, enough to take 0.2 s.

    Returns
    -------
    Job
        Computes a row for each point: the parameters, ``repeat`` (0 unless a point is listed
        twice), ``seconds`` (for one call, in the best round), ``loops``, every round's ``totals``,
        ``host``, ``concurrency`` (the most points that were being run there at once) and ``error``.
    """
    names, points = grids.points_of(grid)
    grids.check_free(names, _OURS, "a column of the result")
    if not callable(fn) or not (prepare is None or callable(prepare)):
        raise InputError("fn and prepare must be functions.")
    grids.check_calls(prepare or fn, points, (), complete=True)
    trials = grids.trials_of(points, 1)
    shared = {
        "fn": fn,
        "prepare": prepare,
        "collecting": gc.isenabled(),
        "rounds": whole_number("rounds", rounds, 1),
        "loops": None if loops is None else whole_number("loops", loops, 1),
    }
    job = pipeline.map(_measure, trials, shared=shared, name="timings")
    return job.then(partial(_tabulate, names, trials))


def _measure(
    trial: Trial, fn: Any, prepare: Any, collecting: bool, rounds: int, loops: int | None
) -> Measurement:
    began = time.time()  # Preparing disturbs the neighbours too.
    arguments = prepare(**trial.arguments()) if prepare else trial.arguments()
    if not isinstance(arguments, Mapping):
        raise InputError("prepare must return a dict of keyword arguments for the function.")
    timer = timeit.Timer(partial(fn, **arguments))
    if loops is None:
        timer.timeit(1)  # A first call that compiles or imports would pass for a whole round.
        loops = timer.autorange()[0]
    totals = tuple(timer.repeat(rounds, loops))
    if collecting:
        gc.enable()  # timeit's pauses of the collector can leave it off when threads overlap.
    return Measurement(loops, totals, socket.gethostname(), began, time.time())


def _tabulate(names: list[str], trials: list[Trial], values: list[Any]) -> Any:
    import numpy as np
    import pandas as pd

    from shoal.tasks.sweep.results import error_of, parameter_columns

    measured = [Measurement() if error_of(value) else value for value in values]
    raw = pd.DataFrame(measured, columns=Measurement._fields)
    concurrency = pd.Series(pd.NA, raw.index, dtype="Int64")
    for _, here in raw.groupby("host"):
        starts, ends = np.sort(here["began"]), np.sort(here["ended"])
        running = np.arange(1, len(here) + 1) - np.searchsorted(ends, starts, "right")
        for row, began, ended in zip(here.index, here["began"], here["ended"], strict=True):
            during = running[np.searchsorted(starts, began) : np.searchsorted(starts, ended)]
            concurrency[row] = during.max(initial=1)
    ours = {
        "repeat": pd.Series([trial.repeat for trial in trials], dtype="int64"),
        "seconds": np.array([min(x.totals) / x.loops if x.loops else np.nan for x in measured]),
        "loops": raw["loops"].astype("Int64"),
        "totals": raw["totals"],
        "host": raw["host"].astype("string"),
        "concurrency": concurrency,
        "error": pd.Series(map(error_of, values), dtype="string"),
    }
    return pd.DataFrame(parameter_columns(names, trials) | ours)
