"""The ABX score, as a Job whose blocks measure and count, and return only their counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError, whole_number
from shoal.pipeline.io.tables import find_column
from shoal.tasks.distances._abx import triplets
from shoal.tasks.distances._abx.kernels import tally
from shoal.tasks.distances._abx.score import Score
from shoal.tasks.distances._abx.triplets import Categories, Queries, runs
from shoal.tasks.distances._dtw.job import block_job, check_frames
from shoal.tasks.distances._dtw.metrics import Method, Metric
from shoal.tasks.distances._dtw.task import measure_pairs
from shoal.tasks.distances.io.features import Features
from shoal.tasks.distances.io.items import as_items
from shoal.tasks.distances.io.segments import Segments


def abx(
    items: Any,
    features: Any,
    *,
    on: str,
    by: str | Sequence[str] | None = None,
    across: str | Sequence[str] | None = None,
    rate: float | None = None,
    max_size: int | None = None,
    max_x_across: int | None = None,
    seed: int = 0,
    drop_last: bool = False,
    metric: Metric = "angular",
    normalize: bool = True,
    band: int | None = None,
    dtype: Any = None,
    allow_empty: bool = False,
) -> pipeline.Job:
    """Find how often X is nearer to A, of its own category, than to B, of another.

    Parameters
    ----------
    items : path or DataFrame
        An item file, or a table with the columns `file`, `onset`, `offset` and labels.
    features
        `Features`, or any source of them.
    on : str
        The label that A and X share, and B does not.
    by : str or list of str, optional
        Labels that all three share.
    across : str or list of str, optional
        Labels that A and B share. X differs from them in every one.
    rate : float, optional
        Frames a second, for a source without times.
    max_size : int, optional
        Keep so many items, at random, of those that have the same `on`, `by` and `across`.
    max_x_across : int, optional
        For each such set of A, keep so many of X's values of `across`, at random.
    seed : int
        For those two draws.
    drop_last : bool
        As for `Features.cut`.
    metric, normalize, band, dtype, allow_empty
        As for `dtw`.

    Returns
    -------
    Job
        Of a `Score`.

    Notes
    -----
    A triplet scores 1 if ``d(A, X) < d(B, X)``, a half if they are equal, and else 0. Without
    `across`, X is each other item of A's category. Triplets are counted, and never listed.

    fastabx puts a frame of zeros at 0.5 from others, smooths KL by 1e-6, and draws its own
    subsamples, so its figures differ where those matter.
    """
    table = as_items(items)
    on, by, across = checked_roles(table, on, by, across)
    if max_size is not None:
        max_size = whole_number("max_size", max_size, 1 if across else 2)
    if max_x_across is not None:
        max_x_across = whole_number("max_x_across", max_x_across, 1)
        if not across:
            raise InputError("max_x_across limits the values of across, so it needs across.")
    rng = np.random.default_rng(whole_number("seed", seed))
    if not isinstance(features, Features):
        features = Features(features, rate=rate)
    elif rate is not None:
        raise InputError("Give the rate to Features, which says when its frames are.")
    segments = features.cut(table, drop_last=drop_last)
    method = Method.checked(metric, normalize, band, False, dtype, *segments.form())
    check_frames(segments, np.arange(len(segments)), method, allow_empty)

    labels = {name: _categorical(table[name]) for name in (on, *by, *across)}
    codes = np.column_stack([label.codes for label in labels.values()])
    roles = codes[:, 0], codes[:, 1 : 1 + len(by)], codes[:, 1 + len(by) :]
    categories = triplets.find_categories(*roles, max_size, rng)
    a, x = triplets.find_probes(categories, *roles, max_x_across, rng)
    if not len(a):
        lacking = (
            "an X that differs in each across label" if across else "two items with one of them"
        )
        where = f", within one {' and '.join(by)}" if by else ""
        raise InputError(
            f"The task has no triplets. It needs two values of {on!r}, and {lacking}{where}."
        )
    pairs = triplets.count_pairs(categories, a, x)
    blocks = triplets.cut_queries(categories, a, x, segments.lengths, method)
    score = partial(_score, blocks, categories, a, x, labels, (on, by, across))
    shared = {"segments": segments, "method": method, "categories": categories}
    return block_job("abx", _count, blocks, score, **shared).with_facts(
        items=len(categories.items),
        pairs=pairs,
        cells=int((categories.side_ends[a] - categories.side_begins[a] - 1).sum()),
    )


def checked_roles(
    table: pd.DataFrame, on: Any, by: Any, across: Any
) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Return the table's own names for the task's columns."""

    def found(role: str, names: Any) -> tuple[str, ...]:
        names = [] if names is None else [names] if isinstance(names, str) else names
        if not np.iterable(names) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{role} must name columns, not {names!r}.")
        return tuple(find_column(table, n.removeprefix("#"), "The item table") for n in names)

    if not isinstance(on, str):
        raise InputError(f"on must name one column, not {on!r}.")
    (on,), by, across = found("on", on), found("by", by), found("across", across)
    if twice := [name for name, count in Counter([on, *by, *across]).items() if count > 1]:
        raise InputError(f"The column {twice[0]!r} is named twice among on, by and across.")
    taken = {"score", "n", *(f"{name}_{side}" for name in (on, *across) for side in (1, 2))}
    if clashes := taken.intersection(by):
        raise InputError(f"The cells have a column {min(clashes)!r} already. Rename that label.")
    return on, by, across


