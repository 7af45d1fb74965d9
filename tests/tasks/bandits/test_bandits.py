import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

import shoal
from shoal.tasks.bandits import Bandit
from tests.tasks.bandits import mabwiser_answers, oracle
from tests.tasks.bandits.oracle import ARMS

*LOG, QUERIES = oracle.random_log()


def decide(queries, log=LOG, **options):
    return Bandit(**{"arms": ARMS, **options}).fit(*log).decide(queries).compute()


def shares(decisions):
    return decisions.arms.value_counts(normalize=True).reindex(ARMS, fill_value=0)


@pytest.mark.parametrize("setting", mabwiser_answers.SETTINGS)
def test_scores_are_mabwisers(setting):
    expected = pd.read_csv(mabwiser_answers.TABLE, index_col=0).loc[setting]
    found = decide(QUERIES[:6], **mabwiser_answers.SETTINGS[setting][0])
    np.testing.assert_allclose(found.scores, expected, rtol=0, atol=1e-12)
    known = expected.notna().all(axis=1).to_numpy()
    assert found.arms[known].tolist() == expected[known].idxmax(axis=1).tolist()


@pytest.mark.parametrize(
    "nearby",
    [
        {"n_neighbors": 1},
        {"n_neighbors": 30},
        {"n_neighbors": 5000},
        {"radius": 0},
        {"radius": 2},
        {"n_neighbors": 30, "metric": "cityblock"},
        {"radius": 1, "metric": "chebyshev"},
    ],
    ids=str,
)
def test_neighbours_are_exact_and_ties_go_by_row(nearby):
    contexts, arms, rewards, queries = oracle.random_log(rows=2100)
    log, queries = ((2 * contexts).round(), arms, rewards), (2 * queries).round()
    expected = oracle.linucb(*log, queries, regularization=2, **nearby)
    np.testing.assert_allclose(decide(queries, log, regularization=2, **nearby).scores, expected)


@pytest.mark.parametrize(("scale", "gap"), [(1, 1e7), (1e-30, 0), (1e30, 0), (1e-3, 1e9)])
def test_neighbours_do_not_depend_on_what_float32_can_hold(scale, gap):
    contexts, _, rewards, queries = oracle.random_log(rows=1100)
    contexts, queries = contexts * scale, queries * scale
    contexts[::2] += gap
    queries[0] *= 1e60
    log = (contexts, ["red"] * 1100, rewards)
    expected = [rewards[oracle.neighbours(contexts, query, 7)].mean() for query in queries]
    found = decide(queries, log, policy="greedy", n_neighbors=7).scores["red"]
    np.testing.assert_allclose(found, expected)


def test_arms_without_history():
    log = [part[LOG[1] == "blue"] for part in LOG]
    expected = oracle.linucb(*log, QUERIES, regularization=9)
    found = decide(QUERIES, log, regularization=9)
    np.testing.assert_allclose(found.scores, expected)
    assert set(found.arms) == {"red", "blue"}  # Green ties with red, which is listed first.
    assert decide(1, log, policy="ucb1").arms.tolist() == ["red"]


def test_random_policies_have_the_right_frequencies():
    log, size = (None, ["red"] * 9 + ["green"] * 3, [1] * 6 + [0] * 5 + [1]), 20_000
    scores = decide(size, log, policy="thompson").scores
    for arm, shape in zip(ARMS, [(7, 4), (2, 3), (1, 1)], strict=True):
        assert stats.kstest(scores[arm], stats.beta(*shape).cdf).pvalue > 1e-3
    assert np.abs(np.corrcoef(scores.T) - np.eye(3)).max() < 0.03
    weights = np.exp(np.array([2 / 3, 1 / 3, 0]) / 0.5)
    found = shares(decide(size, log, policy="softmax", tau=0.5))
    np.testing.assert_allclose(found, weights / weights.sum(), atol=0.012)
    found = shares(decide(size, log, policy="greedy", epsilon=0.3))
    np.testing.assert_allclose(found, [0.8, 0.1, 0.1], atol=0.012)


@pytest.mark.parametrize("nearby", [{}, {"n_neighbors": 200}], ids=["overall", "nearby"])
def test_lints_draws_afresh_for_each_query(nearby):
    scores = decide(QUERIES[[0] * 2000], policy="lints", alpha=2, **nearby).scores
    contexts, arms, rewards = LOG
    for arm in ARMS:
        mean, width = oracle.ridge(contexts[arms == arm], rewards[arms == arm], QUERIES[0])
        assert stats.kstest(scores[arm], stats.norm(mean, 2 * width).cdf).pvalue > 1e-3


def test_a_query_without_neighbours_gets_a_random_arm_and_no_scores():
    found = decide(np.full((4000, 4), 50), policy="softmax", radius=1, fallback=[0.25, 0, 0.75])
    assert found.scores.isna().all(axis=None) and "green" not in set(found.arms)
    np.testing.assert_allclose(shares(found), [0.25, 0, 0.75], atol=0.03)
    empty = decide(QUERIES, [part[:0] for part in LOG], n_neighbors=3)
    assert empty.scores.isna().all(axis=None) and set(empty.arms) == set(ARMS)


