import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from shoal.tasks import graphs
from tests.contract.case import Case
from tests.tasks.graphs.oracle import assert_matches_loop, random_collection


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


def many_graphs():
    return {"graph": random_collection(300) * 200, "properties": None}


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
        many_graphs,
        graphs.stats,
        lambda result, graph, properties: assert_matches_loop(result, graph),
        lambda: [
            ({"graph": []}, "no graphs"),
            ({"graph": [((np.ones((2, 3)), None, {}), 1.0)]}, "Graph 0 needs a square"),
            ({"properties": "triangles"}, "'triangles' is not among"),
        ],
    ),
]
