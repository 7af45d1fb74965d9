"""Joins and conversions that change no value, where NumPy, pandas and xarray would.

A part with no rows has no say in the type. If no type holds every value, `NoCommonType` is raised,
unless the caller asks for `objects`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
