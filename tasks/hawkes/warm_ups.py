"""The sampler's kernels, in groups that compile side by side."""

import numpy as np

from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.hawkes import kernels

_ROWS, _STARTS = np.zeros(1, np.int64), np.array([0, 1])
_ONE, _TABLE = np.ones(1), np.ones((1, 1))


@warm_up
def warm_links() -> None:
    events = map(frozen, (_ONE, _ROWS.astype(np.int32), _ONE, _ROWS))
    kernels.link(*events, _ROWS, 1, 1.0, frozen(_TABLE))
    kernels.excite(_STARTS, _ROWS, _TABLE, frozen(_TABLE), True)


@warm_up
def warm_sweeps() -> None:
    rates = _STARTS, _ROWS, _ONE, frozen(_ONE), np.ones(1, bool), 1.0, np.ones(1)
    kernels.rates_of(*rates)
    given = _ONE, frozen(_ONE), frozen(_ONE), _TABLE / 2
    kernels.sweep(*rates, *given, np.ones((1, 1), bool), np.zeros(1), np.zeros(1))
    kernels.adopt(_STARTS, _ROWS, _TABLE, _ONE, _ONE, _ONE, _ONE / 2)
