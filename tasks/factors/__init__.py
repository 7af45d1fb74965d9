"""Matrix factors for implicit feedback, by alternating least squares."""

from shoal.tasks.factors.als import ALS
from shoal.tasks.factors.graph import recompute
from shoal.tasks.factors.ranking import Recommendations
from shoal.tasks.factors.tables import Interactions, interactions

__all__ = ["ALS", "Interactions", "Recommendations", "interactions", "recompute"]
