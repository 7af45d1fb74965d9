"""`compare`: the scores of pairs of records."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal.cluster.errors import InputError
from shoal.tasks.linkage.blocking import Candidates, PairIndex, as_rules, plan_pairs, unit_size
from shoal.tasks.linkage.columns import Tables
from shoal.tasks.linkage.comparisons import Comparison, labelled
from shoal.tasks.linkage.fields import Field, bind


class _PairList(NamedTuple):
    """Pairs that the user listed, as row positions."""

    left: np.ndarray
    right: np.ndarray

    def rows(self, unit: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        return self.left[slice(*unit)], self.right[slice(*unit)]


class _Scored(NamedTuple):
    #: (comparisons, pairs).
    scores: np.ndarray
    #: (2, pairs) row positions, for pairs that the task made.
    rows: np.ndarray | None


def compare(
    pairs: Any,
    left: pd.DataFrame,
    right: pd.DataFrame | None = None,
    *,
    comparisons: Comparison | Iterable[Comparison],
    max_pairs: int | None = 100_000_000,
) -> pipeline.Job:
    """Score pairs of records.

    Parameters
    ----------
    pairs
        A two-level MultiIndex of row labels, or blocking rules: a `Block`, a column's name, or a
        list of these. A pair that any rule finds is compared, once.
    left, right
        The tables. Without `right`, pairs are within `left`, and rules put the later row first.
    comparisons
        `Exact`, `String` and `Numeric` objects.
    max_pairs
        Refuse rules that give more pairs than this, since the result is held in memory.

    Returns
    -------
    Job
        Of a float64 DataFrame, with a row for each pair and a column for each comparison.

    Examples
    --------
    >>> from shoal.tasks.linkage import String
    >>> people = pd.DataFrame({"name": ["Anna", "Anne", "Bo"], "zip": ["1", "1", "2"]})
    >>> compare("zip", people, comparisons=[String("name")]).compute()["name"].to_dict()
    {(1, 0): 0.75}
    """
    tables = Tables(left, right)
    by_label = labelled(comparisons)
    if isinstance(pairs, pd.MultiIndex):
        candidates = _listed(pairs, tables)
    elif _looks_like_pairs(pairs, tables):
        raise InputError(
            "pairs must be blocking rules or a MultiIndex of row labels. Make one with "
            "pd.MultiIndex.from_tuples, from_arrays or from_frame."
        )
    else:
        candidates = plan_pairs(as_rules(pairs), tables, max_pairs)
    scored = pipeline.map(
        score_pairs,
        candidates.units,
        shared={
            "source": candidates.source,
            "fields": tuple(bind(comparison, tables) for comparison in by_label.values()),
            "fills": tuple(float(comparison.missing_value) for comparison in by_label.values()),
        },
        cost=candidates.costs,
        name="linkage_compare",
        releases_gil=True,
    )
    index = pairs if isinstance(pairs, pd.MultiIndex) else (tables.left.index, tables.right.index)
    frame = scored.then(partial(_to_frame, index=index, labels=list(by_label)))
    return frame.with_facts(**candidates.facts)


def score_pairs(
    unit: tuple[int, ...],
    *,
    source: PairIndex | _PairList,
    fields: tuple[Field, ...],
    fills: tuple[float, ...],
) -> _Scored:
    """Score one unit's pairs."""
    rows = source.rows(unit)
    scores = np.stack([field.scores(*rows) for field in fields])
    np.copyto(scores, np.array(fills)[:, None], where=np.isnan(scores))
    return _Scored(scores, np.array(rows, np.int32) if isinstance(source, PairIndex) else None)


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
        positions = np.append(frame.index.get_indexer(pairs.levels[level]), -1).astype(np.int32)
        rows = positions[pairs.codes[level]]
        if rows.min(initial=0) < 0:
            at = int(rows.argmin())
            label = pairs[at : at + 1].tolist()[0][level]
            raise InputError(f"{name} has no row labelled {label!r}, which pairs[{at}] names.")
        sides.append(rows)
    size = unit_size(len(pairs))
    units: list[tuple[int, ...]] = [(at, at + size) for at in range(0, max(len(pairs), 1), size)]
    return Candidates(_PairList(*sides), units, [size] * len(units), {"pairs": len(pairs)})


def _to_frame(parts: list[Any], *, index: Any, labels: list[Hashable]) -> pd.DataFrame:
    if not isinstance(index, pd.MultiIndex):
        rows = np.concatenate([part.rows for part in parts], axis=1)
        sides = [side.to_flat_index().factorize() for side in index]
        index = pd.MultiIndex(
            levels=[distinct for _, distinct in sides],
            codes=[codes[side] for (codes, _), side in zip(sides, rows, strict=True)],
            names=["left", "right"],
            verify_integrity=False,
        )
    scores = np.concatenate([part.scores for part in parts], axis=1)
    return pd.DataFrame(scores.T, index, pd.Index(labels, tupleize_cols=False), copy=False)
