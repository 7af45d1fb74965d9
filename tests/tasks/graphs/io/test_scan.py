"""Files parsed in parts must give what `read` gives: the graph, the warnings or the error."""

import gzip
import json
import warnings
import zipfile
from importlib import import_module
from pathlib import Path

import dask
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shoal
from shoal import InputError
from shoal.tasks import graphs
from shoal.tasks.graphs._stats import centrality, triangles
from shoal.tasks.graphs.io import ranges, scan

ENDS = np.random.default_rng(0).integers(0, 300, (1500, 2))


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ranges, "_EDGE_BYTES", 6000)
    monkeypatch.setattr(ranges, "_MOLECULE_BYTES", 500)
    monkeypatch.setattr(scan, "_BATCH_BYTES", 4000)
    Path("parts").mkdir()


def rows(form="{} {}\n", scale=1):
    return "".join(form.format(u * scale, v * scale, u / 7 - 9) for u, v in ENDS.tolist())


def molecules(numbers):
    atom = "    0.0000    0.0000    0.0000 {:<3} 0  0\n"
    return "".join(
        f"m{n}\n\n\n{n + 1:3}{n:3}  0  0  0  0  0  0  0  0999 V2000\n"
        + "".join(atom.format(["C", "O", "Cl"][k * n % 3]) for k in range(n + 1))
        + "".join(f"{k + 1:3}{k + 2:3}{1 + k % 3:3}  0\n" for k in range(n))
        + "M  END\n$$$$\n"
        for n in numbers
    )


def described(load):
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        try:
            loaded = load()
        except InputError as error:
            return str(error).replace(f"{Path.cwd()}/", "")
    found = [sorted({str(x.message).replace(f"{Path.cwd()}/", "") for x in told}), repr(loaded)]
    matrix = loaded.to_scipy()
    found += [part.tolist() for part in (matrix.indptr, matrix.indices, matrix.data)]
    if isinstance(loaded, graphs.Graph):
        return [*found, loaded.nodes.tolist(), loaded.nodes.dtype]
    return [*found, loaded.names.tolist(), [np.asarray(x).tolist() for x in loaded._packed]]


@pytest.fixture
def in_parts(monkeypatch):
    """Assert that the two agree, and return whether the scan did without reading a file whole."""
    monkeypatch.setattr(ranges, "_HEAD_BYTES", 4500)

    def compare(path, **options):
        expected, agreed, declined = (
            described(lambda: graphs.read(path, **options)),
            scan._agreed,
            [],
        )

        def watched(parts):
            declined.append((values := agreed(parts)) is None)
            return values

        with monkeypatch.context() as patch:
            patch.setattr(scan, "_agreed", watched)
            found = described(lambda: graphs.scan(path, **options).compute(scheduler="sync"))
        assert found == expected
        return bool(declined) and not any(declined)

    return compare


def short(content):
    return repr(content[:12] + content[-12:])


@pytest.mark.parametrize(
    "content",
    [
        "# Directed graph\n" + rows("{}\t{}\r\n").rstrip(),
        "\ufeffweight,target,source\n" + rows("{2:.3e},{0},{1}\n"),
        rows("{} 4300000{}\n"),
        rows() + "-1 2\n",
        rows("{} {} {:.2f} 1999\n"),
        rows("n{} é{}\n") + "ne\u0301 né\n",
        rows("n{} é{}\n") + "\uff4e1 n1\n",
        "fan idol\n" + rows("n{} n{}\n"),
        "fan idol\n" + rows("n{} n{}\n") + "n1 idol\n",
        "300 1500\n" + rows(),
        "% bip\n" + rows(),
    ],
    ids=short,
)
def test_a_large_edge_list_is_parsed_in_ranges(in_parts, content):
    Path("edges.txt").write_text(content)
    assert in_parts("edges.txt")


@pytest.mark.parametrize(
    "content",
    [
        *((rows() + last).encode() for last in ["007 7", "1 2 3", "3", "1 NA", "a b"]),
        ("gene_a gene_b\n" + rows("n{} n{}\n") + "n1 gene_a\n").encode(),
        (rows("{}\t{}\t1\n") + "1\t2\t1.234\n" + rows("{}\t{}\t1\n") + "1\t2\t1,5\n").encode(),
        (rows("n{} n{}\n") + "Zoë née\n").encode("cp1252"),
        rows("{} {}\r").encode(),
        ("# a long note\n" * 400 + "a b\n" + rows("n{},x n{}\n")).encode(),
        b"%%MatrixMarket matrix coordinate integer general\n300 300 1500\n"
        + "".join(f"{u + 1} {v + 1} 2\n" for u, v in ENDS).encode(),
        gzip.compress(rows().encode(), mtime=0),
        rows().encode("utf-16"),
    ],
    ids=short,
)
def test_what_only_the_whole_file_can_tell_is_left_to_it(in_parts, content):
    Path("edges.txt").write_bytes(content)
    assert not in_parts("edges.txt")


