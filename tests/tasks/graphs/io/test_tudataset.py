import shutil

import pytest

from shoal import InputError
from shoal.tasks import graphs

#: A path of three nodes; then an edge, with a loop and a repeat, beside a lone node.
PARTS = {
    "A": "1, 2\n2, 1\n2, 3\n3, 2\n4, 5\n5, 4\n4, 4\n4, 5\n",
    "graph_indicator": "1\n1\n1\n2\n2\n2\n",
    "graph_labels": "1\n-2\n",
    "edge_labels": "7\n7\n0\n0\n3\n3\n3\n3\n",
    "node_labels": "5\n5\n6\n5\n5\n9\n",
}


@pytest.fixture
def write(tmp_path):
    def write(**changes):
        folder = tmp_path / "TOY" / "raw"
        folder.mkdir(parents=True)
        for part, content in (PARTS | changes).items():
            if content is not None:
                (folder / f"TOY_{part}.txt").write_text(content)
        return folder

    return write


def summary(path, **options):
    found = graphs.stats(graphs.read(path, **options)).compute(scheduler="sync", progress=False)
    return {name: found[name].values.tolist() for name in found}


def test_a_folder_its_parents_and_its_zip(write, tmp_path):
    folder = write()
    archive = shutil.make_archive(tmp_path / "toy", "zip", folder.parent)
    for path in (folder, folder.parent, tmp_path, archive):
        assert summary(path) == {
            "degrees": [0, 1, 2],
            "degree_counts": [1, 4, 1],
            "node_labels": [5, 6, 9],
            "edge_labels": [0, 3, 7],
            "target_mean": -0.5,
            "target_std": 1.5,
        }
    assert repr(graphs.read(folder)) == "<GraphCollection: 2 graphs, 6 nodes, 3 edges>"


def test_arcs_listed_once_are_edges_unless_directed(write):
    folder = write(A="1, 2\n1, 3\n", edge_labels=None, graph_labels=None)
    assert summary(folder)["degrees"] == [0, 1, 2]
    assert summary(folder, directed=True)["degrees"] == [0, 1]


@pytest.mark.parametrize(
    "rows", ["0.5, 10\n1.5, 30\n", "0,5;10\n1,5;30\n;\n", '"0.5","10"\n1.5,30,']
)
def test_attributes_are_the_targets_where_there_are_no_labels(write, rows):
    folder = write(graph_labels=None, graph_attributes=rows)
    assert summary(folder)["target_mean"] == [1, 20]


def test_graph_ids_may_be_sparse_and_unsorted(write):
    parts = {"A": "1, 3\n", "graph_indicator": "900\n5\n900\n"}
    collection = graphs.read(write(**parts, edge_labels=None, node_labels=None))
    assert graphs.table(collection).compute(scheduler="sync").edges.to_dict() == {5: 0, 900: 1}
    assert collection.to_scipy().toarray().tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": None}, "no TU data set"),
        ({"graph_indicator": None}, "graph_indicator.txt is missing"),
        ({"A": "0, 1\n"}, "row 1 is '0, 1', but ids .* from 1"),
        ({"A": "1, 2\n6, 7\n"}, "row 2 is '6, 7', but .* only 6 nodes"),
        ({"A": "3, 4\n"}, "different graphs"),
        ({"A": "1, 2, 3\n"}, "3 columns"),
        ({"A": "1, 2\n\n3\n"}, "line 3 has 1 values"),
        ({"graph_labels": "1\nyes\n"}, "line 2 holds 'yes'"),
        ({"graph_labels": "1\n"}, "1 rows, but the data set has 2 graphs"),
        ({"edge_labels": "1\n"}, "1 rows, but the data set has 8 rows of arcs"),
        ({"node_labels": "1\n"}, "1 rows, but the data set has 6 nodes"),
        ({"graph_labels": "1,2,\n1,,2\n"}, "line 2 has a blank cell"),
        ({"other_A": "1, 2\n"}, "holds 2 data sets"),
    ],
)
def test_bad_sets_are_refused(write, changes, message):
    with pytest.raises(InputError, match=message):
        graphs.read(write(**changes))


def test_one_of_several_subfolders_is_not_chosen_unasked(write, tmp_path):
    write()
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match="no TU data set"):
        graphs.read(tmp_path)
