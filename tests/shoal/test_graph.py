import json

import pytest

from shoal.tasks import graphs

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


@pytest.mark.parametrize("name", [*EDGE_LISTS, "MUTAG", "NCI1-cleaned.zip"])
def test_public_graphs_give_their_reference_values(stats, data, references, name):
    cluster = "local" if name in (EDGE_LISTS[0], "MUTAG") else "sync"
    found = stats(data / "graphs" / name, cluster=cluster)
    assert len(found) >= 7
    for key, value in found.items():
        expected = references[name][key]
        assert value == (None if expected is None else pytest.approx(expected, rel=1e-8)), key


@pytest.mark.parametrize("name", ["MUTAG", "NCI1-cleaned.zip"])
def test_a_collections_matrix_gives_its_triangles_and_components(data, references, name):
    found = graphs.stats(graphs.read(data / "graphs" / name).to_scipy()).compute(scheduler="sync")
    histogram = found.degree.to_series().astype(str).value_counts().to_dict()
    assert histogram == references[name]["degree_histogram"]
    assert found.triangles.sum() == 3 * references[name]["triangles"]
    assert found.components.max() + 1 == references[name]["components"]


def test_directed_counts_arcs(stats, data, references):
    expected = references["snap/Wiki-Vote.txt"]
    found = stats(data / "graphs/snap/Wiki-Vote.txt", "--directed")
    assert found["edges"] == expected["directed"]["arcs"]
    assert (found["triangles"], found["components"]) == (
        expected["triangles"],
        expected["components"],
    )


def test_a_doubt_goes_to_standard_error_and_a_flag_settles_it(cli, stats, tmp_path):
    path = tmp_path / "fans.csv"
    path.write_text("fan,idol\nann,bo\nbo,cy\ncy,ann\n")
    result = cli("graph", "stats", path, "--cluster", "sync", "--quiet")
    assert result.stderr.startswith("Warning:") and "--header" in result.stderr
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
