import json
from pathlib import Path

import pandas as pd
import pytest

TRUTH = "video,start,end,label\n007,0,10,=jump\n007,20,30,=jump\n007,5,5,=jump\n"
FOUND = "Video;Start;End;Label;Score\n007;0;9,5;=jump;0,9\n7;20;30;=jump;0,8\n007;1;2;hop;1\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("truth.csv").write_text(TRUTH)
    Path("found.csv").write_text(FOUND)


def test_scores_notes_and_files(cli):
    outputs = ["--out", "ap.csv", "--matches", "rows.csv", "--chart", "errors.html"]
    done = cli("detect", "truth.csv", "found.csv", "--threshold", 0.5, "--json", *outputs)
    report = json.loads(done.stdout)
    assert report["map"] == 0.5 and report["ap"] == {"=jump": [0.5]}
    assert report["counts"]["background"] == [1] and report["unknown_labels"] == ["hop"]
    assert "'hop'" in done.stderr and "no length" in done.stderr
    assert Path("ap.csv").read_text().splitlines()[1] == "'=jump,0.5,0.5,0.5,0.5"
    rows = Path("rows.csv").read_text().splitlines()
    assert rows[1:] == ["1,0.5,1,true_positive", "2,0.5,,background", "3,0.5,,"]
    page = Path("errors.html").read_text()
    assert "double detection" in page and "<script src=" not in page


def test_thumos14(cli, data):
    paths = [data / "thumos14" / f"{name}.csv" for name in ("ground_truth", "predictions")]
    done = cli("detect", *paths, "--threshold", 0.5)
    assert done.stdout.split()[:2] == ["map", "0.216499"]
    ambiguous = data / "thumos14" / "ambiguous.csv"
    done = cli(
        "detect", *paths, "--threshold", 0.5, "--protocol", "thumos", "--ambiguous", ambiguous
    )
    assert done.stdout.split()[:2] == ["map", "0.189701"]


def test_activitynets_json(cli):
    entry = {"segment": [0, 10], "label": "jump"}
    videos = {name: {"subset": name, "annotations": [entry]} for name in ("training", "validation")}
    Path("truth.json").write_text(json.dumps({"database": videos}))
    Path("found.json").write_text(json.dumps({"results": {"validation": [entry | {"score": 1}]}}))
    done = cli("detect", "truth.json", "found.json", "--subset", "validation", "--json")
    assert json.loads(done.stdout)["map"] == 1
    assert "['training', 'validation']" in cli("detect", "truth.json", "found.json").stderr
    Path("found.json").write_text(json.dumps({"results": {"validation": [entry]}}))
    assert "an entry has no 'score'" in cli("detect", "truth.csv", "found.json").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["truth.csv"], "truth.csv has no column 'score'"),
        (["absent.csv"], "absent.csv"),
        (["found.csv", "--out", "truth.csv"], "would overwrite the input"),
        (["found.csv", "--report", "truth.csv"], "would overwrite the input"),
        (["found.csv", "--chart", "absent/errors.html"], "does not exist"),
        (["found.csv", "--diagnose", "--protocol", "thumos"], "activitynet protocol alone"),
    ],
)
def test_bad_input(cli, arguments, message):
    done = cli("detect", "truth.csv", *arguments)
    assert done.exit_code == 2 and message in done.stderr
    assert Path("truth.csv").read_text() == TRUTH


def test_numbers_in_parquet_match_those_in_a_csv(cli):
    found = {"video": [7], "start": 0, "end": 1, "label": 3, "score": 0.5}
    pd.DataFrame(found).to_parquet("found.parquet")
    Path("truth.csv").write_text("video,start,end,label\n7,0,1,3\n")
    assert json.loads(cli("detect", "truth.csv", "found.parquet", "--json").stdout)["map"] == 1
    Path("truth.csv").write_text("video,start,end,label\n007,0,1,3\n")
    assert "'007' and 7" in cli("detect", "truth.csv", "found.parquet").stderr
