import json

import pandas as pd
import pytest

from shoal.tasks import graphs
from tests.support import run_script

EDGE_LISTS = [
    "snap/facebook_combined.txt",
    "snap/ca-GrQc.csv",
    "snap/Wiki-Vote.txt",
    "struc2vec/brazil-airports.edgelist",
    "struc2vec/usa-airports.edgelist",
    "struc2vec/karate-mirrored.edgelist",
    "struc2vec/barbell.edgelist",
]


@pytest.fixture
def stats(cli):
    def run(path, *flags, cluster="sync"):
        result = cli("graph", "stats", path, "--json", "--cluster", cluster, *flags)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def references(data):
    return json.loads((data / "graphs" / "expected.json").read_text())


def assert_top_pagerank(found, expected):
    """Compare scores by id and by rank, since nodes that tie may come in any order."""
    assert [score for _, score in found] == pytest.approx([x for _, x in expected], rel=1e-7)
    clear = [node for node, score in expected if score > expected[-1][1]]
    assert {node for node, _ in found[: len(clear)]} == set(clear)


@pytest.mark.slow
@pytest.mark.parametrize("name", EDGE_LISTS)
def test_public_graphs_give_their_reference_values(stats, data, references, name, tmp_path):
    cluster = "local" if name == EDGE_LISTS[0] else "sync"
    found = stats(data / "graphs" / name, "--out", tmp_path / "nodes.csv", cluster=cluster)
    nodes, expected = pd.read_csv(tmp_path / "nodes.csv", index_col="node"), references[name]
    assert_top_pagerank(found.pop("top_pagerank"), expected["pagerank_top3"])
    for node, score in expected["pagerank_top3"]:
        assert nodes.pagerank[node] == pytest.approx(score, rel=1e-7)
    assert found.pop("degree_histogram") == nodes.degree.astype(str).value_counts().to_dict()
    found["core_sum"] = nodes.core_number.sum()
    assert len(found) == 12
    assert found == pytest.approx({key: expected[key] for key in found}, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MUTAG", "NCI1-cleaned.zip", "molecules/qm9_mini.sdf"])
def test_public_collections_give_their_reference_values(stats, data, references, name, tmp_path):
    found = stats(data / "graphs" / name, "--out", tmp_path / "graphs.parquet")
    rows = pd.read_parquet(tmp_path / "graphs.parquet")
    assert (len(rows), rows.edges.sum()) == (found["graphs"], found["edges"])
    found |= rows[["triangles", "components"]].sum().to_dict()
    expected = references[name]
    assert expected.keys() - found.keys() <= {"distinct_graph_ids", "edge_lines", "target_rows"}
    for key in expected.keys() & found.keys():
        rounded = key in ("target_mean", "target_std")
        assert found[key] == (pytest.approx(expected[key], rel=1e-8) if rounded else expected[key])


def test_molecules_with_too_few_targets_are_refused_or_read_without(cli, stats, data, references):
    path = data / "graphs/molecules/gdb1k.sdf"
    result = cli("graph", "stats", path)
    assert result.exit_code == 2 and "1,000 graphs" in result.stderr and "991" in result.stderr
    found, expected = stats(path, "--no-targets"), references["molecules/gdb1k.sdf"]
    for key in ("graphs", "nodes", "edges", "degrees", "degree_histogram", "edge_labels"):
        assert found[key] == expected[key]
    assert found["target_mean"] is None


def test_directed_counts_arcs(stats, data, references):
    path, expected = data / "graphs/snap/Wiki-Vote.txt", references["snap/Wiki-Vote.txt"]
    found, directed = stats(path, "--directed"), expected["directed"]
    assert found["edges"] == directed["arcs"]
    assert all(found[key] == expected[key] for key in ("triangles", "components"))
    assert all(found[key] == directed[key] for key in ("strong_components", "largest_strong"))
    assert_top_pagerank(found["top_pagerank"], directed["pagerank_top3"])
    walks = graphs.walks(graphs.read(path, directed=True), length=2, per_node=1, seed=0).compute()
    assert (walks == -1).sum() == directed["dead_ends"]


@pytest.fixture
def kite(tmp_path):
    path = tmp_path / "kite.csv"
    path.write_text("source,target,weight\n=ann,bo,1\nbo,cy,1\ncy,=ann,1\ncy,di,0\n")
    return path


def test_the_summary_draws_the_degrees_and_the_table_has_what_was_asked(cli, kite, tmp_path):
    flags = ["--properties", "betweenness,transitivity", "--out", tmp_path / "nodes.csv"]
    lines = [line.split() for line in cli("graph", "stats", kite, *flags).stdout.splitlines()]
    assert ["transitivity", "0.6"] in lines
    assert lines[-3:] == [["1", "1", "#" * 20], ["2", "2", "#" * 40], ["3", "1", "#" * 20]]
    table = (tmp_path / "nodes.csv").read_text().splitlines()
    assert table[:2] == ["node,degree,betweenness", "'=ann,2,0.0"]


def test_many_degrees_are_drawn_by_doublings(cli, tmp_path):
    path = tmp_path / "stars.txt"
    path.write_text("".join(f"{hub} {100 * hub + n}\n" for hub in range(1, 21) for n in range(hub)))
    lines = cli("graph", "stats", path, "--properties", "degree").stdout.splitlines()
    drawn = dict(line.split()[:2] for line in lines[-5:])
    assert drawn == {"1": "211", "2-3": "2", "4-7": "4", "8-15": "8", "16-31": "5"}


@pytest.mark.parametrize(
    ("flags", "function", "options"),
    [
        ([], graphs.walks, {}),
        (["-p", 0.5, "-q", 2, "--unweighted"], graphs.walks, {"p": 0.5, "q": 2, "weighted": False}),
        (["--struc2vec", "--stay-prob", 0.5], graphs.struc2vec_walks, {"stay_prob": 0.5}),
    ],
)
def test_walks_writes_the_librarys_corpus(cli, kite, tmp_path, flags, function, options):
    out, sizes = tmp_path / "walks.txt", ["--length", 7, "--per-node", 3, "--seed", 5]
    result = cli("graph", "walks", kite, "--out", out, "--json", *sizes, *flags)
    graph = graphs.read(kite)
    expected = list(graphs.Corpus(graph, function(graph, length=7, per_node=3, seed=5, **options)))
    assert [line.split(" ") for line in out.read_text().splitlines()] == expected
    words = sum(map(len, expected))
    assert json.loads(result.stdout) == {"nodes": 4, "edges": 4, "walks": 12, "words": words}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["stats", "--out", "kite.csv"], "would overwrite"),
        (["stats", "--out", "absent/nodes.csv"], "does not exist"),
        (["stats", "--properties", "girth"], "'girth' is not among"),
        (["stats", "--targets", "a.csv", "--no-targets"], "not both"),
        (["walks", "--out", "kite.csv"], "would overwrite"),
        (["walks", "--out", "walks.txt", "--length", 0], "length must be"),
        (["walks", "--out", "walks.txt", "--struc2vec", "-p", 2], "do not go with"),
        (["walks", "--out", "walks.txt", "--max-layers", 2], "need --struc2vec"),
    ],
)
def test_bad_flags_write_nothing(cli, kite, monkeypatch, arguments, cause):
    monkeypatch.chdir(kite.parent)
    before = kite.read_text()
    result = cli("graph", *arguments, kite)
    assert result.exit_code == 2 and cause in result.stderr
    assert [path.read_text() for path in kite.parent.iterdir()] == [before]


