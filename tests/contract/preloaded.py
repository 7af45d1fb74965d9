"""What a fork server loads once, so that each worker forked from it need not."""

import gc

import dask.array  # noqa: F401
import distributed  # noqa: F401
import networkx  # noqa: F401
import numba
import pytest  # noqa: F401
import scipy.sparse.csgraph  # noqa: F401
import sklearn.base  # noqa: F401
import xarray  # noqa: F401

numba.njit(lambda: 0)()  # Numba loads most of itself for its first kernel.
gc.freeze()
