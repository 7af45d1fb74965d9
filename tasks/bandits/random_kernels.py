"""A random stream for each query. A NumPy generator for each would cost more than the policy."""

import math

import numpy as np

from shoal.tasks._jit import kernel

_STEP = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mixed(value: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def streams(key: np.uint64, first: int, count: int) -> np.ndarray:
    """Return the states of the streams of `count` queries, from row `first` on."""
    states = np.empty(count, np.uint64)
    for n in range(count):
        states[n] = _mixed(key + np.uint64(first + n) * _STEP)
    return states


@kernel
def _uniform(states: np.ndarray, n: int) -> float:
    """Draw from stream n, strictly between 0 and 1."""
    states[n] += _STEP
    return ((_mixed(states[n]) >> np.uint64(12)) + 0.5) / 2.0**52


@kernel
def uniforms(states: np.ndarray, width: int) -> np.ndarray:
    values = np.empty((len(states), width))
    for n in range(len(states)):
        for column in range(width):
            values[n, column] = _uniform(states, n)
    return values


@kernel
def gammas(states: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Draw for (queries, arms) shapes of at least 1, by Marsaglia and Tsang's method."""
    values = np.zeros(shapes.shape)
    for n in range(len(states)):
        for arm in range(shapes.shape[1]):
            d = shapes[n, arm] - 1 / 3
            while values[n, arm] == 0:
                radius = math.sqrt(-2 * math.log(_uniform(states, n)))
                normal = radius * math.cos(2 * math.pi * _uniform(states, n))
                root = 1 + normal / math.sqrt(9 * d)
                if root > 0:
                    cube = root * root * root
                    bound = normal * normal / 2 + d * (1 - cube + math.log(cube))
                    if math.log(_uniform(states, n)) < bound:
                        values[n, arm] = d * cube
    return values
