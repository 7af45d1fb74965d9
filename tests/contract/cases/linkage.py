import numpy as np
import pandas as pd

from shoal.tasks import linkage
from shoal.tasks.linkage.demo import generate_people, pair_f1
from tests.contract.case import Case
from tests.tasks.linkage import oracle

METHODS = {"forename": "jaro_winkler", "street": "levenshtein", "born": "jaro"}


def people():
    return generate_people(200, seed=3)


def compare_inputs():
    table = people()[0].set_index("record")
    return {
        "pairs": ["half", "town"],
        "left": table.assign(half=np.arange(len(table)) % 2),
        "comparisons": [linkage.String(column, method) for column, method in METHODS.items()],
    }


def check_compare(result, pairs, left, comparisons):
    assert sorted(result.index) == sorted(oracle.blocked_pairs([[key] for key in pairs], left))
    for column, method in METHODS.items():
        values = left[column].to_dict()
        expected = [oracle.score(method, values[a], values[b]) for a, b in result.index]
        np.testing.assert_allclose(result[column], expected, atol=1e-12)


def check_link(result, left, id):
    rows = [result.pairs[side].astype(int).to_numpy() for side in ("left", "right")]
    assert pair_f1(*rows, people()[1]) > 0.98
    assert result.compared == len(left) * (len(left) - 1) // 2
    oracle.assert_clusters_are_components(result)


def two_lists():
    table, truth = generate_people(1500, seed=4)
    table = table.assign(truth=truth, name=table["forename"] + " " + table["family"])
    left = table.drop_duplicates("truth")
    right = table.drop(left.index).drop_duplicates("truth")
    return {
        "left": left,
        "right": right,
        "comparisons": [
            linkage.String("name", "tfidf"),
            linkage.Exact("born"),
            linkage.Exact("phone"),
        ],
        "blocking": [linkage.Nearest("name", k=20), linkage.SortedNeighbourhood("born"), "phone"],
        "one_to_one": True,
    }


def check_lists(result, left, right, **settings):
    ours, theirs = left["truth"][result.pairs["left"]], right["truth"][result.pairs["right"]]
    assert ours.is_unique and theirs.is_unique
    assert (ours.to_numpy() == theirs.to_numpy()).sum() > 0.95 * max(len(right), len(ours))


CASES = [
    Case(
        name="linkage.compare",
        inputs=compare_inputs,
        build=linkage.compare,
        check=check_compare,
        bad_inputs=lambda: [
            ({"pairs": "postcode"}, "no column 'postcode'"),
            ({"pairs": pd.MultiIndex.from_tuples([("000001", "x")])}, "no row labelled 'x'"),
            ({"comparisons": []}, "comparisons must be"),
            ({"max_pairs": 10}, "over the limit.*half = "),
        ],
    ),
    Case(
        name="linkage.link",
        inputs=lambda: {"left": people()[0], "id": "record"},
        build=linkage.link,
        check=check_link,
        bad_inputs=lambda: [
            ({"left": [1, 2]}, "left must be a pandas DataFrame"),
            ({"id": "key"}, "no column 'key'"),
            ({"threshold": 50}, "threshold"),
        ],
        essence=lambda result: [result.pairs, result.clusters, result.model.weights],
    ),
    Case(
        name="linkage.link_one_to_one",
        inputs=two_lists,
        build=linkage.link,
        check=check_lists,
        bad_inputs=lambda: [({"right": None}, "needs two tables")],
        essence=lambda result: [result.pairs, result.near_misses, result.model.weights],
    ),
]
