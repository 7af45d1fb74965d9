"""The second half of learning, which needs all of a record's close pairs and so follows scoring."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage._link.teach import teach
from shoal.tasks.linkage.auto.columns import ENOUGH_RECORDS
from shoal.tasks.linkage.comparisons.roles import secondary
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.model import em, lookalikes, rival_em, shape
from shoal.tasks.linkage.model.fellegi_sunter import Model, Odds, odds_of
from shoal.tasks.linkage.model.fixed import lone_in
from shoal.tasks.linkage.model.rivals import WEAKEST, Graph
from shoal.tasks.linkage.scoring import Scored, Sieve

# Look-alikes are sought among this many pairs for each record, or this many in all.
_KEPT_EACH, _KEPT_ANYWAY = 12, 2_000_000
# What EM says of groups counts against look-alikes only if it is sure of this share of the records.
_LEAST_SURE = 0.25
# If they leave under this share of the records that EM is sure of, entities have many records.
_LEAST_EXPLAINED = 0.2


class Fitted(NamedTuple):
    """What EM has learned, and what is to be done about it."""

    model: Model
    training: em.TrainingSetup
    #: The grades of the labelled pairs.
    labelled: np.ndarray
    #: What chooses the pairs to keep. It is a sieve if learning `goes_on` from them.
    odds: Odds | Sieve


def goes_on(training: em.TrainingSetup, labels: Labels) -> bool:
    """Say whether there is more to learn than EM can."""
    return len(training.sizes) == 2 or len(labels.match) > 0 or _may_have_lookalikes(training)


def prepare(
    patterns: em.Patterns,
    tallies: np.ndarray,
    labelled: np.ndarray,
    labels: Labels,
    training: em.TrainingSetup,
) -> Fitted:
    """Fit by EM, and say which pairs more can be learned from.

    `tallies` are those of random pairs, of labelled non-matches and of labelled matches.
    """
    model = em.fit(patterns, tallies[0], tallies[1:] * training.from_labels, training)
    size = Size(training.sizes)
    if not goes_on(training, labels):
        return Fitted(model, training, labelled, odds_of(model))
    odds = odds_of(model)
    if not size.single:  # The most that two records without another match can have.
        odds = odds._replace(prior=max(odds.prior, -np.log2(max(*size.rows, 1))) + 2)
    sieve = Sieve((odds,), (min(training.floor, WEAKEST),))
    if _may_have_lookalikes(training):
        odds = odds_of(lookalikes.first_model(model))
        weights = odds.of(np.array(patterns.grades))
        order = np.argsort(-weights)
        most = max(_KEPT_EACH * size.records, _KEPT_ANYWAY)
        beyond = weights[order][patterns.counts[order].cumsum() * training.stride > most]
        floor = beyond[0] if len(beyond) else -np.inf
        sieve = Sieve((*sieve.odds, odds), (*sieve.floors, floor))
    return Fitted(model, training, labelled, sieve)


def refine(fitted: Fitted, pairs: Scored, labels: Labels) -> Model:
    """Return the final model, given the pairs that the sieve has passed."""
    model, training = fitted.model, fitted.training
    graph = Graph.of(pairs.left, pairs.right, Size(training.sizes))
    if len(pairs.left):
        model = _unsupervised(model, graph, pairs.grades, training)
    if len(labels.match) and not training.from_labels:
        model = teach(model, graph, pairs.grades, fitted.labelled, labels)
    return replace(model, one_to_one=True, shape=None) if training.one_to_one else model


def _may_have_lookalikes(training: em.TrainingSetup) -> bool:
    is_large = sum(training.sizes) >= ENOUGH_RECORDS
    return is_large and not training.from_labels and any(secondary(training.settings.comparisons))


def _unsupervised(
    model: Model, graph: Graph, grades: np.ndarray, training: em.TrainingSetup
) -> Model:
    """Choose between EM's model, that model among rivals, and one learned from look-alikes."""
    if not training.one_to_one and (graph.size.records < ENOUGH_RECORDS or training.from_labels):
        return model
    weights = odds_of(model).of(grades)
    several = shape.have_several(graph, weights, bool(lone_in(model)))
    several = [(many or model.lifts is None) and not training.one_to_one for many in several]
    sure = shape.sure_records(graph, weights)
    if sure < _LEAST_SURE * graph.size.records and _may_have_lookalikes(training):
        several = [False] * len(several)
    if _may_have_lookalikes(training) and not all(several):
        learned = lookalikes.learn(model, graph, grades, training, several)
        assert learned.shape
        explained = np.dot(learned.shape.partnered, training.sizes)
        is_grouped = sure > max(explained / _LEAST_EXPLAINED, _LEAST_SURE * graph.size.records)
        return model if is_grouped and not training.one_to_one else learned
    if graph.size.single or all(several):
        return model
    return rival_em.refit(model, graph, grades, training, several)
