"""The jobs: a task for each class, gathered into a Dataset."""

import unicodedata
import warnings
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoal import pipeline
from shoal._errors import InputError, one_of, real_number, whole_number
from shoal.pipeline import Job, exact
from shoal.tasks.detection.files import agree_on_ids, agree_on_spelling, columns_of
from shoal.tasks.detection.scoring import ERRORS, OUTCOMES, Intervals, Rules, Scored, score_class

_PLACE = ("video", "start", "end")
_SLICES = 10
_MOST_THRESHOLDS, _MOST_CELLS = 1000, 1_000_000_000


def evaluate(
    truth: Any,
    predictions: Any,
    thresholds: float | Iterable[float] | None = None,
    *,
    protocol: str = "activitynet",
    ambiguous: Any = None,
    normalized: bool = False,
    min_precision: float = 0.0,
    limit: int | None = None,
    curves: bool = False,
) -> Job:
    """Score detections by class and threshold.

    Parameters
    ----------
    truth, predictions : DataFrame or path
        With the columns video, start, end and label. Predictions also have a score.
    thresholds
        Overlaps, as intersection over union. By default 0.5, 0.55, ..., 0.95.
    protocol : "activitynet" or "thumos"
    ambiguous : DataFrame or path
        For "thumos": intervals (video, start, end) in which a false positive is ignored.
    normalized
        Compute precision as if every class had the mean number of truths.
    min_precision
        With `normalized`, a true positive at this precision or below counts as false.
    limit
        Keep only a class's best predictions: this many for each of its truths.
    curves
        Also give the recall and precision at each prediction's rank.

    Returns
    -------
    Job
        Of an `xarray.Dataset` with `ap`, `recall` and `precision` (label, threshold), `mean_ap`
        (threshold), and `matched` (prediction, threshold): the position of a row of truth, or -1.

    Notes
    -----
    The columns may also be called video-id, t-start and t-end. Videos and labels are all text or
    all numbers, except that one file's 7 matches another's "7". A missing value, or an end before
    its start, is refused. Truths of no length are left out, and counted in the attribute
    `zero_length_truths`. Predictions whose label has no truth are left out with a warning, and the
    labels are in `unknown_labels`. A class without predictions has an `ap` of 0.

    Under "activitynet", each prediction, best first, takes the free truth that it overlaps most.
    The overlap must reach the threshold, and precision is raised to the largest at any later rank.
    Under "thumos", each truth, in row order, takes the free prediction that it overlaps most. The
    overlap must exceed the threshold, and precision is used as it is.

    Of equal scores, the earlier row ranks first. The official tools leave that to an unstable sort,
    so on tied scores they may differ.

    Normalized precision is R N / (R N + FP), for the recall R and the mean number N of truths in a
    class. DETAD uses a `limit` of 10. The curves are `recall_curve` and `precision_curve`.
    """
    one_of("protocol", protocol, ("activitynet", "thumos"))
    if protocol == "thumos" and normalized:
        raise InputError('The "thumos" protocol has no normalized form. Choose one of the two.')
    if protocol != "thumos" and ambiguous is not None:
        raise InputError('Only the "thumos" protocol uses ambiguous intervals.')
    rules = _rules(thresholds, normalized, min_precision, limit)
    rules = rules._replace(thumos=protocol == "thumos", curves=bool(curves))
    return _job(truth, predictions, ambiguous, rules, normalized)


def diagnose(
    truth: Any,
    predictions: Any,
    thresholds: float | Iterable[float] | None = None,
    *,
    normalized: bool = False,
    min_precision: float = 0.0,
    limit: int | None = None,
) -> Job:
    """Do what `evaluate` does, sort the false positives into five kinds, and say what each costs.

    The method is DETAD's (Alwassel, Caba Heilbron, Escorcia and Ghanem, 2018).

    Parameters
    ----------
    truth, predictions, thresholds, normalized, min_precision, limit
        As for `evaluate`.

    Returns
    -------
    Job
        Of the Dataset of `evaluate`, which also has `counts` (label, threshold, outcome), `profile`
        (threshold, slice, outcome), `gain` (threshold, error), and `kind` (prediction, threshold):
        a position in `outcome`, or -1.

    Notes
    -----
    It follows ActivityNet's protocol. Unlike in DETAD, the prediction's own label wins a tie
    between truths, and everything in a video without truth is background.

    For a class with G truths, `profile` counts the outcomes among its best G predictions, its next
    G and so on. Empty slices after the tenth are left off. `gain` is how much `mean_ap` would rise
    without one kind's predictions.
    """
    rules = _rules(thresholds, normalized, min_precision, limit)
    return _job(truth, predictions, None, rules._replace(slices=limit or _SLICES), normalized)


