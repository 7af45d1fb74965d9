"""Matrices and factors as the kernels hold them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shoal.tasks._jit import aligned

if TYPE_CHECKING:  # Ranking needs no SciPy, whose import is a tenth of that command's time.
    from scipy import sparse


class Rows(NamedTuple):
    """A checked matrix in compressed rows, each with ascending, distinct columns."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: "sparse.csr_array") -> "Rows":
        """View a checked matrix with the one set of index types that kernels are compiled for."""
        columns = np.ascontiguousarray(matrix.indices, np.int32)
        return cls(matrix.indptr.astype(np.int64), columns, np.ascontiguousarray(matrix.data))

    def columns_of(self, row: int) -> np.ndarray:
        return self.columns[self.starts[row] : self.starts[row + 1]]

    def is_ascending(self) -> bool:
        """Tell whether each row's columns are distinct and in order."""
        falls = np.flatnonzero(self.columns[1:] <= self.columns[:-1]) + 1
        return bool(np.all(self.starts[np.searchsorted(self.starts, falls)] == falls))

    def between(self, first: int, stop: int) -> "Rows":
        """View some consecutive rows."""
        starts = self.starts[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        return Rows(starts - starts[0], self.columns[entries], self.values[entries])

    def matrix(self, column_count: int) -> "sparse.csr_array":
        from scipy import sparse

        # With starts of int64, SciPy would widen the columns too.
        starts = self.starts.astype(np.int32) if self.starts[-1] < 2**31 else self.starts
        shape = (len(starts) - 1, column_count)
        return sparse.csr_array((self.values, self.columns, starts), shape)


def entry_rows(matrix: "sparse.csr_array") -> np.ndarray:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def only(matrix: "sparse.csr_array", kept: np.ndarray) -> "sparse.csr_array":
    """Return a matrix with just those entries for which `kept` is true, stored zeros included."""
    starts = np.append(0, np.cumsum(kept))[matrix.indptr].astype(matrix.indptr.dtype)
    return type(matrix)((matrix.data[kept], matrix.indices[kept], starts), matrix.shape)


def padded_width(factors: int) -> int:
    """Return the length of a row as the solvers hold it."""
    return -(-factors // 16) * 16


def padded(factors: np.ndarray, dtype: Any) -> np.ndarray:
    """Return a copy of `factors` as the solvers hold it."""
    copy = aligned((len(factors), padded_width(factors.shape[1])), dtype)
    copy[:, : factors.shape[1]] = factors
    return copy
