"""Joins and conversions that change no value, where NumPy, pandas and xarray would.

A part with no rows has no say in the type. If no type holds every value, `NoCommonType` is raised,
unless the caller asks for `objects`.
"""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names

if TYPE_CHECKING:
    from shoal.pipeline.exact.arrays import array, concatenate, stack, unmasked, vstack
    from shoal.pipeline.exact.dtypes import NoCommonType
    from shoal.pipeline.exact.frames import append, concat, index, positions, series

__all__ = [
    "NoCommonType",
    "append",
    "array",
    "concat",
    "concatenate",
    "index",
    "positions",
    "series",
    "stack",
    "unmasked",
    "vstack",
]

# Those who join only arrays are spared pandas.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".arrays": ["array", "concatenate", "stack", "unmasked", "vstack"],
        ".dtypes": ["NoCommonType"],
        ".frames": ["append", "concat", "index", "positions", "series"],
    },
)
