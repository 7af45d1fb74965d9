import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import shoal
from shoal.tasks.factors import ALS, Interactions, demo, ranking
from tests.tasks.factors import oracle

both_solvers = pytest.mark.parametrize("solver", ["exact", "cg"])
CONFIDENCE = oracle.random_confidence(40, 25)
PLAYS = pd.DataFrame(
    {"who": ["bo", "ann", "ann", "007", "Zoë"], "song": [-1, -1, 20, 30, 20], "n": [1, 2, 3, 4, 5]}
)


@pytest.fixture(autouse=True, scope="module")
def in_this_process():
    with shoal.connect("sync"):
        yield


@pytest.fixture(scope="module")
def model(in_this_process):
    return ALS(4, iterations=3).fit(CONFIDENCE)


@pytest.fixture(scope="module")
def labelled(in_this_process):
    return ALS(2, iterations=3).fit(PLAYS)


def test_an_exact_fit_is_the_textbook_iteration():
    model = ALS(5, iterations=3, solver="exact", dtype="float64", random_state=7).fit(CONFIDENCE)
    start = np.random.default_rng(7).random((25, 5)) / 100
    users, items = oracle.alternate(CONFIDENCE, start, 1.0, 3)
    oracle.assert_close(model.user_factors_, users, 1e-9)
    oracle.assert_close(model.item_factors_, items, 1e-9)


@both_solvers
def test_the_loss_is_the_objective_and_falls(solver):
    confidence = CONFIDENCE.copy()
    confidence.data[::7] *= -1
    models = [ALS(5, iterations=n, solver=solver).fit(confidence) for n in (1, 2, 3, 8)]
    for model in models:
        expected = oracle.loss(confidence, model.user_factors_, model.item_factors_, 1.0)
        assert model.loss_ == pytest.approx(expected, rel=1e-5)
    assert np.all(np.diff([model.loss_ for model in models]) < 0)


def test_conjugate_gradients_end_where_the_exact_solver_does():
    exact, cg = (
        ALS(12, iterations=30, solver=solver).fit(CONFIDENCE * 5) for solver in ("exact", "cg")
    )
    assert cg.loss_ == pytest.approx(exact.loss_, rel=0.02)


@both_solvers
@pytest.mark.parametrize("regularization", [1e-8, 0.01])
def test_more_factors_than_rows(solver, regularization):
    model = ALS(20, regularization=regularization, solver=solver).fit(sparse.eye_array(12))
    oracle.assert_close(model.user_factors_ @ model.item_factors_.T, np.eye(12), 0.05)


@both_solvers
@pytest.mark.parametrize("confidence", [np.zeros((3, 2)), np.eye(3)])
def test_factors_that_shrink_to_nothing_stay_finite(solver, confidence):
    model = ALS(3, regularization=1e4, solver=solver).fit(confidence)
    assert np.abs(model.user_factors_).max() < 1e-12
    assert model.loss_ == pytest.approx(confidence.sum())


@both_solvers
def test_an_empty_row_and_an_empty_column_get_zeros(solver):
    model = ALS(3, solver=solver).fit(sparse.csr_array([[4, 0, 2], [0, 0, 0], [0, 0, 5]]))
    assert model.user_factors_.any(axis=1).tolist() == [True, False, True]
    assert model.item_factors_.any(axis=1).tolist() == [True, False, True]


def test_a_long_chain_of_half_steps():
    assert np.isfinite(ALS(2, iterations=300).fit(np.eye(3) * 4).loss_)


def test_a_kept_checkpoint_of_another_width_is_refused(tmp_path):
    ALS(4, iterations=1).fit(CONFIDENCE, checkpoint=tmp_path)
    with pytest.raises(shoal.InputError, match="another number of factors"):
        ALS(20, iterations=1).fit(CONFIDENCE, checkpoint=tmp_path, stale="keep")


def test_a_matrix_gives_plain_arrays(model):
    for factors, count in [(model.user_factors_, 40), (model.item_factors_, 25)]:
        assert type(factors) is np.ndarray
        assert (factors.shape, factors.dtype) == ((count, 4), np.float32)
        assert factors.flags.c_contiguous and factors.flags.writeable


def test_a_table_gives_the_same_numbers_under_its_own_ids(labelled):
    plain = ALS(2, iterations=3).fit([[0, 0, 5], [0, 6, 0], [3, 4, 0], [2, 0, 0]])
    assert labelled.user_factors_.dims == ("user", "factor")
    assert labelled.user_factors_.user.values.tolist() == ["007", "Zoë", "ann", "bo"]
    np.testing.assert_array_equal(labelled.user_factors_, plain.user_factors_)
    np.testing.assert_array_equal(labelled.item_factors_.sel(item=20), plain.item_factors_[1])
    assert (labelled.user_factors_ @ labelled.item_factors_.T).dims == ("user", "item")


