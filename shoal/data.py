"""Data in and out: mixing, token files, keyed datasets, scratch copies, stores and tables."""

import sys

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub("shoal", __file__)


def __getattr__(name: str) -> object:
    """The stub's imports are relative to `shoal`, where lazy-loader would also keep the names."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = _load(name)
    vars(sys.modules["shoal"]).pop(name, None)
    return globals()[name]
