"""Half-steps against stored references, and ranking quality against implicit's."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from shoal.tasks import factors

FILES = {"ml-latest-small": "ratings.csv", "lastfm-2k": "user_artists.dat"}


@pytest.fixture(scope="module", params=FILES)
def split(request, data):
    name = request.param
    expected = json.loads((data / "factors" / "expected.json").read_text())[name]
    cells = factors.interactions(data / "factors" / name / FILES[name]).values.tocoo()
    assert (*cells.shape, cells.nnz) == (expected["users"], expected["items"], expected["pairs"])
    values = 1 + (2 * np.log1p(cells.data) if name == "lastfm-2k" else cells.data)
    held_out = np.random.RandomState(0).random_sample(cells.nnz) < 0.2
    train, test = (
        sparse.csr_array((values[part], (cells.row[part], cells.col[part])), cells.shape)
        for part in (~held_out, held_out)
    )
    return train, test, expected


def ndcg(items, test):
    discounts = 1 / np.log2(np.arange(items.shape[1]) + 2)
    gains = []
    for user, liked in enumerate(test.tolil().rows):
        if liked:
            gains.append(
                discounts[np.isin(items[user], liked)].sum() / discounts[: len(liked)].sum()
            )
    return np.mean(gains)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("key", ["half_step", "half_step_with_prior"])
def test_half_steps_equal_the_reference(split, key, dtype, cluster):
    train, _, expected = split
    users, items = (np.outer(np.arange(count) + 1, np.arange(32) + 1) for count in train.shape)
    prior = 0.1 * np.cos(users) if key == "half_step_with_prior" else None
    fixed = (0.1 * np.sin(items)).astype(dtype)
    solved = factors.recompute(fixed, train, regularization=30, prior=prior).compute(
        scheduler=cluster
    )
    assert np.linalg.norm(solved) == pytest.approx(expected[key]["frobenius"], rel=1e-4)
    np.testing.assert_allclose(solved[0, :4], expected[key]["row0_first4"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cg", "exact"])
def test_recommendations_are_as_good_as_implicits(split, solver):
    train, test, expected = split
    model = factors.ALS(32, regularization=30, solver=solver).fit(train)
    reference = expected["implicit_cholesky_random_state_0"]
    assert ndcg(model.recommend().items, test) >= reference["ndcg10"] - 0.005
    assert model.loss_ == pytest.approx(reference["objective"], rel=1e-3)
    found = model.evaluate(test)
    for name in ("ndcg", "precision", "map"):
        assert found[name] == pytest.approx(reference[f"{name}10"], abs=0.005)
    assert found["popularity_ndcg"] == pytest.approx(expected["popularity_ndcg10"], abs=0.001)


@pytest.mark.slow
def test_genres_rank_films_that_nobody_has_rated(data, cluster):
    folder = data / "factors" / "ml-latest-small"
    ratings = pd.read_csv(folder / "ratings.csv")
    genres = pd.read_csv(folder / "movies.csv", index_col="movieId").genres.str.get_dummies()
    is_cold = ratings.movieId % 5 == 0
    model = factors.ALS(32, regularization=30, iterations=10)
    model.fit(ratings[~is_cold], item_features=genres, scheduler=cluster)
    model.fold_in_items(features=genres)
    cold = factors.interactions(ratings[is_cold])
    found = model.recommend(cold.users, among=cold.items).items.values
    positions = cold.items.get_indexer(found.ravel()).reshape(found.shape)
    assert ndcg(positions, cold.values) >= 0.09
