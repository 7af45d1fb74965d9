"""A sweep as a job, with an item for each repeat of each point."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

from shoal import pipeline
from shoal._errors import InputError
from shoal.tasks.sweep import grids
from shoal.tasks.sweep.grids import Outcome, Trial

_OURS = ("repeat", "seconds", "error")


def table(
    fn: Callable[..., Any],
    grid: Any,
    *,
    repeats: int = 1,
    seed: int | None = 0,
    shared: Mapping[str, Any] | None = None,
    setup: Callable[[], Mapping[str, Any] | None] | None = None,
) -> pipeline.Job:
    """Describe `fn(**point, **shared)` at each point of a grid, as a DataFrame.

    Parameters
    ----------
    fn
        If it has a parameter `seed` or `rng`, it gets the row's seed or a generator made from it.
        A dict, named tuple, dataclass or Series that it returns is spread into columns.
    grid : dict or list of dicts
        Each dict holds each parameter's values, and stands for their product.
    repeats : int
    seed : int or None
        With a point's values and the repeat, it decides the row's seed. None draws one, which the
        result keeps in ``attrs["seed"]``.
    shared, setup
        As for `shoal.map`.

    Returns
    -------
    Job
        Computes a row for each repeat of each point, in grid order: the parameters, ``repeat``,
        ``seed``, the outputs (or ``value``), ``seconds`` and ``error``.

    Notes
    -----
    The last axis changes fastest. A lone value, such as a number, a DataFrame or a model, is an
    axis of one. A parameter is NaN in the rows of a dict that lacks it. A point that is listed
    twice goes on counting its repeats.

    `rng` is ``numpy.random.default_rng(seed)``. If the grid has an axis named `seed`, the function
    gets that, and `rng` is made from it. So to fix the function's `seed`, give it as an axis, and
    not in `shared` or a `partial`. To resume a sweep with ``seed=None``, pass the seed that it
    drew.

    Integers that floats would round are kept as objects.

    Examples
    --------
    >>> rows = table(pow, {"base": [2, 3], "exp": [1, 2]}).compute(scheduler="sync")
    >>> rows["value"].tolist()
    [2, 4, 3, 9]
    """
    from shoal.tasks.sweep.results import as_table

    names, points = grids.points_of(grid, repeats)
    return _sweep(fn, names, points, repeats, seed, shared, setup, partial(as_table, names))


def dataset(
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    repeats: int = 1,
    seed: int | None = 0,
    shared: Mapping[str, Any] | None = None,
    setup: Callable[[], Mapping[str, Any] | None] | None = None,
) -> pipeline.Job:
    """Describe the sweep of `table` as an xarray Dataset, for a grid that is one dict.

    Parameters
    ----------
    fn, repeats, seed, shared, setup
        As for `table`.
    grid : dict
        Each parameter's values, none of them twice.

    Returns
    -------
    Job
        Computes a Dataset with a dimension for each axis and one for ``repeat``. An output that is
        an array or a DataArray adds its own, padded with NaN.
    """
    from shoal.tasks.sweep.datasets import as_dataset

    if not isinstance(grid, Mapping):
        raise InputError("A dataset's grid must be one dict of axes. For a list, use sweep.table.")
    axes = grids.axes_of(grid)
    for name, values in axes.items():
        if len(set(map(grids.label, values))) < len(values):
            raise InputError(f"The axis {name!r} has a value twice. Use repeats for that.")
    names, points = grids.points_of(axes, repeats)
    return _sweep(
        fn, names, points, repeats, seed, shared, setup, partial(as_dataset, axes, repeats)
    )


def _sweep(
    fn: Callable[..., Any],
    names: list[str],
    points: list[grids.Point],
    repeats: int,
    seed: int | None,
    shared: Mapping[str, Any] | None,
    setup: Callable[[], Any] | None,
    assemble: Callable[..., Any],
) -> pipeline.Job:
    if not isinstance(shared, Mapping | None):
        raise InputError("shared must be a dict of keyword arguments.")
    given = list(shared or ())
    fixed = [*names, *given, *(fn.keywords if isinstance(fn, partial) else ())]
    wanted = [x for x in ("seed", "rng") if x in grids.parameters_of(fn) and x not in fixed]
    if "seed" in fixed and "seed" not in names and "rng" not in wanted:
        raise InputError(
            "The function's seed is fixed, so the rows' seeds would not be the ones that it used. "
            "Give it as an axis, or leave it to the sweep."
        )
    grids.check_free(names, _OURS, "a column of the result")
    grids.check_free(names, given, "a shared input")
    grids.check_calls(fn, points, given + wanted, complete=setup is None)
    trials = grids.trials_of(points, repeats)
    seed = secrets.randbits(63) if seed is None else seed
    name = getattr(fn, "__name__", "sweep").strip("<>")
    work = partial(_run, fn, wanted)
    job = pipeline.map(work, trials, shared=shared, setup=setup, seed=seed, key=tuple, name=name)
    finish = partial(_finish, trials, seed, assemble)
    return job.then(finish).with_facts(points=len(points), repeats=repeats)


def _draw_seed(trial: Trial, rng: Any) -> int:
    return int(rng.integers(1 << 32))  # The widest that scikit-learn and `np.random.seed` take.


def _run(
    fn: Callable[..., Any], wanted: list[str], trial: Trial, /, rng: Any, **shared: Any
) -> Outcome:
    import numpy as np

    seed, arguments = _draw_seed(trial, rng), trial.arguments()
    if "seed" in wanted:
        arguments["seed"] = seed
    if "rng" in wanted:
        # The `seed` column, which may be an axis, must be enough to run a row again.
        arguments["rng"] = np.random.default_rng(arguments.get("seed", seed))
    began = perf_counter()
    value = fn(**arguments, **shared)
    seconds = perf_counter() - began
    outputs = _spread(value)
    if clashes := sorted(outputs.keys() & {*trial.point, "seed", *_OURS}):
        raise InputError(f"The output {clashes[0]!r} has the name of another column. Rename it.")
    return Outcome(seed, outputs, seconds)


def _spread(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    is_series = hasattr(value, "iloc") and value.ndim == 1
    if isinstance(value, Mapping) or is_series:
        outputs = {str(name): output for name, output in value.items()}
        if len(outputs) < len(value):
            raise InputError("Two of the function's outputs have one name. Rename one.")
        return outputs
    return {"value": value}


def _finish(trials: list[Trial], seed: int, assemble: Callable[..., Any], values: list[Any]) -> Any:
    from shoal.tasks.sweep.results import error_of

    failed = [n for n, value in enumerate(values) if isinstance(value, pipeline.Failure)]

    def with_seeds(seeds: list[int]) -> Any:
        outcomes = list(values)
        for n, own in zip(failed, seeds, strict=True):
            outcomes[n] = Outcome(own, {}, float("nan"), error_of(values[n]))
        result = assemble(trials, outcomes)
        result.attrs["seed"] = seed
        return result

    if not failed:
        return with_seeds([])
    # A failed trial returned no seed, and its row is the one that will be run again by hand.
    again = [trials[n] for n in failed]
    seeds = pipeline.map(_draw_seed, again, seed=seed, key=tuple, name="seeds", releases_gil=True)
    return seeds.unsaved().then(with_seeds)
