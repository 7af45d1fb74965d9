"""Data in and out: mixing, token files, keyed datasets, scratch copies, stores and tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shoal.pipeline.data.mixing import mix
    from shoal.pipeline.data.patterns import Files
    from shoal.pipeline.stores.rows import write_rows

__all__ = [
    "Files",
    "mix",
    "write_rows",
]

# Names load on first use, so that a worker which reads tokens does not import Zarr.
_HOMES = {
    "data.mixing": ["mix"],
    "data.patterns": ["Files"],
    "stores.rows": ["write_rows"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"shoal.pipeline.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
