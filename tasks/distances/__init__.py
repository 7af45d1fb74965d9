"""DTW distances of many pairs of sequences, and the ABX score, with ABXpy's files."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
