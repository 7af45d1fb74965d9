"""Features of spike waveforms, and the agreement of two spike sortings."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
