"""Matrix factors for implicit feedback, by alternating least squares."""

from shoal.tasks.factors.als import ALS
from shoal.tasks.factors.evaluation import split
from shoal.tasks.factors.graph import recompute
from shoal.tasks.factors.queries import Neighbours, Recommendations
from shoal.tasks.factors.tables import Interactions, interactions

__all__ = [
    "ALS",
    "Interactions",
    "Neighbours",
    "Recommendations",
    "interactions",
    "recompute",
    "split",
]
