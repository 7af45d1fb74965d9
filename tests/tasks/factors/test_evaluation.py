import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, KFold

import shoal
from shoal.tasks.factors import ALS, demo, interactions, split
from tests.tasks.factors.oracle import CONFIDENCE, PLAYS

TASTES = demo.generate(users=300, items=120, plays=6000, genres=4).confidence


def test_a_split_is_a_seeded_partition_with_no_pattern():
    values = sparse.csr_array(np.arange(1.0, 10_001).reshape(100, 100))
    train, test = split(values, 0.2)
    assert (train.nnz, test.nnz, (train + test != values).nnz) == (8000, 2000, 0)
    assert (split(values, 0.2)[1] != test).nnz == 0 < (split(values, random_state=1)[1] != test).nnz
    rows, columns = test.nonzero()
    assert np.bincount((rows + columns) % 5).min() > 300


def test_a_split_by_time_holds_out_the_latest_and_keeps_every_id():
    table = interactions(PLAYS.assign(n=[0, 2, 3, 4, 5], t=[9, 1, 8, 2, 3]), time="t")
    train, test = split(table, 0.4, by="time")
    assert (sorted(train.times), sorted(test.times)) == ([1, 2, 3], [8, 9])
    assert test.values.data.tolist() == [3, 0]
    assert test.users.equals(table.users) and train.items.equals(table.items)


def test_a_split_by_last_holds_out_the_end_of_each_users_history():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.geometric(0.1, 400), "item": range(400)})
    rows["t"] = rng.permutation(400)
    _, test = split(interactions(rows, time="t"), 0.3, by="last")
    expected = []
    for _, own in rows.sort_values("t").groupby("user"):
        count = min(max(round(0.3 * len(own)), 1), len(own) - 1)
        expected += own.item.tolist()[len(own) - count :]
    assert sorted(test.items[test.values.indices]) == sorted(expected)
    assert rows.user.value_counts().min() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"share": 1}, "between 0 and 1"),
        ({"share": 0.01}, "5 pairs are too few"),
        ({"by": "time"}, "needs times"),
        ({"by": "last"}, "needs times"),
        ({"by": "user"}, "'random', 'last', 'time'"),
    ],
)
def test_a_bad_split_is_refused(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        split(PLAYS, **arguments)


def test_ndcg_is_scikit_learns():
    train, test = split(TASTES)
    model = ALS(4, iterations=3).fit(train)
    measured = (np.diff(test.indptr) > 0) & (np.diff(train.indptr) > 0)
    found = model.evaluate(test, n=5)
    assert found["users"] == measured.sum()
    popularity = (train > 0).sum(axis=0) - np.arange(120) / 1000
    scores = model.user_factors_ @ model.item_factors_.T
    for name, own in [("ndcg", scores), ("popularity_ndcg", popularity)]:
        unseen = np.where(train.toarray() > 0, -1e9, own)
        expected = ndcg_score(test.toarray()[measured] > 0, unseen[measured], k=5)
        assert found[name] == pytest.approx(expected)
    assert model.score(test) == model.evaluate(test)["ndcg"]


def test_every_metric_on_a_case_worked_by_hand():
    model = ALS(1).fit(pd.DataFrame({"user": ["a", "b", "c", "c", "c"], "item": [0, 0, 1, 2, 3]}))
    model.user_factors_[:], model.item_factors_[:, 0] = 1, [4, 3, 2, 1]
    # Both a and b are given 1, 2, 3 and padding. Only the first four rows are likes that count.
    rows = [("a", 1, 1), ("a", 3, 1), ("a", 99, 1), ("b", 2, 1)]
    rows += [("b", 1, -1), ("b", 0, 1), ("nobody", 1, 1)]
    found = model.evaluate(pd.DataFrame(rows), n=4)
    second = 1 / np.log2(3)
    assert found["ndcg"] == pytest.approx((1.5 / (1.5 + second) + second) / 2)
    assert found["map"] == pytest.approx(((1 + 2 / 3) / 3 + 1 / 2) / 2)
    assert (found["precision"], found["users"]) == (3 / 4, 2)
    assert found["recall"] == pytest.approx((2 / 3 + 1) / 2)


def test_a_test_set_that_measures_nothing_is_refused(model):
    with pytest.raises(shoal.InputError, match="nothing to measure"):
        model.evaluate(CONFIDENCE)
    with pytest.raises(shoal.InputError, match="the fit's shape"):
        model.evaluate(CONFIDENCE[:5])


@pytest.mark.parametrize(
    ("as_table", "folds"), [(False, 2), (True, 2), (True, KFold(2, shuffle=True, random_state=0))]
)
def test_a_parameter_search_finds_the_better_model(as_table, folds):
    """Without shuffling, the users who are scored are not those who were fitted."""
    X = pd.DataFrame(dict(zip("ui", TASTES.nonzero(), strict=True))) if as_table else TASTES
    search = GridSearchCV(ALS(iterations=4), {"factors": [1, 4]}, cv=folds, error_score="raise")
    one, four = search.fit(X).cv_results_["mean_test_score"]
    assert four > 1.5 * one > 0
    assert search.best_estimator_.item_factors_.shape == (120, 4)
