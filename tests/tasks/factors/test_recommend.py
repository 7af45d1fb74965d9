from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import shoal
from shoal.tasks.factors import ALS
from shoal.tasks.factors.kernels.arrays import Rows
from shoal.tasks.factors.recommend import few, job, table
from tests.tasks.factors import oracle
from tests.tasks.factors.oracle import CONFIDENCE, PLAYS


@given(
    users=st.sampled_from([1, 5, 70]),
    items=st.sampled_from([1, 5, 6, 7, 40, 600]),
    n=st.integers(1, 45),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 999),
)
def test_ranking_is_a_stable_sort_of_the_unseen_items(users, items, n, dtype, seed):
    """Whole numbers give many ties, and uneven lengths let the short items be skipped."""
    rng = np.random.default_rng(seed)
    left = rng.integers(-2, 3, (users, 3)).astype(dtype) + seed % 2 * 3
    right = (rng.integers(-2, 3, (items, 3)) * rng.geometric(0.4, (items, 1))).astype(dtype)
    seen, rows = oracle.random_confidence(users, items, 0.3, seed), rng.integers(users, size=users)
    allowed, own = rng.random(items) < 0.9, Rows.of(seen)
    best, scores = job.best(rows, left, right, n=n, seen=own, allowed=allowed, options={})
    singly = few.best(left[rows], right, list(map(own.columns_of, rows)), allowed, n)
    np.testing.assert_array_equal(singly, (best, scores))
    wanted = oracle.best_items(left, right, seen, n, np.flatnonzero(allowed))
    np.testing.assert_array_equal(best, wanted[rows])
    expected = np.take_along_axis(left[rows] @ right.T, best, 1)
    np.testing.assert_array_equal(scores, np.where(best < 0, np.nan, expected))


@pytest.mark.parametrize("width", [1, 16, 37])
@pytest.mark.parametrize("scale", [1e-24, 1e-17, 1, 1e17])
def test_single_calls_have_the_batchs_bits_among_near_ties(width, scale):
    rng = np.random.default_rng(0)
    model = ALS(1, iterations=1).fit(oracle.random_confidence(20, 600, 0.05))
    users = rng.normal(size=(20, width)).astype(np.float32)
    items = (scale * (rng.normal(size=width) + 1e-7 * rng.normal(size=(600, width)))).astype("f4")
    items[5], items[9, 0], items[400:] = 0, np.nan, -items[400:]
    sides = model._model.users._replace(factors=users), model._model.items._replace(factors=items)
    model._keep(model._model._replace(users=sides[0], items=sides[1]))
    for ask in (model.recommend, model.similar_items):
        batch = np.array(ask(range(20)))
        np.testing.assert_array_equal(np.stack([ask(row) for row in range(20)], 1), batch)


def test_single_calls_follow_factors_that_are_changed_in_place(model):
    for _ in range(2):
        for ask in (
            partial(model.recommend, 0, history=CONFIDENCE[[3]]),
            partial(model.similar_items, 2),
        ):
            np.testing.assert_array_equal(ask(), ask(scheduler="sync"))
        model.item_factors_[[1, 7]] = model.item_factors_[[7, 1]] * [[1], [-2]]


