import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs import demo, statistics, triangles

edge_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=70)


def compute(graph, properties=None):
    return graphs.stats(graph, properties).compute(scheduler="sync", progress=False)


def assert_agrees(found, graph):
    graph = graph.copy()
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    plain = graph.to_undirected()
    by_node = {
        name: dict(zip(found.node.values.tolist(), found[name].values.tolist(), strict=True))
        for name in ("degree", "triangles", "clustering", "components")
    }
    assert by_node["degree"] == dict(graph.degree)
    assert by_node["triangles"] == nx.triangles(plain)
    assert by_node["clustering"] == pytest.approx(nx.clustering(graph))
    assert float(found.transitivity) == pytest.approx(nx.transitivity(graph))
    numbers = by_node["components"]
    groups = [{v for v in graph if numbers[v] == n} for n in range(len(set(numbers.values())))]
    assert set(map(frozenset, groups)) == set(map(frozenset, nx.connected_components(plain)))
    assert [*map(len, groups)] == sorted(map(len, groups), reverse=True)
    assert found.attrs["edges"] == graph.number_of_edges()


@given(edge_lists, st.booleans())
def test_small_graphs_agree_with_networkx(edges, directed):
    reference = (nx.DiGraph if directed else nx.Graph)(edges)
    assert_agrees(compute(graphs.Graph(edges, directed=directed)), reference)


@pytest.mark.parametrize(
    "reference",
    [
        nx.powerlaw_cluster_graph(400, 6, 0.6, seed=1),
        nx.gnm_random_graph(3000, 2400, seed=2),
        nx.gnm_random_graph(120, 2500, seed=3, directed=True),
        nx.disjoint_union_all([nx.complete_graph(30), nx.star_graph(50), nx.empty_graph(3)]),
        nx.relabel_nodes(nx.grid_2d_graph(4, 5), {(0, 0): "corner", (1, 1): 7}),
    ],
    ids=["hubs", "fragments", "directed", "pieces", "odd ids"],
)
def test_counting_in_many_parts_agrees_with_networkx(reference, monkeypatch):
    monkeypatch.setattr(triangles, "_count_parts", lambda adjacency: 13)
    assert_agrees(compute(reference), reference)


def test_a_late_edge_joins_a_skipped_giant_component():
    reference = nx.disjoint_union(nx.complete_graph(20), nx.complete_graph(5))
    reference.add_edge(19, 24)
    assert not compute(reference, "components").components.any()


def test_a_hub_does_not_overflow():
    leaves = 70_000
    edges = np.array([*((0, leaf) for leaf in range(1, leaves + 1)), (1, 2)])
    found = compute(edges)
    assert found.clustering[0] == pytest.approx(2 / (leaves * (leaves - 1)), rel=1e-12)
    assert found.triangles.sum() == 3


def test_only_what_is_asked_for_is_computed(monkeypatch):
    monkeypatch.setattr(triangles.kernels, "keep_upward", None)
    assert list(compute(nx.path_graph(4), "components")) == ["components"]
    monkeypatch.setattr(statistics, "weak_components", None)
    assert list(compute(nx.path_graph(4), ["degree"])) == ["degree"]


def test_results_are_labelled_and_the_users_to_change():
    found = compute(pd.DataFrame({"a": ["bo", "ann", "cy"], "b": ["ann", "cy", "bo"]}))
    assert found.triangles.sel(node="cy") == 1
    assert found.to_dataframe().index.tolist() == ["ann", "bo", "cy"]
    assert all(found[name].values.flags.writeable for name in found)


def test_a_pickled_graph_gives_the_same_answer():
    graph = graphs.Graph(nx.karate_club_graph())
    assert compute(pickle.loads(pickle.dumps(graph))).identical(compute(graph))


@pytest.mark.parametrize(
    ("properties", "message"),
    [("degrees", "'degrees' is not among .* one graph"), ([], "empty"), (3, "3 is not among")],
)
def test_unknown_properties_are_refused(properties, message):
    with pytest.raises(InputError, match=message):
        graphs.stats(sparse.eye_array(3), properties)


def test_the_demo_finds_its_planted_truth_and_can_miss_it(monkeypatch):
    small = demo.chains_of_cliques(cliques=60)
    monkeypatch.setattr(demo, "chains_of_cliques", lambda: small)
    assert [row.passed for row in demo.run(scheduler="sync")] == [True, True]
    small = small._replace(edges=small.edges[5:])
    assert not demo.run(scheduler="sync")[0].passed
