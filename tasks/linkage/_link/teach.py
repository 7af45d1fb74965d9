"""Learning from reviewed pairs, by a regression that starts from the model that was learned."""

import numpy as np

from shoal.tasks.linkage._link.labels import Labels
from shoal.tasks.linkage.encoding.tables import spread
from shoal.tasks.linkage.model.fellegi_sunter import Model, odds_of, to_probability
from shoal.tasks.linkage.model.regression import Leeway, Regression
from shoal.tasks.linkage.model.rivals import WEAKEST, Graph, against_rivals

_LEEWAY = Leeway(prior=3, lowest=1, step=1, scale=0.3)
_STEPS = 12
# A few labels, or labels that are all yes or all no, are corrections rather than a fair sample. So
# the model's own matches, and its near misses, each count as this many labels against those, and
# as fewer the more labels there are of both kinds.
_HELD = 500


def teach(
    model: Model, graph: Graph, grades: np.ndarray, labelled: np.ndarray, labels: Labels
) -> Model:
    """Move the weights as far as the labels call for, allowing for each pair's rivals.

    `graph` and `grades` are those of the scored pairs, and `labelled` is the labels' grades.
    """
    is_other, count = ~labels.has(*graph.rows), len(labels.match)
    ends = Graph.of(labels.left, labels.right, graph.size).ends
    graph = Graph(np.hstack([ends, graph.ends[:, is_other]]), graph.size)
    grades, odds = np.hstack([labelled, grades[:, is_other]]), odds_of(model)
    weights = odds.of(grades)
    if model.shape:
        weights = weights + against_rivals(graph, weights, model.shape.repeats)
    offsets = np.maximum(weights - odds.against_unrelated(grades), WEAKEST)

    held = _HELD / (1 + np.sqrt(labels.match.sum() * (~labels.match).sum()))
    chosen, worth, own = [np.arange(count)], [np.ones(count)], weights[count:]
    for side in map(np.flatnonzero, (own >= 0, (own < 0) & (own >= WEAKEST))):
        chosen.append(count + side[spread(len(side), 2 * _HELD)])
        worth.append(np.full(len(chosen[-1]), held / max(len(chosen[-1]), 1)))
    at = np.concatenate(chosen)
    matches = np.concatenate([labels.match, to_probability(weights[at[count:]])])
    fit = Regression(model, grades[:, at], _LEEWAY)
    for _ in range(_STEPS):
        fit.step(matches, np.concatenate(worth), offsets[at])
    return fit.model()