def test_workers_write_all_recommendations(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_LEAST_USERS", 3)
    model = ALS(2, iterations=1).fit(PLAYS)
    job = model.recommendations(n=9, exclude=[30]).to_parquet(tmp_path / "top")
    found = pd.read_parquet(job.compute(scheduler=cluster)).set_index(["user", "rank"])
    items, scores = model.recommend(n=9, exclude=[30])
    assert found["item"].to_dict() == items.to_series().dropna().to_dict()
    assert found["score"].to_dict() == scores.to_series().dropna().to_dict()
    assert len(list(tmp_path.glob("top/*.parquet"))) == 2


def test_a_short_item_that_points_the_right_way_is_not_skipped():
    items = np.vstack([np.tile(np.float32([0.99, 50]), (500, 1)), np.float32([[1, 0]])])
    users = np.tile(np.float32([1, 0]), (64, 1))
    best, _ = job.best(np.arange(64), users, items, n=2, seen=None, options={})
    assert best.tolist() == [[500, 0]] * 64


def test_a_score_has_the_same_bits_whoever_else_is_asked_for():
    model = ALS(7, iterations=2).fit(oracle.random_confidence(600, 300, 0.05))
    everyone = model.recommend()
    for user in (0, 17, 599):
        np.testing.assert_array_equal(model.recommend(user), np.array(everyone)[:, user])


def test_ten_asked_for_and_nine_left():
    confidence = np.eye(12) * 3
    confidence[0, :3] = 3
    model = ALS(4).fit(confidence)
    items, scores = model.recommend(0)
    assert sorted(items[:9]) == list(range(3, 12))
    assert items[9] == -1
    assert np.isnan(scores).tolist() == [False] * 9 + [True]
    assert sorted(model.recommend(0, 3, filter_seen=False).items) == [0, 1, 2]


def test_one_user_many_all_and_none(model):
    everyone = model.recommend(n=3)
    assert everyone.items.shape == everyone.scores.shape == (40, 3)
    np.testing.assert_array_equal(model.recommend(np.int32(7), 3).items, everyone.items[7])
    np.testing.assert_array_equal(model.recommend(range(2, 5), 3).items, everyone.items[2:5])
    np.testing.assert_array_equal(model.recommend([1] * 2500, 3).items, everyone.items[[1] * 2500])
    assert model.recommend([], 3).items.shape == (0, 3)


def test_recommendations_come_under_the_tables_ids(labelled):
    items, scores = labelled.recommend(["ann", "007"], n=3)
    assert items.dims == scores.dims == ("user", "rank")
    assert items.sel(user="ann").dropna("rank").values.tolist() == [30]
    assert set(items.sel(user="007").values[:2]) == {-1, 20}
    assert items.isnull().equals(scores.isnull())
    expected = labelled.user_factors_.sel(user="ann") @ labelled.item_factors_.sel(item=30)
    assert float(scores.sel(user="ann", rank=1)) == pytest.approx(float(expected), abs=1e-6)
    assert labelled.recommend("ann", n=1).items.values.tolist() == [30]


@pytest.mark.parametrize("users", [-1, [40, 41], 0.5, "3", [0, "3"], [True, False], [[0]], [None]])
def test_what_cannot_be_users_is_refused(model, users):
    with pytest.raises(shoal.InputError, match="user"):
        model.recommend(users)


def test_a_block_list_and_an_allow_list(model):
    found = model.recommend(n=6, among=range(12), exclude={3, 4, 20}).items
    allowed = set(range(12)) - {3, 4}
    expected = oracle.best_items(model.user_factors_, model.item_factors_, CONFIDENCE, 6, allowed)
    has_likes = (CONFIDENCE > 0).sum(axis=1) > 0  # The others get popular items.
    np.testing.assert_array_equal(found[has_likes], expected[has_likes])
    assert set(found[~has_likes].ravel()) <= allowed
    assert model.recommend(0, 2, among=[]).items.tolist() == [-1, -1]
    with pytest.raises(shoal.InputError, match="no item 25"):
        model.recommend(exclude=[25])


def test_a_block_list_may_have_unknown_ids_but_not_of_another_type(labelled):
    found = labelled.recommend("007", exclude=pd.Series([20, 12345])).items
    assert found.dropna("rank").values.tolist() == [-1]
    with pytest.raises(shoal.InputError, match="no item '20'"):
        labelled.recommend("007", exclude=[-1, "20"])


def test_a_history_is_recommended_for_and_not_kept(model):
    history = oracle.random_confidence(3, 25, seed=5)
    users = oracle.half_step(model.item_factors_, history, 1)
    expected = oracle.best_items(users, model.item_factors_, history, 5)
    np.testing.assert_array_equal(model.recommend(n=5, history=history).items, expected)
    assert len(model.user_factors_) == 40


def test_a_history_with_ids(labelled):
    visit = pd.DataFrame({"who": "new", "song": [20, 999]})
    found = labelled.recommend("new", history=visit).items
    assert set(found.dropna("rank").values) == {-1, 30}
    with pytest.raises(shoal.InputError, match="needs a table of ids"):
        labelled.recommend(history=np.ones((1, 3)))


@pytest.mark.parametrize("kind", ["user", "item"])
def test_neighbours_are_the_highest_cosines_but_for_oneself(kind):
    model = ALS(4, iterations=3).fit(oracle.random_confidence(40, 25, density=0.5))
    factors = getattr(model, f"{kind}_factors_").astype(float)
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)
    ids, cosines = getattr(model, f"similar_{kind}s")(n=4, exclude=[2])
    count = len(factors)
    expected = oracle.best_items(factors, factors, np.eye(count), 4, set(range(count)) - {2})
    np.testing.assert_array_equal(ids, expected)
    oracle.assert_close(cosines, np.take_along_axis(factors @ factors.T, ids, 1), 1e-5)


