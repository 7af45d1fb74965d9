"""Statistics of one large graph or of many small ones, and random walks."""

from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.collection_table import table
from shoal.tasks.graphs.corpus import Corpus
from shoal.tasks.graphs.files import read
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.statistics import stats
from shoal.tasks.graphs.struc2vec import Layers, struc2vec_layers, struc2vec_walks
from shoal.tasks.graphs.walking import walks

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
