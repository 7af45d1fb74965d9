import random

import igraph
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs._stats import communities
from tests.tasks.graphs.test_stats import by_id, compute, without_loops

ends = st.integers(0, 15)
edge_lists = st.lists(st.tuples(ends, ends, st.sampled_from([0, 0.1, 1, 3])), max_size=60)


def groups_of(found):
    numbers = by_id(found.communities)
    return [{v for v in numbers if numbers[v] == n} for n in range(len(set(numbers.values())))]


@given(edge_lists, st.booleans(), st.booleans(), st.sampled_from([0, 0.5, 1, 4]), st.integers(0, 9))
def test_modularity_is_networkxs_and_communities_are_connected(
    edges, directed, weighted, resolution, seed
):
    graph = (nx.DiGraph if directed else nx.Graph)()
    graph.add_weighted_edges_from(edges)
    found = compute(graph, "communities", weighted=weighted, resolution=resolution, seed=seed)
    graph, groups, weight = without_loops(graph), groups_of(found), "weight" if weighted else None
    assert all(nx.is_connected(graph.subgraph(group).to_undirected()) for group in groups)
    assert [*map(len, groups)] == sorted(map(len, groups), reverse=True)
    if not graph.size(weight):
        assert np.isnan(found.modularity) and len(groups) == len(graph)
        return
    score = nx.community.modularity(graph, groups, weight, resolution)
    assert float(found.modularity) == pytest.approx(score, abs=1e-12)
    for i, j in zip(*np.triu_indices(len(groups), 1), strict=True):
        merged = [groups[i] | groups[j], *(x for n, x in enumerate(groups) if n not in (i, j))]
        assert nx.community.modularity(graph, merged, weight, resolution) <= score + 1e-9


@pytest.mark.parametrize("seed", range(5))
def test_the_karate_club_gets_its_known_optimum(seed):
    found = compute(nx.karate_club_graph(), "communities", weighted=False, seed=seed)
    assert float(found.modularity) == pytest.approx(0.4197896)


@pytest.mark.parametrize("directed", [False, True])
def test_planted_communities_are_found(directed, monkeypatch):
    monkeypatch.setattr(communities, "_FEWEST_RUNS", 4)
    graph = nx.planted_partition_graph(12, 41, 0.4, 0.01, seed=0, directed=directed)
    found = groups_of(compute(graph, "communities"))
    assert set(map(frozenset, found)) == set(map(frozenset, graph.graph["partition"]))


def test_weights_and_resolution_decide_the_communities():
    ring = graphs.Graph([(v, (v + 1) % 12, 1e300 if v % 2 else 1e298) for v in range(12)])
    pairs = {frozenset({v, (v + 1) % 12}) for v in range(1, 12, 2)}
    assert set(map(frozenset, groups_of(compute(ring, "communities")))) == pairs
    assert len(groups_of(compute(ring, "communities", weighted=False))) in (3, 4)
    assert len(groups_of(compute(ring, "communities", resolution=0))) == 1
    assert len(groups_of(compute(ring, "communities", resolution=100))) == 12


def test_the_seed_alone_decides_also_on_a_scan(tmp_path):
    nx.write_edgelist(nx.gnm_random_graph(300, 900, seed=0), tmp_path / "edges.txt", data=False)
    graph = graphs.read(tmp_path / "edges.txt")
    found = compute(graph, "communities", seed=1)
    assert found.identical(compute(graphs.scan(tmp_path / "edges.txt"), "modularity", seed=1))
    assert not found.identical(compute(graph, "communities", seed=2))


def test_they_are_computed_only_when_asked_for():
    assert not {"communities", "modularity"} & set(compute(nx.karate_club_graph()))
    with pytest.raises(InputError, match="resolution is for communities"):
        graphs.stats(nx.karate_club_graph(), resolution=2)


def test_negative_weights_are_refused():
    signed = graphs.Graph([(0, 1, -1), (1, 2, 1)])
    with pytest.raises(InputError, match="modularity cannot use negative"):
        graphs.stats(signed, "communities")
    assert compute(signed, "communities", weighted=False).modularity == 0


@pytest.mark.parametrize("name", ["facebook_combined.txt", "ca-GrQc.csv", "Wiki-Vote.txt"])
def test_public_graphs_reach_igraphs_modularity(data, name):
    graph = graphs.read(data / "graphs" / "snap" / name, directed=False)
    reference = igraph.Graph(
        graph.n_nodes, np.transpose(graph.to_scipy().nonzero()).tolist()
    ).simplify()
    found = compute(graph, "communities")
    assert float(found.modularity) == pytest.approx(reference.modularity(found.communities.values))
    random.seed(0)  # Both are random searches, whose results vary by up to 3% on Wiki-Vote.
    theirs = [reference.community_leiden("modularity").modularity for _ in range(9)]
    ours = [compute(graph, "communities", seed=seed).modularity for seed in range(9)]
    assert np.mean(ours) > 0.995 * np.mean(theirs)