def test_zero_factors_have_no_neighbours_and_are_none():
    model = ALS(2).fit(sparse.csr_array([[4, 0, 2], [1, 0, 5]]))
    assert model.similar_items(n=2).ids.tolist() == [[2, -1], [-1, -1], [0, -1]]


def test_neighbours_come_under_the_tables_ids(labelled):
    ids, cosines = labelled.similar_users(["ann"], n=4)
    assert ids.dims == cosines.dims == ("user", "rank")
    assert set(ids.sel(user="ann").dropna("rank").values) == {"007", "Zoë", "bo"}


def test_an_explanation_sums_to_the_score_and_names_each_like():
    confidence = CONFIDENCE.copy()
    confidence.data[0] *= -1
    model = ALS(4, iterations=2).fit(confidence)
    shares, row = model.explain(0, 9), confidence[[0]]
    assert sorted(shares.index) == row.indices[1:].tolist()
    assert shares.is_monotonic_decreasing
    items = model.item_factors_
    assert shares.sum() == pytest.approx(oracle.half_step(items, row, 1)[0] @ items[9])
    # Turning one like into a dislike of the same confidence takes away exactly its share.
    row.data[2] *= -1
    without = oracle.half_step(items, row, 1)[0] @ items[9]
    assert shares.sum() - without == pytest.approx(shares[row.indices[2]])


def test_an_explanation_has_the_tables_ids(labelled):
    assert set(labelled.explain("ann", 30).index) == set(PLAYS.song[PLAYS.who == "ann"])
    with pytest.raises(shoal.InputError, match="one user and one item"):
        labelled.explain(["ann"], 30)


def test_pairs_are_scored_as_recommend_scores_them(model, labelled):
    items, scores = model.recommend(3, n=5)
    np.testing.assert_array_equal(model.score_pairs(3, items), scores)
    users, items = np.divmod(np.arange(1000), 25)
    products = model.user_factors_ @ model.item_factors_.T
    np.testing.assert_allclose(model.score_pairs(users, items), products.ravel(), atol=1e-6)
    found = labelled.score_pairs(["ann", "new", "ann"], [30, 30, 99])
    assert found[0] == labelled.score_pairs("ann", 30) and np.isnan(found[1:]).all()
    assert np.isnan(labelled.score_pairs("ann", [98, 99])).all()


@pytest.mark.parametrize(
    ("users", "items", "message"),
    [
        (["ann", "bo"], [20, 30, -1], "2 users and 3 items"),
        (["ann", "bo"], ["20", "30"], "no item '20'"),
        ([20, 30], ["ann", "bo"], "no user 20"),
    ],
)
def test_mistaken_pairs_are_refused(labelled, users, items, message):
    with pytest.raises(shoal.InputError, match=message):
        labelled.score_pairs(users, items)
