"""Network Hawkes processes: which streams of events excite which, by Gibbs sampling."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names
from shoal.tasks.hawkes.model import Basis, LogisticNormal, Network, Priors

if TYPE_CHECKING:
    from shoal.tasks.hawkes.job import log_likelihood, resample, sample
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

# On first use, so that workers load the tasks without pandas and xarray.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".job": ["log_likelihood", "resample", "sample"],
        ".recordings": ["Events"],
        ".simulation": ["simulate"],
    },
)
