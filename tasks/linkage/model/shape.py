"""The shape of a task: how many records have a partner, and whether they can have several.

There is no shape under 50 records, in one table that has no look-alikes, or if a fifth of the
matched records of each table clearly have several partners.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import exprel, lambertw

from shoal.tasks.linkage.model.rivals import NEVER, Graph

#: Learning leaves at least this share of each table without a partner.
LEAST_FREE = 0.05
# Log2 odds within this of 0 are doubtful.
_DOUBT = 3.0
# Partners come in numbers if this share of the matched records clearly have several.
_CLEARLY_SEVERAL = 0.2
# Look-alikes seldom reach the best matches, so further partners are counted among this share.
_BEST_SHARE, _FEWEST_BEST = 0.25, 5
_MOST_PARTNERS = 30
_SELDOM = 0.1


class Shape(NamedTuple):
    """What holds for each table."""

    #: The share of its records that have a partner.
    partnered: tuple[float, ...]
    #: What a record's first match multiplies the odds of another by, from nearly 0 up to 1.
    repeats: tuple[float, ...]

    def __str__(self) -> str:
        tables = ["records"] if len(self.repeats) == 1 else ["left records", "right records"]
        parts = (
            f"{share:.0%} of {name} have a partner ({'seldom' if x < _SELDOM else 'maybe'} more)"
            for name, share, x in zip(tables, self.partnered, self.repeats, strict=True)
        )
        return f"By the model, {', and '.join(parts)}."


def have_several(graph: Graph, weights: np.ndarray, is_lone: bool) -> list[bool]:
    """Say for each table whether many records have several partners, well above their other pairs.

    A column that decides alone leaves all unequal values in doubt, so then only equal ones count.
    """
    sure, matched, possible = (graph.totals(weights > least) for least in (_DOUBT, 0, -_DOUBT))
    is_clear = (sure > 1) & ((possible <= 1.25 * sure) | is_lone)
    tables = zip(graph.by_table(is_clear), graph.by_table(matched > 0), strict=True)
    return [bool(clear.sum() > _CLEARLY_SEVERAL * some.sum()) for clear, some in tables]


def sure_records(graph: Graph, weights: np.ndarray) -> int:
    """Count the records that have a match beyond doubt."""
    return int(np.count_nonzero(graph.totals(weights > _DOUBT)))


def partner_rates(graph: Graph, weights: np.ndarray, chances: np.ndarray) -> list[float]:
    """Return for each table the Poisson rate that gives its matched records their partners."""
    best = np.full(graph.size.records, -np.inf)
    for side in graph.ends:
        np.maximum.at(best, side, weights)
    rates = []
    for table, matched in enumerate(graph.by_table(np.minimum(graph.totals(chances), 1))):
        own = graph.by_table(best)[table]
        order = np.argsort(-own, kind="stable")
        enough = max(_BEST_SHARE * matched.sum(), _FEWEST_BEST)
        least = own[order[min(np.searchsorted(matched[order].cumsum(), enough), len(order) - 1)]]
        partners = graph.by_table(graph.totals(weights >= least))[table]
        single = np.count_nonzero(partners == 1) / (np.count_nonzero(partners) + 0.1)
        # A record's partners are alike, so counting the best misses fewer than chance would.
        rates.append(_rate(single) / _BEST_SHARE**0.5)
    return rates


def shape_of(graph: Graph, chances: np.ndarray, rates: Sequence[float]) -> tuple[Shape, float]:
    """Return the shape, and the log2 odds that two records gain by having no other match.

    A rate of 0 gives a record one partner at most, and infinity any number.
    """
    partnered, repeats, gain = [], [], 0.0
    for partners, rate in zip(graph.by_table(graph.totals(chances)), rates, strict=True):
        rate, rows = min(max(rate, NEVER), _MOST_PARTNERS), len(partners)
        mean = (partners.sum() + 1e-3) / rows
        share = mean * exprel(-rate)
        repeat = np.expm1(rate) * max(1 - share, LEAST_FREE) / share
        if repeat < 1:
            gain += float(np.log2(rate / repeat / mean))
        partnered.append(float(np.minimum(partners, 1).mean()))
        repeats.append(float(np.clip(repeat, NEVER, 1)))
    return Shape(tuple(partnered), tuple(repeats)), gain * (2 if graph.size.single else 1)


def _rate(single: float) -> float:
    """Return the Poisson rate at which this share of the counts above 0 are 1."""
    if single > 0.999:  # Near its branch point, Lambert's function is less exact than this line.
        return 2 * (1 - single)
    single = max(single, 1e-3)
    return -single - float(lambertw(-single * np.exp(-single), -1).real)
