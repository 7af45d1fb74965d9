"""`link`: from tables to matches, in one job.

Candidate pairs are never stored. One pass counts their patterns of agreement, EM learns from the
counts, and a second pass keeps the pairs that reach the threshold.
"""

import operator
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shoal import pipeline
from shoal.cluster.errors import InputError, real_number, whole_number
from shoal.tasks.linkage import model
from shoal.tasks.linkage.auto_blocking import choose_blocking
from shoal.tasks.linkage.auto_comparisons import choose_comparisons
from shoal.tasks.linkage.blocking import PairIndex, as_rules, plan_pairs
from shoal.tasks.linkage.columns import Tables
from shoal.tasks.linkage.comparisons import Comparison, labelled
from shoal.tasks.linkage.fields import Field, bind
from shoal.tasks.linkage.result import Linkage, Settings

_RANDOM_UNIT = 1 << 15
_MOST_RANDOM_UNITS = 32
_FEW_MATCHES = 20


class _Matches(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    probability: np.ndarray


def link(
    left: pd.DataFrame,
    right: pd.DataFrame | None = None,
    *,
    id: Hashable = None,
    comparisons: Comparison | Iterable[Comparison] | None = None,
    blocking: Any = None,
    threshold: float = 0.5,
    max_pairs: int | None = 1_000_000_000,
    max_iterations: int = 200,
    seed: int = 0,
) -> pipeline.Job:
    """Find the records that describe the same entity, without labelled examples.

    Parameters
    ----------
    left, right
        The tables. Without `right`, duplicates are sought within `left`.
    id
        The column that names the records. It is never evidence. By default, the index names them.
    comparisons
        `Exact`, `String` and `Numeric` objects. By default they are chosen from the data.
    blocking
        Rules for the pairs to compare, as for `compare`. By default they are chosen from the data.
    threshold
        The lowest probability that counts as a match.
    max_pairs
        Refuse rules that give more pairs than this.
    max_iterations
        The most rounds of EM.
    seed
        Fixes the random pairs that measure chance agreement.

    Returns
    -------
    Job
        Of a `Linkage`. Its plan shows the settings and the pair count before any work.

    References
    ----------
    Fellegi and Sunter, "A Theory for Record Linkage", 1969.
    """
    tables = Tables(left, right)
    if real_number("threshold", threshold, 0) > 1:
        raise InputError(f"threshold is a probability, so at most 1, not {threshold!r}.")
    whole_number("max_iterations", max_iterations, 1)
    whole_number("seed", seed)
    if max_pairs is not None:
        whole_number("max_pairs", max_pairs)
    ids = _ids(tables, id)
    settings = _settings(tables, id, comparisons, blocking, max_pairs)
    candidates = plan_pairs(settings.blocking, tables, max_pairs)
    fields = tuple(bind(comparison, tables) for comparison in settings.comparisons)

    stage = partial(pipeline.map, releases_gil=True)
    graded = {"source": candidates.source, "fields": fields}
    patterns = stage(
        count_candidates,
        candidates.units,
        shared=graded,
        cost=candidates.costs,
        name="linkage_count",
    )
    random_units = min(max(tables.records // 1000, 4), _MOST_RANDOM_UNITS)
    at_random = stage(
        count_random_pairs,
        range(random_units if tables.all_pairs else 1),
        shared={"fields": fields, "single": tables.single, "seed": int(seed)},
        name="linkage_sample",
    )
    cuts = tuple(len(field.cuts) for field in fields)
    sizes: dict[str, Any] = {"all_pairs": tables.all_pairs, "records": tables.records}
    learn = partial(_learn, max_iterations=int(max_iterations), cuts=cuts, **sizes)
    fit = patterns.reduce(merge).then(learn, at_random.reduce(operator.add))
    matches = stage(
        find_matches,
        candidates.units,
        shared={**graded, "fit": fit, "threshold": float(threshold)},
        cost=candidates.costs,
        name="linkage_match",
    )
    labels = labelled(settings.comparisons)
    scores = {label: field.cuts for label, field in zip(labels, fields, strict=True)}
    return matches.then(partial(_result, ids=ids, settings=settings, cuts=scores), fit).with_facts(
        records=tables.records,
        comparisons=[repr(comparison) for comparison in settings.comparisons],
        left_out=[f"{name} ({why})" for name, why in settings.left_out.items()],
        **candidates.facts,
    )


def count_candidates(
    unit: tuple[int, ...], *, source: PairIndex, fields: tuple[Field, ...]
) -> model.Patterns:
    """Count the patterns of one unit's pairs."""
    grades = _grades(fields, *source.rows(unit))
    return model.Patterns(grades, np.ones(grades.shape[1], np.int64)).merged()


def merge(first: model.Patterns, second: model.Patterns) -> model.Patterns:
    """Add two sets of counts."""
    both = (np.concatenate(parts, axis=-1) for parts in zip(first, second, strict=True))
    return model.Patterns(*both).merged()


def count_random_pairs(
    unit: int, *, fields: tuple[Field, ...], single: bool, seed: int
) -> np.ndarray:
    """Count each comparison's grades among pairs drawn at random."""
    rng = np.random.default_rng([seed, unit])
    rows, others = len(fields[0].left), len(fields[0].right) - single
    size = _RANDOM_UNIT if rows and others else 0
    left, right = rng.integers(rows, size=size), rng.integers(others, size=size)
    if single:
        right += right >= left
        left, right = np.maximum(left, right), np.minimum(left, right)
    return np.stack([np.bincount(row, None, model.GRADES) for row in _grades(fields, left, right)])


def _learn(patterns: model.Patterns, at_random: np.ndarray, **settings: Any) -> model.Fit:
    return model.fit(patterns=patterns, at_random=at_random, **settings)


def find_matches(
    unit: tuple[int, ...],
    *,
    source: PairIndex,
    fields: tuple[Field, ...],
    fit: model.Fit,
    threshold: float,
) -> _Matches:
    """Keep the pairs of one unit that reach the threshold."""
    left, right = source.rows(unit)
    probability = fit.probabilities(_grades(fields, left, right))
    kept = np.flatnonzero(probability >= threshold)
    return _Matches(left[kept].astype(np.int32), right[kept].astype(np.int32), probability[kept])


def _gather(parts: list[_Matches], sizes: list[int]) -> tuple[_Matches, np.ndarray]:
    """Sort the matches, and join them into clusters. `sizes` has each table's rows."""
    left, right, probability = (np.concatenate(column) for column in zip(*parts, strict=True))
    if len(sizes) == 1:
        left, right = right, left
    order = np.argsort(left.astype(np.int64) << 32 | right)
    ends = (left, right + sum(sizes[:-1]))
    edges = coo_array((np.ones(len(left), bool), ends), shape=(sum(sizes),) * 2)
    clusters = connected_components(edges, directed=False)[1].astype(np.int64)
    return _Matches(left[order], right[order], probability[order]), clusters


def _grades(fields: tuple[Field, ...], left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.stack([field.grades(left, right) for field in fields])


def _ids(tables: Tables, id: Hashable) -> list[pd.Index]:
    if id is None:
        frames = [tables.left] if tables.single else [tables.left, tables.right]
        return [frame.index.to_flat_index() for frame in frames]
    ids = [pd.Index(side, copy=True) for side in tables.series(id)]
    for side, name in zip(ids, tables.names, strict=False):
        where = f"in column {side.name!r}. Each record needs an id of its own"
        if side.hasnans:
            raise InputError(f"{name} has no id in row {side.isna().argmax() + 1} {where}.")
        if side.has_duplicates:
            repeated = side[side.duplicated()].tolist()[0]
            first, second = np.flatnonzero(side == repeated)[:2] + 1
            raise InputError(f"{name} has {repeated!r} in rows {first} and {second} {where}.")
    return ids


def _settings(
    tables: Tables, id: Hashable, comparisons: Any, blocking: Any, max_pairs: int | None
) -> Settings:
    id_columns = [] if id is None else [side.name for side in tables.series(id)]
    left_out: dict[Hashable, str] = {}
    if comparisons is None:
        comparisons, left_out = choose_comparisons(tables, id_columns)
    listed = tuple(labelled(comparisons).values())
    rules = choose_blocking(listed, tables, max_pairs) if blocking is None else as_rules(blocking)
    evidence: list[Any] = [*listed, *(key for rule in rules for key in rule.keys)]
    for use in evidence:
        if any(side.name in id_columns for side in tables.series(use.column, use.right)):
            raise InputError(f"{use!r} reads the id column, which is never evidence.")
    return Settings(listed, rules, left_out)


def _result(
    parts: list[_Matches],
    fit: model.Fit,
    *,
    ids: list[pd.Index],
    settings: Settings,
    cuts: dict[Hashable, tuple[float, ...]],
) -> Linkage:
    (left, right, probability), numbers = _gather(parts, [len(side) for side in ids])
    pairs = pd.DataFrame(
        {"left": ids[0][left], "right": ids[-1][right], "probability": probability}
    )
    clusters = pd.DataFrame({"id": ids[0].append(ids[1:]), "cluster": numbers})
    if len(ids) == 2:
        clusters.insert(0, "table", np.repeat(["left", "right"], [len(side) for side in ids]))
    notes = _notes(fit, settings, numbers, len(pairs))
    return Linkage(pairs, clusters, fit.compared, model.describe(fit, cuts), settings, notes)


def _notes(
    fit: model.Fit, settings: Settings, clusters: np.ndarray, matches: int
) -> tuple[str, ...]:
    if not fit.compared:
        if not all(rule.keys for rule in settings.blocking):
            return ("No pair was compared: there are too few records.",)
        rules = "; ".join(map(str, settings.blocking))
        return (f"No pair was compared: no two records share a blocking key ({rules}).",)
    notes = []
    if fit.lone is not None:
        notes.append(
            "Most pairs have only one column to compare, which is too little to learn from. "
            f"Equal and very similar values of {settings.comparisons[fit.lone].column!r} match, "
            "with fixed probabilities."
        )
    elif not fit.converged:
        notes.append(f"EM had not converged after {fit.iterations} iterations.")
    if fit.lone is None and matches < _FEW_MATCHES:
        notes.append("There were few matches to learn from, so the probabilities are rough.")
    largest = int(np.bincount(clusters).max())
    if largest > max(100, len(clusters) // 20):
        notes.append(
            f"The largest cluster has {largest:,} records. A few false matches can chain many "
            "entities together; a higher threshold parts them."
        )
    return tuple(notes)
