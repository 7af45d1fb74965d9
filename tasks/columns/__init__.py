"""Finding the constant, binary and identifier columns of a pandas or Dask frame."""

from typing import TYPE_CHECKING

from shoal._lazy import lazy_names
from shoal.tasks.columns.job import screen

if TYPE_CHECKING:
    from shoal.tasks.columns.transformer import ColumnScreen

__all__ = ["ColumnScreen", "screen"]

# Workers import this package, and have no use for scikit-learn.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        ".transformer": ["ColumnScreen"],
    },
)
