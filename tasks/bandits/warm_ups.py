"""The bandits' kernels, in groups that compile side by side."""

import numpy as np

from shoal.tasks._jit import warm_up
from shoal.tasks.bandits import random_kernels
from shoal.tasks.bandits.neighbours import Neighbourhood, sketch_of
from shoal.tasks.bandits.policies import Log, Nearby, Policy


@warm_up
def warm_draws() -> None:
    states = random_kernels.streams(np.uint64(0), 0, 1)
    random_kernels.uniforms(states, 1)
    random_kernels.gammas(states, np.ones((1, 1)))


@warm_up
def warm_neighbours() -> None:
    log = Log(np.eye(2), np.zeros(2, np.int64), np.ones(2))
    nearby = Nearby(log, Neighbourhood(1, None, "euclidean", sketch_of(log.contexts)))
    nearby.evidence(log.contexts, Policy("linucb", 1.0, 0.0, 1.0, 1.0, np.ones(1)))
