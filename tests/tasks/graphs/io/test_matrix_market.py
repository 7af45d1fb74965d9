import gzip

import numpy as np
import pytest
from scipy import io, sparse

from shoal import InputError
from shoal.tasks import graphs

REAL = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "graph.mtx").write_bytes(gzip.compress(content.encode()))
        return graphs.read(tmp_path / "graph.mtx", **options)

    return read


@pytest.mark.parametrize("form", [sparse.coo_array, np.array])
@pytest.mark.parametrize("symmetric", [False, True])
def test_what_scipy_writes(tmp_path, form, symmetric):
    matrix = np.array([[0, 2.5, 0], [2.5 * symmetric, 1, 0], [0, 0, 0]])
    io.mmwrite(tmp_path / "graph.mtx", form(matrix), comment="a note, 1.5")
    graph = graphs.read(tmp_path / "graph.mtx")
    assert (graph.nodes.tolist(), graph.directed) == ([1, 2, 3], not symmetric)
    assert np.array_equal(graph.to_scipy().toarray(), matrix)


def test_a_pattern_with_one_percent_sign_and_a_repeat(read):
    graph = read("%MatrixMarket matrix coordinate pattern symmetric\r\n4 4 3\r\n2 1\r\n3 2\r\n2 1 ")
    assert repr(graph) == "<Graph: 4 nodes, 2 edges>"


def test_direction_can_be_overruled(read):
    assert repr(read(REAL + "2 2 1\n1 2 1", directed=False)) == "<Graph: 2 nodes, 1 edges>"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (REAL + "2 3 1\n1 2 1\n", "square matrix, not 2 x 3"),
        (REAL + "2 2 2\n1 2 1\n", "Truncated"),
        (REAL + "2 2 1\n1 2 1\n2 1 1\n", "more numbers"),
        (REAL + "2 2 1\n1 3 1\n", "Line 3"),
        (REAL + "2 2 1\n0 1 1\n", "Line 3"),
        (REAL + "2 2 1\n1 2 0,5\n", "line 3 is '1 2 0,5'"),
        (REAL + "2 2 1\n1 2 nan\n", "line 3 is '1 2 nan'"),
        (REAL + "2 2 99999999999\n1 2 1\n", "cut short"),
        (REAL, "graph.mtx"),
        (REAL.replace("real", "integer") + "2 2 1\n1 2 0.5\n", "has decimals"),
        (REAL.replace("real", "complex") + "2 2 1\n1 2 1 1\n", "real numbers"),
    ],
)
def test_bad_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
