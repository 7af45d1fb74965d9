"""Multi-armed bandits: an arm for each of many contexts, from a log of earlier choices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.tasks.bandits.bandit import Bandit, Decisions

__all__ = ["Bandit", "Decisions"]


def __getattr__(name: str) -> Any:
    # On first use, so that workers load the tasks without scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.bandit"), name)


def __dir__() -> list[str]:
    return __all__
