import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching


def bursty_sorting(seed, units):
    rng = np.random.default_rng(seed)
    return {f"u{n}": rng.integers(300, size=rng.integers(60)) for n in range(units)}


def matches(first, second, delta):
    def count(a, b):
        near = sparse.csr_array(np.abs(a[:, None] - b) <= delta)
        return (maximum_bipartite_matching(near) >= 0).sum()

    return [[count(a, b) for b in second.values()] for a in first.values()]
