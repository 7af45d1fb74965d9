"""`compare`: the scores or levels of pairs of records."""

import os
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.tasks.linkage.blocking.pairs import Candidates, PairIndex, Unit, plan_pairs, unit_size
from shoal.tasks.linkage.blocking.rules import as_rules
from shoal.tasks.linkage.checks import row_labels
from shoal.tasks.linkage.comparisons.definitions import Comparison, Custom, labelled
from shoal.tasks.linkage.comparisons.encode import bind
from shoal.tasks.linkage.comparisons.encoded import Grader, Scorer
from shoal.tasks.linkage.comparisons.prefilter import make_grader
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.files import Table, open_tables
from shoal.tasks.linkage.parquet import stream

MOST_PAIRS_IN_MEMORY = 100_000_000

_Part = tuple[Any, Any, np.ndarray]


class _PairList(NamedTuple):
    """Pairs that the user listed: for each side, the codes of a MultiIndex and each code's row."""

    codes: tuple[np.ndarray, ...]
    positions: tuple[np.ndarray, ...]

    def rows(self, unit: Unit) -> tuple[np.ndarray, np.ndarray]:
        left, right = (rows.take(codes[slice(*unit)]) for codes, rows in zip(*self, strict=True))
        return left, right


def compare(
    pairs: Any,
    left: Table,
    right: Table | None = None,
    *,
    comparisons: Comparison | Iterable[Comparison],
    levels: bool = False,
    out: str | os.PathLike[str] | None = None,
    max_pairs: int | None = None,
) -> pipeline.Job:
    """Score pairs of records.

    Parameters
    ----------
    pairs
        A two-level MultiIndex of row labels, or blocking rules: a rule, a column's name, or a list
        of these. A pair that any rule finds is compared, once.
    left, right
        The tables, as for `link`. Without `right`, pairs are within `left`, and rules put the later
        row first.
    comparisons
        `Exact`, `String`, `Numeric`, `Date`, `Geo`, `Set` and `Custom` objects.
    levels
        Give int8 levels in place of scores: -1 for missing, 0 for different, one more for each cut
        reached, and one more again for equal values.
    out
        A folder to which the workers write Parquet files, so that no process holds all pairs.
    max_pairs
        Refuse rules that give more pairs. By default 100 million, or with `out` any number.

    Returns
    -------
    Job
        Of a DataFrame, with a row for each pair and a column for each comparison. With `out`, of
        the folder's `path` and its number of `rows`.

    Notes
    -----
    A MultiIndex keeps its order. A table whose index has repeats is refused.

    The workers that write to `out` must see the driver's files. The folder appears when it is
    whole, and replaces only an earlier result.

    A column of text is never compared with one of numbers, since "02134" has become 2134 in one of
    them. If a column is compared twice, the method is added to its label.

    Examples
    --------
    >>> from shoal.tasks.linkage import String
    >>> people = pd.DataFrame({"name": ["Anna", "Anne", "Bo"], "zip": ["1", "1", "2"]})
    >>> compare("zip", people, comparisons=[String("name")]).compute()["name"].to_dict()
    {(1, 0): 0.75}
    """
    tables = open_tables(left, right)
    by_label = labelled(comparisons)
    if isinstance(pairs, pd.MultiIndex):
        candidates = _listed(pairs, tables)
        ids = [frame.index.to_flat_index() for frame in tables.frames]
    elif _looks_like_pairs(pairs, tables):
        raise InputError(
            "pairs must be blocking rules or a MultiIndex of row labels. Make one with "
            "pd.MultiIndex.from_tuples, from_arrays or from_frame."
        )
    else:
        ids = row_labels(tables)
        limit = MOST_PAIRS_IN_MEMORY if max_pairs is None and out is None else max_pairs
        candidates = plan_pairs(as_rules(pairs), tables, limit)
    shared = {"source": candidates.source}
    make: Any = level_pairs if levels else score_pairs
    if levels:
        shared["grader"] = make_grader(list(by_label.values()), tables)
    else:
        shared["scorers"] = tuple(tables.each(partial(bind, tables=tables), by_label.values()))
        shared["fills"] = tuple(float(each.missing_value) for each in by_label.values())
    stage: Any = {"name": "linkage_compare", "releases_gil": is_compiled(by_label.values())}
    if out is not None:
        job = stream(make, candidates, out, ids=ids, names=[*by_label], shared=shared, **stage)
        return job.with_facts(**candidates.facts)
    job = pipeline.map(make, candidates.units, shared=shared, cost=candidates.costs, **stage)
    if isinstance(pairs, pd.MultiIndex):
        job = job.map(_without_rows)
    index = pairs if isinstance(pairs, pd.MultiIndex) else ids
    frame = job.then(partial(_to_frame, index=index, labels=list(by_label)))
    return frame.with_facts(**candidates.facts)


