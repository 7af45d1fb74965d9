import pickle
from itertools import pairwise

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite
from scipy.sparse import csgraph

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs import paths
from shoal.tasks.graphs._stats import centrality
from shoal.tasks.graphs.io import ranges
from tests.tasks.graphs.test_stats import by_id, compute

BOTH = ["closeness", "betweenness"]
ROADS = [("york", "hull", 6), ("york", "selby", 2), ("selby", "hull", 3), ("ely", "diss", 1)]


def edge_lists(least):
    ends = st.integers(0, 11)
    return st.lists(st.tuples(ends, ends, st.integers(least, 4)), min_size=1, max_size=60)


def search(*arguments, **options):
    return graphs.shortest_paths(*arguments, **options).compute(scheduler="sync", progress=False)


def shortest_of_repeats(edges, directed):
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_weighted_edges_from(sorted(edges, key=lambda edge: -edge[2]))
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return graph


def assert_shortest(found, graph, weight):
    for source, row in found.lengths.iterrows():
        expected = nx.shortest_path_length(graph, source, weight=weight)
        assert row.to_dict() == {node: expected.get(node, np.inf) for node in row.index}
        for target in row.index:
            route = found.route(source, target)
            assert route[:1] + route[-1:] == [source, target] * (target in expected)
            steps = [graph.edges[step].get(weight, 1) for step in pairwise(route)]
            assert sum(steps) == expected.get(target, 0)


@given(edge_lists(0), st.booleans(), st.sampled_from([None, "weight"]), st.booleans())
def test_lengths_and_routes_agree_with_networkx(edges, directed, lengths, has_targets):
    graph = graphs.Graph(edges, directed=directed)
    sources, targets = graph.nodes[::-3], graph.nodes[::-2] if has_targets else None
    found = search(graph, sources, targets, lengths=lengths)
    assert found.lengths.index.tolist() == list(sources)
    assert found.lengths.columns.tolist() == list(targets if has_targets else graph.nodes)
    assert_shortest(found, shortest_of_repeats(edges, directed), lengths)


def test_a_deep_heap_and_many_blocks_give_igraphs_lengths(monkeypatch):
    monkeypatch.setattr(paths, "_ARCS_PER_BLOCK", 50_000)
    rng = np.random.default_rng(0)
    reference = igraph.Graph(5000, rng.integers(5000, size=(20_000, 2)).tolist(), directed=True)
    reference.es["km"] = rng.lognormal(0, 2, 20_000).tolist()
    found = search(reference, range(7), lengths="km")
    assert np.array_equal(found.lengths, reference.distances(range(7), weights="km"))
    assert np.array_equal(search(reference, range(7)).lengths, reference.distances(range(7)))


@given(edge_lists(1), st.booleans(), st.sampled_from([1, 0.1]))
def test_centrality_by_length_agrees_with_networkx(edges, directed, unit):
    """Tenths do not add up exactly, and must tie wherever whole numbers do."""
    graph = graphs.Graph([(u, v, w * unit) for u, v, w in edges], directed=directed)
    found, reference = compute(graph, BOTH, lengths="weight"), shortest_of_repeats(edges, directed)
    closeness = nx.closeness_centrality(reference, distance="weight")
    assert by_id(found.closeness * unit) == pytest.approx(closeness)
    betweenness = nx.betweenness_centrality(reference, weight="weight")
    assert by_id(found.betweenness) == pytest.approx(betweenness)


def test_lengths_and_weights_can_be_different_attributes(monkeypatch):
    monkeypatch.setattr(centrality, "_ARCS_PER_BLOCK", 1000)
    graph = nx.karate_club_graph()
    nx.set_edge_attributes(graph, {(u, v): 1 + (u * v) % 5 for u, v in graph.edges}, "km")
    expected = nx.betweenness_centrality(graph, weight="km")
    for given_as in graph, igraph.Graph.from_networkx(graph), nx.to_pandas_edgelist(graph):
        found = compute(given_as, ["pagerank", "betweenness"], lengths="km")
        assert by_id(found.betweenness) == pytest.approx(expected)
        assert by_id(found.pagerank) == pytest.approx(nx.pagerank(graph, tol=1e-12))


def test_weights_are_no_lengths_unless_they_are_named():
    assert compute(graphs.Graph(ROADS), "betweenness").betweenness.max() == 0
    found = compute(graphs.Graph(ROADS), "betweenness", lengths="weight")
    assert found.betweenness.idxmax() == "selby"


