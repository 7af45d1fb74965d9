"""Features of spike waveforms, and the agreement of two spike sortings."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.tasks.spikes.features import ChannelPCA, PeakFeatures
    from shoal.tasks.spikes.matching import match

__all__ = ["ChannelPCA", "PeakFeatures", "match"]

# On first use, so that matching does not load scikit-learn, nor the features Numba.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".features": ["ChannelPCA", "PeakFeatures"],
        ".matching": ["match"],
    },
)
