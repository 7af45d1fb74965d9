import bz2
import gzip
import io
import lzma
import warnings
import zipfile

import dask.config
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.pipeline.io.tables import write_table
from shoal.tasks import graphs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def arcs(tmp_path):
    """Read a file's content as {(source, target): weight}."""

    def read(content, **options):
        path = tmp_path / "edges.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        graph = graphs.read(path, directed=True, **options)
        ids, entries = graph.nodes.tolist(), graph.to_scipy().todok()
        return {(ids[row], ids[column]): weight for (row, column), weight in entries.items()}

    return read


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("edges.csv"), content)  # A fixed date, for the ids.
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(f"1{gap}20\n20{gap}3\n" for gap in [" ", "\t", ",", ";", "|", ", ", "   ", "\t\t"]),
        *(f"1{gap}20\n20{gap}3\n" for gap in [" \t", "::", ":", " -> ", "->", " -- "]),
        "1 20\r\n20 3",
        "  1  20 \n\n \n 20\t3\n",
        "# a, b; c\n% d\n1 20\n// e\n  # f\n20 3 # g\n#",
        "\ufeffsource,target\n1,20\n20,3\n",
        "target,source\n20,1\n3,20\n",
        "who\tknows whom\n1\t20\n20\t3\n",
        "Who knows whom, in 2024\n\nwho whom\n1 20\n20 3\n",
        "Friends,\n,\nwho,whom\n1,20\n,\n20,3\n,\n",
        ",who,whom\n0,1,20\n1,20,3\n",
        '"1","20"\n"20", "3"\n',
        "1,20,\n20,3\n",
        ",1,20\n,20,3\n",
        "1.000e+00 2.000e+01\n2.000e+01 3.000e+00\n",
        "1,20.0\n20,3.0\n",
        "1E+00,20\n2E+01,3\n",
        "1 20 {}\n20 3 {'colour': 'red'}\n",
        "source,target,,,,weight\n1,20,0,0,0,0.5\n1,20,0,0,0,0.5\n" + "20,3,0,0,0,0.25\n" * 4,
        "1,20,likes\n20,3,knows\n",
        "1 20\n20 3\n".encode("utf-16"),
        gzip.compress(b"1 20\n20 3\n", mtime=0),
        bz2.compress(b"1 20\n20 3\n"),
        lzma.compress(b"1 20\n20 3\n"),
        zipped("1,20\n20,3\n"),
        pd.DataFrame({"u": [1, 20], "v": [20, 3]}).to_parquet(),
    ],
    ids=lambda content: repr(content[:30]),
)
def test_layouts_of_one_graph(arcs, content):
    assert arcs(content) == {(1, 20): 1, (20, 3): 1}


@pytest.mark.parametrize(
    "content",
    [
        "1 2 0.5\n2 3 -2\n",
        "1 2\t0.5\n2 3\t-2\n",
        "1 2 0,5\n2 3 -2,0\n",
        "a;b;c\n1;2;0,5\n2;3;-2\n",
        "1,2,.5,1700000000\n2,3,-2e0,1700000001\n",
        "Id,Source,Target,Type,Weight\n7,1,2,Directed,0.5\n8,2,3,Directed,-2\n",
        "1 2 {'weight': 0.5}\n2 3 {'colour': 'red', 'weight': np.float64(-2.0)}\n",
    ],
)
def test_weights(arcs, content):
    assert arcs(content) == {(1, 2): 0.5, (2, 3): -2}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("007 7\n7 8\n", [("007", "7"), ("7", "8")]),
        ("1.1 1.10\n1.10 1.2\n", [("1.1", "1.10"), ("1.10", "1.2")]),
        ("0 9000000000000000001\n-4 0\n", [(0, 9000000000000000001), (-4, 0)]),
        (f"1 {10**20}\n{10**20 + 1} 1\n", [("1", str(10**20)), (str(10**20 + 1), "1")]),
        ("NA,ZA\nZA,null\n", [("NA", "ZA"), ("ZA", "null")]),
        ("New York\tSão Paulo\nRome\tNew York", [("New York", "São Paulo"), ("Rome", "New York")]),
        ('"Doe, J",C#\nC#,"#tag"\n', [("Doe, J", "C#"), ("C#", "#tag")]),
        ('"a b"  c\nc "d  e"\n', [("a b", "c"), ("c", "d  e")]),
        ('a "b,c"\n"b,c" "d;e"\n', [("a", "b,c"), ("b,c", "d;e")]),
        ("gene_a,gene_b\nTP53,MDM2\n", [("TP53", "MDM2")]),
        ("FromNode ToNode\nann bo\n", [("ann", "bo")]),
        ("fan,idol,plays\nann,bo,1\n", [("ann", "bo")]),
        ("node1 node2\nnode2 node3\n", [("node1", "node2"), ("node2", "node3")]),
    ],
)
def test_ids_are_kept_as_written(arcs, content, expected):
    assert set(arcs(content)) == set(expected)


