"""Kernels: their compiler's defaults, their cache and their warm-ups.

Numba has no public interface for most of this. Its private ones are used only in this package.
tests/tasks/test_kernel_cache.py checks them, and pyproject.toml bounds Numba.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from shoal.tasks._jit.dispatch import Kernel, as_callee
from shoal.tasks._jit.warm_ups import prepare, warm_up

__all__ = ["aligned", "as_callee", "frozen", "kernel", "prepare", "warm_up"]

# Reordering and fusing allow SIMD sums. The "no NaN" and "no infinity" flags stay off, so that
# checks for them are not compiled away.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}


def kernel(
    function: Callable[..., Any] | None = None,
    *,
    fastmath: bool = False,
    inline: bool = False,
    allocates: bool = True,
) -> Any:
    """Compile on first call: serial, without the GIL, and cached on disk where that is possible.

    With `fastmath`, a loop that writes to an array must not also add up floats or divide them. Such
    a loop runs as SIMD or not by how near its arrays lie in memory, and the two would round apart.

    With `inline`, LLVM puts the kernel's code into its callers however large it is.

    With `allocates=False` the kernel cannot make an array, and Numba counts no references to those
    that it hands to other kernels, which can take as long as the work itself.
    """
    if function is None:
        return partial(kernel, fastmath=fastmath, inline=inline, allocates=allocates)
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _REORDERING if fastmath else False,
        "forceinline": inline,
        **({} if allocates else {"_nrt": False}),
    }
    return function if numba.config.DISABLE_JIT else Kernel(function, options)


def frozen(values: Any, dtype: Any = None) -> np.ndarray:
    """Return a contiguous read-only view, typed as shared inputs are, so kernels compile once."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
