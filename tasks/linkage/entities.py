"""`cluster` and `one_to_one`: from matched pairs to entities."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError, one_of
from shoal.pipeline import exact
from shoal.pipeline.io.tables import find_ids
from shoal.tasks.linkage.encoding.factorize import number_integers
from shoal.tasks.linkage.kernels import entities

CLUSTERINGS = ("dense", "components")
MATCHINGS = ("optimal", "greedy")

_DENSITY = 0.3
# Blocking compares only some pairs of a very large entity, so this many matches a record will do.
_ENOUGH_MATCHES = 2.0
_PRIORITIES = 60_000


def cluster(
    pairs: pd.DataFrame | pd.MultiIndex, ids: Iterable[Any] | None = None, *, method: str = "dense"
) -> pd.DataFrame:
    """Join the matches within one table into clusters.

    Parameters
    ----------
    pairs
        Matches: a frame of `left`, `right` and perhaps `probability`, or a MultiIndex.
    ids
        All records, if those without a match should have clusters too.
    method
        "components" joins whatever a chain of matches connects. "dense" joins two clusters only if
        the probabilities between them come to 0.3 a pair, or to 2 for each record of the smaller.
        So one false match does not.

    Returns
    -------
    DataFrame
        `id` and `cluster`, which counts from 0.

    Examples
    --------
    >>> cluster(pd.MultiIndex.from_tuples([("a", "c")]), ids="abc")["cluster"].tolist()
    [0, 1, 0]
    """
    one_of("method", method, CLUSTERINGS)
    left, right, probability = as_pairs(pairs)
    names = exact.append([left, right], objects=True).unique() if ids is None else exact.index(ids)
    if names.has_duplicates:
        raise InputError(f"ids has {names[names.duplicated()].tolist()[0]!r} twice.")
    ends = [positions(side, names, "pairs", "ids") for side in (left, right)]
    keys = np.minimum(*ends) << 32 | np.maximum(*ends)
    kept = np.flatnonzero(~pd.Index(keys).duplicated() & (ends[0] != ends[1]))
    numbers = number_clusters(ends[0][kept], ends[1][kept], probability[kept], len(names), method)
    return pd.DataFrame({"id": names, "cluster": numbers})


def one_to_one(pairs: Any, *, method: str = "optimal") -> Any:
    """Keep at most one match for each record of two tables.

    Parameters
    ----------
    pairs
        As for `cluster`. The chosen rows are returned, in their order.
    method
        "optimal" gives the highest sum of probabilities. "greedy" takes the likeliest first.

    Examples
    --------
    >>> pairs = pd.DataFrame({"left": [1, 1, 2], "right": [1, 2, 1], "probability": [1, 0.9, 0.9]})
    >>> one_to_one(pairs).index.tolist(), one_to_one(pairs, method="greedy").index.tolist()
    ([1, 2], [0])
    """
    one_of("method", method, MATCHINGS)
    left, right, probability = as_pairs(pairs)
    return pairs[choose_pairs(left.factorize()[0], right.factorize()[0], probability, method)]


def as_pairs(pairs: Any, name: str = "pairs") -> tuple[pd.Index, pd.Index, np.ndarray]:
    """Return the left ids, the right ids and the probabilities, which are 1 if there are none."""
    if isinstance(pairs, pd.MultiIndex) and pairs.nlevels == 2:
        pairs = pairs.to_frame(index=False, name=["left", "right"])
    if not isinstance(pairs, pd.DataFrame) or not {"left", "right"} <= set(pairs.columns):
        raise InputError(f"{name} must be a DataFrame with `left` and `right`, or a MultiIndex.")
    left, right = (pd.Index(pairs[side]) for side in ("left", "right"))
    if left.hasnans or right.hasnans:
        raise InputError(f"Row {(left.isna() | right.isna()).argmax() + 1} of {name} lacks an id.")
    if "probability" not in pairs:
        return left, right, np.ones(len(pairs))
    numbers = pd.to_numeric(pairs["probability"], errors="coerce")
    probability = numbers.to_numpy(float, na_value=np.nan)
    if (wrong := ~((probability >= 0) & (probability <= 1))).any():
        raise InputError(f"Row {wrong.argmax() + 1} of {name} has no probability from 0 to 1.")
    return left, right, probability


def positions(wanted: pd.Index, ids: pd.Index, source: str, table: str) -> np.ndarray:
    """Find each wanted id, also where a file has turned a number into text."""
    if ids.has_duplicates:
        raise InputError(f"{source} cannot name records of {table}, which repeats a row label.")
    found = find_ids(wanted, ids)
    if (found < 0).any() and (spelled := ids.astype(str)).is_unique:
        found = np.where(found < 0, spelled.get_indexer(wanted.astype(str)), found)
    if (found < 0).any():
        unknown = wanted[found < 0].tolist()[0]
        raise InputError(f"{source} names the record {unknown!r}, which is not in {table}.")
    return found.astype(np.int64)


def number_clusters(
    left: np.ndarray,
    right: np.ndarray,
    support: np.ndarray,
    nodes: int,
    method: str,
    known: np.ndarray | None = None,
    split: int = 0,
) -> np.ndarray:
    """Return each node's cluster, numbered in order of appearance.

    `support` is each edge's probability, or infinite with either sign for a reviewed pair. `known`
    has the clusters of the first nodes, numbered in that way, which stay whole and apart.
    With two tables, `split` is the number of nodes in the left one.
    """
    left, right = left.astype(np.int64), right.astype(np.int64)
    density = _DENSITY if method == "dense" else 0.0
    heads = np.arange(nodes)
    if known is not None:
        heads[: len(known)] = np.unique(known, return_index=True)[1][known]
        _agglomerate(left, right, support, heads, len(known), split, density)
        return number_integers(heads).astype(np.int64)
    # Most components need no thought: all their pairs match, and nothing forbids any.
    lowest = entities.components(left, right, nodes)
    sizes, of_edge = np.bincount(lowest, minlength=nodes), lowest.take(left)
    is_hard = np.zeros(nodes, bool)
    if density:
        lefts = np.bincount(lowest[:split], minlength=nodes)
        pairs = lefts * (sizes - lefts) if split else sizes * (sizes - 1) // 2
        is_hard = np.bincount(of_edge, minlength=nodes) < pairs
    is_hard[of_edge[support < density]] = True
    members, edges = np.flatnonzero(is_hard.take(lowest)), np.flatnonzero(is_hard.take(of_edge))
    heads[members] = np.arange(len(members))
    ends, part = (heads.take(left[edges]), heads.take(right[edges])), np.arange(len(members))
    if len(members):
        _agglomerate(*ends, support[edges], part, 0, int((members < split).sum()), density)
        _, firsts, numbers = np.unique(part, return_index=True, return_inverse=True)
        lowest[members] = members[firsts[numbers]]
    return (np.cumsum(lowest == np.arange(nodes)) - 1).take(lowest)


def _agglomerate(
    left: np.ndarray,
    right: np.ndarray,
    support: np.ndarray,
    heads: np.ndarray,
    fixed: int,
    split: int,
    density: float,
) -> None:
    links = entities.adjacency(left, right, len(heads))
    priority = np.clip(support, 0, 1)
    if density:
        # A false match is often a strong one, but its ends have few neighbours in common. So the
        # true clusters form first, and it then stands alone between them.
        priority *= entities.embeddedness(*links)
    rank = np.where(support == np.inf, 0, (1.01 - priority) * _PRIORITIES).astype(np.uint16)
    order = np.argsort(rank, kind="stable")
    edges = left, right, support.astype(float), order
    entities.agglomerate(*edges, links, heads, fixed, split, density, _ENOUGH_MATCHES)


def choose_pairs(left: np.ndarray, right: np.ndarray, gains: np.ndarray, method: str) -> np.ndarray:
    """Mark a one-to-one choice of pairs of rows. `gains` are not negative."""
    left, right = left.astype(np.int64), right.astype(np.int64)
    rows, width = (int(side.max(initial=-1)) + 1 for side in (left, right))
    if method == "greedy":
        order = np.argsort(-gains, kind="stable")
        return entities.match_greedily(left, right, order, max(rows, width))
    # Each row gets a column of its own that stands for no match, and is just worse than any.
    owners = np.concatenate([left, np.arange(rows)])
    order = np.argsort(owners, kind="stable")
    columns = np.concatenate([right, width + np.arange(rows)])[order]
    costs = np.concatenate([-gains, np.full(rows, 1e-12)])[order]
    starts = np.concatenate([[0], np.cumsum(np.bincount(owners))])
    chosen = np.zeros(len(owners), bool)
    chosen[order[entities.assign(starts, columns, costs, width + rows)]] = True
    return chosen[: len(left)]
