import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shoal import InputError
from shoal.tasks.graphs import Graph

PATH = np.array([[0, 2, 0, 0], [2, 0, 3, 0], [0, 3, 1, 0], [0, 0, 0, 0]])


def dense(graph):
    return graph.to_scipy().toarray().tolist()


@given(st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=1, max_size=40), st.booleans())
def test_rows_are_sorted_and_repeats_add_their_weights(edges, directed):
    expected = np.zeros((7, 7))
    for source, target, weight in edges:
        for place in {(source, target), (source, target) if directed else (target, source)}:
            expected[place] += weight
    matrix = Graph(edges, directed=directed, nodes=range(7)).to_scipy()
    assert matrix.has_canonical_format
    assert np.array_equal(matrix.toarray(), expected)


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.lil_array,
        sparse.dok_array,
        sparse.dia_array,
        sparse.bsr_array,
        np.array,
        np.ndarray.tolist,
        pd.DataFrame,
        nx.from_numpy_array,
    ],
)
def test_every_form_of_a_matrix_is_the_same_graph(convert):
    graph = Graph(convert(PATH))
    assert (graph.n_nodes, graph.n_edges, graph.directed) == (4, 2, False)
    assert dense(graph) == PATH.tolist()


def test_a_matrix_is_directed_unless_it_is_symmetric():
    upper = sparse.triu(PATH)
    assert Graph(upper).directed
    assert dense(Graph(upper, directed=False)) == PATH.tolist()
    assert Graph(PATH, directed=True).n_edges == 4
    assert not Graph(PATH * (1 + 1e-12 * np.tri(4))).directed


def test_a_matrix_is_tidied_in_a_copy():
    matrix = sparse.csr_array(([1.0, 0.0, 2.0], [1, 2, 1], [0, 3, 3, 3]), shape=(3, 3))
    graph = Graph(matrix, nodes=["a", "b", "c"])
    assert (graph.n_edges, dense(graph)[0], list(graph.nodes)) == (1, [0, 3, 0], ["a", "b", "c"])
    assert matrix.indices.tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    "ids",
    [
        [-5, -4, -2],
        [-(2**63), 0, 2**63 - 1],
        np.array([1, 2**63 + 1, 2**63 + 2], np.uint64),
        np.array([-128, 0, 127], np.int8),
        [0.5, 1.0, 2.0],
        ["007", "7", "é"],
        [(0, 1), (0, 2), (1, 0)],
        [3, "a", (1, 2)],
    ],
    ids=str,
)
def test_ids_are_kept_and_sorted(ids):
    column = pd.Series(ids)
    graph = Graph(pd.DataFrame({"u": column[[2, 1]].array, "v": column[[1, 0]].array}))
    assert list(graph.nodes) == list(ids)
    assert dense(graph) == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


def test_columns_are_found_by_name():
    table = pd.DataFrame({"Weight": [2.5], "Target": ["a"], "year": [1999], "Source": ["b"]})
    assert dense(Graph(table, directed=True)) == [[0, 0], [2.5, 0]]
    assert dense(Graph(table.astype({"Target": "category"}), directed=True)) == [[0, 0], [2.5, 0]]


def test_networkx_keeps_its_order_direction_and_lone_nodes():
    source = nx.MultiDiGraph([("z", "a"), ("z", "a")])
    source.add_node("m")
    graph = Graph(source)
    assert (list(graph.nodes), graph.n_edges, graph.directed) == (["z", "a", "m"], 1, True)
    assert Graph(nx.path_graph(3), directed=True).n_edges == 4


def with_index(matrix, name, value):
    getattr(matrix, name)[0] = value
    return matrix


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (sparse.csr_array((2, 3)), {}, r"square.*\(2, 3\)"),
        (sparse.csr_array([[0, np.nan], [1, 0]]), {}, "nan in row 0, column 1"),
        (sparse.csr_array([[0, 1j], [1, 0]]), {}, "real numbers"),
        (with_index(sparse.csr_array(PATH), "indices", 99), {}, "damaged"),
        (with_index(sparse.coo_array(PATH), "row", -7), {}, "damaged"),
        (PATH, {"nodes": [1, 2]}, "2 ids, but the matrix has 4 rows"),
        (np.eye(3), {}, "may be a matrix or a table"),
        (np.zeros((2, 9)), {}, "Transpose"),
        ([(1, 2), (3,)], {}, "Edge 1 is"),
        ([(1, 2), (3, None)], {}, "Row 1 of the edges has no target"),
        ([(1, "1")], {}, "sources are numbers and the targets are text"),
        ([(1, 2, np.inf)], {}, "Edge 0 has the weight inf"),
        ([(1, 2)], {"nodes": [1]}, "the id 2, which nodes lacks"),
        ([(1, 2)], {"nodes": [1, 2, 1]}, "the id 1 twice"),
        ([(1, 2)], {"directed": "no"}, "True or False"),
        (nx.Graph([(1, 2, {"weight": "far"})]), {}, r"Edge \(1, 2\) has the weight far"),
        ("edges.txt", {}, "graphs.read"),
        (None, {}, "not NoneType"),
    ],
)
def test_bad_sources_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        Graph(source, **options)


@pytest.mark.parametrize("is_directed", [False, True])
@pytest.mark.parametrize("directed", [None, False, True])
def test_an_igraph_graph_is_taken_as_a_networkx_one_is(is_directed, directed):
    edges = [("cy", "bo", 2.0), ("bo", "cy", 3.0), ("bo", "bo", 1.5), ("ann", "cy", 1.0)]
    theirs = igraph.Graph.TupleList(edges, is_directed, weights=True) + "alone"
    reference = (nx.MultiDiGraph if is_directed else nx.MultiGraph)()
    reference.add_weighted_edges_from(edges)
    reference.add_node("alone")
    graph, expected = (Graph(x, directed=directed) for x in (theirs, reference))
    assert graph.nodes.tolist() == ["cy", "bo", "ann", "alone"]
    assert graph.directed == (is_directed if directed is None else directed)
    matrix = nx.to_numpy_array(reference)
    if is_directed and directed is False:
        matrix += matrix.T - np.diag(matrix.diagonal())
    assert graph.to_scipy().toarray().tolist() == matrix.tolist()
    assert expected.to_scipy().toarray().tolist() == matrix.tolist()


def test_igraph_vertices_need_no_names_but_distinct_ones():
    ring = igraph.Graph.Ring(3)
    assert repr(Graph(ring)) == "<Graph: 3 nodes, 3 edges>"
    assert Graph(igraph.Graph()).n_nodes == 0
    ring.vs["name"] = ["a", "b", "a"]
    with pytest.raises(InputError, match="another's name, 'a'"):
        Graph(ring)
