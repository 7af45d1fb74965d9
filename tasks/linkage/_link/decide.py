"""The last step of `link`: from scored pairs to matches and clusters."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from shoal.pipeline import exact
from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage._score import Pairs, Scored, gathered
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.entities import choose_pairs, number_clusters
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Model, Odds, odds_of, to_probability, to_weight
from shoal.tasks.linkage.result import Linkage

SIDES = ("left", "right")

_NEAR_MISS = 0.05
_FEW_MATCHES = 20


class MatchRules(NamedTuple):
    """How pairs become entities."""

    size: Size
    threshold: float
    clustering: str
    #: A one-to-one method, or None.
    matching: str | None
    labels: Labels
    #: If learning is to go on under the one-to-one rule.
    training: em.TrainingSetup | None = None
    #: The clusters that the first records already have.
    known: np.ndarray | None = None

    @property
    def floor(self) -> float:
        """The log2 odds under which a pair is of no use."""
        floor = to_weight(min(self.threshold, _NEAR_MISS))
        if self.training is None:
            return floor
        return min(floor, to_weight(self.threshold) + 2 * np.log2(em.LEAST_FREE))

    def odds(self, model: Model) -> Odds:
        """Return the weights by which pairs are first scored."""
        if self.training is None:
            return odds_of(model)
        return odds_of(model)._replace(prior=float(np.log2(em.first_free_odds(self.training))))


class Decision(NamedTuple):
    """A `Linkage` in which the records are still row numbers."""

    pairs: Pairs
    near_misses: Pairs
    clusters: np.ndarray
    compared: int
    threshold: float
    model: Model
    notes: tuple[str, ...]

    def named(self, ids: list[pd.Index]) -> Linkage:
        clusters = pd.DataFrame({"id": exact.append(ids, objects=True), "cluster": self.clusters})
        if len(ids) == 2:
            clusters["table"] = np.repeat(SIDES, [len(side) for side in ids])
        return Linkage(self.pairs.named(ids), self.near_misses.named(ids), clusters, *self[3:])


def decide(parts: list[Scored], model: Model, *, match_rules: MatchRules) -> Decision:
    """Choose the matches among the scored pairs, and cluster them."""
    left, right, weights, grades, compared = gathered(parts)
    size, labels, lowest = match_rules.size, match_rules.labels, to_weight(match_rules.threshold)
    if match_rules.training is not None and len(left):
        model = em.refit_one_to_one(model, left, right, grades, match_rules.training)
        weights = odds_of(model).of(grades)
    if len(labels.match):
        others = ~np.isin(left.astype(np.int64) << 32 | right, labels.left << 32 | labels.right)
        left = np.concatenate([left[others], labels.left[labels.match]])
        right = np.concatenate([right[others], labels.right[labels.match]])
        weights = np.concatenate([weights[others], np.full(labels.match.sum(), np.inf)])
    matched = weights >= lowest
    if match_rules.matching:
        matched = _one_each(left, right, weights, matched, match_rules.matching)
    near = np.flatnonzero(~matched & (weights >= to_weight(_NEAR_MISS)))
    near_misses = Pairs.of(left[near], right[near], weights[near], size.single)
    left, right, weights = left[matched], right[matched], weights[matched]
    clusters = _clusters(left, right, weights, match_rules)
    notes = _notes(model, compared, clusters, len(left), size.single)
    cut = int((clusters.take(left) != clusters[size.records - size.rows[-1] :].take(right)).sum())
    if cut > max(_FEW_MATCHES, len(left) / 20):
        notes += (
            f"{cut:,} matches lie between clusters that were too loosely tied to join. If some "
            "entities have very many records, clustering by components may suit them better.",
        )
    pairs = Pairs.of(left, right, weights, size.single)
    return Decision(pairs, near_misses, clusters, compared, match_rules.threshold, model, notes)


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


def _notes(
    model: Model, compared: int, clusters: np.ndarray, matches: int, single: bool
) -> tuple[str, ...]:
    settings = model.settings
    if not compared:
        if not all(rule.keys for rule in settings.blocking):
            return ("No pair was compared: there are too few records.",)
        rules = "; ".join(map(str, settings.blocking))
        return (f"No pair was compared: no two records share a blocking key ({rules}).",)
    notes = []
    if (lone := em.lone_comparison(model)) is not None and not model.one_to_one:
        notes.append(
            "Most pairs have only one column to compare, which is too little to learn from. "
            f"Equal and very similar values of {settings.comparisons[lone].column!r} match, "
            "with fixed probabilities."
        )
    elif not model.converged:
        notes.append(f"EM had not converged after {model.iterations} iterations.")
    if model.relatives:
        names = ", ".join(repr(settings.comparisons[n].column) for n in model.relatives.apart)
        notes.append(
            f"Many pairs share much, but differ on all of {names}. They are taken for relatives, "
            "and not for matches. To find households, ignore those columns."
        )
    if model.lifts and matches < _FEW_MATCHES and model.records <= len(clusters):
        notes.append("There were few matches to learn from, so the probabilities are rough.")
    if not single and not model.one_to_one and matches < len(clusters) / 50:
        notes.append(
            "Few records match. If each has at most one match in the other table, one-to-one "
            "matching can accept weaker evidence."
        )
    largest = int(np.unique(clusters, return_counts=True)[1].max())
    if largest > max(100, len(clusters) // 20):
        notes.append(
            f"The largest cluster has {largest:,} records. False matches can join many entities; "
            "a higher threshold parts them."
        )
    return tuple(notes)
