"""Every command that takes a table takes a folder, a pattern or a URL, and reads them as one."""

import json
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.tasks import detection, distances, factors, graphs
from shoal.tasks.decoding.io.transcripts import read_hotwords, read_transcripts
from shoal.tasks.factors.io.id_lists import read_ids

ROWS = np.arange(6)


def edges_of(source):
    graph = graphs.read(source)
    return graph.nodes.tolist(), graph.to_scipy().toarray().tolist()


def matrix_of(source):
    found = factors.interactions(source)
    return found.users.tolist(), found.items.tolist(), found.values.toarray().tolist()


def numbers_in(table):
    return table[["start", "end"]].astype(float).to_numpy().tolist()


READERS = {
    "factors": (matrix_of, {"user": ROWS % 2, "item": list("abcabd"), "rating": ROWS + 0.5}),
    "graphs": (edges_of, {"source": ROWS, "target": ROWS + 1, "weight": ROWS + 0.5}),
    "detection": (
        lambda source: numbers_in(detection.read(source)),
        {"video": "v", "start": ROWS, "end": ROWS + 1, "label": "x"},
    ),
    "items": (
        lambda source: distances.read_items(source).to_dict("list"),
        {"file": "f", "onset": ROWS, "offset": ROWS + 1, "word": list("abcdef")},
    ),
    "transcripts": (read_transcripts, {"id": list("abcdef"), "text": "two words"}),
    "hotwords": (lambda source: read_hotwords(source, 1), {"word": list("abcdef"), "boost": ROWS}),
}
WRITERS = {
    "csv": lambda frame, url: frame.to_csv(url, index=False),
    "jsonl": lambda frame, url: frame.to_json(url, orient="records", lines=True),
    "parquet": lambda frame, url: frame.to_parquet(url, index=False),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    yield
    fsspec.filesystem("memory").store.clear()


def write(frame, suffix="csv"):
    frame.to_csv("whole.csv", index=False)
    for folder in ("parts", "memory://parts"):
        WRITERS[suffix](frame[:4], f"{folder}/2.{suffix}")
        WRITERS[suffix](frame[4:], f"{folder}/10.{suffix}")


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("name", READERS)
def test_a_table_in_parts_reads_as_the_whole_does(name, suffix):
    read, columns = READERS[name]
    write(pd.DataFrame(columns), suffix)
    for source in ("parts", Path("parts"), f"parts/*.{suffix}", "memory://parts"):
        assert read(source) == read("whole.csv")
    assert read(f"memory://parts/10.{suffix}") == read(f"parts/10.{suffix}") != read("whole.csv")


def test_lists_and_item_files_come_in_parts_too():
    for name, line in [("a", "f 0 1 x"), ("b", "g 1 2 y")]:
        Path(f"parts/{name}").write_text(f"#file onset offset #phone\n{line}\n")
        Path(f"{name}.ids").write_text(f"{name}\n")
    assert distances.read_items("parts").phone.tolist() == ["x", "y"]
    assert read_ids("*.ids", pd.Index([]), "user") == ["a", "b"]


def test_an_edge_lists_parts_agree_on_ids_and_weights():
    Path("parts/a").write_text("# one part\n1 2\n2 3\n")
    Path("parts/b").write_text("source,target\n3,x\n")
    assert graphs.read("parts").nodes.tolist() == ["1", "2", "3", "x"]
    Path("parts/c").write_text("4 5 0.5\n")
    with pytest.raises(InputError, match="c has weights, and parts/a has none"):
        graphs.read("parts")


def test_commands_take_a_folder_and_spare_its_files(cli):
    write(pd.DataFrame({"source": list("aabbcc"), "target": list("xyxyxz"), "site": 1}))
    found = json.loads(cli("columns", "memory://parts", "--json").stdout)
    assert (found["rows"], found["constant"]) == (6, ["site"])
    before = Path("parts/2.csv").read_text()
    for command in (["columns"], ["link"], ["graph", "walks"], ["factors", "fit"]):
        for source in ("parts", "parts/*.csv"):
            result = cli(*command, source, "--out", "parts/2.csv")
            assert "would overwrite the input parts/2.csv" in result.stderr, command
    assert Path("parts/2.csv").read_text() == before
