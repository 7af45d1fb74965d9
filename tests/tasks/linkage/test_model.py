import json
import operator
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from shoal import InputError
from shoal.tasks import linkage
from shoal.tasks.linkage import Block, Exact, Key, Model, Settings, String
from tests.tasks.linkage.test_link import f1, matches, run


@pytest.fixture(scope="module")
def found(people):
    return run(people[0])


def verdicts(*rows):
    return pd.DataFrame(rows, columns=["left", "right", "match"])


def test_a_saved_model_gives_the_same_matches(people, found, tmp_path):
    found.model.save(tmp_path / "model.json")
    model = Model.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(model.weights, found.model.weights)
    pd.testing.assert_frame_equal(run(people[0], model=model).clusters, found.clusters)
    scored = linkage.score(people[0], model=model).compute(scheduler="sync")
    pd.testing.assert_frame_equal(scored, found.pairs, check_exact=True)


def test_passing_over_hopeless_pairs_loses_no_match(people, found):
    everything = linkage.score(people[0], model=found.model, threshold=0).compute(scheduler="sync")
    assert len(everything) == found.compared
    for lowest, highest, pairs in [(0.5, 2, found.pairs), (0.05, 0.5, found.near_misses)]:
        expected = everything[everything["probability"].between(lowest, highest, "left")]
        pd.testing.assert_frame_equal(pairs, expected.reset_index(drop=True))


def test_a_model_works_on_a_few_records(people, found):
    rows = sorted({*matches(found)[0], 100, 200, 300})
    assert matches(run(people[0].loc[rows], model=found.model)) == matches(found)[:1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "has version 3"),
        ({"slopes": [1]}, "one slope"),
        ({"shape": {"partnered": [1], "repeats": [0]}}, "its shape needs"),
        ({"format": None}, "not a linkage model"),
        ({"prior": 1.5}, "damaged"),
        ({"levels": []}, "not those of its comparisons"),
        ({"lifts": [0]}, "one lift"),
        (
            {"comparisons": [{"type": "custom", "column": "a", "function": "os.system"}]},
            "your func",
        ),
    ],
)
def test_a_damaged_model_is_refused(found, tmp_path, change, message):
    path = tmp_path / "model.json"
    found.model.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Model.load(path)


