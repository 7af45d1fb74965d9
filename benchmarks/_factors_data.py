"""The generated plays that the factor benchmarks share."""

import numpy as np
from scipy import sparse


def generate(users: int, items: int, entries: int) -> sparse.csr_matrix:
    """Draw distinct pairs: users' activity is log-normal, and items' popularity a power law."""
    rng = np.random.default_rng(0)
    activity = rng.lognormal(size=users)
    popularity = rng.permutation((np.arange(items) + 10.0) ** -0.9)
    draws = entries * 6 // 5
    cells = rng.choice(users, draws, p=activity / activity.sum()) * items
    cells += rng.choice(items, draws, p=popularity / popularity.sum())
    cells.sort()
    cells = cells[np.append(True, cells[1:] != cells[:-1])]
    cells = cells[rng.permutation(len(cells)) < entries]
    starts = np.searchsorted(cells, np.arange(users + 1) * items)
    confidence = (1 + rng.geometric(0.3, len(cells))).astype(np.float32)
    return sparse.csr_matrix((confidence, cells % items, starts), (users, items))
