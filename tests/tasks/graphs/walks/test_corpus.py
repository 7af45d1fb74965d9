import gzip
import itertools
from collections import Counter
from contextlib import nullcontext

import pandas as pd
import pytest

from shoal import InputError, ItemError
from shoal.tasks import graphs
from shoal.tasks.graphs._walks import job as walks_job
from shoal.tasks.graphs._walks import text as as_text

ARCS = [("Zoë", "007"), ("007", "Zoë"), ("007", "=end"), ("Zoë", "b"), ("b", "007")]


@pytest.fixture
def walked(monkeypatch):
    """A graph, a job of many batches on it, and the sentences that it should give."""
    monkeypatch.setattr(walks_job, "_STEPS_PER_BATCH", 64)
    graph = graphs.Graph(ARCS, directed=True)
    job = graphs.walks(graph, length=6, per_node=25, seed=0)
    rows = graph.labels(job.compute(scheduler="sync")).tolist()
    return graph, job, [[word for word in row if word] for row in rows]


def test_every_kind_of_pass_gives_the_same_walks(walked, scheduler, tmp_path):
    graph, job, sentences = walked
    stream, words = graphs.Corpus(graph, job), Counter(itertools.chain(*sentences))
    assert list(stream) == list(stream) == sentences and len(stream) == 100
    assert stream.counts().to_dict() == words
    text = "".join(" ".join(sentence) + "\n" for sentence in sentences).encode()
    assert stream.write(tmp_path / "walks.txt") == words.total()
    stream.write(tmp_path / "walks.txt.gz")
    assert (tmp_path / "walks.txt").read_bytes() == text
    assert gzip.decompress((tmp_path / "walks.txt.gz").read_bytes()) == text
    url = stream.to_parquet(tmp_path / "walks").compute()
    assert pd.read_parquet(url)["walk"].map(list).tolist() == sentences
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("is_in_reach", [True, False])
def test_workers_write_the_pieces_or_else_send_them(
    walked, cluster, tmp_path, monkeypatch, is_in_reach
):
    graph, job, sentences = walked
    pieces, append = [], as_text.Piece.append_to
    monkeypatch.setattr(as_text.Piece, "append_to", lambda *x: pieces.append(x[0]) or append(*x))
    if not is_in_reach:
        monkeypatch.setattr(as_text, "folder_for_pieces", lambda _: nullcontext("/absent/folder"))
    graphs.Corpus(graph, job, scheduler=cluster).write(tmp_path / "walks.txt")
    assert {piece.text is None for piece in pieces} == {is_in_reach}
    assert [*map(str.split, (tmp_path / "walks.txt").read_text().splitlines())] == sentences


def test_later_passes_only_read_a_checkpoint(walked, tmp_path, monkeypatch):
    graph, job, sentences = walked
    stream = graphs.Corpus(graph, job, checkpoint=tmp_path / "saved", scheduler="threads")
    stream.write(tmp_path / "walks.txt")
    monkeypatch.setattr(walks_job.kernels, "first_order", None)
    assert list(stream) == sentences


def test_walks_that_could_never_be_held_start_to_stream():
    graph = graphs.Graph(ARCS)
    stream = graphs.Corpus(graph, graphs.walks(graph, length=1000, per_node=10**9, seed=0))
    assert [walk[0] for walk in itertools.islice(stream, 4)] == graph.nodes.tolist()


@pytest.mark.parametrize("errors", ["raise", "collect"])
def test_an_older_file_outlives_a_failed_run(walked, tmp_path, monkeypatch, errors):
    graph, job, _ = walked
    (tmp_path / "walks.txt").write_text("older")
    real, calls = as_text._spell, itertools.count()
    monkeypatch.setattr(as_text, "_spell", lambda *given: 1 / (next(calls) - 3) and real(*given))
    with pytest.raises(ItemError):
        graphs.Corpus(graph, job, scheduler="sync", errors=errors).write(tmp_path / "walks.txt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def corpus_of(edges):
    graph = graphs.Graph(edges)
    return graphs.Corpus(graph, graphs.walks(graph, length=2, per_node=1, seed=0), scheduler="sync")


def test_ids_with_spaces_need_tabs(tmp_path):
    cities, path = corpus_of([("New York", "Rome")]), tmp_path / "walks.txt"
    with pytest.raises(InputError, match=r"'New York' .* \(--tabs\)"):
        cities.write(path)
    cities.write(path, separator="\t")
    assert path.read_text() == "New York\tRome\nRome\tNew York\n"
    with pytest.raises(InputError, match="Rename it"):
        corpus_of([("a\nb", "c")]).write(path, separator="\t")


def test_mismatches_are_refused(walked):
    graph, job, _ = walked
    with pytest.raises(InputError, match="on 4 nodes, but the graph has 2"):
        graphs.Corpus([(1, 2)], job)
    with pytest.raises(InputError, match="must be the Job"):
        graphs.Corpus(graph, graphs.stats(graph))
    with pytest.raises(InputError, match="Two ids are '1' as text"):
        corpus_of([(1, "1"), ("1", 1)])
