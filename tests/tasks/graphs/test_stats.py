import pickle
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shoal import InputError, ItemError
from shoal.tasks import graphs
from shoal.tasks.graphs import demo
from shoal.tasks.graphs._stats import centrality, job, triangles

edge_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=70)


def compute(graph, properties=None, **options):
    return graphs.stats(graph, properties, **options).compute(scheduler="sync", progress=False)


def by_id(variable):
    return dict(zip(variable.node.values.tolist(), variable.values.tolist(), strict=True))


def without_loops(graph):
    graph = graph.copy()
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return graph


def assert_same_groups(variable, expected):
    numbers = by_id(variable)
    groups = [{v for v in numbers if numbers[v] == n} for n in range(len(set(numbers.values())))]
    assert set(map(frozenset, groups)) == set(map(frozenset, expected))
    assert [*map(len, groups)] == sorted(map(len, groups), reverse=True)


def assert_pagerank(found, graph, **options):
    expected = nx.pagerank(without_loops(graph), tol=1e-14, max_iter=10_000, **options)
    assert by_id(found.pagerank) == pytest.approx(expected, abs=2e-8)


def assert_agrees(found, graph):
    graph = without_loops(graph)
    plain = graph.to_undirected()
    assert by_id(found.degree) == dict(graph.degree)
    assert by_id(found.triangles) == nx.triangles(plain)
    assert by_id(found.clustering) == pytest.approx(nx.clustering(graph))
    assert float(found.transitivity) == pytest.approx(nx.transitivity(graph))
    assert by_id(found.core_number) == nx.core_number(graph)
    assert_same_groups(found.components, nx.connected_components(plain))
    if graph.is_directed():
        assert by_id(found.in_degree) == dict(graph.in_degree)
        assert by_id(found.out_degree) == dict(graph.out_degree)
        assert_same_groups(found.strong_components, nx.strongly_connected_components(graph))
    assert_pagerank(found, graph)
    with warnings.catch_warnings(action="ignore"):  # networkx divides by a variance of 0.
        expected = nx.degree_assortativity_coefficient(graph) if graph.edges else np.nan
    ends = graph.edges if graph.is_directed() else graph.to_directed().edges
    leaving, entering = (
        (graph.out_degree, graph.in_degree) if graph.is_directed() else [graph.degree] * 2
    )
    varies = len({leaving[u] for u, _ in ends}) > 1 and len({entering[v] for _, v in ends}) > 1
    assert float(found.assortativity) == pytest.approx(
        expected if varies else np.nan, abs=1e-9, nan_ok=True
    )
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


@given(edge_lists, st.booleans())
def test_closeness_and_betweenness_agree_with_networkx(edges, directed):
    reference = without_loops((nx.DiGraph if directed else nx.Graph)(edges))
    found = compute(graphs.Graph(edges, directed=directed), ["closeness", "betweenness"])
    assert by_id(found.closeness) == pytest.approx(nx.closeness_centrality(reference))
    assert by_id(found.betweenness) == pytest.approx(nx.betweenness_centrality(reference))


@pytest.mark.parametrize("directed", [False, True])
def test_sources_in_many_blocks_add_up(directed, monkeypatch):
    monkeypatch.setattr(centrality, "_ARCS_PER_BLOCK", 1000)
    reference = nx.gnm_random_graph(150, 260, seed=4, directed=directed)
    found = compute(reference, ["closeness", "betweenness"])
    assert by_id(found.closeness) == pytest.approx(nx.closeness_centrality(reference))
    assert by_id(found.betweenness) == pytest.approx(nx.betweenness_centrality(reference))
    assert found.identical(compute(reference, ["closeness", "betweenness"], sources=10**6))


