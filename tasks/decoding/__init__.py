"""Beam decoding of speech: from a corpus or a model's outputs to scored transcripts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
