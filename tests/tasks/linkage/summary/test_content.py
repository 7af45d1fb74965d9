"""What the summary holds, against the result's own tables."""

import json
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from shoal.tasks import linkage
from tests.tasks.linkage.catalogue import shops
from tests.tasks.linkage.test_link import run
from tests.tasks.linkage.test_relatives import register


def data_in(path):
    return json.loads(re.search(r'"application/json"[^>]*>(.*?)</script>', path.read_text())[1])


@pytest.fixture
def summary(tmp_path):
    def write(found, *tables):
        found.write_summary(tmp_path / "summary.html", *tables)
        return data_in(tmp_path / "summary.html")

    return write


@pytest.fixture(scope="module")
def vague(people):
    """With few columns, many pairs are in doubt."""
    table = people[0][["forename", "family", "town"]]
    return table, run(table)


def ids_of(pair):
    return tuple(int(record["id"]) for record in pair["records"])


def scores(*frames):
    return {
        (left, right): p for frame in frames for left, right, p in frame.itertuples(index=False)
    }


def assert_weights_add_up(data, found, *terms):
    scored = scores(found.pairs, found.near_misses)
    assert {name for pair in data["pairs"] for name in pair["terms"]} == {"prior", *terms}
    for pair in data["pairs"]:
        total = sum(field["weight"] for field in pair["fields"]) + sum(pair["terms"].values())
        assert 1 / (1 + 2**-total) == pytest.approx(scored[ids_of(pair)], rel=1e-4)
        assert pair["weight"] == pytest.approx(total, abs=1e-4)


def test_weights_add_up_in_one_table_with_labels_and_with_a_saved_model(
    vague, people, summary, tmp_path
):
    (table, found), truth = vague, people[1]
    assert_weights_add_up(summary(found, table), found)
    labels = found.review(table, count=60)
    labels["match"] = truth[labels["left"]] == truth[labels["right"]]
    taught = run(table, labels=labels)
    data = summary(taught, table)
    assert_weights_add_up(data, taught)
    assert not set(map(ids_of, data["pairs"])) & set(zip(labels.left, labels.right, strict=True))
    taught.model.save(tmp_path / "model.json")
    part = table[:900]  # Its frequencies are blended with the model's.
    applied = run(part, model=linkage.Model.load(tmp_path / "model.json"))
    assert_weights_add_up(summary(applied, part), applied)


def test_weights_add_up_among_rivals_in_two_tables(summary):
    tables, _ = shops(40)
    found = run(*tables)
    data = summary(found, *tables)
    assert_weights_add_up(data, found, "rivals")
    pair = min(data["pairs"], key=lambda pair: pair["terms"].get("rivals", 0))
    steps = linkage.explain(ids_of(pair), *tables, model=found.model)["weight"]
    assert pair["terms"]["rivals"] == pytest.approx(steps["(rivals)"], abs=1e-4)
    assert [x["weight"] for x in pair["fields"]] == pytest.approx(list(steps[1:-1]), abs=1e-4)
    for record, table in zip(pair["records"], tables, strict=True):
        for value in table.loc[int(record["id"])]:
            assert value in " ".join(filter(None, record["values"]))


def test_weights_add_up_among_relatives(summary):
    table, _ = register(500, 4)
    found = run(table)
    assert_weights_add_up(summary(found, table), found, "relatives")


def test_a_column_against_another_of_its_own_table_is_shown_as_it_was_read(vague, summary):
    table = vague[0][:400].assign(alias=vague[0]["family"][:400].str.upper())
    crossed = linkage.String("family", right="alias", clean="case")
    found = run(table, comparisons=[linkage.String("forename"), crossed], blocking="town")
    data = summary(found, table)
    assert_weights_add_up(data, found)
    for pair in data["pairs"]:
        earlier, later = (table.loc[row].fillna("") for row in ids_of(pair))
        assert [x["values"][1] for x in pair["records"]] == [earlier["alias"], later["family"]]


def test_tables_that_changed_since_they_were_linked_are_not_passed_off(vague, summary):
    table, found = vague
    assert_weights_add_up(summary(found, table.assign(town="York")), found, "unexplained")


