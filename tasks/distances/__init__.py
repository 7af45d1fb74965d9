"""DTW distances of many pairs of sequences, and the ABX score, with ABXpy's files."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.tasks.distances.abx_graph import abx
    from shoal.tasks.distances.abxpy import AbxpyTask
    from shoal.tasks.distances.features import Features
    from shoal.tasks.distances.graph import dtw
    from shoal.tasks.distances.items import read_items
    from shoal.tasks.distances.measuring import Alignment
    from shoal.tasks.distances.score import Score

__all__ = [
    "AbxpyTask",
    "Alignment",
    "Features",
    "Score",
    "abx",
    "dtw",
    "read_items",
]

# Names load on first use, so that workers that only measure pairs start without pandas.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".abx_graph": ["abx"],
        ".abxpy": ["AbxpyTask"],
        ".features": ["Features"],
        ".graph": ["dtw"],
        ".items": ["read_items"],
        ".measuring": ["Alignment"],
        ".score": ["Score"],
    },
)
