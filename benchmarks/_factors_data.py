"""The generated plays that the factor benchmarks share."""

from collections.abc import Iterator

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


def plays(users: int, items: int, rows: int, files: int) -> Iterator[dict[str, np.ndarray]]:
    """Yield the files of a log of plays. Ids have gaps, rows have no order, and pairs may recur."""
    rng = np.random.default_rng(0)
    activity = rng.lognormal(size=users)
    popularity = rng.permutation((np.arange(items) + 10.0) ** -0.9)
    ids = [np.cumsum(rng.integers(1, 10, count)) for count in (users, items)]
    for _ in range(files):
        who, what = (
            rng.permutation(np.repeat(own, rng.multinomial(rows // files, weight / weight.sum())))
            for own, weight in zip(ids, (activity, popularity), strict=True)
        )
        yield {"user": who, "item": what, "count": rng.geometric(0.3, len(who))}