def is_compiled(comparisons: Iterable[Comparison]) -> bool:
    """Say whether the work may run on Dask's threads. The user's own functions may not."""
    return not any(isinstance(comparison, Custom) for comparison in comparisons)


def score_pairs(
    unit: Unit,
    *,
    source: PairIndex | _PairList,
    scorers: tuple[Scorer, ...],
    fills: tuple[float, ...],
) -> _Part:
    """Return one unit's left rows, right rows and (comparisons, pairs) scores."""
    left, right = source.rows(unit)
    pipeline.count(pairs=len(left))
    scores = np.empty((len(scorers), len(left)))
    for scorer, fill, row in zip(scorers, fills, scores, strict=True):
        scorer.score(left, right, fill, row)
    return left, right, scores


def level_pairs(unit: Unit, *, source: PairIndex | _PairList, grader: Grader) -> _Part:
    """Do as `score_pairs` does, with levels."""
    left, right = source.rows(unit)
    pipeline.count(pairs=len(left))
    grades = zip(grader.fields, grader.grade(left, right), strict=True)
    return left, right, np.stack([field.levels(row) for field, row in grades])


def _without_rows(part: _Part) -> _Part:
    return None, None, part[2]


def _looks_like_pairs(pairs: Any, tables: Tables) -> bool:
    if isinstance(pairs, list) and pairs and isinstance(pairs[0], tuple) and len(pairs[0]) == 2:
        first = pairs[0][0]
        return first in tables.left.index and first not in tables.left.columns
    return pairs is None or isinstance(pairs, np.ndarray | pd.DataFrame | pd.Series | pd.Index)


def _listed(pairs: pd.MultiIndex, tables: Tables) -> Candidates:
    if pairs.nlevels != 2:
        raise InputError(f"pairs must have two levels of row labels, not {pairs.nlevels}.")
    sides = []
    for level, frame in enumerate([tables.left, tables.right]):
        name = tables.names[level]
        if frame.index.has_duplicates:
            label = frame.index[frame.index.duplicated()].tolist()[0]
            raise InputError(f"{name} has two rows labelled {label!r}. Use reset_index() first.")
        found = exact.positions(pairs.levels[level], frame.index)
        positions = np.append(found, -1).astype(np.int32)
        codes = pairs.codes[level]
        lowest = codes.min(initial=0)
        if lowest < -1 or codes.max(initial=-1) >= len(positions) - 1 or len(codes) != len(pairs):
            raise InputError("pairs is damaged: its codes do not fit its levels. Make it again.")
        if min(positions[:-1].min(initial=0), lowest) < 0 and (positions[codes] < 0).any():
            at = int(positions[codes].argmin())
            label = pairs[at : at + 1].tolist()[0][level]
            raise InputError(f"{name} has no row labelled {label!r}, which pairs[{at}] names.")
        sides.append(positions.view(np.uint32))
    size = unit_size(len(pairs))
    units: list[Unit] = [(at, at + size) for at in range(0, max(len(pairs), 1), size)]
    source = _PairList(tuple(pairs.codes), tuple(sides))
    return Candidates(source, units, [size] * len(units), {"pairs": len(pairs)})


def _to_frame(parts: list[_Part], *, index: Any, labels: list[Hashable]) -> pd.DataFrame:
    left, right, scores = zip(*parts, strict=True)
    if not isinstance(index, pd.MultiIndex):
        sides = [index[0].factorize(), index[-1].factorize()]
        rows = np.concatenate(left), np.concatenate(right)
        index = pd.MultiIndex(
            levels=[distinct for _, distinct in sides],
            codes=[codes[side] for (codes, _), side in zip(sides, rows, strict=True)],
            names=["left", "right"],
            verify_integrity=False,
        )
    columns = pd.Index(labels, tupleize_cols=False)
    return pd.DataFrame(np.concatenate(scores, axis=1).T, index, columns, copy=False)
