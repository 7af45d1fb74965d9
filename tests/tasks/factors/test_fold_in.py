import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import shoal
from shoal.tasks.factors import ALS
from tests.tasks.factors import oracle
from tests.tasks.factors.oracle import CONFIDENCE, PLAYS


def assert_has_seen(model, confidence):
    count = confidence.shape[1]
    unseen = [set(row) - {-1} for row in model.recommend(n=count).items]
    assert unseen == [set(np.flatnonzero(row == 0)) for row in confidence]


def test_users_are_replaced_and_added_and_nothing_else_moves(model):
    users, items = model.user_factors_, model.item_factors_
    new = oracle.random_confidence(3, 25, seed=4)
    model.fold_in_users(new, users=[41, 7, 40])
    oracle.assert_close(model.user_factors_[[41, 7, 40]], oracle.half_step(items, new, 1), 1e-4)
    np.testing.assert_array_equal(model.user_factors_[8:40], users[8:])
    np.testing.assert_array_equal(model.item_factors_, items)
    seen = np.vstack([CONFIDENCE.toarray(), np.zeros((2, 25))])
    seen[[41, 7, 40]] = new.toarray()
    assert_has_seen(model, seen)


def test_items_are_added_with_their_own_regularization_and_survive_a_save(tmp_path):
    model = ALS(4, iterations=2, item_regularization=3, alpha=2).fit(CONFIDENCE)
    new = oracle.random_confidence(40, 2, seed=4)
    model.fold_in_items(new).save(tmp_path / "model")
    model = ALS.load(tmp_path / "model")
    expected = oracle.half_step(model.user_factors_, 2 * new.T, 3)
    oracle.assert_close(model.item_factors_[25:], expected, 1e-4)
    assert_has_seen(model, sparse.hstack([CONFIDENCE, new]).toarray())


def test_a_table_is_folded_in_by_id(labelled):
    rows = {"who": ["dee", "dee", "dee", "bo"], "song": [30, 999, -1, 20], "n": [1, 7, 2, 3]}
    labelled.fold_in_users(pd.DataFrame(rows))
    expected = oracle.half_step(labelled.item_factors_, sparse.csr_array([[3, 0, 2], [0, 4, 0]]), 1)
    oracle.assert_close(labelled.user_factors_.sel(user=["dee", "bo"]), expected, 1e-4)
    assert labelled.recommend("dee").items.dropna("rank").values.tolist() == [20]
    labelled.fold_in_items(pd.DataFrame({"who": ["dee"], "song": [999]}))
    assert labelled.item_factors_["item"].values.tolist() == [-1, 20, 30, 999]
    assert 999 in labelled.recommend("bo").items and 999 not in labelled.recommend("dee").items


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "interactions, their features, or both"),
        ({"X": np.ones((1, 24))}, "all 25 of the model's items, not 24"),
        ({"X": PLAYS}, "needs a matrix"),
        ({"X": np.ones((1, 25)), "users": [41]}, "no gap"),
        ({"X": np.ones((1, 25)), "users": [-1]}, "among the model's 40"),
        ({"X": np.ones((2, 25)), "users": [3, 3]}, "2 different whole numbers"),
        ({"features": np.ones((1, 2))}, "fitted without user_features"),
    ],
)
def test_a_bad_fold_in_is_refused_and_changes_nothing(model, arguments, message):
    before = model.user_factors_.copy()
    with pytest.raises(shoal.InputError, match=message):
        model.fold_in_users(**arguments)
    np.testing.assert_array_equal(model.user_factors_, before)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PLAYS.assign(song="new"), "ids are integers, but 'new' is text"),
        (PLAYS.assign(who="nobody"), "knows none of the table's users"),
    ],
)
def test_ids_that_do_not_fit_are_refused(labelled, table, message):
    with pytest.raises(shoal.InputError, match=message):
        labelled.fold_in_items(table)
