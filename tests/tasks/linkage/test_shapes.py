"""Rivalry, the shape of a task, and look-alikes."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from shoal.tasks import linkage
from shoal.tasks.linkage.encoding.tables import Size
from shoal.tasks.linkage.model.regression import Leeway, Regression
from shoal.tasks.linkage.model.rivals import NEVER, Graph, against_rivals
from tests.tasks.linkage.catalogue import shops
from tests.tasks.linkage.test_link import run

REPEATS = st.sampled_from([NEVER, 0.01, 0.4, 1])


def f1(found, truth):
    return linkage.evaluate(found, truth).loc["clusters", "f1"]


@pytest.fixture(scope="module")
def catalogue():
    tables, truth = shops()
    return tables, truth, run(*tables)


@given(st.lists(st.floats(-9, 20), min_size=6, max_size=6), REPEATS, REPEATS)
def test_odds_among_rivals_are_those_of_all_possible_matchings(weights, ours, theirs):
    left, right = np.array([[0, 0, 0, 1, 2, 2], [0, 1, 2, 2, 2, 3]])  # A tree, so they are exact.
    weights, worlds = np.array(weights), np.array([*product([False, True], repeat=6)])
    likelihoods = np.array(
        [
            2 ** weights[x].sum()
            * ours ** (x.sum() - len(set(left[x])))
            * theirs ** (x.sum() - len(set(right[x])))
            for x in worlds
        ]
    )
    found = weights + against_rivals(Graph.of(left, right, Size((3, 4))), weights, [ours, theirs])
    assert expit(found * np.log(2)) == pytest.approx(
        likelihoods @ worlds / likelihoods.sum(), abs=1e-6
    )


def test_the_regression_is_that_of_scikit_learn(people):
    model = run(people[0], comparisons=map(linkage.Exact, ["town", "family"])).model
    model = type(model)(model.settings, model.m, model.u, None, 0.5, 1, True, 1)
    rng = np.random.default_rng(0)
    grades = rng.integers(3, size=(2, 4000), dtype=np.uint8)
    matches = rng.random(4000) < expit(np.array([0, -1, 2])[grades].sum(axis=0))
    fit = Regression(model, grades, Leeway(prior=1e3, lowest=1e3, step=1e3))
    for _ in range(15):
        fit.step(matches, 1.0)
    levels = np.column_stack([row == level for row in grades for level in (1, 2)])
    oracle = LogisticRegression(C=1e9, tol=1e-9).fit(levels, matches)
    assert fit.weights * np.log(2) == pytest.approx(oracle.decision_function(levels), abs=1e-3)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.95])
def test_products_of_a_series_are_told_apart(share):
    tables, truth = shops(share=share, seed=1)
    found = run(*tables)
    assert f1(found, truth) > 0.95
    partnered = [np.isin(*truth).mean(), np.isin(*truth[::-1]).mean()]
    assert found.model.shape.partnered == pytest.approx(partnered, abs=0.04)
    assert max(found.model.shape.repeats) < 0.1 and not found.notes


def test_products_are_told_apart_in_one_table(catalogue):
    tables, truth, _ = catalogue
    found = run(pd.concat(tables, ignore_index=True))
    assert f1(found, pd.concat(truth, ignore_index=True)) > 0.9


def test_duplicates_on_one_side_all_find_their_partner(catalogue):
    (left, right), truth, _ = catalogue
    rows = np.repeat(right.index, np.random.default_rng(0).integers(1, 4, len(right)))
    found = run(left, right.loc[rows].reset_index(drop=True))
    assert f1(found, [truth[0], truth[1][rows].reset_index(drop=True)]) > 0.9
    assert found.model.shape.repeats[0] > 10 * found.model.shape.repeats[1]


def test_weak_evidence_is_enough_between_tables_without_duplicates(people):
    table, truth = people[0][["forename", "town", "born"]], pd.Series(people[1])
    left, right = (table[truth.groupby(truth).cumcount() == n] for n in (0, 1))
    found = run(left, right)
    assert f1(found, [truth] * 2) == pytest.approx(
        f1(run(left, right, one_to_one=True), [truth] * 2), abs=0.01
    )
    assert found.model.shape.partnered[1] > 0.9 and max(found.model.shape.repeats) < 0.1


def test_rows_of_two_kinds_are_each_matched_by_their_own_columns(people):
    table, truth = people
    is_firm = truth % 2 == 0
    rows = pd.concat(
        [table[["forename", "born"]][~is_firm], table[["phone"]][is_firm]]
    ).sort_index()
    scores = linkage.evaluate(run(rows), pd.Series(truth))
    assert scores.loc["pairs", "precision"] > 0.95
    pairs = run(rows).pairs
    assert min(is_firm[pairs["left"]].sum(), (~is_firm)[pairs["left"]].sum()) > 300


def test_a_street_alone_is_no_match_unless_the_tables_have_nothing_else(people):
    firsts = people[0].groupby(people[1]).head(1).dropna().reset_index(drop=True)[:400]
    streets = firsts[["street"]] + " road"
    rows = pd.concat([firsts[["family", "phone"]][:200], streets[200:]])
    assert run(rows, rows).pairs["left"].tolist() == [*range(200)]
    assert len(run(streets, streets).pairs) > 390


def test_people_without_duplicates_are_not_matched_to_the_best_of_a_bad_lot(people):
    table = people[0].groupby(people[1]).head(1)
    name, home = (
        "mr " + table["forename"] + " " + table["family"],
        table["street"] + " " + table["town"],
    )
    found = run(pd.DataFrame({"name": name, "home": home, "born": table["born"]}))
    assert found.model.shape and len(found.pairs) < 5


def test_an_entity_that_fills_much_of_the_table_stays_whole():
    rng = np.random.default_rng(0)
    truth = np.concatenate([np.zeros(300, int), rng.integers(1, 40, 700)])
    names = {
        x: np.array(["".join(rng.choice([*"abdeiklmnorstu"], 8)) for _ in range(40)]) for x in "abc"
    }
    table = pd.DataFrame(
        {
            x: own[np.where(rng.random(1000) < 0.2, rng.integers(40, size=1000), truth)]
            for x, own in names.items()
        }
    )
    found = run(table, comparisons=map(linkage.Exact, table))
    assert f1(found, pd.Series(truth)) > 0.85
    assert any("largest cluster" in note for note in found.notes)


def test_every_call_gives_the_probabilities_of_link(catalogue, tmp_path):
    tables, _, found = catalogue
    found.settings.save(tmp_path / "settings.yaml")
    assert (
        linkage.Settings.load(tmp_path / "settings.yaml").comparisons == found.settings.comparisons
    )
    found.model.save(tmp_path / "model.json")
    model = linkage.Model.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(run(*tables, model=model).pairs, found.pairs)
    scored = linkage.score(*tables, model=model, threshold=0.05).compute(scheduler="sync")
    both = pd.concat([found.pairs, found.near_misses]).sort_values(["left", "right"])
    pd.testing.assert_frame_equal(scored, both.reset_index(drop=True))
    written = linkage.score(*tables, model=model, out=tmp_path / "out").compute(scheduler="sync")
    pd.testing.assert_frame_equal(pd.read_parquet(written.path), found.pairs)
    left, right, probability = next(found.pairs.nsmallest(1, "probability").itertuples(index=False))
    steps = linkage.explain((left, right), *tables, model=model)
    assert steps["probability"]["(rivals)"] == pytest.approx(probability)
    assert len(found.deduplicate(*tables)) == found.clusters["cluster"].nunique()


@pytest.mark.slow
def test_a_cluster_with_a_checkpoint_gives_the_same_bits(catalogue, cluster, tmp_path):
    tables, _, found = catalogue
    for _ in range(2):
        again = linkage.link(*tables).compute(scheduler=cluster, checkpoint=tmp_path / "run")
        pd.testing.assert_frame_equal(again.pairs, found.pairs, check_exact=True)


def test_a_result_that_rests_on_guesses_says_so(catalogue):
    found = run(catalogue[0][0])  # No product is in it twice.
    assert len(found.pairs) < 20 or any(note.startswith("Do not trust") for note in found.notes)
    assert (found.pairs["probability"] < 0.99).all()