def test_all_doubtful_pairs_are_counted_and_varied_ones_are_shown(vague, summary):
    table, found = vague
    data, cluster = summary(found, table), found.clusters["cluster"]
    matches = scores(found.pairs)
    doubtful = {(a, b) for (a, b), p in matches.items() if p < 0.95 or cluster[a] != cluster[b]}
    doubtful |= scores(found.near_misses).keys()
    shown = [*map(ids_of, data["pairs"])]
    assert data["doubtful"]["count"] == len(doubtful) > len(set(shown)) == 200
    assert set(shown) <= doubtful
    for pair, (left, right) in zip(data["pairs"], shown, strict=True):
        assert pair["match"] == ((left, right) in matches)
        assert pair["clusters"] == [cluster[left], cluster[right]]
        assert bool(pair["why"]) == (pair["match"] != (cluster[left] == cluster[right]))
        is_missing = table.loc[[left, right]].isna().any()
        for field, own in zip(data["fields"], pair["fields"], strict=True):
            assert (own["level"] == "missing") == is_missing[field["name"]]
    for one, other in pairwise(data["pairs"][:50]):
        assert [x["level"] for x in one["fields"]] != [x["level"] for x in other["fields"]]
        assert not set(one["clusters"]) & set(other["clusters"])
    assert len(Counter((x["match"], bool(x["why"])) for x in data["pairs"][:20])) == 4


def agreeing(*edges):
    """Return a table and a model by which just these pairs of rows match, at about 0.9."""
    rows = range(max(map(max, edges)) + 1)
    table = pd.DataFrame(
        {f"{a}-{b}": ["x" if n in (a, b) else None for n in rows] for a, b in edges}
    )
    table = table.assign(all="x")
    settings = linkage.Settings(tuple(map(linkage.Exact, table)), (linkage.Block("all"),))
    m = [*[np.array([0.1, 0.9])] * len(edges), np.array([0.5, 0.5])]
    u = [*[np.array([0.99, 0.01])] * len(edges), np.array([0.5, 0.5])]
    return table, linkage.Model(settings, m, u, None, 0.1, len(table), True, 1)


def test_each_cause_that_overrules_a_pair_is_named(summary):
    def reasons(found, *tables):
        return {ids_of(x): x["why"] for x in summary(found, *tables)["pairs"] if x["why"]}

    triangles, model = agreeing((0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (4, 5), (3, 5))
    assert reasons(run(triangles, model=model), triangles) == {
        (2, 3): "Too little joins their clusters of 3 and 3 records: only this match."
    }
    chain, model = agreeing((0, 1), (1, 2))
    assert reasons(run(chain, model=model), chain) == {
        (0, 2): "Other matches join them, in a cluster of 3 records."
    }
    labels = pd.DataFrame({"left": [0], "right": [2], "match": ["no"]})
    (why,) = reasons(run(chain, model=model, labels=labels), chain).values()
    assert why.startswith("A label says")
    ends, middle = chain.loc[[0, 2]], chain.loc[[1]]
    (why,) = reasons(run(ends, middle, model=model, one_to_one=True), ends, middle).values()
    assert why.startswith("One-to-one")
    old = pd.DataFrame({"id": [0, 2], "cluster": [7, 10**12]})
    grown = linkage.extend(ends, middle, clusters=old, model=model).compute(scheduler="sync")
    both = pd.concat([ends, middle])
    (why,) = reasons(grown, both).values()
    assert "earlier run" in why and summary(grown, both)["clusters"] == 2


@pytest.mark.parametrize("split", [None, 400])
def test_large_tables_have_the_same_summary(vague, cli, tmp_path, split):
    table = vague[0][:700].rename_axis("id").reset_index()
    paths = []
    for side, rows in enumerate([table[:split], table[split:]] if split else [table]):
        paths.append(tmp_path / str(side))
        paths[-1].mkdir()
        for part, own in enumerate([rows[:150], rows[150:]]):
            own.to_parquet(paths[-1] / f"{part}.parquet", index=False)
    (tmp_path / "labels.csv").write_text("left,right,match\n3,500,yes\n")
    command = [
        "link",
        *paths,
        "--id",
        "id",
        "--labels",
        tmp_path / "labels.csv",
        "--cluster",
        "sync",
    ]
    cli(*command, "--summary", tmp_path / "whole.html")
    cli(*command, "--summary", tmp_path / "parts.html", "--out-folder", tmp_path / "out")
    data = data_in(tmp_path / "parts.html")
    assert data == data_in(tmp_path / "whole.html") and data["labels"]
    scored = scores(*(pd.read_parquet(tmp_path / "out" / x) for x in ("pairs", "near_misses")))
    assert [x["probability"] for x in data["pairs"]] == [scored[ids_of(x)] for x in data["pairs"]]
    assert len(data["pairs"]) > 5


def test_a_column_that_was_not_compared_is_not_quoted(vague, tmp_path):
    table = vague[0][:200].assign(secret=[f"pin-{n}" for n in range(200)])
    run(table, ignore="secret").write_summary(tmp_path / "summary.html", table)
    assert "pin-" not in (tmp_path / "summary.html").read_text()
