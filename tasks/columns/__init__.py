"""Finding the constant, binary and identifier columns of a pandas or Dask frame."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