def test_files_with_their_own_forms_are_one_list(in_parts):
    Path("parts/1").write_text("source,target\n" + rows("{},{}\n"))
    Path("parts/2.gz").write_bytes(gzip.compress(rows(scale=2).encode()))
    assert in_parts("parts", directed=True)
    arcs = {*map(tuple, ENDS.tolist()), *map(tuple, (2 * ENDS).tolist())}
    assert graphs.read("parts", directed=True).to_scipy().nnz == len(arcs)
    Path("parts/3").write_text(rows() + "x 1\n")
    assert not in_parts("parts/*")
    Path("parts/4").write_text("1 2\n3\n")
    in_parts("parts")


@pytest.mark.parametrize(
    ("change", "is_cut"),
    [
        (lambda ids: ids, True),
        (lambda ids: ids.where(ids.index < 1400, -ids), True),
        (lambda ids: ids.astype(str).astype("category"), True),
        (lambda ids: ids.where(ids.index < 1400, 0.5), False),
        (lambda ids: ids.astype("Int64").where(ids.index != 1400), False),
    ],
)
def test_parquet_is_taken_in_batches(in_parts, change, is_cut):
    ends = {name: change(pd.Series(ids)) for name, ids in zip(["to", "from"], ENDS.T, strict=True)}
    table = pd.DataFrame({**ends, "weight": ENDS[:, 0] / 7})
    table[:700].to_parquet("parts/1.parquet", row_group_size=300)
    table[700:].to_parquet("parts/2.parquet", row_group_size=300)
    assert in_parts("parts", directed=True) == is_cut


def test_molecules_in_many_files_are_those_of_one(in_parts):
    Path("all.sdf").write_text(molecules(range(12)))
    for name, numbers in {"a": range(9), "b": range(9, 12)}.items():
        Path(f"parts/{name}.sdf").write_text(molecules(numbers))
        pd.DataFrame({"mass": [n + 0.5 for n in numbers]}).to_csv(
            f"parts/{name}.sdf.csv", index=False
        )
    Path("all.sdf.csv").write_text("mass\n" + "".join(f"{n}.5\n" for n in range(12)))
    assert described(lambda: graphs.read("parts")) == described(lambda: graphs.read("all.sdf"))
    assert in_parts("parts") and in_parts("all.sdf", targets=False)
    Path("parts/b.sdf.csv").unlink()
    with pytest.raises(InputError, match=r"a\.sdf has targets, and parts/b\.sdf has none"):
        graphs.read("parts")
    Path("all.sdf").write_text(molecules(range(12)).replace(" 11 12", " 11 99"))
    assert not in_parts("all.sdf")


def test_each_file_may_be_a_graph_of_its_own(in_parts):
    each = {f"{n}.txt": nx.gnm_random_graph(12, 25 + n, seed=n) for n in range(3)}
    for name, graph in each.items():
        nx.write_edgelist(graph, f"parts/{name}", data=False)
    assert in_parts("parts", collection=True)
    table = graphs.table(graphs.scan("parts", collection=True)).compute(scheduler="sync")
    assert table.triangles.to_dict() == {
        name: sum(nx.triangles(graph).values()) // 3 for name, graph in each.items()
    }


def test_a_data_set_is_one_task(in_parts):
    Path("parts/T_A.txt").write_text("1, 2\n3, 4\n")
    Path("parts/T_graph_indicator.txt").write_text("1\n1\n2\n2\n")
    with zipfile.ZipFile("set.zip", "w") as archive:
        for path in Path("parts").iterdir():
            archive.write(path)
    for source in ("parts", "set.zip"):
        assert not in_parts(source)
        assert graphs.stats(graphs.scan(source)).compute(scheduler="sync").graphs == 2


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_jobs_on_a_scan_are_those_on_the_graph(where, request, monkeypatch):
    monkeypatch.setattr(triangles, "_count_parts", lambda _: 3)
    monkeypatch.setattr(centrality, "_ARCS_PER_BLOCK", 5000)
    Path("edges.txt").write_text(rows("{0} {1} {0}.5\n"))
    Path("all.sdf").write_text(molecules(range(12)))
    directed, walking = where == "threads", {"length": 9, "per_node": 2, "seed": 1}

    def results(load, **options):
        graph, many = load("edges.txt", directed), load("all.sdf")
        walks = graphs.walks(graph, p=2, **walking)
        graphs.Corpus(graph, walks, **options).write("walks.txt")
        jobs = [
            graphs.stats(graph, sources=9, personalization={7: 1}),
            graphs.stats(graph, "pagerank", weighted=False),
            graphs.stats(many),
            *(graphs.table(many), walks, graphs.struc2vec_walks(graph, max_layers=2, **walking)),
        ]
        return *shoal.compute(*jobs, **options), Path("walks.txt").read_text()

    expected = results(graphs.read, scheduler="sync")
    target = request.getfixturevalue(where) if where == "cluster" else where
    found = results(graphs.scan, scheduler=target)
    for own, other in zip(found, expected, strict=True):
        if isinstance(own, xr.Dataset):
            xr.testing.assert_identical(own, other)
        else:
            assert np.array_equal(own, other)


