"""Kernels that borrow all of their memory from the caller."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shoal.tasks import _jit


def kernel(function: Callable[..., Any] | None = None, *, inline: bool = False) -> Any:
    """Compile as `_jit.kernel` does, but without reference counts, so it cannot make an array.

    Numba counts references to each array that one kernel hands another, which in a search that
    calls the word model for each new prefix takes as long as the search itself.
    """
    if function is None:
        return partial(kernel, inline=inline)
    compiled = _jit.kernel(function, inline=inline)
    if compiled is not function:  # NUMBA_DISABLE_JIT leaves the function as it is.
        compiled.targetoptions["_nrt"] = False
    return compiled


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view typed as shared inputs are, so that kernels compile once."""
    view = array.view()
    view.flags.writeable = False
    return view
