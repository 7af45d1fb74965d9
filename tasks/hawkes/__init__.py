"""Network Hawkes processes: which streams of events excite which, by Gibbs sampling."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shoal.tasks.hawkes.model import Basis, LogisticNormal, Network, Priors

if TYPE_CHECKING:
    from shoal.tasks.hawkes.graph import log_likelihood, resample, sample
    from shoal.tasks.hawkes.recordings import Events
    from shoal.tasks.hawkes.simulation import simulate

__all__ = [
    "Basis",
    "Events",
    "LogisticNormal",
    "Network",
    "Priors",
    "log_likelihood",
    "resample",
    "sample",
    "simulate",
]


def __getattr__(name: str) -> Any:
    # On first use, so that workers load the tasks without pandas and xarray.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"Events": "recordings", "simulate": "simulation"}
    return getattr(import_module(f"{__name__}.{homes.get(name, 'graph')}"), name)


def __dir__() -> list[str]:
    return __all__
