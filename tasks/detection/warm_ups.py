"""The kernels of scoring, to be loaded or compiled while a command reads its tables."""

import numpy as np

from shoal.tasks._jit import frozen, warm_up
from shoal.tasks.detection import kernels
from shoal.tasks.detection.scoring import Intervals

_ONE = Intervals(np.zeros(1, np.int64), np.ones(1, np.int64), np.array([[0.0, 1.0]]))


@warm_up
def warm_matching() -> None:
    kernels.take_in_turn(*_ONE.against(_ONE.lookup(1)), frozen([0.5]), False)


@warm_up
def warm_nearest() -> None:
    kernels.nearest(*_ONE.against(_ONE.lookup(1)), frozen([True]))
