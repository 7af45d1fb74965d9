import json
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from shoal.tasks import distances
from tests.tasks.distances.samples import corpus, write_task

QUIETLY = ["--cluster", "sync", "--json", "--quiet"]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    items, features, _ = corpus()
    columns = items[["file", "onset", "offset", "phone", "speaker", "room"]]
    columns.rename(columns={"file": "#file", "phone": "#phone"}).to_csv(
        "a.item", sep=" ", index=False
    )
    for name, frames in features.items():
        np.save(name, frames)
    np.savez("task.npz", f=[1.0, 3.0], g=[0.0, 0.0, 3.5])
    write_task("t.abx")
    return items, features


def test_abx_reports_what_the_library_finds(cli, here):
    task = ["--on", "#phone", "--by", "room", "--across", "speaker", "--max-size", 2, "--seed", 4]
    order = ["--average", "room,speaker_2", "--average", "speaker", "--out", "cells.tsv"]
    result = cli("abx", "a.item", "s{1,2}.npy", "s3.npy", "--rate", 10, *task, *order, *QUIETLY)
    options = {"on": "phone", "by": "room", "across": "speaker", "max_size": 2, "seed": 4}
    score = distances.abx(*here, rate=10, **options).compute(scheduler="sync")
    error = score.average([("room", "speaker_2"), "speaker"])
    wanted = {"error": error, "cells": len(score.cells), "triplets": score.n_triplets}
    assert json.loads(result.stdout) == wanted
    assert pd.read_csv("cells.tsv", sep="\t")["n"].tolist() == score.cells["n"].tolist()


def test_distances_writes_the_three_files(cli, here):
    outputs = ["--out", "d.h5", "--scores", "s.h5", "--results", "r.csv"]
    options = ["--rate", 1, "--metric", "euclidean"]
    result = cli("distances", "t.abx", "task.npz", *options, *outputs, *QUIETLY)
    wanted = {"items": 3, "pairs": 4, "triplets": 2, "cells": 1, "error": 0.5}
    assert json.loads(result.stdout) == wanted
    with h5py.File("d.h5") as measured, h5py.File("s.h5") as scored:
        assert measured["distances/data"][:, 0].tolist() == [2, 2.5, 2, 0.5]
        assert scored["scores"][:, 0].tolist() == [1, -1]
    assert pd.read_csv("r.csv", sep="\t").values.tolist() == [["a", "b", "all", 0.5, 2]]


def test_a_failing_function_names_its_items_and_writes_nothing(cli, here, tmp_path):
    (tmp_path / "odd_distance.py").write_text("def fail(a, x):\n    raise KeyError('oh')\n")
    options = ["--rate", 1, "--metric", "odd_distance:fail", "--out", "d.h5"]
    result = cli("distances", "t.abx", "task.npz", *options, *QUIETLY)
    assert result.exit_code == 1 and not (tmp_path / "d.h5").exists()
    assert result.stderr.count("(file '") == 2 and "KeyError: 'oh'" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("abx a.item . --on phone", "have no times"),
        ("abx a.item s1.npy --rate 10 --on phone", "features lack"),
        ("abx a.item s*.npy s1.npy --rate 10 --on phone", "has features in both"),
        ("abx a.item . --rate 10 --on phone --average speaker", "Cannot average over 'speaker'"),
        ("abx a.item . --rate 10 --on phone --out a.item", "would overwrite the input"),
        ("abx a.item . --rate 10 --on phone --out s1.npy", "would be overwritten"),
        ("abx a.item . --rate 10 --on phone --report a.item", "would overwrite the input"),
        (
            "distances t.abx task.npz --rate 1 --out d.h5 --report t.abx",
            "would overwrite the input",
        ),
        ("abx a.item memory://f.npz --on phone", "must be a local path"),
        ("distances task.npz t.abx --out d.h5", "as an ABXpy task"),
        ("distances t.abx task.npz --rate 1 --out no/d.h5", "does not exist"),
        (
            "distances t.abx task.npz --rate 1 --out d.h5 --scores d.h5",
            "--scores would overwrite --out",
        ),
        ("distances t.abx task.npz --rate 1 --out d.h5 --drop-last", "--allow-empty"),
    ],
)
def test_bad_input_is_one_line(cli, here, line, message):
    result = cli(*line.split(), *QUIETLY)
    assert result.exit_code == 2 and message in result.stderr
    assert len(result.stderr.splitlines()) == 1
