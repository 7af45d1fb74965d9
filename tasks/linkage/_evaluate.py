"""`evaluate`: precision, recall and F1 against a truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline import exact
from shoal.pipeline.io.tables import merge_lookalikes
from shoal.tasks.linkage.entities import as_pairs, positions
from shoal.tasks.linkage.result import Linkage


def evaluate(found: Linkage | pd.DataFrame | pd.MultiIndex, truth: Any) -> pd.DataFrame:
    """Score matches and clusters over all true pairs, so a pair that blocking lost is a miss.

    Parameters
    ----------
    found
        A `Linkage`; or for one table, pairs or clusters such as those of `cluster`.
    truth
        Each record's entity, as a Series or dict by id, or two of them for two tables. A record
        with a null entity is alone. Or the true pairs: a frame of `left` and `right`, or a
        MultiIndex.

    Returns
    -------
    DataFrame
        `precision`, `recall`, `f1`, and the numbers of pairs `found`, `true` and `correct`. The row
        "pairs" scores the matches, and "clusters" all pairs that share a cluster. With two tables,
        only pairs across them count.

    Examples
    --------
    >>> found = pd.MultiIndex.from_tuples([("a", "b")])
    >>> evaluate(found, {"a": 1, "b": 1, "c": 1}).loc["pairs", "f1"].item()
    0.5
    """
    pairs: Any
    if isinstance(found, Linkage):
        pairs, clusters = found.pairs, found.clusters
    else:
        is_clusters = isinstance(found, pd.DataFrame) and {"id", "cluster"} <= set(found.columns)
        pairs, clusters = (None, found) if is_clusters else (found, None)
    by_entity = isinstance(truth, pd.Series | Mapping | tuple | list)
    ids = _records(pairs, clusters, truth, by_entity)
    if by_entity:
        entities = _entities(truth, ids)
        true = _pairs_within(entities, ids)
    else:
        true_pairs = _numbered(truth, ids, "truth")
        true = true_pairs.shape[1]
    rows = {}
    if pairs is not None:
        left, right = _numbered(pairs, ids, "found")
        if by_entity:
            hits = entities[left] == entities[right]
        else:
            hits = np.isin(left << 32 | right, true_pairs[0] << 32 | true_pairs[1])
        rows["pairs"] = _scores(len(left), true, int(hits.sum()))
    if clusters is not None:
        numbers = _with_singletons(clusters["cluster"])
        if by_entity:
            correct = _pairs_within(numbers << 32 | entities, ids)
        else:
            correct = int((numbers[true_pairs[0]] == numbers[true_pairs[1]]).sum())
        rows["clusters"] = _scores(_pairs_within(numbers, ids), true, correct)
    return pd.DataFrame.from_dict(rows, orient="index")


def _records(pairs: Any, clusters: Any, truth: Any, by_entity: bool) -> list[pd.Index]:
    if clusters is None:
        if isinstance(truth, pd.Series | Mapping):
            return [_by_id(truth).index]
        if by_entity:
            return [_by_id(side).index for side in truth]
        named = [*as_pairs(pairs, "found")[:2], *as_pairs(truth, "truth")[:2]]
        return [exact.append(named, objects=True).unique()]
    if "table" not in clusters:
        return [pd.Index(clusters["id"])]
    return [pd.Index(clusters["id"][clusters["table"] == side]) for side in ("left", "right")]


def _entities(truth: Any, ids: list[pd.Index]) -> np.ndarray:
    sides = truth if isinstance(truth, tuple | list) else [truth]
    if len(sides) != len(ids) or not all(isinstance(side, pd.Series | Mapping) for side in sides):
        raise InputError("truth must be a Series of entities by id for each table, or true pairs.")
    series = zip(map(_by_id, sides), ids, strict=True)
    found = [side.iloc[positions(names, side.index, "found", "truth")] for side, names in series]
    return _with_singletons(exact.concat(found, objects=True, ignore_index=True))


def _by_id(entities: Any) -> pd.Series:
    if not isinstance(entities, Mapping):
        return pd.Series(entities)
    return exact.series(entities.values()).set_axis(exact.index(entities))


def _with_singletons(groups: pd.Series) -> np.ndarray:
    numbers = pd.factorize(merge_lookalikes(groups)[0])[0].astype(np.int64)
    return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)


def _numbered(pairs: Any, ids: list[pd.Index], name: str) -> np.ndarray:
    """Return (2, pairs) positions among all records, each pair once."""
    first, second, _ = as_pairs(pairs, name)
    table = "the result" if name == "truth" else "truth"
    left = positions(first, ids[0], name, table)
    right = positions(second, ids[-1], name, table) + (len(ids) - 1) * len(ids[0])
    keys = pd.unique((np.minimum(left, right) << 32 | np.maximum(left, right))[left != right])
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])


def _pairs_within(groups: np.ndarray, ids: list[pd.Index]) -> int:
    numbers = pd.factorize(groups)[0]
    sizes = np.bincount(numbers)
    if len(ids) == 1:
        return int((sizes * (sizes - 1) // 2).sum())
    on_left = np.bincount(numbers[: len(ids[0])], minlength=len(sizes))
    return int((on_left * (sizes - on_left)).sum())


def _scores(found: int, true: int, correct: int) -> dict[str, float]:
    return {
        "precision": correct / found if found else np.nan,
        "recall": correct / true if true else np.nan,
        "f1": 2 * correct / (found + true) if found + true else np.nan,
        "found": found,
        "true": true,
        "correct": correct,
    }