def test_a_querys_draws_depend_on_the_seed_the_call_and_its_row_alone(monkeypatch):
    bandit = Bandit("lints", alpha=50, n_neighbors=20).fit(*LOG)
    first, second = bandit.predict(QUERIES), bandit.predict(QUERIES)
    assert (first != second).any()
    monkeypatch.setattr("shoal.tasks.bandits.neighbours._MOST_QUERIES", 3)
    restored = pickle.loads(pickle.dumps(bandit))
    np.testing.assert_array_equal(restored.predict(QUERIES[:11], call=1), second[:11])
    np.testing.assert_array_equal(clone(bandit).fit(*LOG).predict(QUERIES), first)
    assert (bandit.set_params(random_state=1).fit(*LOG).predict(QUERIES) != first).any()


@pytest.mark.parametrize("options", [{}, {"policy": "thompson", "radius": 1}, {"n_neighbors": 2}])
def test_no_queries_and_one_query_give_arrays(options):
    bandit = Bandit(**options).fit(LOG[0], LOG[1], LOG[2] > 0)
    assert bandit.predict(QUERIES[:0]).shape == (0,) and bandit.predict(QUERIES[:1]).shape == (1,)


def test_partial_fit_frames_and_new_arms():
    frame, order = pd.DataFrame(LOG[0], columns=list("abcd")), np.argsort(LOG[1])[::-1]
    bandit = Bandit()
    for rows in np.array_split(order, 4):
        bandit.partial_fit(frame.iloc[rows], LOG[1][rows], LOG[2][rows])
    queries = pd.DataFrame(QUERIES, range(100, 120), list("abcd"))[list("dcba")]
    found = bandit.decide(queries).compute()
    np.testing.assert_allclose(found.scores[ARMS], oracle.linucb(*LOG, QUERIES))
    assert found.arms.index.equals(queries.index) and list(bandit.arms_) == sorted(ARMS)
    for wrong, message in [(queries[["a"]], "no column 'b'"), (QUERIES[:, :3], "has 3 features")]:
        with pytest.raises(shoal.InputError, match=message):
            bandit.predict(wrong)


@pytest.mark.parametrize(
    ("options", "log", "message"),
    [
        ({"policy": "best"}, LOG, "policy must be one of"),
        ({"policy": "thompson"}, LOG, r"0 or 1: rewards\[0\]"),
        ({"arms": ["red", "blue"]}, LOG, "has the arm 'green'"),
        ({"arms": ARMS * 2}, LOG, "each once"),
        ({"n_neighbors": 3, "radius": 1}, LOG, "not both"),
        ({"radius": 1, "metric": "mahalanobis"}, LOG, "metric"),
        ({"radius": 1, "fallback": [1, 1, 1]}, LOG, "add up to 1"),
        ({"regularization": 0}, LOG, "regularization"),
        ({"epsilon": 2}, LOG, "epsilon"),
        ({}, (None, *LOG[1:]), "need contexts"),
        ({}, (LOG[0][:5], *LOG[1:]), "for 5 contexts"),
        ({}, ([[1, np.nan]], ["a"], [1]), r"contexts\[0, 1\] is nan"),
        ({}, ([[1]], [None], [1]), "gap at row 0"),
    ],
)
def test_bad_input(options, log, message):
    with pytest.raises(shoal.InputError, match=message):
        Bandit(**options).fit(*log)


@pytest.mark.parametrize("nearby", [{}, {"n_neighbors": 6}], ids=["overall", "nearby"])
def test_features_as_large_as_timestamps_keep_the_regularization(nearby):
    rng = np.random.default_rng(0)
    contexts = np.column_stack([1.7e9 + rng.integers(10**6, size=(6, 3)), rng.random(6)])
    rewards, query = rng.random(6), contexts[:1] + 1
    found = Bandit(**nearby).fit(contexts, [0, 0, 0, 1, 1, 2], rewards).decide(query).compute()
    # The last arm has one row, so M has a closed inverse, which fractions give exactly.
    x, q = (np.array([Fraction(value) for value in row]) for row in (contexts[5], query[0]))
    mean, variance = x @ q / (1 + x @ x), q @ q - (x @ q) ** 2 / (1 + x @ x)
    assert found.scores[2].item() == pytest.approx(mean * rewards[5] + variance**0.5, rel=1e-9)


def test_a_log_that_would_be_misread_is_refused():
    dates = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", None])})
    with pytest.raises(shoal.InputError, match="real numbers, not datetime64"):
        Bandit().fit(dates, [0, 1], [0, 1])
    with pytest.raises(shoal.InputError, match="not of lists"):
        Bandit("greedy").fit(None, [[0], [1]], [0, 1])
    with pytest.raises(shoal.InputError, match="arm 1 as text and as a number"):
        Bandit("greedy").fit(None, [0, 1], [0, 1]).partial_fit(None, ["1"], [1])
