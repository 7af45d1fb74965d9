"""A function over a grid of parameters: its results, its timings, or an estimator's scores."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
