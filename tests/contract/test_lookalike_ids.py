"""Ids that differ only in characters that cannot be seen are one id, in every workload."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.pipeline.io.tables import merge_lookalikes
from shoal.tasks import bandits, detection, distances, factors, graphs, linkage
from shoal.tasks.hawkes import recordings

PLAIN = "a b"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=["a\u00a0b", "a\u202fb", "a b\u200b", "\u200ea \u00adb", "a b\u2060\u00a0"])
def odd(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shoal.connect("sync"):
        yield request.param


def test_factors(odd):
    def plays(other):
        return pd.DataFrame({"user": [1, 2, 2], "item": [PLAIN, other, "c"]})

    expected = factors.ALS(2).fit(plays(PLAIN))
    plays(odd).to_csv("plays.csv", index=False)
    for table in (
        plays(odd),
        "plays.csv",
        shoal.map(pd.DataFrame, [plays(odd)[:1], plays(odd)[1:]]),
    ):
        assert factors.ALS(2).fit(table).item_factors_.identical(expected.item_factors_)
    assert expected.score_pairs(1, odd) == expected.score_pairs(1, PLAIN)
    assert expected.recommend(9, 1, exclude=[odd]).items.values.tolist() == ["c"]


def test_graphs(odd):
    edges = pd.DataFrame({"source": [PLAIN, "c"], "target": ["c", odd]})
    edges.to_csv("all.csv", index=False)
    for row in range(2):
        edges[row : row + 1].to_csv(f"part{row}.csv", index=False)
    for graph in (graphs.Graph(edges), graphs.read("all.csv"), graphs.read("part*.csv")):
        assert graph.nodes.tolist() == [PLAIN, "c"]


def test_detection(odd):
    truth = pd.DataFrame({"video": [PLAIN], "start": 0, "end": 1, "label": odd})
    found = truth.assign(video=odd, label=PLAIN, score=1)
    assert (detection.evaluate(truth, found).compute().ap == 1).all()


def test_abx_labels(odd):
    items = pd.DataFrame({"file": "x", "onset": 0, "offset": 1, "speaker": [PLAIN, odd]})
    items.to_csv("items.csv", index=False)
    assert distances.read_items("items.csv").speaker.tolist() == [PLAIN, PLAIN]


def test_linkage_truth(odd):
    pairs = pd.MultiIndex.from_tuples([(odd, "c")])
    assert linkage.evaluate(pairs, {PLAIN: PLAIN, "c": odd}).loc["pairs", "f1"] == 1


def test_arms_and_processes(odd):
    names = [PLAIN, odd, "c"]
    bandit = bandits.Bandit().fit(np.eye(3), names, [1, 0, 1])
    assert bandit.arms_.tolist() == [PLAIN, "c"]
    assert recordings._numbered(pd.Series(names), None)[1].tolist() == [PLAIN, "c"]


def test_an_integer_id_with_an_invisible_mark_is_an_integer(tmp_path):
    (path := tmp_path / "ids.csv").write_text("from,to\n1,2\n\u200e1,3\u200b\n", "utf-8")
    assert graphs.read(path).nodes.tolist() == [1, 2, 3]
    assert factors.interactions(path).users.tolist() == [1]


def test_other_ids_keep_their_spelling():
    ids = pd.Series(["only\u00a0this", "می\u200cروم", "میروم", "👩\u200d💻", "👩💻", None])
    ids = pd.concat([ids, pd.Series(["\u00a0", "\u200b", "\u1837\u180e\u1820", "\u1837\u1820"])])
    pd.testing.assert_series_equal(merge_lookalikes(ids)[0], ids)


def test_an_accent_is_the_same_whether_or_not_it_is_composed():
    plays = pd.DataFrame({"user": ["Zoe\u0308", "Zo\u00eb", "Zoe"], "item": 1})
    assert factors.interactions(plays).users.tolist() == ["Zoe", "Zo\u00eb"]


@pytest.mark.parametrize(
    "pair",
    [
        ["a ", "a\u00a0"],
        ["a \u00a0b", "a b"],
        *([x, unicodedata.normalize("NFD", x)] for x in "\u0622\u09cb\u0bca\u0929\uf9dc"),
    ],
    ids=ascii,
)
def test_two_spellings_are_one_id_whatever_the_others_are(pair):
    assert merge_lookalikes(pd.Series(pair))[0].nunique() == 1


def test_results_have_the_id_that_was_asked_for(odd):
    model = factors.ALS(2).fit(pd.DataFrame({"user": [PLAIN, odd, "c"], "item": [PLAIN, "x", "y"]}))
    asked = [odd, "new", PLAIN]
    assert model.recommend(iter(asked), 1).items.user.values.tolist() == asked
    assert model.recommendations(asked, 1).compute().user.tolist() == asked
    assert model.similar_items([odd]).ids["item"].values.tolist() == [odd]
