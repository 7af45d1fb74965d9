"""DTW distances of many pairs of sequences, and the ABX score, with ABXpy's files."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.tasks.distances._abx.job import abx
    from shoal.tasks.distances._abx.score import Score
    from shoal.tasks.distances._dtw.job import dtw
    from shoal.tasks.distances._dtw.task import Alignment
    from shoal.tasks.distances.io.abxpy import AbxpyTask
    from shoal.tasks.distances.io.features import Features
    from shoal.tasks.distances.io.items import read_items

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
        "._abx.job": ["abx"],
        ".io.abxpy": ["AbxpyTask"],
        ".io.features": ["Features"],
        "._dtw.job": ["dtw"],
        ".io.items": ["read_items"],
        "._dtw.task": ["Alignment"],
        "._abx.score": ["Score"],
    },
)
