"""Multi-armed bandits: an arm for each of many contexts, from a log of earlier choices."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.tasks.bandits.bandit import Bandit, Decisions

__all__ = ["Bandit", "Decisions"]

# On first use, so that workers load the tasks without scikit-learn.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".bandit": ["Bandit", "Decisions"],
    },
)
