from functools import cache
from operator import attrgetter

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from shoal.tasks import graphs
from tests.contract.case import Case
from tests.tasks.graphs import oracle


def dense_graph():
    """Dense, so that a small graph has enough triangles to be counted in many parts."""
    upper = np.triu(np.random.default_rng(0).random((900, 900)) < 0.65, k=1)
    pieces = [sparse.csr_array(upper | upper.T), np.eye(3), 1 - np.eye(4)]
    return {"graph": sparse.csr_array(sparse.block_diag(pieces)), "properties": None}


def check_graph(result, graph, properties):
    links = graph.toarray() * (1 - np.eye(graph.shape[0]))
    degrees, closed = links.sum(axis=1), (links @ links * links).sum(axis=1)
    wedges = degrees * (degrees - 1)
    assert np.array_equal(result.degree, degrees)
    assert np.array_equal(result.triangles, closed / 2)
    assert np.allclose(result.clustering, closed / np.maximum(wedges, 1))
    assert np.isclose(result.transitivity, closed.sum() / wedges.sum())
    count, labels = connected_components(links)
    pairs = set(zip(labels, result.components.values, strict=True))
    assert len(pairs) == count == len(set(result.components.values))
    chances = np.where(
        degrees[:, None] > 0, links / np.maximum(degrees, 1)[:, None], 1 / len(links)
    )
    ranks = result.pagerank.values
    assert np.allclose(ranks, 0.85 * ranks @ chances + 0.15 / len(links), rtol=1e-7, atol=0)


def sparse_graph():
    """Few nodes but many arcs, so that the searches make several blocks."""
    upper = np.triu(np.random.default_rng(0).random((420, 420)) < 0.4, k=1)
    return {"graph": sparse.csr_array(upper | upper.T), "properties": ["closeness", "betweenness"]}


def check_paths(result, graph, properties):
    """Every pair is linked or has a neighbour in common, which makes both measures short."""
    links = graph.toarray().astype(float)
    size, common = len(links), links @ links
    apart = 1 - links - np.eye(size)
    assert common.min() > 0
    assert np.allclose(result.closeness, (size - 1) / (links + 2 * apart).sum(axis=0))
    through = (links @ (apart / common) * links).sum(axis=1)
    assert np.allclose(result.betweenness, through / (size - 1) / (size - 2))


def roads():
    """Whole lengths, which add up exactly, and enough arcs for several blocks of sources."""
    rng = np.random.default_rng(0)
    upper = np.triu(rng.integers(1, 1000, (330, 330)) * (rng.random((330, 330)) < 0.6), k=1)
    return {"graph": sparse.csr_array(upper + upper.T), "lengths": "weight"}


def check_shortest(result, graph, lengths, sources, targets):
    expected = dijkstra(graph, indices=sources)[:, targets]
    assert np.array_equal(result, expected)


def lengths_of_paths(**arguments):
    return graphs.shortest_paths(**arguments).then(attrgetter("lengths"))


def check_by_length(result, graph, lengths, properties):
    assert np.allclose(result.closeness, (graph.shape[0] - 1) / dijkstra(graph).sum(axis=0))
    groups = result.node.groupby(result.communities)
    expected = nx.community.modularity(nx.Graph(graph), [set(x.values) for _, x in groups])
    assert np.isclose(result.modularity, expected) and expected > 0.03


def long_walks():
    graph = nx.to_scipy_sparse_array(nx.karate_club_graph())
    return {"graph": graph, "length": 1000, "per_node": 110, "seed": 1}


def check_node2vec(result, graph, p, q, **sizes):
    chances = oracle.node2vec_chances(graph.toarray(), p, q)
    oracle.assert_follows(oracle.transitions(result[:, -100:], 2), chances)


def check_struc2vec(result, graph, **sizes):
    chances = oracle.struc2vec_chances(nx.from_scipy_sparse_array(graph), 0.3)
    oracle.assert_follows(oracle.transitions(result[:, :2], 1), chances)


def check_table(result, collection):
    matrices = [np.triu(matrix, 1) > 0 for (matrix, _, _), _ in oracle.random_collection(300)]
    assert result.edges.tolist() == [matrix.sum() for matrix in matrices] * 200
    assert result.triangles.tolist() == [(1 * m @ m * m).sum() for m in matrices] * 200


@cache
def many_graphs():
    return graphs.GraphCollection(oracle.random_collection(300) * 200)


def check_collection(result, graph, properties):
    oracle.assert_matches_loop(result, oracle.random_collection(300) * 200)


CASES = [
    Case(
        "graphs.stats",
        dense_graph,
        graphs.stats,
        check_graph,
        lambda: [
            ({"graph": sparse.csr_array((3, 4))}, "must be square"),
            ({"graph": sparse.csr_array([[0, np.nan], [1, 0]])}, "row 0, column 1"),
            ({"properties": ["girth"]}, "'girth' is not among"),
        ],
    ),
    Case(
        "graphs.stats of a collection",
        lambda: {"graph": many_graphs(), "properties": None},
        graphs.stats,
        check_collection,
        lambda: [
            ({"graph": []}, "no graphs"),
            ({"graph": [((np.ones((2, 3)), None, {}), 1.0)]}, "Graph 0 needs a square"),
            ({"properties": "triangles"}, "'triangles' is not among"),
        ],
    ),
    Case(
        "graphs.stats by source",
        sparse_graph,
        graphs.stats,
        check_paths,
        lambda: [({"sources": [0, 999]}, "the id 999")],
    ),
    Case(
        "graphs.stats by length, and communities",
        lambda: roads() | {"properties": ["closeness", "communities"]},
        graphs.stats,
        check_by_length,
        lambda: [({"resolution": -1}, "resolution must be"), ({"lengths": "km"}, "has no 'km'")],
    ),
    Case(
        "graphs.shortest_paths",
        lambda: roads() | {"sources": range(329, -1, -1), "targets": [5, 3]},
        lengths_of_paths,
        check_shortest,
        lambda: [({"sources": [999]}, "the id 999")],
    ),
    Case(
        "graphs.table",
        lambda: {"collection": many_graphs()},
        graphs.table,
        check_table,
        lambda: [({"collection": []}, "no graphs")],
    ),
    Case(
        "graphs.walks",
        lambda: long_walks() | {"p": 2, "q": 0.5},
        graphs.walks,
        check_node2vec,
        lambda: [({"p": 0}, "p must be"), ({"graph": [(0, 1, -1)]}, "negative weights")],
    ),
    Case(
        "graphs.struc2vec_walks",
        lambda: long_walks() | {"per_node": 50},
        graphs.struc2vec_walks,
        check_struc2vec,
        lambda: [({"stay_prob": 0}, "stay_prob must be")],
    ),
]
