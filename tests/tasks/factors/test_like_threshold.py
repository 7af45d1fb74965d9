"""A low rating counts as seen, and otherwise as if it were not there."""

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks.factors import ALS, interactions, split
from tests.tasks.factors import oracle

RNG = np.random.default_rng(0)
STARS = RNG.integers(1, 6, (30, 20)) * (RNG.random((30, 20)) < 0.5)
LIKES = np.where(STARS >= 4, STARS, 0)
SETTINGS = {"iterations": 3, "solver": "exact", "dtype": "float64"}
RATINGS = pd.DataFrame(np.argwhere(STARS), columns=["user", "item"]).assign(rating=STARS[STARS > 0])


def test_the_fit_and_folding_in_are_those_of_the_likes_alone():
    found = ALS(3, like_threshold=4, **SETTINGS).fit(STARS[:25]).fold_in_users(STARS[25:])
    expected = ALS(3, **SETTINGS).fit(LIKES[:25]).fold_in_users(LIKES[25:])
    oracle.assert_close(found.user_factors_, expected.user_factors_, 1e-9)
    assert found.loss_ == pytest.approx(expected.loss_)
    for items in (found.recommend(n=3).items, found.recommend(n=3, history=STARS).items):
        assert not np.take_along_axis(STARS, items, 1).any()


def test_only_likes_are_measured():
    held_out = np.random.default_rng(1).random(STARS.shape) < 0.3
    model = ALS(3, like_threshold=4).fit(STARS * ~held_out)
    assert model.evaluate(STARS * held_out, 3) == model.evaluate(LIKES * held_out, 3)
    assert model.evaluate(STARS * held_out)["users"] == (LIKES * held_out).any(axis=1).sum()


def test_it_holds_on_the_workers_and_in_the_file(tmp_path):
    model = ALS(3, like_threshold=4).fit(RATINGS)
    parts = shoal.map(pd.DataFrame, [RATINGS[:99], RATINGS[99:]])
    assert ALS(3, like_threshold=4).fit(parts).item_factors_.identical(model.item_factors_)
    model.save(tmp_path / "model")
    critic = pd.DataFrame({"user": [99], "item": [0], "rating": [1]})
    assert ALS.load(tmp_path / "model").fold_in_users(critic).recommend(99).popular is True


def test_low_ratings_do_not_add_up_to_a_like():
    again = pd.concat([RATINGS.assign(rating=RATINGS.rating - 1), RATINGS[::2], RATINGS])
    model = ALS(3, like_threshold=4).fit(RATINGS)
    for X in (again, interactions(again), shoal.map(pd.DataFrame, [again[:99], again[99:]])):
        assert ALS(3, like_threshold=4).fit(X).item_factors_.identical(model.item_factors_)
    assert model.recommend(history=again).scores.identical(model.recommend(history=RATINGS).scores)
    found, expected = (
        ALS(3, like_threshold=4).fit(train).evaluate(test)
        for train, test in map(split, (again, RATINGS))
    )
    assert found == expected


def test_a_threshold_that_nothing_can_reach_is_refused():
    with pytest.raises(shoal.InputError, match="No value reaches"):
        ALS(3, like_threshold=6).fit(RATINGS)
    model = ALS(3, like_threshold=4).fit(RATINGS)
    with pytest.raises(shoal.InputError, match="no column of values"):
        model.recommend(history=pd.DataFrame({"user": [99], "item": [0]}))
