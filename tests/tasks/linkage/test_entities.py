from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from shoal import InputError
from shoal.tasks.linkage import cluster, evaluate, link, one_to_one

EDGES = st.dictionaries(
    st.tuples(*[st.integers(0, 9)] * 2), st.integers(0, 20).map(lambda n: n / 20)
)


def frame(edges):
    return pd.DataFrame(
        [(*k, p) for k, p in edges.items()], columns=["left", "right", "probability"]
    )


def groups(clusters):
    return sorted(sorted(ids) for _, ids in clusters.groupby("cluster")["id"])


@given(EDGES)
def test_components_are_those_of_networkx_and_dense_clusters_lie_within_them(edges):
    graph = nx.Graph(list(edges))
    graph.add_nodes_from(range(10))
    found = cluster(frame(edges), range(10), method="components")
    assert groups(found) == sorted(map(sorted, nx.connected_components(graph)))
    dense = cluster(frame(edges), range(10))
    assert all(nx.is_connected(graph.subgraph(members)) for members in groups(dense))
    for numbers in (found["cluster"], dense["cluster"]):
        assert numbers.tolist() == pd.factorize(numbers)[0].tolist()


@pytest.mark.parametrize("sizes", [(5, 5), (2, 2), (3, 40)])
@pytest.mark.parametrize("false_match", [0.6, 1.0])
def test_one_false_match_does_not_join_two_groups(sizes, false_match):
    first, second = list(range(sizes[0])), list(range(sizes[0], sum(sizes)))
    true = [*combinations(first, 2), *combinations(second, 2)]
    pairs = frame({(0, second[0]): false_match, **dict.fromkeys(true, 0.9)})
    assert groups(cluster(pairs)) == [first, second]
    assert groups(cluster(pairs, method="components")) == [first + second]


def test_a_large_entity_stays_whole_when_few_of_its_pairs_were_compared():
    pairs = pd.MultiIndex.from_tuples(nx.gnp_random_graph(200, 0.25, seed=0).edges)
    assert cluster(pairs)["cluster"].value_counts().max() > 190


def test_optimal_one_to_one_gives_up_the_best_pair():
    pairs = frame({("a1", "b1"): 0.95, ("a1", "b2"): 0.94, ("a2", "b1"): 0.93, ("a2", "b2"): 0.01})
    assert one_to_one(pairs).index.tolist() == [1, 2]
    assert one_to_one(pairs, method="greedy").index.tolist() == [0, 3]


@given(EDGES)
def test_optimal_one_to_one_equals_scipy(edges):
    dense = np.zeros((10, 10))
    for pair, probability in edges.items():
        dense[pair] = probability
    chosen = one_to_one(frame(edges))
    assert chosen["left"].is_unique and chosen["right"].is_unique
    best = dense[linear_sum_assignment(dense, maximize=True)].sum()
    assert chosen["probability"].sum() == pytest.approx(best)


@pytest.mark.parametrize("method", [True, "greedy"])
def test_a_record_with_two_equal_partners_gets_one(people, method):
    left = people[0].groupby(people[1]).head(1).dropna()[:300]
    right = pd.concat([left[:200], left[:20]], ignore_index=True)
    found = link(left, right, one_to_one=method).compute(scheduler="sync")
    assert found.pairs["left"].tolist() == left.index[:200].tolist()
    assert found.pairs["right"].is_unique and len(found.near_misses) >= 20
    assert found.clusters["cluster"].value_counts().max() == 2


def test_many_records_of_one_table_share_the_cluster_of_their_one_match(people):
    left = people[0].groupby(people[1]).head(1).dropna()[:100].reset_index(drop=True)
    right = left.iloc[[0] * 9 + list(range(1, 50))].reset_index(drop=True)
    found = link(left, right).compute(scheduler="sync")
    assert (found.clusters["cluster"] == 0).sum() == 10


def test_evaluation_of_pairs_and_clusters_against_either_kind_of_truth():
    pairs = pd.MultiIndex.from_tuples([("b", "a"), ("a", "b"), ("b", "c"), ("e", "f")])
    entities = {"a": 1, "b": 1, "c": 2, "d": 2, "e": None, "f": None}
    for truth in (entities, pd.MultiIndex.from_tuples([("a", "b"), ("d", "c")])):
        assert evaluate(pairs, truth).loc["pairs"].tolist() == [1 / 3, 1 / 2, 2 / 5, 3, 2, 1]
        clusters = cluster(pairs, "abcdef")
        assert evaluate(clusters, truth).loc["clusters"].tolist() == [1 / 4, 1 / 2, 1 / 3, 4, 2, 1]
    with pytest.raises(InputError, match="'f', which is not in truth"):
        evaluate(pairs, dict.fromkeys("abcde", 1))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [([(1, 2)], "must be a DataFrame"), (frame({(1, 2): 7}), "Row 1"), (frame({(1, 5): 1}), "5")],
)
def test_bad_pairs_are_refused(pairs, message):
    with pytest.raises(InputError, match=message):
        cluster(pairs, ids=[1, 2])
