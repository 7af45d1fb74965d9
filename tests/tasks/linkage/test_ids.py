"""Ids and values come out of linkage as they went in."""

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks import linkage

BIG = 2**60
NAMES = ["Annabel Lee", "Bob Stone", "Carol White"]
LEFT = pd.DataFrame({"name": NAMES, "account": np.arange(3) + BIG}, np.arange(3) - BIG)
RIGHT = pd.DataFrame({"name": [NAMES[0], "Dan Fox"]}, np.array([2**63 + 1, 2**63 + 2], "uint64"))
HOW = {"comparisons": [linkage.String("name")], "blocking": linkage.Block()}


@pytest.fixture(scope="module")
def found():
    return linkage.link(LEFT, RIGHT, **HOW).compute(scheduler="sync")


@pytest.mark.parametrize(
    "call",
    [
        lambda table, model: linkage.link(table),
        lambda table, model: linkage.link(LEFT, table),
        lambda table, model: linkage.score(table, model=model),
        lambda table, model: linkage.explain((0, 1), table, model=model),
        lambda table, model: linkage.extend(LEFT, table, clusters=None, model=model),
        lambda table, model: linkage.compare("name", table, comparisons=HOW["comparisons"]),
    ],
)
def test_an_index_with_repeats_is_refused(found, call):
    table = pd.concat([pd.DataFrame({"name": NAMES})] * 2)
    with pytest.raises(shoal.InputError, match=r"has 0 in rows 1 and 4 of its index.*reset_index"):
        call(table, found.model)


def test_ids_of_two_types_are_kept(found):
    assert found.clusters["id"].tolist() == [*LEFT.index, *RIGHT.index]
    pairs = pd.DataFrame({"left": [BIG + 1, BIG + 2], "right": RIGHT.index})
    assert linkage.cluster(pairs)["id"].tolist() == [BIG + 1, BIG + 2, *RIGHT.index]


def test_a_column_that_one_table_lacks_is_kept(found):
    assert found.deduplicate(LEFT, RIGHT)["account"].tolist() == [*LEFT["account"], pd.NA]
    with pytest.raises(shoal.InputError, match="left table has its rows in another order"):
        found.deduplicate(LEFT[::-1], RIGHT)


def test_large_numbers_stay_apart_in_a_truth_and_an_explanation():
    pairs = pd.MultiIndex.from_tuples([("a", "b")])
    assert linkage.evaluate(pairs, {"a": BIG, "b": BIG + 1, "c": None}).loc["pairs", "correct"] == 0
    job = linkage.link(LEFT, comparisons=[linkage.Exact("account")], blocking=linkage.Block())
    steps = linkage.explain(tuple(LEFT.index[1:]), LEFT, model=job.compute(scheduler="sync").model)
    assert steps.loc["account", "left"] == BIG + 1 and int(steps.loc["account", "right"]) == BIG + 2


def test_a_pattern_is_linked_as_the_frame_that_it_holds(tmp_path):
    names = ["Annabel Lee", "Bob Stone", "Annabell Lee", "Cy Diaz"]
    people = pd.DataFrame({"id": ["007", "008", "019", "NA"], "name": names})
    for start in (0, 2):
        people[start : start + 2].to_csv(tmp_path / f"{start}.csv", index=False)
    found, expected = (
        linkage.link(table, id="id").compute(scheduler="sync")
        for table in (tmp_path / "*.csv", people)
    )
    assert found.pairs[["left", "right"]].values.tolist() == [["007", "019"]]
    assert found.clusters.values.tolist() == expected.clusters.values.tolist()