def test_a_road_listed_both_ways_is_no_longer(tmp_path):
    both_ways = ROADS + [(v, u, km) for u, v, km in ROADS]
    pd.DataFrame(both_ways, columns=["from", "to", "km"]).to_csv(tmp_path / "a.csv", index=False)
    packed = graphs.read(tmp_path / "a.csv")
    arcs = nx.MultiDiGraph([(u, v, {"weight": km}) for u, v, km in both_ways * 2])
    undirected = graphs.Graph(arcs, directed=False)
    scan, copy = graphs.scan(tmp_path / "a.csv"), pickle.loads(pickle.dumps(packed))
    for graph in both_ways, packed, copy, scan, arcs, undirected:
        assert search(graph, ["york"], lengths="weight").lengths.loc["york", "hull"] == 5
    assert packed.to_scipy().max() == 12  # As a strength, each listing still counts.


def test_a_column_of_lengths_is_no_strength_and_other_columns_do_not_matter():
    ring = pd.DataFrame({"a": [0, 1, 2], "b": [1, 2, 0], "km": [1, 9, 1]})
    for table in ring, ring.assign(minutes=[5, None, 1]), ring[["km", "a", "b"]]:
        found = compute(table, ["pagerank", "closeness"], lengths="km")
        assert found.pagerank.values == pytest.approx([1 / 3] * 3)
        assert found.closeness.values == pytest.approx([1, 2 / 3, 2 / 3])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl", "a.xlsx", "*.tsv"])
def test_any_column_can_be_the_weights_of_a_directed_table(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "_EDGE_BYTES", 5000)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 99, (900, 4)), columns=["u", "v", "weight", "km"])
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table.to_excel(tmp_path / "a.xlsx", index=False)
    for half in 0, 1:
        table[half::2].to_csv(tmp_path / f"{half}.tsv", sep="\t", index=False)
    expected = shortest_of_repeats(table[["u", "v", "km"]].values.tolist(), True)
    options = {"directed": True, "weight": "km"}
    read, scan = (how(tmp_path / name, **options) for how in (graphs.read, graphs.scan))
    for graph in read, scan, graphs.Graph(table, **options):
        assert_shortest(search(graph, [1], lengths="weight"), expected, "weight")
    for how in graphs.read, lambda *x, **y: graphs.scan(*x, **y).compute(scheduler="sync"):
        with pytest.raises(InputError, match="no column 'miles'"):
            how(tmp_path / name, weight="miles")


@pytest.mark.parametrize("rows", [3, 100_000])
def test_timestamps_are_no_weights_unless_they_are_named(rows, tmp_path):
    table = pd.DataFrame({"from": range(rows), "to": 0, "Timestamp": 1_700_000_000})
    table.to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(UserWarning, match="weight='Timestamp'"):
        assert graphs.read(tmp_path / "a.csv").to_scipy().max() == 1
    assert graphs.Graph(table).to_scipy().max() == 1
    assert graphs.Graph(table, weight="timestamp").to_scipy().max() == 1_700_000_000


def test_durations_are_seconds():
    trips = pd.DataFrame({"a": [0, 1], "b": [1, 2], "time": pd.to_timedelta(["1min", "2s"])})
    assert search(trips, [0], [2], lengths="time").lengths.values.tolist() == [[62]]
    with pytest.raises(InputError, match="nan in 'time'"):
        search(trips.assign(time=trips.time.shift()), [0], lengths="time")


def test_a_matrixs_stored_zero_is_not_taken_for_a_missing_road(tmp_path):
    matrix = sparse.coo_array(([0, 1, 5], ([0, 1, 0], [1, 2, 2])), (4, 4))
    mmwrite(tmp_path / "a.mtx", matrix)
    masked = np.ma.masked_invalid(csgraph.csgraph_to_dense(matrix.tocsr(), np.inf))
    for graph in matrix, masked, graphs.read(tmp_path / "a.mtx"):
        with pytest.raises(InputError, match="stores a 0"):
            search(graph, [1], lengths="weight")
    matrix.eliminate_zeros()
    matrix.setdiag(0)
    assert search(matrix, [0], [2], lengths="weight").lengths.values.tolist() == [[5]]
    with pytest.raises(InputError, match="is no edge list"):
        graphs.read(tmp_path / "a.mtx", weight="km")


