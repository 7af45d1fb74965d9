"""Compiler defaults for every kernel."""

from collections.abc import Callable
from typing import Any

import numba

# Reordering and fusing allow SIMD sums. The "no NaN" and "no infinity" flags stay off, so that
# checks for them are not compiled away.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}


def kernel(
    function: Callable[..., Any] | None = None, *, fastmath: bool = False, inline: bool = False
) -> Any:
    """Compile on first call: serial, without the GIL, and cached on disk where that is possible.

    The cache watches only the kernel's own file. After editing a kernel that another file calls,
    delete the caller's `__pycache__`.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _REORDERING if fastmath else False,
        "inline": "always" if inline else "never",
    }

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
            return numba.njit(**options)(function)

    return compile_lazily if function is None else compile_lazily(function)
