"""Data in and out: mixing, token files, keyed datasets, scratch copies, stores and tables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("shoal", __file__)
