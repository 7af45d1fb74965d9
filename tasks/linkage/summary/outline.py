"""What a summary says of a result, and which records it quotes. It needs no table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.model.rivals import Graph
from shoal.tasks.linkage.review import choose
from shoal.tasks.linkage.scoring import NEAR_MISS, Pairs

PAGE = 5

_SURE = 0.95
_SHORTLIST = 1000
_CLUSTERS, _MEMBERS = 10, 12
_BOTH_CLUSTERS = ["left_cluster", "right_cluster"]
_NO_LABELS = pd.DataFrame({"left": [0], "right": [0], "match": [False]})[:0]
_EDGES = [NEAR_MISS, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, _SURE, 0.99, 0.999, 1]


class Outcome(NamedTuple):
    """A result in which the records are row numbers, with what it had to obey."""

    pairs: Pairs
    near_misses: Pairs
    clusters: np.ndarray
    compared: int
    threshold: float
    model: Model
    notes: tuple[str, ...]
    #: As `Labels.numbered` gives them.
    labels: pd.DataFrame | None
    #: How many of the first records had their clusters before.
    known: int


class Outline(NamedTuple):
    """Records are numbered through both tables. In one table, a pair's earlier record is first."""

    model: Model
    size: Size
    #: What the page takes as it is.
    facts: dict[str, Any]
    #: The pairs that may be shown: `left`, `right`, and what became of them.
    shortlist: pd.DataFrame
    #: Each one's `number`, `size`, and first `records`.
    largest: list[dict[str, Any]]
    #: `left`, `right` and `match`.
    labels: pd.DataFrame
    #: The id of each of all these records, as text.
    ids: dict[int, str]

    @property
    def scored_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The shortlist as the kernels take it."""
        left, right = Graph(self.shortlist[["left", "right"]].to_numpy().T, self.size).rows
        left, right = (right, left) if self.size.single else (left, right)
        return left.astype(np.uint32), right.astype(np.uint32)

    @property
    def quoted_rows(self) -> list[np.ndarray]:
        """The rows of each table whose values may be shown, in order."""
        members = [each["records"] for each in self.largest]
        return _by_table([self.shortlist["left"], self.shortlist["right"], *members], self.size)


def outline_of(outcome: Outcome, ids: Sequence[pd.Index]) -> Outline:
    """Count what there is to count, and choose the pairs and the clusters to show."""
    size = Size(tuple(map(len, ids)))
    labels = _NO_LABELS if outcome.labels is None else outcome.labels
    # After `extend`, clusters have whatever numbers they were given.
    places, numbers = pd.factorize(outcome.clusters, sort=True)
    outcome, sizes = outcome._replace(clusters=places), np.bincount(places)
    pairs = _unlabelled(outcome, labels, size)
    is_sure = pairs["match"] & (pairs["probability"] >= _SURE)
    pairs["doubtful"] = ~(is_sure & pairs["together"])
    shortlist = _shortlist(pairs)
    shortlist["why"] = _reasons(shortlist, pairs, labels, sizes, outcome)
    shortlist[_BOTH_CLUSTERS] = numbers[shortlist[_BOTH_CLUSTERS].to_numpy()]
    largest = [
        {
            "number": int(numbers[place]),
            "size": int(sizes[place]),
            "records": np.flatnonzero(places == place)[:_MEMBERS].tolist(),
        }
        for place in np.argsort(-sizes, kind="stable")[:_CLUSTERS]
        if sizes[place] > 1
    ]
    scores = np.concatenate([outcome.pairs.probability, outcome.near_misses.probability])
    facts = {
        "records": size.records,
        "clusters": len(sizes),
        "compared": int(outcome.compared),
        "matches": len(outcome.pairs.left),
        "threshold": outcome.threshold,
        "notes": outcome.notes,
        "spread": {"edges": _EDGES, "counts": np.histogram(scores, _EDGES)[0].tolist()},
        "doubtful": {
            "count": int(pairs["doubtful"].sum()),
            "weak": int((pairs["match"] & ~is_sure).sum()),
            "near": int((~pairs["match"]).sum()),
            "parted": int((is_sure & ~pairs["together"]).sum()),
            "bounds": [NEAR_MISS, _SURE],
        },
    }
    named = [frame[side] for frame in (shortlist, labels) for side in ("left", "right")]
    rows = _by_table([*named, *(each["records"] for each in largest)], size)
    return Outline(outcome.model, size, facts, shortlist, largest, labels, _spelled(ids, rows))


def _unlabelled(outcome: Outcome, labels: pd.DataFrame, size: Size) -> pd.DataFrame:
    """Return the matches and near misses that no label has settled."""
    both = zip(outcome.pairs, outcome.near_misses, strict=True)
    left, right, probability = map(np.concatenate, both)
    ends = Graph.of(left, right, size).ends
    ours, theirs = outcome.clusters[ends]
    columns = {"left": ends[0], "right": ends[1], "probability": probability}
    columns |= {"match": np.arange(len(left)) < len(outcome.pairs.left), "together": ours == theirs}
    columns |= {"left_cluster": ours, "right_cluster": theirs}
    is_labelled = np.isin(
        ends[0] << 32 | ends[1], labels["left"].to_numpy() << 32 | labels["right"]
    )
    return pd.DataFrame({name: column[~is_labelled] for name, column in columns.items()})


def _shortlist(pairs: pd.DataFrame) -> pd.DataFrame:
    """Draw doubtful pairs. Where they would not fill a page, the weakest others can be checked."""
    doubtful = pairs[pairs["doubtful"]]
    clusters = doubtful[_BOTH_CLUSTERS].to_numpy().T
    chosen = doubtful.index[choose(doubtful["probability"].to_numpy(), clusters, _SHORTLIST)]
    if len(chosen) < PAGE:
        others = pairs["probability"].drop(chosen)
        chosen = chosen.append(others.nsmallest(PAGE - len(chosen)).index)
    return pairs.loc[chosen].reset_index(drop=True)


def _reasons(
    shown: pd.DataFrame,
    pairs: pd.DataFrame,
    labels: pd.DataFrame,
    sizes: np.ndarray,
    outcome: Outcome,
) -> list[str]:
    """Say why a pair's clusters go against its verdict, or its verdict against its probability."""

    def between(some: pd.DataFrame) -> Any:
        clusters = np.sort(outcome.clusters[some[["left", "right"]].to_numpy()], axis=1)
        return some.groupby([*clusters.T])

    parted = pairs[pairs["match"] & ~pairs["together"]]
    bridges = between(parted)["probability"].agg(["size", "sum"])
    forbidden = between(labels[~labels["match"]]).size()
    is_old = np.bincount(outcome.clusters[: outcome.known], minlength=len(sizes)) > 0

    def reason(pair: Any) -> str:
        ours, theirs = pair.left_cluster, pair.right_cluster
        if not pair.match and pair.together:
            return f"Other matches join them, in a cluster of {sizes[ours]:,} records."
        if not pair.match and pair.probability > outcome.threshold:
            return "One-to-one matching gave one of them another partner."
        if pair.match == pair.together:
            return ""
        if (both := (min(ours, theirs), max(ours, theirs))) in forbidden:
            return "A label says that two records of their clusters differ."
        if is_old[ours] and is_old[theirs]:
            return "Both clusters are from an earlier run, and those never merge."
        count, total = bridges.loc[both]
        few = f"{count:,.0f} matches, whose probabilities add up to {total:,.2f}"
        return (
            f"Too little joins their clusters of {sizes[ours]:,} and {sizes[theirs]:,} records: "
            f"only {'this match' if count == 1 else few}."
        )

    return [reason(pair) for pair in shown.itertuples()]


def _by_table(records: Sequence[Any], size: Size) -> list[np.ndarray]:
    numbers = np.unique(np.concatenate(records))
    is_left = numbers < size.rows[0]
    return [numbers[is_left], numbers[~is_left] - size.rows[0]][: len(size.rows)]


def _spelled(ids: Sequence[pd.Index], rows: Sequence[np.ndarray]) -> dict[int, str]:
    """Write ids in the way by which `positions` finds them again."""
    spelled: dict[int, str] = {}
    for side, own, start in zip(ids, rows, (0, len(ids[0])), strict=False):
        # How pandas writes one time depends on all the others.
        names = (side.astype(str) if side.dtype.kind in "mM" else side).take(own).astype(str)
        spelled.update(zip((start + own).tolist(), names, strict=True))
    return spelled