def test_settings_of_every_kind_survive_a_file(tmp_path):
    comparisons = (
        Exact("no", right="2020", placeholders=["null", 0], label="a: b\n#"),
        String("имя", "damerau_levenshtein", edits=[1], clean="text"),
        linkage.Numeric(3, scale=1e-5, relative=True, cuts=[]),
        linkage.Date("d", days=3),
        linkage.Geo("lat", "lon", "gauss"),
        linkage.Set("s", separator=","),
        linkage.Custom("c", operator.eq),
    )
    rules = (
        Block(),
        Block("a", Key("b", word=-1, first=2), max_size=9),
        linkage.SortedNeighbourhood("a", 5),
        linkage.Nearest(Key("b", right="c"), k=2),
    )
    Settings(comparisons, rules, {"x\nblocking: 1": "empty"}).save(tmp_path / "settings.yaml")
    loaded = Settings.load(tmp_path / "settings.yaml", functions={"eq": operator.eq})
    assert loaded == Settings(comparisons, rules)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("comparisons: [{type: strings, column: a}]", "entry 1 of comparisons: type must be"),
        ("comparisons: [{type: string, column: a, cut: 1}]", "an option must be one of.*'cut'"),
        ("comparisons: [{type: exact}]", "`column` is missing"),
        ("blocking: [a]\ncomparison: []", "a section must be"),
        ("blocking: [a", "Cannot read.*line 1"),
        ("blocking: !!python/object/apply:os.getcwd []", "Cannot read"),
        ("a,b\n1,2", "holds no settings"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Settings.load(tmp_path / "settings.yaml")


def test_an_explanation_adds_up_to_the_pairs_probability(people, found):
    table = people[0]
    left, right, probability = found.pairs.nsmallest(1, "probability").iloc[0]
    steps = linkage.explain((left, right), table, model=found.model)
    assert steps["probability"].iloc[-1] == pytest.approx(probability)
    assert steps["left"][1:].fillna("").tolist() == table.loc[left].fillna("").tolist()
    equal = table.loc[left] == table.loc[right]
    assert (steps["level"][1:] == "equal").tolist() == equal.tolist()


def test_new_records_join_old_clusters(people, found):
    table, truth = people
    old = run(table[:1800], model=found.model).clusters
    old = old.assign(cluster=old["cluster"] * 2 + 10)[::-1]
    job = linkage.extend(table[:1800], table[1800:], clusters=old, model=found.model)
    grown = job.compute(scheduler="sync")
    pd.testing.assert_frame_equal(grown.clusters[:1800], old[::-1])
    assert matches(grown) == [pair for pair in matches(found) if pair[1] >= 1800]
    assert grown.compared <= job.plan().facts["pairs"] and grown.compared < found.compared / 2
    assert linkage.evaluate(grown, pd.Series(truth)).loc["clusters", "f1"] > 0.99
    with pytest.raises(InputError, match="ids of their own"):
        linkage.extend(table[:1800], table[:9], clusters=old, model=found.model)


@pytest.mark.parametrize(
    "rule", [Block(), linkage.SortedNeighbourhood("born"), linkage.Nearest("family")]
)
def test_a_new_record_never_merges_old_clusters(people, found, rule):
    old = people[0].dropna().iloc[[0, 0, 1]].reset_index(drop=True)
    model = run(people[0], model=found.model, blocking=rule, max_pairs=None).model
    clusters = pd.DataFrame({"id": [0, 1, 2], "cluster": [5, 3, 4]})
    job = linkage.extend(old, old[:1].set_axis([9]), clusters=clusters, model=model)
    grown = job.compute(scheduler="sync")
    assert matches(grown) == [(0, 9), (1, 9)]
    assert grown.clusters["cluster"].tolist() in ([5, 3, 4, 5], [5, 3, 4, 3])


@pytest.mark.parametrize("clustering", ["dense", "components"])
def test_reviewed_pairs_are_obeyed(people, clustering):
    table, truth = people
    a, b, *_ = np.flatnonzero(truth == np.bincount(truth).argmax())
    c, d = np.flatnonzero(np.bincount(truth)[truth] == 3)[:2]
    found = run(
        table,
        labels=verdicts((b, a, "no"), (str(c), d, "Yes"), (1, 2, None)),
        clustering=clustering,
    )
    numbers = found.clusters["cluster"]
    assert numbers[a] != numbers[b] and (a, b) not in matches(found)
    assert truth[c] != truth[d] and numbers[c] == numbers[d]
    assert found.pairs.set_index(["left", "right"])["probability"][c, d] == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 2, 1), (2, 3, 1), (3, 1, 0)], "3 and 1 do not match, but"),
        ([(1, 2, "maybe")], "row 1: match is 'maybe'"),
        ([(1, -2, True)], "-2, which is not in the table"),
    ],
)
def test_wrong_labels_are_refused(people, rows, message):
    with pytest.raises(InputError, match=message):
        linkage.link(people[0], labels=verdicts(*rows))


def test_learning_from_labels_alone_counts_their_levels(people):
    table, truth = people
    true = [pair for n in range(500) for pair in combinations(np.flatnonzero(truth == n), 2)]
    labels = verdicts(*((*pair, True) for pair in true))
    found = run(table, comparisons=map(Exact, table), labels=labels, learn="labels")
    left, right = (table.loc[labels[side]].reset_index(drop=True) for side in ("left", "right"))
    agreed = (left == right).sum() / (left.notna() & right.notna()).sum()
    assert [m[-1] for m in found.model.m] == pytest.approx(agreed.tolist(), abs=0.003)
    assert f1(found, truth) > 0.97


def test_compared_pairs_feed_a_classifier(people):
    table, truth = people
    job = linkage.compare(["family", "born", "phone"], table, comparisons=map(String, table))
    features = job.compute(scheduler="sync")
    same = [truth[a] == truth[b] for a, b in features.index]
    classifier = LogisticRegression().fit(features[::2], same[::2])
    clusters = linkage.cluster(features.index[classifier.predict(features)], table.index)
    assert linkage.evaluate(clusters, pd.Series(truth)).loc["clusters", "f1"] > 0.97
