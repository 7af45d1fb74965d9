"""What should temper trust in a result, in plain sentences."""

from collections.abc import Iterator

import numpy as np

from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.model.fixed import lone_in
from shoal.tasks.linkage.scoring import Pairs

_FEW_MATCHES = 20
# A result is doubtful if its own probabilities expect this many errors for each match, or if less
# than this share of the matches reach 0.99.
_MANY_ERRORS, _LEAST_SURE = 0.25, 0.05


def notes_on(
    model: Model,
    compared: int,
    pairs: Pairs,
    near_misses: Pairs,
    clusters: np.ndarray,
    has_labels: bool,
) -> Iterator[str]:
    """Yield the notes."""
    comparisons, rules = model.settings.comparisons, model.settings.blocking
    if not compared:
        keys = f"no two records share a blocking key ({'; '.join(map(str, rules))})"
        cause = keys if all(rule.keys for rule in rules) else "there are too few records"
        yield f"No pair was compared: {cause}."
        return
    matches = len(pairs.left)
    lone = lone_in(model)
    is_fixed = bool(lone) and not has_labels
    if is_fixed:
        names = ", ".join(repr(comparisons[number].column) for number in lone)
        yield (
            "Many pairs have only one column to compare, which is too little to learn from. "
            f"Equal and very similar values of {names} match, with fixed probabilities."
        )
    elif model.iterations and not model.converged:
        yield f"EM had not converged after {model.iterations} iterations."
    if model.relatives:
        names = ", ".join(repr(comparisons[number].column) for number in model.relatives.apart)
        yield (
            f"Many pairs share much, but differ on all of {names}. They are taken for relatives, "
            "and not for matches. To find households, ignore those columns."
        )
    wrong = (1 - pairs.probability).sum()
    # With one_to_one, a pair that lost to a rival keeps the probability that it had alone.
    missed = 0 if model.one_to_one else near_misses.probability.sum()
    is_shaky = matches >= _FEW_MATCHES and (pairs.probability >= 0.99).mean() < _LEAST_SURE
    if not is_fixed and matches < _FEW_MATCHES and model.records <= len(clusters):
        yield (
            "There were few matches to learn from, so the probabilities are rough. If the rows are "
            "events, such as orders, and you seek who is behind them, ignore the events' columns."
        )
    elif not is_fixed and (is_shaky or wrong + missed > _MANY_ERRORS * max(matches, _FEW_MATCHES)):
        yield (
            f"Do not trust this result unchecked. By its own probabilities, {wrong:,.0f} of the "
            f"{matches:,} matches are wrong and {missed:,.0f} are missed. "
            "Mark the pairs of a review (--review), and pass them as labels (--labels)."
        )
    largest = int(np.unique(clusters, return_counts=True)[1].max())
    if largest > max(100, len(clusters) // 20):
        yield (
            f"The largest cluster has {largest:,} records. Check that it is one entity, and not a "
            "category, a placeholder or garbled text."
        )
