"""DTW distances of many pairs of sequences, and the ABX score, with ABXpy's files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
_HOMES = {
    "AbxpyTask": "abxpy",
    "Alignment": "measuring",
    "Features": "features",
    "Score": "score",
    "abx": "abx_graph",
    "dtw": "graph",
    "read_items": "items",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
