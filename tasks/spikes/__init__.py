"""Features of spike waveforms, and the agreement of two spike sortings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.tasks.spikes.features import ChannelPCA, PeakFeatures
    from shoal.tasks.spikes.matching import match

__all__ = ["ChannelPCA", "PeakFeatures", "match"]


def __getattr__(name: str) -> Any:
    # On first use, so that matching does not load scikit-learn, nor the features Numba.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module(f"{__name__}.{'matching' if name == 'match' else 'features'}"), name
    )


def __dir__() -> list[str]:
    return __all__
