"""Statistics of one large graph, or of a collection of many small ones."""

from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.files import read
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.statistics import stats

__all__ = ["Graph", "GraphCollection", "read", "stats"]