def test_a_doubtful_header_is_reported_and_can_be_settled(arcs):
    content = "fan,idol\nann,bo\n"
    with pytest.warns(UserWarning, match="line 1 is read as an edge.*header=True"):
        assert len(arcs(content)) == 2
    assert len(arcs(content, header=False)) == 2
    assert arcs(content, header=True) == {("ann", "bo"): 1}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("a,b~c~1200\nc~d,e~0.5\n", {"delimiter": "~"}),
        ("a,b;c;1.200\nc;d,e;0,5\n", {"decimal": ","}),
        ("x;y;9\nx;z;9\na,b;c;1200\nc;d,e;0.5\n", {"skip-rows": 2}),
    ],
)
def test_settings_settle_a_doubt(arcs, content, settings):
    with dask.config.set({f"shoal.tables.{name}": value for name, value in settings.items()}):
        assert arcs(content) == {("a,b", "c"): 1200, ("c", "d,e"): 0.5}


@pytest.mark.parametrize("name", ["edges.csv", "edges.tsv.xz", "edges.xlsx"])
def test_saved_tables_read_back_exactly(arcs, tmp_path, name):
    edges = pd.DataFrame({"fan": ["007", "@bo"], "idol": ["@bo", "NA"], "plays": [1.5, 2]})
    if name.endswith(".xlsx"):
        with pd.ExcelWriter(tmp_path / name) as book:
            pd.DataFrame([["Who listens"]]).to_excel(book, index=False, header=False)
            edges.to_excel(book, index=False, startrow=2)
    else:
        write_table(edges, tmp_path / name)
    assert arcs((tmp_path / name).read_bytes()) == {("007", "@bo"): 1.5, ("@bo", "NA"): 2}


def test_a_column_that_may_be_the_weights_is_reported(arcs):
    with pytest.warns(UserWarning, match="If 'plays' holds them"):
        assert arcs("fan,idol,note,plays\n1,2,new,5\n") == {(1, 2): 1}


def test_a_word_among_numbers_is_reported(arcs):
    with pytest.warns(UserWarning, match="line 5 has the id 'the'"):
        arcs("1 2\n2 3\n3 4\n4 5\nthe end\n")


def test_ids_of_another_width_are_reported_and_accents_composed(arcs):
    with pytest.warns(UserWarning, match="kept as two nodes"):
        assert len(arcs("a,Zoe\na,\uff3aoe\n")) == 2
    assert arcs("a,Zo\u00eb\na,Zoe\u0308\n") == {("a", "Zo\u00eb"): 1}


