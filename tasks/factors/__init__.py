"""Matrix factors for implicit feedback, by alternating least squares."""

from shoal.tasks.factors._recompute import recompute
from shoal.tasks.factors.als import ALS
from shoal.tasks.factors.data.interactions import Interactions, interactions
from shoal.tasks.factors.evaluation import split
from shoal.tasks.factors.recommend.queries import Neighbours, Recommendations

__all__ = [
    "ALS",
    "Interactions",
    "Neighbours",
    "Recommendations",
    "interactions",
    "recompute",
    "split",
]
