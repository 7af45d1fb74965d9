"""A demonstration: find the tastes that generated a set of plays."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shoal.tasks._demo import DemoResult
from shoal.tasks.factors import ALS


class Plays(NamedTuple):
    """Generated confidences, with the genre that each user likes and each item belongs to."""

    confidence: sparse.csr_array
    user_genres: np.ndarray
    item_genres: np.ndarray


def generate(users: int, items: int, plays: int, *, genres: int = 12, seed: int = 0) -> Plays:
    """Draw `plays` pairs, four in five of them from the user's own genre, and merge repeats.

    Users' activity is log-normal and items' popularity follows a power law, as in real logs.
    """
    rng = np.random.default_rng(seed)
    user_genres, item_genres = rng.integers(genres, size=users), np.arange(items) % genres
    activity = rng.lognormal(size=users)
    popularity = rng.permutation((np.arange(items) + 10.0) ** -0.9)
    rows = rng.choice(users, plays, p=activity / activity.sum()).astype(np.int32)
    columns = rng.choice(items, plays, p=popularity / popularity.sum()).astype(np.int32)
    played_genres = np.where(rng.random(plays) < 0.8, user_genres[rows], -1)
    for genre in range(genres):
        chosen, weights = played_genres == genre, popularity * (item_genres == genre)
        columns[chosen] = rng.choice(items, chosen.sum(), p=weights / weights.sum())
    confidence = sparse.csr_array((np.ones(plays, np.float32), (rows, columns)), (users, items))
    confidence.data[:] = 1 + rng.geometric(0.3, confidence.nnz)
    return Plays(confidence, user_genres, item_genres)


def run(**options: Any) -> list[DemoResult]:
    """Fit a model, and count how many of its recommendations are in the user's own genre."""
    plays = generate(users=4000, items=3000, plays=200_000)
    model = ALS(factors=16, regularization=30, iterations=6).fit(plays.confidence, **options)
    items, _ = model.recommend(n=10, **options)
    share = float(np.mean(plays.item_genres[items] == plays.user_genres[:, None]))
    return [
        DemoResult(
            data=f"{plays.confidence.nnz:,} plays in 12 hidden genres",
            measure="top 10 in the user's genre",
            found=f"{share:.1%}",
            truth="100% (chance 8%)",
            passed=share > 0.9,
        )
    ]
