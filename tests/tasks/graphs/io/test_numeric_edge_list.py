"""The fast route must give what the general reader gives, or decline."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs.io import numeric_edge_list, one_file

ENDS = np.random.default_rng(0).integers(0, 500, (400, 2)).tolist()


@pytest.fixture(scope="module")
def both_ways(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "edges.txt"

    def outcome(block, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(numeric_edge_list, "_BLOCK_BYTES", block or 1 << 20)
            if block is None:
                patch.setattr(one_file, "read_plain", lambda *_: None)
            fast = False
            try:
                fast = numeric_edge_list.read_plain(path, options.get("header")) is not None
                graph = graphs.read(path, directed=True, **options)
            except InputError as error:
                return fast, str(error)
        return fast, (graph.nodes.tolist(), graph.nodes.dtype, dict(graph.to_scipy().todok()))

    def compare(content, block=512, **options):
        """Assert that the routes agree, and return whether the fast one was taken."""
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        (fast, found), (_, expected) = outcome(block, **options), outcome(None, **options)
        assert found == expected
        return fast

    return compare


def rows(form="{} {}\n", scale=1):
    return "".join(form.format(u * scale, v * scale, u / 7) for u, v in ENDS)


@pytest.mark.parametrize(
    "content",
    [
        *(rows(f"{{}}{gap}{{}}\n") for gap in [" ", "\t", ",", ", ", ";", "|", "  "]),
        rows("{}\t{}\r\n"),
        rows().rstrip(),
        rows() + "\n# a note\n% another\n\n" + rows(),
        "# Directed graph\n# FromNodeId\tToNodeId\n" + rows("{}\t{}\n"),
        "\ufeffsource,target,weight\n" + rows("{},{},{:.11f}\n"),
        rows("{} {} {:.0f}\n"),
        rows(scale=8_000_000),
        gzip.compress((rows() + "1 2\n" * 20_000).encode(), mtime=0),
    ],
    ids=lambda content: repr(content[:20]),
)
def test_plain_files_take_the_fast_route(both_ways, content):
    assert both_ways(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "content",
    [
        *(
            rows() + last
            for last in ["007 7", "-1 2", "1 4294967296", "1 2 3", "1", "1 2x", "1.5 2"]
        ),
        rows() + f"1 {2**64 + 5}",
        rows() + "1" * 2000 + " 2",
        rows("{},{}\n") + "#N/A,3",
        rows("{} {} 1\n") + "1 2 0.1234567890123456789",
        rows("{} {} 1\n") + "1 2",
        rows("{} {} 1\n") + "1 2.5",
        "target,source\n" + rows("{},{}\n"),
        ",source,target\n" + rows("5,{},{}\n"),
        "%%MatrixMarket matrix coordinate integer general\n501 501 400\n"
        + "".join(f"{u + 1} {v + 1} 2\n" for u, v in ENDS),
        gzip.compress(rows().encode(), mtime=0)[:-20],
    ],
    ids=lambda content: repr(content[:9] + content[-12:]),
)
def test_other_files_are_left_to_the_general_reader(both_ways, content):
    assert not both_ways(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("header", [None, True, False])
def test_a_small_file_takes_the_fast_route_only_if_it_leaves_no_doubt(both_ways, header):
    for content in ["1 2\n2 3\n3 1", "# a\n\n1,2,0.5\r\n", "1\t2\t3\n2\t3\t1\n3\t1\t2\n"]:
        assert both_ways(content, 1 << 20, header=header) == (header is not True)
    assert both_ways("Src,Dst\n1,2\n", 1 << 20, header=header) == (header is not False)
    for content in ["dst,src\n1,2\n", "1 ,2\n", "1;2;1.234\n", "src,dst\n1,2,3\n", "1 2\n3\t4\n"]:
        assert not both_ways(content, 1 << 20, header=header)


def test_lines_that_end_in_returns_do_not_overrun_the_sample(tmp_path):
    (tmp_path / "edges.txt").write_bytes(b"1 2\n" + (b"2 3\r" * 999 + b"3 4\n") * 300)
    assert repr(graphs.read(tmp_path / "edges.txt")) == "<Graph: 4 nodes, 3 edges>"


def test_a_first_row_of_counts_is_skipped_on_request(both_ways):
    assert both_ways("500 400\n" + rows(), header=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    st.text("0123 ,\t\r\n.#%-", max_size=9), st.sampled_from(["{} {}\n", "{},{}\n", "{} {} 1\n"])
)
def test_the_routes_agree_on_any_last_lines(both_ways, last, form):
    both_ways(rows(form) + last)