def test_a_scan_is_read_again_but_its_work_resumes():
    Path("edges.txt").write_text(rows())

    def job():
        return graphs.stats(graphs.scan("edges.txt"), ["core_number", "triangles"])

    first, again = (
        (run := job().submit(checkpoint="run", scheduler="sync"), run.result()) for _ in "ab"
    )
    assert again[0].progress.resumed == len(list(shoal.read_checkpoint("run"))) > 0
    xr.testing.assert_identical(first[1], again[1])
    xr.testing.assert_identical(first[1], dask.compute(job(), scheduler="sync")[0])
    Path("edges.txt").write_text(rows(scale=2) + "1 2\n")
    expected = graphs.stats(graphs.read("edges.txt"), ["core_number", "triangles"]).compute()
    xr.testing.assert_identical(job().compute(checkpoint="run", stale="redo"), expected)


def test_the_driver_never_opens_the_graph(cluster, monkeypatch):
    np.savetxt("edges.txt", np.random.default_rng(0).integers(0, 2000, (40_000, 2)), "%d")
    monkeypatch.setattr(ranges, "_EDGE_BYTES", 200_000)
    monkeypatch.setattr(graphs.Graph, "__setstate__", None)
    edges = graphs.scan("edges.txt")
    walks = graphs.walks(edges, length=2, per_node=1, seed=0)
    found, walks = shoal.compute(graphs.stats(edges), walks, scheduler=cluster)
    assert found.nodes == len(walks) == 2000


def test_what_is_wrong_for_the_graph_is_refused_once_it_is_read():
    Path("edges.txt").write_text(rows("{} {} {:.1f}\n"))
    edges, walking = graphs.scan("edges.txt"), {"length": 2, "per_node": 1, "seed": 0}
    assert "pagerank" not in graphs.stats(edges).compute(scheduler="sync")
    with pytest.raises(InputError, match="cannot use negative weights"):
        graphs.walks(edges, **walking).compute(scheduler="sync")
    with pytest.raises(InputError, match="Give both the same scan"):
        graphs.Corpus(edges, graphs.walks([(1, 2)], **walking))
    with pytest.raises(InputError, match=r"not from graphs\.scan"):
        graphs.stats(shoal.map(str, [1]))
    Path("edges.txt").write_text("1 2\n")
    with pytest.raises(InputError, match="has changed"):
        graphs.stats(edges).compute(scheduler="sync", errors="collect")


def test_the_commands_scan_large_files_but_resume_what_they_read(cli, monkeypatch):
    Path("edges.txt").write_text(rows())

    def outputs(*flags):
        shown = cli("graph", "stats", "edges.txt", "--json", "--cluster", "sync", *flags).stdout
        walking = ["--out", "walks.parquet", "--length", 3, "--json", "--cluster", "sync"]
        counts = json.loads(cli("graph", "walks", "edges.txt", *walking).stdout)
        assert counts["words"] == 3 * counts["walks"] == 9000
        return shown, pd.read_parquet("walks.parquet")["walk"].map(list).tolist()

    def stages(folder):
        return {saved.stage for saved in shoal.read_checkpoint(folder)}

    expected = outputs("--checkpoint", "read")
    monkeypatch.setattr(import_module("shoal.cli.graph"), "_SCAN_BYTES", 0)
    assert outputs("--checkpoint", "read") == outputs("--checkpoint", "scanned") == expected
    assert "graphs_stats_scanned" in stages("scanned") - stages("read")
    monkeypatch.setattr(ranges.TableFile, "check_unchanged", lambda _: open("absent"))  # noqa: SIM115
    assert outputs() == expected
