import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from shoal import InputError
from shoal.tasks import graphs
from tests.tasks.graphs.oracle import assert_matches_loop, random_collection

BOND = np.array([[0, 1], [1, 0]])
PLAIN = (BOND, None, None)


def compute(collection, properties=None):
    return graphs.stats(collection, properties).compute(scheduler="sync", progress=False)


@pytest.mark.parametrize(("limit", "size"), [("_BLOCK_GRAPHS", 7), ("_BLOCK_ARCS", 1)])
def test_blocks_merge_to_the_loops_answer_also_for_large_targets(limit, size, monkeypatch):
    monkeypatch.setattr(graphs.collection, limit, size)
    items = random_collection(200)
    assert_matches_loop(compute(items), items)


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist])
def test_matrices_may_be_sparse_or_lists(convert):
    items = random_collection(20)
    converted = [((convert(matrix), *rest), target) for (matrix, *rest), target in items]
    assert_matches_loop(compute(converted), items)


def test_a_graph_without_edges_has_the_degree_zero():
    items = [(np.zeros((0, 0)), None, {}), PLAIN, (np.zeros((1, 1)), None, {})]
    found = compute(items)
    assert list(found) == ["degrees", "degree_counts"]
    assert found.degrees.values.tolist() == [0, 1]
    assert compute(items, "edge_labels").edge_labels.size == 0


def test_labels_may_be_of_any_kind():
    items = [(BOND, None, {(0, 1): "double"}), (BOND, None, {(0, 1): ["aromatic", 2]})]
    assert compute(items).edge_labels.values.tolist() == [2, "aromatic", "double"]
    assert compute(items[:1]).edge_labels.values.tolist() == ["double"]


@pytest.mark.parametrize("labels", [[0, 63], [0, 64], [-1, 5], [3, 2**40]])
def test_whole_labels_of_any_size(labels):
    assert compute([(BOND, None, {(0, 1): labels})]).edge_labels.values.tolist() == labels


@pytest.mark.parametrize("block", [7, 1000])
def test_the_table_has_networkxs_values_for_each_graph(block, monkeypatch):
    monkeypatch.setattr(graphs.collection, "_BLOCK_GRAPHS", block)
    items = random_collection(60)
    items[6] = items[14] = ((np.zeros((0, 0)), None, None), [0, 0])
    table = graphs.table(items).compute(scheduler="sync")
    assert table.index.name == "graph" and len(table) == 60
    for ((matrix, _, _), target), row in zip(items, table.to_dict("records"), strict=True):
        graph = nx.from_numpy_array(matrix * (1 - np.eye(len(matrix))))
        expected = {
            "nodes": len(graph),
            "edges": graph.number_of_edges(),
            "max_degree": max(dict(graph.degree).values(), default=0),
            "triangles": sum(nx.triangles(graph).values()) // 3,
            "average_clustering": nx.average_clustering(graph) if graph else 0,
            "components": nx.number_connected_components(graph),
        }
        assert row == pytest.approx(expected | {"target_0": target[0], "target_1": target[1]})


def test_a_target_cannot_hide_a_column_of_the_table():
    collection = graphs.GraphCollection([PLAIN], pd.DataFrame({"edges": [9], "mass": [3]}))
    table = graphs.table(collection).compute(scheduler="sync")
    assert table.loc[0, ["edges", "target_edges", "mass"]].tolist() == [1, 9, 3]
    with pytest.raises(InputError, match="collection of graphs, not a Graph"):
        graphs.table(graphs.Graph([(1, 2)]))


def test_a_table_of_targets_names_them():
    targets = pd.DataFrame({"mass": [1, 3], "charge": [5, 5]})
    collection = graphs.GraphCollection([PLAIN, PLAIN], targets)
    found = compute(collection, "target_std")
    assert list(found) == ["target_std"]
    assert found.target_std.to_series().to_dict() == {"mass": 1, "charge": 0}
    assert (len(collection), collection.n_nodes, collection.n_edges) == (2, 4, 2)


def test_a_data_set_needs_only_a_length_and_indexing():
    class Repeated:
        def __len__(self):
            return 3

        def __getitem__(self, number):
            return PLAIN, number

    assert compute(graphs.GraphCollection(Repeated())).target_mean == 1


def test_a_missing_target_stops_only_what_needs_it():
    items = [(PLAIN, [1.0]), (PLAIN, [np.nan])]
    assert compute(items, "degrees").degrees.values.tolist() == [1]
    with pytest.raises(InputError, match=r"Graph 1 .* target nan"):
        graphs.stats(items)
    with pytest.raises(InputError, match="no targets"):
        graphs.stats([PLAIN], "target_mean")


@pytest.mark.parametrize(
    ("items", "targets", "message"),
    [
        ([], None, "no graphs"),
        ([PLAIN] * 3, [1, 2], "3 graphs but 2 targets"),
        ([(PLAIN, 1)], [1], "their own targets"),
        ([(PLAIN, 1), PLAIN], None, "only one has a target"),
        ([PLAIN, (PLAIN, 1)], None, "only one has a target"),
        ([(PLAIN, [1]), (PLAIN, [1, 2])], None, r"Graph 1's target has the shape \(2,\)"),
        ([(PLAIN, "toxic")], None, "must be numbers"),
        ([PLAIN, (np.ones((2, 3)), None, None)], None, "Graph 1 needs a square matrix"),
        ([PLAIN, (BOND * np.nan, None, None)], None, "Graph 1's matrix has NaN"),
        ([(BOND, None, [1])], None, "edge labels must be"),
        ([(BOND, None, {(0, 1): [[1]]})], None, "plain values"),
        ([(0, 1), (1, 2)], None, r"graphs.Graph\(edges\)"),
    ],
)
def test_bad_collections_are_refused(items, targets, message):
    with pytest.raises(InputError, match=message):
        graphs.GraphCollection(items, targets)
