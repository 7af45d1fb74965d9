"""Statistics, communities, paths, walks and collections. `graphs_large` starts from a file."""

from benchmarks import (
    _graphs_collection,
    _graphs_communities,
    _graphs_paths,
    _graphs_stats,
    _graphs_walks,
)

BENCHMARKS = [
    *_graphs_stats.RACES,
    *_graphs_communities.RACES,
    _graphs_paths.race,
    *_graphs_walks.RACES,
    _graphs_collection.race,
]