def test_a_doubt_goes_to_standard_error_and_a_flag_settles_it(cli, stats, tmp_path):
    path = tmp_path / "fans.csv"
    path.write_text("fan,idol\nann,bo\nbo,cy\ncy,ann\n")
    result = cli("graph", "stats", path, "--cluster", "sync")
    assert result.stderr.startswith(f"{path}, line 1") and "--header" in result.stderr
    assert result.stdout.split()[:4] == ["nodes", "5", "edges", "4"]
    found = stats(path, "--header")
    assert [found[key] for key in ("nodes", "edges", "triangles", "components")] == [3, 3, 1, 1]


@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), ("1 2\n3\n", "line 2")])
def test_bad_input_is_one_line_and_status_2(cli, tmp_path, content, cause):
    path = tmp_path / "edges.txt"
    if content:
        path.write_text(content)
    result = cli("graph", "stats", path)
    assert (result.exit_code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert "edges.txt" in line and cause in line


def test_a_plain_edge_list_loads_no_library_of_tables(tmp_path):
    (tmp_path / "edges.txt").write_text("# Directed\n1 2\n2 3\n3 1\n")
    source = """
        import sys
        from shoal.cli import main
        for line in ["stats edges.txt", "walks edges.txt --out walks.txt"]:
            main(["graph", *line.split()], standalone_mode=False)
        print(*sys.modules)
    """
    loaded = set(run_script(tmp_path, source)[0].splitlines()[-1].split())
    assert "numba" in loaded
    assert not loaded & {"pandas", "pyarrow", "xarray", "dask.array", "scipy.sparse", "scipy.fft"}


def test_communities_lengths_and_directions(stats, tmp_path):
    (path := tmp_path / "roads.csv").write_text("from,to,km\n1,2,6\n1,3,2\n3,2,3\n4,5,1\n")
    found = stats(path, "--properties", "communities,betweenness", "--lengths")
    assert (found["communities"], found["largest_community"]) == (2, 3)
    assert found["modularity"] == pytest.approx(1 - (11 / 12) ** 2 - (1 / 12) ** 2)
    assert found["top_betweenness"][0] == [3, pytest.approx(1 / 6)]
    assert stats(path, "--properties", "communities", "--resolution", "50")["communities"] == 5
    found = stats(path, "--directed", "--out", tmp_path / "nodes.csv")
    assert (found["max_in_degree"], found["max_out_degree"]) == (2, 2)
    assert pd.read_csv(tmp_path / "nodes.csv").in_degree.tolist() == [0, 2, 1, 0, 1]


@pytest.mark.parametrize("ids", [["1", "2", "3", "4"], ["007", "=b", "c d", "7"]])
def test_paths_take_the_files_own_ids(cli, tmp_path, ids):
    a, b, c, d = ids
    path, out = tmp_path / "roads.csv", tmp_path / "paths.parquet"
    path.write_text(f"from,to,km\n{a},{b},6\n{a},{c},2\n{c},{b},3\n{d},{a},1\n")
    command = "graph", "paths", path, "--directed", "--out", out, "--json", "--cluster", "sync"
    assert json.loads(cli(*command, "--from", a).stdout) == {"paths": 3, "unreachable": 1}
    assert pd.read_parquet(out).length.tolist() == [0, 1, 1]
    assert cli(*command, "--from", d, "--to", b, "--lengths").exit_code == 0
    (row,) = pd.read_parquet(out).itertuples()
    assert (row.length, [*map(str, row.route)]) == (6, [d, a, c, b])
    refused = cli(*command, "--from", "99")
    assert refused.exit_code == 2 and "--from has the id" in refused.stderr
