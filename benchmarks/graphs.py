"""Statistics, walks and collections. `graphs_large` starts from a file of ten million edges."""

from benchmarks import _graphs_collection, _graphs_stats, _graphs_walks

BENCHMARKS = [*_graphs_stats.RACES, *_graphs_walks.RACES, _graphs_collection.race]