def test_given_sources_stand_for_all_other_nodes():
    reference, sources = nx.gnm_random_graph(30, 80, seed=5, directed=True), [3, 20, 7, 11]
    found = compute(reference, sources=sources)
    totals = nx.betweenness_centrality_subset(reference, sources, list(reference))
    for node in reference:
        others = [source for source in sources if source != node]
        lengths = nx.shortest_path_length(reference, target=node)
        reach = [lengths[source] for source in others if source in lengths]
        assert found.betweenness[node] == pytest.approx(totals[node] / len(others) / 28)
        assert found.closeness[node] == pytest.approx(
            len(reach) / max(sum(reach), 1) * len(reach) / len(others)
        )


def test_a_sample_follows_the_seed_and_nears_the_exact_values():
    graph, names = graphs.Graph(nx.barabasi_albert_graph(600, 3, 1)), ["closeness", "betweenness"]
    exact, sampled = compute(graph, names), compute(graph, names, sources=150, seed=1)
    assert sampled.identical(compute(graph, names, sources=150, seed=1))
    assert not sampled.identical(compute(graph, names, sources=150, seed=2))
    for name in names:
        assert np.corrcoef(exact[name], sampled[name])[0, 1] > 0.97
        assert float(sampled[name].mean()) == pytest.approx(float(exact[name].mean()), rel=0.05)


def test_too_many_shortest_paths_are_an_error_and_not_nan():
    doubling = [(2 * k + a, 2 * k + 2 + b) for k in range(1100) for a in (0, 1) for b in (0, 1)]
    with pytest.raises(ItemError, match="over 1e308 shortest paths"):
        compute(graphs.Graph(doubling), "betweenness", sources=[0, 1])


@given(
    st.lists(st.tuples(*[st.integers(0, 7)] * 3), min_size=1, max_size=25),
    st.booleans(),
    st.sampled_from([0, 0.5, 0.85, 0.95]),
    st.booleans(),
)
def test_weighted_and_personalised_pagerank(edges, directed, alpha, personalised):
    graph = graphs.Graph(edges, directed=directed)
    reference = nx.MultiDiGraph() if directed else nx.MultiGraph()
    reference.add_weighted_edges_from(edges)
    restart = {edges[0][0]: 3, edges[-1][1]: 1} if personalised else None
    options = {"alpha": alpha, "personalization": restart}
    assert_pagerank(compute(graph, "pagerank", **options), reference, **options)
    plain = (nx.DiGraph if directed else nx.Graph)([edge[:2] for edge in edges])
    assert_pagerank(compute(graph, "pagerank", weighted=False, **options), plain, **options)


def test_pagerank_settles_on_a_cycle_against_the_order_of_the_sweep():
    cycle, restart = nx.cycle_graph(50, nx.DiGraph).reverse(), pd.Series({0: 1.0})
    found = compute(cycle, "pagerank", personalization=restart, tolerance=1e-300)
    assert_pagerank(found, cycle, personalization={0: 1})


def test_negative_weights_keep_only_pagerank_from_running():
    signed = graphs.Graph([("a", "b", 1), ("b", "c", -2)])
    assert "pagerank" not in compute(signed) and "pagerank" in compute(signed, weighted=False)
    with pytest.raises(InputError, match=r"Edge \('b', 'c'\) has the weight -2"):
        graphs.stats(signed, "pagerank")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1}, "alpha must be below 1"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"personalization": {9: 1}}, "the id 9, which is no node"),
        ({"personalization": {0: 0}}, "one above"),
        ({"personalization": {0: 1, 1: np.nan}}, "finite numbers"),
        ({"personalization": [1, 0, 0]}, "must map ids"),
        ({"properties": "degree", "personalization": {0: 1}}, "is for pagerank"),
        ({"properties": "degree", "sources": 2}, "neither is asked for"),
        ({"sources": 0.5}, "sources must be a whole number"),
        ({"sources": [0]}, "at least two"),
        ({"sources": [0, 0]}, "the id 0 twice"),
        ({"sources": [0, "x"]}, "the id 'x', which is no node"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        graphs.stats(nx.path_graph(3), **options)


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
    for name in job._IN_ONE_PIECE.keys() - {"degree"}:
        monkeypatch.setitem(job._IN_ONE_PIECE, name, None)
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