def test_what_other_libraries_write(tmp_path):
    reference = nx.karate_club_graph()
    nx.write_edgelist(reference, tmp_path / "attributes")
    np.savetxt(tmp_path / "floats", list(reference.edges(data="weight")))
    nx.to_pandas_edgelist(reference).to_csv(tmp_path / "indexed")
    for path in tmp_path.iterdir():
        graph = graphs.read(path)
        assert graph.nodes.tolist() == list(range(34))
        assert np.array_equal(graph.to_scipy().toarray(), nx.to_numpy_array(reference))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no edges"),
        ("# nothing\n", "no edges"),
        ("source,target\n", "header but no edges"),
        ("1\n2\n3\n", "not a source and a target"),
        ("# c\n1 2\n\n3\n4 5\n", "line 4: 1 fields.*delimiter ' '"),
        ("1 2\n" * 300 + "1 2 3\n", "line 301: 3 fields"),
        ("New York Rome\nRome Oslo\nOslo Bern\n", "line 2: 2 fields"),
        ("u,v\n1,2\n# c\n3,\n", "line 4 has no target"),
        ("1,2\n2,3\nNA,3\n", "line 3 has 'NA' for an id"),
        ("1,2\n#N/A,3\n2,3\n", "line 2 has '#N/A' for an id"),
        ("a,b,NA\nb,c,1\n", "line 1 has the weight 'NA'"),
        ("1,2,1\n2,3,nan\n", "line 2 has the weight 'nan'"),
        ("1,2,1\n2,3,far\n", "line 2 has the weight 'far'"),
        ("a,b,5km\nb,c,6\n", "line 1 has the weight '5km'"),
        ("fan,idol,paid\na,b,n/a\nb,c,6\n", "line 2 has the weight 'n/a'"),
        ("1,2,1\n2,3,\n", "line 2 has no weight"),
        ('a,b\nb,"c\nc,d\n', "line 2: a quotation mark"),
        ('a,b\nb,"c\nc,d"\n', "line 2: a quotation mark"),
        ("from,to\n1,2\nfrom,to\n2,3\n", "line 3 repeats the header"),
        ("a,b\n#c,a\nb,d\n", "line 2 may be a comment or an edge"),
        ('""\n', "no edges|not a source"),
        (",a,b\na,0,1\nb,1,0\n", "adjacency matrix"),
        ("0 1 0 0 1 1\n" * 6, "adjacency matrix"),
        ("a;b;950\nb;c;1.200\n", "--decimal"),
        ("digraph {\na -> b\n}\n", "DOT"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a text file"),
        (zipped("1 2")[:-9], "zip is damaged"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_files_are_refused(arcs, content, message):
    with pytest.raises(InputError, match=message):
        arcs(content)


@pytest.mark.parametrize(
    "top",
    [
        "Nodes,Nodes,Edge\nperson,friend,calls",
        "Nodes,,Edge\nperson,friend,calls",
        "source,target,weight\nname,name,count",
    ],
)
def test_a_header_of_two_rows_points_to_the_flag_that_reads_it(arcs, top):
    content = f"{top}\na,b,3\nb,c,4\nc,d,5\n"
    with pytest.raises(InputError, match=r"header has 2 rows.*--skip-rows"):
        arcs(content)
    with dask.config.set({"shoal.tables.skip-rows": 1}):
        assert arcs(content) == {("a", "b"): 3, ("b", "c"): 4, ("c", "d"): 5}


@pytest.mark.parametrize(
    "top",
    [
        "source,target\nname,name",
        "source,target\nAbsender,Empfänger",
        "source,target\nfrom id,to id",
        "Who,Whom\nperson,friend",
    ],
)
def test_a_header_of_two_rows_that_may_be_edges_is_reported(arcs, top):
    with pytest.warns(UserWarning, match=r"read as an edge.*--skip-rows"):
        arcs(f"{top}\na,b\nb,c\nc,d\n")


@pytest.mark.parametrize("header", [None, False])
def test_an_edge_may_join_the_words_from_and_to(arcs, header):
    assert len(arcs("go,home\nfrom,to\nto,be\nbe,go\n", header=header)) == 4


@pytest.mark.parametrize("repeats", [1, 100_000])
def test_no_edge_above_numbers_is_dropped_silently(arcs, repeats):
    warnings.filterwarnings("ignore", ".*kept as text")
    rows = "1,2\n2,3\n3,1\n" * repeats
    with pytest.warns(UserWarning, match="line 2 is read as an edge"):
        assert ("HQ", "Depot") in arcs(f"source,target\nHQ,Depot\n{rows}")
    with dask.config.set({"shoal.tables.skip-rows": 0}):
        assert ("HQ", "Depot") in arcs(f"source,target\nHQ,Depot\n{rows}", header=True)
    assert ("HQ", "Depot") in arcs(f"HQ,Depot\nA,B\n{rows}", header=False)
    with pytest.warns(UserWarning, match="line 1 is taken for a title"):
        arcs(f"HQ,Depot\nA,B\n{rows}")


def test_skipping_a_row_is_not_advised_where_it_names_the_columns(arcs):
    content = "weight,source,target\ncount,name,name\n1,a,b\n2,b,c\n3,c,a\n"
    with pytest.raises(InputError, match="remove all but its first"):
        arcs(content)
    skipping = dask.config.set({"shoal.tables.skip-rows": 1})
    with skipping, pytest.warns(UserWarning, match="taken by their places"):
        arcs(content)


def test_what_may_be_codes_is_weights_by_name(arcs):
    assert arcs("source,target,weight\na,b,(1995)\n") == {("a", "b"): -1995}


def test_a_header_of_two_rows_is_read_where_there_is_no_doubt(arcs):
    rows, edges = "1,2,3\n2,3,4\n3,4,5\n", {(1, 2): 3, (2, 3): 4, (3, 4): 5}
    assert arcs(f"Nodes,,Edge\nsource,target,weight\n{rows}") == edges
    with pytest.warns(UserWarning, match="line 2 is taken for a second row of the header"):
        assert arcs(f"source,target,weight\n,,kg\n{rows}") == edges
    with pytest.warns(UserWarning, match="kept as text"):
        assert ("root", "hub") in arcs("source,target\nroot,hub\n" + "1,2\n" * 300 + "2,root\n")


@pytest.mark.parametrize(("first", "second"), [("$5", "€5"), ("5%", "5")])
def test_weights_in_two_units_are_refused_in_one_file_or_in_two(arcs, tmp_path, first, second):
    with pytest.raises(InputError, match="mixes"):
        arcs(f"source,target,weight\n1,2,{first}\n2,3,{second}\n")
    for number, cell in enumerate((first, second)):
        (tmp_path / f"{number}.csv").write_text(f"source,target,weight\n1,2,{cell}\n")
    with pytest.raises(InputError, match="one unit"):
        graphs.read(tmp_path / "*.csv")
