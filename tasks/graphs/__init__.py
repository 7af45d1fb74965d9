"""Statistics of one large graph or of many small ones, and random walks."""

from shoal.tasks.graphs._stats.job import stats
from shoal.tasks.graphs._stats.table import table
from shoal.tasks.graphs._walks.corpus import Corpus
from shoal.tasks.graphs._walks.job import walks
from shoal.tasks.graphs._walks.struc2vec import Layers, struc2vec_layers, struc2vec_walks
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.io.read import read

__all__ = [
    "Corpus",
    "Graph",
    "GraphCollection",
    "Layers",
    "read",
    "stats",
    "struc2vec_layers",
    "struc2vec_walks",
    "table",
    "walks",
]