def _categorical(column: pd.Series) -> pd.Categorical:
    if (missing := column.isna().to_numpy()).any():
        raise InputError(
            f"Row {missing.argmax() + 1} of the items has no {column.name!r}. Label it or drop it."
        )
    return pd.Categorical(column)


def _count(
    block: Queries, segments: Segments, method: Method, categories: Categories
) -> np.ndarray:
    """Return the block's points, from the place of its first query on."""
    bounds = categories.bounds
    begins, ends = categories.side_begins[block.categories], categories.side_ends[block.categories]
    widths = bounds[ends] - bounds[begins]
    a, x = categories.items[runs(bounds[begins], widths)], np.repeat(block.x, widths)
    distances, distinct = np.zeros(len(a)), a != x
    distances[distinct] = measure_pairs(a[distinct], x[distinct], segments, method)

    sizes = bounds[block.categories + 1] - bounds[block.categories]
    own = runs(np.cumsum(widths) - widths + bounds[block.categories] - bounds[begins], sizes)
    queries = np.repeat(np.arange(len(sizes)), sizes)[distinct[own]]
    nearest = distances[own[distinct[own]]]
    nearest = nearest[np.lexsort((nearest, queries))]
    places = block.places - block.places[0]
    points = np.zeros(places[-1] + ends[-1] - begins[-1], np.int64)
    tally(distances, nearest, np.bincount(queries), begins, ends, bounds.copy(), places, points)
    return points


def _score(
    blocks: list[Queries],
    categories: Categories,
    a: np.ndarray,
    x: np.ndarray,
    labels: dict[str, pd.Categorical],
    roles: tuple[str, tuple[str, ...], tuple[str, ...]],
    parts: list[np.ndarray],
) -> Score:
    on, by, across = roles
    widths = categories.side_ends[a] - categories.side_begins[a]
    points = np.zeros(widths.sum(), np.int64)
    for block, part in zip(blocks, parts, strict=True):
        points[block.places[0] : block.places[0] + len(part)] += part
    a, b, x = np.repeat(a, widths), runs(categories.side_begins[a], widths), np.repeat(x, widths)
    cells = np.flatnonzero(a != b)
    cells = cells[np.lexsort((x[cells], b[cells], a[cells]))]
    a, b, x, sizes = a[cells], b[cells], x[cells], categories.sizes
    counts = (sizes[a] - (a == x)) * sizes[b] * sizes[x]
    columns = [(f"{on}_1", on, a), (f"{on}_2", on, b)]
    columns += [(f"{name}_{n}", name, side) for name in across for n, side in ((1, a), (2, x))]
    columns += [(name, name, a) for name in by]
    table = {title: labels[name][categories.examples[side]] for title, name, side in columns}
    return Score(pd.DataFrame(table | {"score": points[cells] / 2 / counts, "n": counts}), *roles)
