import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import shoal
from shoal.tasks.factors import ALS
from tests.tasks.factors import oracle
from tests.tasks.factors.oracle import CONFIDENCE, PLAYS

USERS, ITEMS = (np.random.default_rng(n).normal(size=(n, 3)) for n in (40, 25))
MOODS = pd.DataFrame({"loud": [1, 0, 2, 5], "sad": [True, False, False, True]}, [30, 20, -1, 77])
SETTINGS = {"regularization": 2, "item_regularization": 5, "feature_regularization": 0.3}


def regress(features, factors):
    """Return the weights and the penalised error, by least squares on a stacked system."""
    design = np.column_stack([features, np.ones(len(features))])
    design = np.vstack([design, np.sqrt(0.3) * np.eye(3, 4)])
    target = np.vstack([factors, np.zeros((3, factors.shape[1]))])
    weights = np.linalg.lstsq(design, target, rcond=None)[0]
    return weights, np.sum((design @ weights - target) ** 2)


def predict(features, weights):
    return features @ weights[:-1] + weights[-1]


@pytest.fixture
def informed():
    model = ALS(4, iterations=3, solver="exact", dtype="float64", **SETTINGS)
    return model.fit(CONFIDENCE, user_features=USERS, item_features=sparse.csc_array(ITEMS))


def test_a_fit_with_features_is_the_textbook_iteration(informed):
    users, items = np.zeros((40, 4)), np.random.default_rng(0).random((25, 4)) / 100
    for _ in range(3):
        users = oracle.half_step(items, CONFIDENCE, 2, predict(USERS, regress(USERS, users)[0]))
        items = oracle.half_step(users, CONFIDENCE.T, 5, predict(ITEMS, regress(ITEMS, items)[0]))
    oracle.assert_close(informed.user_factors_, users, 1e-9)
    oracle.assert_close(informed.item_factors_, items, 1e-9)


@pytest.mark.parametrize("solver", ["cg", "exact"])
def test_the_loss_counts_the_distance_from_the_prior(solver):
    model = ALS(4, iterations=5, solver=solver, **SETTINGS)
    model.fit(CONFIDENCE, user_features=USERS, item_features=ITEMS)
    users, items = model.user_factors_, model.item_factors_
    penalty = 2 * regress(USERS, users)[1] + 5 * regress(ITEMS, items)[1]
    expected = oracle.loss(CONFIDENCE, users, items, 0) + penalty
    assert model.loss_ == pytest.approx(expected, rel=1e-5)
    assert np.all(np.diff(model.losses_) < 0)


def test_new_items_from_features_alone_also_after_a_save(informed, tmp_path):
    informed.save(tmp_path / "model")
    new = np.array([[1.0, 2, 3], [0, 0, 0]])
    model = ALS.load(tmp_path / "model").fold_in_items(features=new)
    expected = predict(new, regress(ITEMS, informed.item_factors_)[0])
    oracle.assert_close(model.item_factors_[25:], expected, 1e-9)
    assert set(model.recommend(0, 2, among=[25, 26]).items) == {25, 26}


def test_a_new_user_is_pulled_towards_their_features_or_else_the_mean(informed):
    history, features = CONFIDENCE[[3]], USERS[[7]]
    weights, mean = regress(USERS, informed.user_factors_)[0], informed.user_factors_.mean(0)[None]
    informed.fold_in_users(history).fold_in_users(history, users=[0], features=features)
    for row, prior in [(40, mean), (0, predict(features, weights))]:
        expected = oracle.half_step(informed.item_factors_, history, 2, prior)
        oracle.assert_close(informed.user_factors_[[row]], expected, 1e-9)


def test_a_table_of_features_is_matched_by_id_and_by_column():
    model = ALS(2).fit(PLAYS, item_features=MOODS)
    plain = ALS(2).fit(PLAYS, item_features=[[2, 0], [0, 0], [1, 1]])
    assert model.item_factors_.identical(plain.item_factors_)
    learned = model.item_factors_
    model.fold_in_items(features=MOODS[["sad", "loud"]])
    plain.fold_in_items(features=MOODS)
    assert model.item_factors_["item"].values.tolist() == [-1, 20, 30, 77]
    assert model.item_factors_[:3].identical(learned)
    oracle.assert_close(model.item_factors_, plain.item_factors_.values, 1e-6)
    with pytest.raises(shoal.InputError, match="not those of the fit: see 'happy'"):
        model.fold_in_items(features=MOODS.rename(columns={"sad": "happy"}))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (MOODS.drop(20), "no row for 1 of 3 ids, such as 20"),
        (MOODS.assign(name="x"), "column 'name', does not hold numbers"),
        (MOODS.assign(loud=[1, None, 1, 1]), "column 'loud', is nan for 20"),
        (pd.concat([MOODS, MOODS]), "8 ids, of which 4 differ"),
        (np.ones((4, 2)), "needs 3 rows, but has 4"),
        (np.full((3, 2), 1e200), "too large"),
        (sparse.csr_array((3, 30_000)), "30,000 columns"),
    ],
)
def test_bad_features_are_refused(features, message):
    with pytest.raises(shoal.InputError, match=message):
        ALS(2).fit(PLAYS, item_features=features)