def test_it_is_a_scikit_learn_estimator(model):
    again = clone(model)
    with pytest.raises(NotFittedError):
        again.recommend(0)
    np.testing.assert_array_equal(again.fit(CONFIDENCE).user_factors_, model.user_factors_)
    assert again.set_params(random_state=1).fit(CONFIDENCE).loss_ != model.loss_
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.recommend(0).items, model.recommend(0).items)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"factors": 0}, CONFIDENCE, "factors"),
        ({"iterations": 0}, CONFIDENCE, "iterations"),
        ({"regularization": np.nan}, CONFIDENCE, "regularization"),
        ({"regularization": 0}, CONFIDENCE, "singular"),
        ({"dtype": "float16"}, CONFIDENCE, "dtype"),
        ({"random_state": "x"}, CONFIDENCE, "random_state"),
        ({}, sparse.csr_array((0, 4)), "needs a user and an item"),
        ({}, CONFIDENCE * 1e300, "inf as float32"),
        ({}, Interactions(np.eye(2), ["a", "a"], [1, 2]), "2 ids, of which 1 differ"),
        ({}, PLAYS.pivot_table("n", "who", "song", fill_value=0), "looks like a grid"),
    ],
)
def test_a_bad_fit_is_refused(settings, X, message):
    with pytest.raises(shoal.InputError, match=message):
        ALS(**settings).fit(X)


@given(items=st.integers(1, 40), n=st.integers(1, 45), seed=st.integers(0, 999))
def test_ranking_is_a_stable_sort_of_the_unseen_items(items, n, seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.integers(-2, 3, (count, 2)).astype(np.float32) for count in (5, items))
    stored = oracle.random_confidence(5, items, 0.3, seed)
    seen = ranking.Seen(stored.indptr.astype(np.int64), stored.indices.astype(np.uint32))
    users = np.array([4, 0, 4, 2])
    found = ranking.rank_batch(users, user_factors=left, item_factors=right, seen=seen, n=n)
    for user, best, best_scores in zip(users, *found, strict=True):
        scores, unseen = right @ left[user], np.flatnonzero(stored.toarray()[user] == 0)
        expected = sorted(unseen, key=lambda item: -scores[item])[:n]
        padding = n - len(expected)
        assert best.tolist() == expected + [-1] * padding
        np.testing.assert_array_equal(best_scores, [*scores[expected], *[np.nan] * padding])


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


@pytest.mark.parametrize("users", [40, -1, [0, 40], 0.5, "3", [True, False], [[0]], [None]])
def test_unknown_users_are_refused(model, users):
    with pytest.raises(shoal.InputError, match="user"):
        model.recommend(users)


def test_replaced_factors_must_keep_their_shape():
    model = ALS(2, iterations=1).fit(CONFIDENCE)
    model.item_factors_ = model.item_factors_[:3]
    with pytest.raises(shoal.InputError, match="the fit had 40 and 25"):
        model.recommend(0)


@pytest.mark.parametrize("name", ["model", "labelled"])
def test_a_saved_model_is_the_same_model(name, request, tmp_path):
    saved = request.getfixturevalue(name)
    saved.save(tmp_path / "model")
    loaded = ALS.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.loss_) == (saved.get_params(), saved.loss_)
    pairs = [(m.user_factors_, m.item_factors_, *m.recommend()) for m in (loaded, saved)]
    for found, expected in zip(*pairs, strict=True):
        assert type(found) is type(expected)
        if name == "labelled":
            assert found.identical(expected)
        else:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 2}, {}, "version 2.*Upgrade"),
        ({"format": "other"}, {}, "not a model"),
        ({"users": ["ann"]}, {}, "4 users, but 1 ids"),
        ({"settings": {"colour": 1}}, {}, "unknown setting 'colour'"),
        ({}, {"seen_columns": np.full(5, 3, np.uint32)}, "seen items"),
        ({}, {"seen_starts": np.array([0, 9, 2, 4, 5])}, "seen items"),
        ({}, {"item_factors": np.ones((3, 7), np.float32)}, "one width"),
        ({}, {"user_factors": np.array([{}], object)}, "damaged"),
    ],
)
def test_an_altered_model_file_is_refused(labelled, tmp_path, header, arrays, message):
    path = tmp_path / "model.npz"
    labelled.save(path)
    with np.load(path) as archive:
        parts = dict(archive) | arrays
    text = json.dumps(json.loads(parts["header"].tobytes()) | header)
    np.savez(path, **parts | {"header": np.frombuffer(text.encode(), np.uint8)})
    with pytest.raises(shoal.InputError, match=message):
        ALS.load(path)


def test_other_files_are_not_models(model, tmp_path):
    path = tmp_path / "model"
    with pytest.raises(shoal.InputError, match="No such file"):
        ALS.load(path)
    model.save(path)
    for content in (path.read_bytes()[:-40], b"", pickle.dumps(model)):
        path.write_bytes(content)
        with pytest.raises(shoal.InputError, match="not a model"):
            ALS.load(path)


def test_the_demo_finds_the_genres():
    assert [result.passed for result in demo.run()] == [True]
