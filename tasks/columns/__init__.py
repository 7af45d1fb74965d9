"""Finding the constant, binary and identifier columns of a pandas or Dask frame."""

from typing import TYPE_CHECKING, Any

from shoal.tasks.columns.graph import screen

if TYPE_CHECKING:
    from shoal.tasks.columns.transformer import ColumnScreen

__all__ = ["ColumnScreen", "screen"]


def __getattr__(name: str) -> Any:
    if name != "ColumnScreen":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Workers import this package, and have no use for scikit-learn.
    from shoal.tasks.columns.transformer import ColumnScreen

    return ColumnScreen
