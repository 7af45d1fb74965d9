"""The last step of `link`: from scored pairs to matches and clusters."""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shoal import pipeline
from shoal.pipeline import exact
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage._link.notes import notes_on
from shoal.tasks.linkage._link.refine import Fitted, goes_on, refine
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.entities import choose_pairs, number_clusters
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Model, odds_of, to_probability, to_weight
from shoal.tasks.linkage.result import Linkage
from shoal.tasks.linkage.scoring import NEAR_MISS, Pairs, Scored, among_rivals, gathered, limit_for

SIDES = ("left", "right")

_LONG_SHOTS = 200


class MatchRules(NamedTuple):
    """How pairs become entities."""

    size: Size
    threshold: float
    clustering: str
    #: A one-to-one method, or None.
    matching: str | None
    labels: Labels
    #: The clusters that the first records already have.
    known: np.ndarray | None = None

    def limit(self, model: Model) -> dict[str, Any]:
        """Return the keywords with which `find_pairs` keeps what `decide` needs, given a model."""
        return limit_for(model, floor_for(self.threshold)) | {"with_grades": False}

    def learning_limit(self, fitted: pipeline.Job, training: em.TrainingSetup) -> dict[str, Any]:
        """Return those keywords for a job of a `Fitted`."""
        more = goes_on(training, self.labels)
        odds = fitted.then(attrgetter("odds"))
        return {"odds": odds, "floor": 0.0 if more else training.floor, "with_grades": more}


def floor_for(threshold: float) -> float:
    """Return the log2 odds under which a pair is of no use."""
    return to_weight(min(threshold, NEAR_MISS))


class Decision(NamedTuple):
    """A `Linkage` in which the records are still row numbers."""

    pairs: Pairs
    near_misses: Pairs
    clusters: np.ndarray
    compared: int
    threshold: float
    model: Model
    notes: tuple[str, ...]
    long_shots: Pairs

    def named(self, ids: list[pd.Index], match_rules: MatchRules) -> Linkage:
        clusters = pd.DataFrame({"id": exact.append(ids, objects=True), "cluster": self.clusters})
        if len(ids) == 2:
            clusters["table"] = np.repeat(SIDES, [len(side) for side in ids])
        pairs, near_misses = self.pairs.named(ids), self.near_misses.named(ids)
        known = 0 if match_rules.known is None else len(match_rules.known)
        private = self.long_shots.named(ids), match_rules.labels.numbered(match_rules.size), known
        return Linkage(pairs, near_misses, clusters, *self[3:-1], *private)


def decide(parts: list[Scored], learned: Model | Fitted, *, match_rules: MatchRules) -> Decision:
    """Choose the matches among the scored pairs, and cluster them."""
    left, right, weights, grades, compared = scored = gathered(parts)
    size, labels, lowest = match_rules.size, match_rules.labels, to_weight(match_rules.threshold)
    model = learned if isinstance(learned, Model) else learned.model
    if isinstance(learned, Fitted) and goes_on(learned.training, labels):
        model = refine(learned, scored, labels)
        weights = odds_of(model).of(grades)
    if len(labels.match):
        others = ~labels.has(left, right)
        left = np.concatenate([left[others], labels.left[labels.match]])
        right = np.concatenate([right[others], labels.right[labels.match]])
        weights = np.concatenate([weights[others], np.full(labels.match.sum(), np.inf)])
    if not match_rules.matching:
        weights = among_rivals(left, right, weights, model, size)
    matched = weights >= lowest
    if match_rules.matching:
        matched = _one_each(left, right, weights, matched, match_rules.matching)
    near = np.flatnonzero(~matched & (weights >= to_weight(NEAR_MISS)))
    near_misses = Pairs.of(left[near], right[near], weights[near], size.single)
    far = np.flatnonzero(~matched & (weights < to_weight(NEAR_MISS)))
    far = far[np.argsort(-weights[far], kind="stable")[:_LONG_SHOTS]]
    long_shots = Pairs.of(left[far], right[far], weights[far], size.single)
    left, right, weights = left[matched], right[matched], weights[matched]
    clusters = _clusters(left, right, weights, match_rules)
    pairs = Pairs.of(left, right, weights, size.single)
    notes = tuple(notes_on(model, compared, pairs, near_misses, clusters, bool(len(labels.match))))
    return Decision(
        pairs, near_misses, clusters, compared, match_rules.threshold, model, notes, long_shots
    )


def _one_each(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray, matched: np.ndarray, method: str
) -> np.ndarray:
    """Mark the reviewed matches, and the likeliest matching of the records that those leave."""
    chosen = weights == np.inf
    at = np.flatnonzero(matched & ~np.isin(left, left[chosen]) & ~np.isin(right, right[chosen]))
    # Log odds add up to the likeliest matching. This keeps them, but makes none negative.
    chosen[at] = choose_pairs(left[at], right[at], np.logaddexp2(0, weights[at]), method)
    return chosen


def _clusters(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray, match_rules: MatchRules
) -> np.ndarray:
    sizes, labels = match_rules.size.rows, match_rules.labels
    support = np.where(weights == np.inf, np.inf, to_probability(weights))
    known, names = (None, []) if match_rules.known is None else pd.factorize(match_rules.known)
    numbers = number_clusters(
        np.concatenate([left, labels.left[~labels.match]]),
        np.concatenate([right, labels.right[~labels.match]]) + sum(sizes[:-1]),
        np.concatenate([support, np.full((~labels.match).sum(), -np.inf)]),
        sum(sizes),
        "components" if match_rules.matching else match_rules.clustering,
        known,
        split=sum(sizes[:-1]),
    )
    if len(names):
        numbers = np.concatenate([names, max(names) + 1 + np.arange(sum(sizes))])[numbers]
    return numbers
