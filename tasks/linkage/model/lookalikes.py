"""Learning to tell matches from look-alikes, such as the other products of a series.

Random pairs say nothing of look-alikes. But where a record has one partner, its other close pairs
are just that. So each record's best pair is a match if it leads clearly, the rest are not, and a
regression learns what parts the two. Rivalry under the new weights then gives better labels. This
is self-training against decoys, as in Käll et al., "Semi-supervised learning for peptide
identification from shotgun proteomics datasets", 2007.

It is used if the settings have a secondary comparison, as `roles.secondary` defines it. EM's model
stands if it shows clear groups of duplicates in every table, or is sure of five times as many
records. In both cases it must be sure of a quarter of them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shoal.tasks.linkage.comparisons.kinds import STREET
from shoal.tasks.linkage.comparisons.roles import secondary
from shoal.tasks.linkage.encoding.joined import Joined
from shoal.tasks.linkage.encoding.tables import spread
from shoal.tasks.linkage.kernels.pairs import DIFFERENT, MISSING
from shoal.tasks.linkage.model import em
from shoal.tasks.linkage.model.fellegi_sunter import Model, odds_of, to_probability, with_weights
from shoal.tasks.linkage.model.regression import Leeway, Regression
from shoal.tasks.linkage.model.rivals import Graph, against_rivals
from shoal.tasks.linkage.model.shape import partner_rates, shape_of

# Each record keeps this many of its closest pairs, and the regression sees a sample of those.
_CLOSE_PAIRS, _MOST_FITTED = 6, 300_000
# Duplicates are counted only once the weights can tell them from look-alikes.
_ROUNDS, _ROUNDS_WITHOUT_DUPLICATES, _FIRST_STEPS = 9, 3, 5
# Duplicates are allowed for from the start if one table alone shows this rate of partners.
_MANY_PARTNERS = 1.1
# Some pairs are the best of a bad lot. One that differs on this share of its evidence is no match.
_MOST_DISAGREEMENT = 0.65
_LEEWAY = Leeway(prior=100, lowest=3, step=0.5)
# Labels that a model gives itself are worth little: all its matches count as this many.
_WORTH = 100
# Look-alikes come in families, which make the decoys of a few records many. Without this many bits
# in favour of each label, the matches would dwindle from round to round.
_FAMILIES = 0.85
# Squaring the odds keeps a mass of hopeless pairs from adding up to many matches.
_SHARPENING = 2
# Look-alikes agree on much, so agreement starts with this share of its weight against strangers.
# Disagreement speaks against both, and keeps more of the weight that EM gave it.
_FOR, _AGAINST = 0.3, 0.8


def first_model(model: Model) -> Model:
    """Return weights that rise evenly with similarity, over the range that chance gives them."""
    comparisons, weights = model.settings.comparisons, []
    joined = [each.column for each in comparisons if isinstance(each.column, Joined)]
    for each, u, learned in zip(comparisons, model.u, model.level_weights, strict=True):
        chance = np.log2(em.first_m(len(u) - 2) / u)
        # Whole records are too seldom equal for chance to say how much that weighs.
        levels = len(u) - (each.column in joined and len(u) > 2)
        line = np.linspace(chance[0], max(chance[0], chance[levels - 1]), levels)
        line = line.take(range(len(u)), mode="clip") / (1 + any(each.column in x for x in joined))
        weights.append(_FOR * line + _AGAINST * np.maximum.accumulate(np.minimum(learned, 0)))
    return with_weights(replace(model, lifts=None, slopes=None, relatives=None, prior=0.5), weights)


def learn(
    model: Model,
    graph: Graph,
    grades: np.ndarray,
    training: em.TrainingSetup,
    several: Sequence[bool],
) -> Model:
    """Return a model with the u of this one, whose weights are learned from the pairs.

    The records of one table may be known to have `several` partners. The other gives the decoys.
    """
    model = first_model(model)
    weights = odds_of(model).of(grades)
    ranks = graph.ranks(weights)
    is_close = ranks.min(axis=0) < _CLOSE_PAIRS
    graph, grades, weights = graph.taken(is_close), grades[:, is_close], weights[is_close]
    may_match = _may_match(model, grades, training.kinds)
    least = [np.inf if many else 0.0 for many in several]
    if not (graph.size.single or training.one_to_one or any(several)):
        rates = partner_rates(graph, weights, 0.5 * may_match * ~ranks[:, is_close].any(axis=0))
        least = [rate * (rate > max(_MANY_PARTNERS, 3 * min(rates))) for rate in rates]
    matches = may_match * _clear_leaders(graph, weights, least)
    middle = (weights * matches).sum() / (matches.sum() + 1e-9)
    some = spread(len(weights), _MOST_FITTED)
    fit = Regression(replace(model, prior=float(to_probability(-middle))), grades[:, some], _LEEWAY)
    rates, alone = least, weights
    for number in range(_ROUNDS):
        if number >= _ROUNDS_WITHOUT_DUPLICATES and not training.one_to_one:
            rates = [*map(max, least, partner_rates(graph, alone, matches))]
        shape, gain = shape_of(graph, matches, rates)
        for _ in range(1 if number else _FIRST_STEPS):
            fit.step(matches[some], _WORTH / max(matches[some].sum(), _WORTH))
        alone = odds_of(fit.model()).of(grades)
        weights = alone + gain + _FAMILIES
        weights += against_rivals(graph, weights, shape.repeats, rounds=8)
        matches = may_match * to_probability(_SHARPENING * weights)
    learned = fit.model(gain)
    m = em.match_chances(em.tally(grades, matches), model.settings.comparisons)
    learned = with_weights(replace(learned, m=m), learned.level_weights)
    return replace(learned, shape=shape, converged=True, iterations=_ROUNDS)


def _may_match(model: Model, grades: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Rule out pairs that differ on most of their evidence, or that have only a street to compare.

    An address says where, and not who, unless the tables are of nothing else.
    """
    own = [n for n, again in enumerate(secondary(model.settings.comparisons)) if not again]
    bits = [min(-np.log2(model.u[number][-1]), np.log2(model.records)) for number in own]
    differs, total = np.zeros((2, grades.shape[1]))
    for row, worth in zip(grades[own], bits, strict=True):
        differs += worth * (row == DIFFERENT)
        total += worth * (row != MISSING)
    others = [number for number in own if kinds[number] != STREET] or own
    has_more = (grades[others] != MISSING).any(axis=0) | (total == 0)
    return has_more & (differs <= _MOST_DISAGREEMENT * total)


def _clear_leaders(graph: Graph, weights: np.ndarray, rates: Sequence[float]) -> np.ndarray:
    """Return each pair's chance of leading by more than luck, at ends with a partner rate of 0."""
    sides = [side for side, rate in enumerate((rates[0], rates[-1])) if not rate]
    ranks, ends = graph.ranks(weights)[sides], graph.ends[sides]
    second, third = np.full((2, graph.size.records), weights.min() - 1)
    for place, held in enumerate([second, third], 1):
        held[ends[ranks == place]] = np.broadcast_to(weights, ends.shape)[ranks == place]
    leads = ~ranks.any(axis=0)
    records = ends[:, leads].ravel()
    gaps = (second - third)[records[third[records] >= weights.min()]]
    # Among chance scores, the first leads the second by twice what that leads the third.
    luck = 2 * (gaps.sum() + 0.1) / (len(gaps) + 1)
    return leads * to_probability(3 * ((weights - second[ends].max(axis=0)) / luck - 1))