def _rules(thresholds: Any, normalized: bool, min_precision: float, limit: int | None) -> Rules:
    if thresholds is None:
        thresholds = np.linspace(0.5, 0.95, 10)
    many = np.iterable(thresholds) and not isinstance(thresholds, str)
    given = islice(thresholds, _MOST_THRESHOLDS + 1) if many else [thresholds]
    values = [real_number("A threshold", x) for x in given]
    if len(values) > _MOST_THRESHOLDS:
        raise InputError(f"There may be at most {_MOST_THRESHOLDS:,} thresholds.")
    repeated = len(set(np.round(values, 12))) < len(values)  # As the coordinate has them.
    if not values or min(values) <= 0 or max(values) > 1 or repeated:
        raise InputError(f"thresholds must be distinct, above 0 and at most 1, not {values}.")
    if real_number("min_precision", min_precision, 0) and not normalized:
        raise InputError("min_precision is a floor for normalized precision. Ask for that too.")
    if min_precision >= 1:
        raise InputError(f"min_precision must be below 1, not {min_precision}.")
    limit = None if limit is None else whole_number("limit", limit, 1)
    return Rules(np.array(values), False, None, float(min_precision), limit, False, 0)


def _job(truth: Any, predictions: Any, ambiguous: Any, rules: Rules, normalized: bool) -> Job:
    true = columns_of(truth, "truth", (*_PLACE, "label"))
    found = columns_of(predictions, "predictions", (*_PLACE, "label", "score"))
    ambiguous = pd.DataFrame(columns=_PLACE) if ambiguous is None else ambiguous
    vague = columns_of(ambiguous, "ambiguous", _PLACE)
    if not any(isinstance(table, pd.DataFrame) for table in (truth, predictions)):
        agree_on_ids([true, found, vague])
    agree_on_spelling([true, found, vague])
    named = [_distinct(table["video"], "video") for table in (true, vague)]
    videos = exact.append(named, objects=True).unique()
    kept = np.flatnonzero(true["end"] > true["start"])
    labels = _distinct(true["label"].iloc[kept], "label")
    known = _intervals(true, videos).take(kept)
    truth_labels = _positions(true["label"], labels, "label")[known.rows]
    sizes = np.bincount(truth_labels, minlength=len(labels))

    codes, every = _positions(found["label"], labels, "label"), _intervals(found, videos)
    totals = np.bincount(codes + 1, minlength=len(labels) + 1)
    order = np.argsort((codes + 1).astype(np.min_scalar_type(len(labels))), kind="stable")
    strays, *groups = np.split(order, np.cumsum(totals)[:-1])
    unknown = [str(label) for label in _distinct(found["label"].iloc[strays], "label")]
    if unknown:
        warnings.warn(
            f"{len(strays):,} predictions are left out, as their labels have no truth: "
            f"{', '.join(map(repr, unknown[:5]))}{', ...' if len(unknown) > 5 else ''}.",
            stacklevel=3,
        )
    if len(kept) and len(codes) and not every.videos.any():
        warnings.warn(
            f"No prediction is in a video that has truth. Compare the names "
            f"{found['video'].iloc[0]!r} and {videos[0]!r}.",
            stacklevel=3,
        )
    elif twins := _near_miss(found["video"][every.videos == 0], videos):
        warnings.warn(
            "The predictions' video {!r} has no truth, but {!r} has. Names are compared "
            "exactly.".format(*twins),
            stacklevel=3,
        )
    rules = rules._replace(
        normal_size=len(kept) / max(len(labels), 1) if normalized else None,
        slices=min(rules.slices, int(np.max(-(-totals[1:] // sizes), initial=_SLICES))),
    )
    facts = {
        "truths": len(kept),
        "predictions": len(codes),
        "zero_length_truths": len(true["end"]) - len(kept),
        "unknown_labels": unknown,
        "protocol": "thumos" if rules.thumos else "activitynet",
        "normalized": int(bool(normalized)),  # NetCDF has no booleans.
    }
    _check_size(len(codes) + len(kept) + len(labels) * rules.slices * len(OUTCOMES), rules)
    excuses = _intervals(vague, videos)
    classes = pipeline.map(
        score_class,
        range(len(labels)),
        groups,
        shared={
            "predictions": every,
            "scores": found["score"],
            "truth": known,
            "truth_labels": truth_labels,
            "all_truth": known.lookup(len(videos)) if rules.slices else None,
            "ambiguous": excuses.lookup(len(videos)) if len(excuses.rows) else None,
            "video_count": len(videos),
            "rules": rules,
        },
        cost=totals[1:] + sizes,
        name="detection",
        releases_gil=True,
    )
    return classes.then(partial(_gather, labels, rules, facts)).with_facts(**facts)


def _check_size(rows: int, rules: Rules) -> None:
    if (cells := rows * len(rules.thresholds)) > _MOST_CELLS:
        raise InputError(
            f"The result would have {cells:,} cells, and the limit is {_MOST_CELLS:,}. Ask for "
            "fewer thresholds at a time, or set a lower limit."
        )


def _distinct(ids: pd.Series, name: str) -> pd.Index:
    try:
        return pd.Index(np.asarray(ids.unique()), tupleize_cols=False).sort_values()
    except TypeError as error:
        raise InputError(f"The {name}s must be all text or all numbers: {error}.") from None


def _near_miss(unknown: pd.Series, known: pd.Index) -> tuple[str, str] | None:
    """Return an unknown id and a known one that differ only in how they were typed."""

    def plain(name: object) -> str:
        return unicodedata.normalize("NFKC", str(name)).casefold().strip().rstrip(".")

    by_plain = {plain(name): name for name in known.tolist()} if len(unknown) else {}
    return next(((x, by_plain[plain(x)]) for x in unknown.unique() if plain(x) in by_plain), None)


def _positions(ids: pd.Series, known: pd.Index, name: str) -> np.ndarray:
    """Return each id's position in `known`, or -1."""
    try:
        codes, distinct = pd.factorize(ids)
    except TypeError as error:
        raise InputError(f"The {name}s must be all text or all numbers: {error}.") from None
    # Every id is looked at: pandas reads a long column in pieces, which may get different types.
    is_text = len(known) and isinstance(known[0], str)
    if len(known) and (odd := [x for x in distinct.tolist() if isinstance(x, str) != is_text]):
        raise InputError(
            f"The {name}s are text in one place and numbers in another, such as "
            f"{known[:1].tolist()[0]!r} and {odd[0]!r}. Give them one type."
        )
    return exact.positions(distinct, known)[codes]


def _intervals(columns: dict[str, Any], videos: pd.Index) -> Intervals:
    spans = np.column_stack([columns["start"], columns["end"]])
    numbers = _positions(columns["video"], videos, "video") + 1
    return Intervals(np.arange(len(spans)), numbers, spans)


def _gather(
    labels: pd.Index, rules: Rules, facts: dict[str, Any], classes: list[Scored]
) -> xr.Dataset:
    width = len(rules.thresholds)

    def stacked(name: str, *shape: int, dtype: type = float) -> np.ndarray:
        return np.array([x.of_class[name] for x in classes], dtype).reshape(-1, width, *shape)

    def mean(values: np.ndarray) -> np.ndarray:
        return values.mean(axis=0) if classes else np.full(values.shape[1:], np.nan)

    def spread(name: str, blank: Any) -> tuple[tuple[str, str], np.ndarray]:
        values = np.full((facts["predictions"], width), blank)
        for scored in classes:
            values[scored.rows] = scored.of_rows[name].T
        return each, values

    cell, each = ("label", "threshold"), ("prediction", "threshold")
    matched = np.full((facts["predictions"], width), -1, np.int32)
    for rows, thresholds, truths in (scored.matches for scored in classes):
        matched[rows, thresholds] = truths
    variables: dict[str, Any] = {x: (cell, stacked(x)) for x in ("ap", "recall", "precision")}
    variables.update(mean_ap=("threshold", mean(stacked("ap"))), matched=(each, matched))
    # Rounded, so that sel(threshold=0.9) finds the 0.8999999999999999 that linspace gives.
    rounded = rules.thresholds.round(12)
    coordinates: dict[str, Any] = {"label": labels.to_numpy(), "threshold": rounded}
    if rules.curves:
        variables.update({x: spread(x, np.nan) for x in ("recall_curve", "precision_curve")})
    if rules.slices:
        profile = stacked("profile", rules.slices, len(OUTCOMES), dtype=int).sum(axis=0)
        variables.update(
            kind=spread("kind", np.int8(-1)),
            counts=((*cell, "outcome"), stacked("counts", len(OUTCOMES), dtype=int)),
            profile=(("threshold", "slice", "outcome"), profile),
            gain=(("threshold", "error"), mean(stacked("gain", len(ERRORS)))),
        )
        slices = np.arange(1, rules.slices + 1)
        coordinates.update(outcome=list(OUTCOMES), error=list(ERRORS), slice=slices)
    return xr.Dataset(
        {name: _variable(*parts) for name, parts in variables.items()},
        {name: _variable(name, values) for name, values in coordinates.items()},
        dict(facts),
    )


def _variable(dims: Any, values: Any) -> xr.Variable:
    # xarray's own look at the values imports dask.array and much of SciPy, in half a second.
    return xr.Variable(dims, np.asarray(values), fastpath=True)