def test_routes_outlast_changes_to_the_frame_and_repeats_count_once():
    found = search(ROADS, ["york", "ely", "york"], ["hull", "diss", "hull"])
    assert found.lengths.shape == (2, 2)
    found.lengths = found.lengths.sort_index().replace(np.inf, np.nan)
    assert (found.route("york", "hull"), found.route("york", "diss")) == (["york", "hull"], [])


@pytest.mark.parametrize("library", [nx.MultiGraph, igraph.Graph])
def test_parallel_edges_count_without_weights_too(library):
    edges = [(1, 2), (0, 3)] + [(0, 1), (3, 2)] * 20 + [(0, 1)]
    found = compute(library(edges), ["communities", "pagerank"])
    expected = nx.community.modularity(nx.MultiGraph(edges), [{0, 1}, {2, 3}])
    assert float(found.modularity) == pytest.approx(expected)
    assert by_id(found.pagerank) == pytest.approx(nx.pagerank(nx.MultiGraph(edges), tol=1e-12))


def test_the_table_has_the_pairs_that_a_path_joins():
    found = search(ROADS, ["york", "ely"], ["hull", "diss"], lengths="weight")
    assert found.to_frame(routes=True).to_dict("list") == {
        "source": ["york", "ely"],
        "target": ["hull", "diss"],
        "length": [5, 1],
        "route": [["york", "selby", "hull"], ["ely", "diss"]],
    }
    with pytest.raises(InputError, match="'selby' is not among the targets"):
        found.route("york", "selby")
    with pytest.raises(InputError, match="'hull' is not among the sources"):
        found.route("hull", "hull")


def test_tuples_can_be_ids():
    found = search(nx.grid_2d_graph(1, 3), [(0, 0)])
    assert found.route((0, 0), (0, 2)) == [(0, 0), (0, 1), (0, 2)]
    assert found.to_frame().target.tolist() == [(0, 0), (0, 1), (0, 2)]


def test_a_negative_loop_is_never_taken():
    assert search([(0, 0, -1), (0, 1, 2)], [0], lengths="weight").lengths.values.tolist() == [
        [0, 2]
    ]


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (ROADS, {"sources": ["leeds"]}, "sources has the id 'leeds'"),
        (ROADS, {"sources": "york"}, "must be a list of ids"),
        (ROADS, {"sources": []}, "at least one id"),
        (ROADS, {"targets": ["leeds"]}, "targets has the id 'leeds'"),
        (ROADS, {"lengths": True}, "must name an attribute"),
        (ROADS, {"lengths": "km"}, "no column 'km'"),
        (graphs.Graph(ROADS), {"lengths": "km"}, "with weight='km'"),
        (sparse.eye_array(4), {"lengths": "km"}, "A matrix has no 'km'"),
        (nx.Graph([(0, 1, {"weight": 5}), (1, 2, {})]), {"lengths": "weight"}, "no attribute"),
        (igraph.Graph(2, vertex_attrs={"name": ["a", "a"]}), {}, "another's name, 'a'"),
        (igraph.Graph(2, vertex_attrs={"name": ["a", None]}), {}, "no name"),
        ([*ROADS, ("hull", "york", -1)], {"lengths": "weight"}, "length -1"),
        ([("york", "hull")], {"lengths": "weight"}, "no weights"),
        (nx.Graph([("york", "hull")]), {"lengths": "km"}, r"\('york', 'hull'\) has no attribute"),
        (pd.DataFrame(ROADS), {"lengths": "km"}, "no column 'km'"),
    ],
)
def test_bad_input_is_refused_before_the_work(graph, options, message):
    with pytest.raises(InputError, match=message):
        graphs.shortest_paths(graph, **{"sources": ["york"], **options})


def test_only_betweenness_refuses_a_length_of_zero():
    graph = graphs.Graph([(0, 1, 0), (1, 2, 0.5)])
    assert compute(graph, "closeness", lengths="weight").closeness.values.tolist() == [4, 4, 2]
    with pytest.raises(InputError, match="length 0"):
        graphs.stats(graph, "betweenness", lengths="weight")
    with pytest.raises(InputError, match="lengths is for closeness"):
        graphs.stats(sparse.eye_array(4), lengths="weight")
