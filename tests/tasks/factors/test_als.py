import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import shoal
from shoal.tasks.factors import ALS, Interactions, demo
from tests.tasks.factors import oracle
from tests.tasks.factors.oracle import CONFIDENCE, PLAYS

both_solvers = pytest.mark.parametrize("solver", ["exact", "cg"])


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
    assert models[-1].losses_[[0, 1, 2, 7]].tolist() == [model.loss_ for model in models]
    assert np.all(np.diff(models[-1].losses_) < 0)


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
        ({"cg_steps": 0}, CONFIDENCE, "cg_steps"),
        ({"tolerance": -1}, CONFIDENCE, "tolerance"),
        ({"confidence": "sqrt"}, CONFIDENCE, "'linear', 'log'"),
        ({"alpha": 0}, CONFIDENCE, "alpha"),
        ({"alpha": 1e38}, CONFIDENCE, "confidence.* is inf"),
        ({"item_regularization": 0}, CONFIDENCE, "singular"),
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


def test_replaced_factors_must_keep_their_shape():
    model = ALS(2, iterations=1).fit(CONFIDENCE)
    model.item_factors_ = model.item_factors_[:3]
    with pytest.raises(shoal.InputError, match=r"the model.s is \(25, 2\)"):
        model.recommend(0)


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"alpha": 3}, lambda size: 3 * size),
        ({"confidence": "linear", "alpha": 3}, lambda size: 1 + 3 * size),
        (
            {"confidence": "log", "alpha": 2, "epsilon": 4},
            lambda size: 1 + 2 * np.log(1 + size / 4),
        ),
    ],
)
def test_values_become_confidences_and_keep_their_sign(settings, formula):
    values = CONFIDENCE.copy()
    values.data[::5] *= -1
    values.data[1] = 0
    confidence, before = values.copy(), values.data.copy()
    confidence.data = np.where(values.data < 0, -1, 1) * formula(abs(values.data))
    model = ALS(3, iterations=2, solver="exact", dtype="float64", **settings).fit(values)
    start = np.random.default_rng(0).random((25, 3)) / 100
    oracle.assert_close(model.item_factors_, oracle.alternate(confidence, start, 1, 2)[1], 1e-9)
    np.testing.assert_array_equal(values.data, before)


def test_a_dislike_pushes_a_score_down():
    plays = PLAYS.assign(who=["a", "a", "b", "b", "c"], song=[1, 2, 1, 2, 1], n=5)
    dislike = plays.copy()
    dislike.loc[5] = ["c", 2, -50]
    scores = [
        ALS(1).fit(table).recommend("c", 1, among=[2], filter_seen=False).scores.item()
        for table in (plays, dislike)
    ]
    assert scores[1] < scores[0] / 2


def test_it_stops_at_the_first_small_gain():
    whole = ALS(4, iterations=40).fit(CONFIDENCE).losses_
    count = 2 + np.argmax(-np.diff(whole) <= 0.01 * whole[:-1])
    early = ALS(4, iterations=40, tolerance=0.01).fit(CONFIDENCE)
    assert 2 < count < 40
    assert early.losses_.tolist() == whole[:count].tolist()
    assert len(ALS(4, iterations=2, tolerance=1e-9).fit(CONFIDENCE).losses_) == 2


def test_a_warm_start_goes_on_where_the_other_ended(model):
    warm = ALS(4, iterations=2, random_state=9).fit(CONFIDENCE, warm_start=model)
    cold = ALS(4, iterations=5).fit(CONFIDENCE)
    np.testing.assert_array_equal(warm.item_factors_, cold.item_factors_)


@pytest.mark.parametrize("spell", [int, str])
def test_a_warm_start_is_matched_by_id(spell):
    def fit(users, items, **arguments):
        table = Interactions(CONFIDENCE[users][:, items], users, [spell(n) for n in items])
        return ALS(4, iterations=1, solver="exact", confidence="given").fit(table, **arguments)

    earlier = ALS(4).fit(Interactions(CONFIDENCE[:30, :24], range(30), range(24)))
    users, items = np.arange(39, 4, -1), np.arange(24, -1, -1)
    start = np.random.default_rng(0).random((25, 4)) / 100
    start[1:] = earlier.item_factors_[::-1]
    expected = oracle.half_step(start, CONFIDENCE[users][:, items], 1)
    oracle.assert_close(fit(users, items, warm_start=earlier).user_factors_, expected, 1e-4)


def test_a_warm_start_that_cannot_help_is_refused(model, labelled):
    for settings, X, earlier, message in [
        (5, CONFIDENCE, model, "has 4 factors, and this fit 5"),
        (4, PLAYS, model, "both be on tables"),
        (2, PLAYS.assign(song=PLAYS.song + 1000), labelled, "none of these items"),
        (2, PLAYS, True, "must be a fitted ALS"),
    ]:
        with pytest.raises(shoal.InputError, match=message):
            ALS(settings).fit(X, warm_start=earlier)


def test_the_model_keeps_its_own_copy_of_what_was_seen():
    confidence = CONFIDENCE.astype(np.float32)
    model = ALS(2, iterations=1).fit(confidence)
    before = model.recommend().items
    confidence.indices[:] = 0
    np.testing.assert_array_equal(model.recommend().items, before)


def test_the_demo_finds_the_genres():
    assert [result.passed for result in demo.run()] == [True]
