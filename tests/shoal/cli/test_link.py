import json

import pandas as pd
import pytest

from shoal.tasks.linkage.demo import pair_f1

PEOPLE = """id,name,town,born
007,Ann Lee,York,1980-02-03
7,Bob Stone,Hull,1955-11-27
NA,Anne Lee,York,1980-02-03
1.50,Robert Stone,Hull,1955-11-27
null,Carol White,Bath,1991-06-14
"""


@pytest.fixture
def people(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text(PEOPLE)
    return path


def written(path):
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    assert header == ["left", "right", "probability"]
    assert all(0.5 <= float(row[2]) <= 1 for row in rows)
    return [row[:2] for row in rows]


def test_ids_are_written_as_they_were_read(cli, people, tmp_path):
    out = tmp_path / "pairs.csv"
    result = cli("link", people, "--id", "id", "--out", out, "--cluster", "sync", "--json")
    assert written(out) == [["007", "NA"], ["7", "1.50"]]
    assert json.loads(result.stdout).items() >= {"records": 5, "compared": 10, "matches": 2}.items()
    assert "column: name" in result.stderr and "At most 10 pairs" in result.stderr
    assert "column: id" not in result.stderr


def test_two_tables_without_ids_are_matched_by_row_number(cli, people, tmp_path):
    other, out = tmp_path / "other.tsv", tmp_path / "pairs.csv"
    other.write_text("Name\tTown\tBorn\nDan Fox\tEly\t2001-01-09\nCarol Whyte\tBath\t1991-06-14\n")
    result = cli("link", people, other, "--out", out, "--cluster", "sync", "--quiet")
    assert written(out) == [["5", "2"]]
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (None, [], "no such file"),
        (PEOPLE, ["--id", "key"], "input.csv has no column 'key'"),
        (PEOPLE, ["--id", "town"], "'York' in rows 1 and 3"),
        ("id\n1\n2\n", ["--id", "id"], "no column to compare"),
    ],
)
def test_bad_input_leaves_an_older_output(cli, tmp_path, content, arguments, cause):
    table, out = tmp_path / "input.csv", tmp_path / "pairs.csv"
    out.write_text("older")
    if content:
        table.write_text(content)
    result = cli("link", table, "--out", out, *arguments)
    assert result.exit_code == 2 and out.read_text() == "older"
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_the_input_is_not_overwritten(cli, people):
    assert cli("link", people, "--out", people).exit_code == 2
    assert people.read_text() == PEOPLE


@pytest.mark.slow
def test_febrl_3_on_a_local_cluster(cli, data, tmp_path):
    table, out = data / "linkage/febrl/dataset3.csv", tmp_path / "pairs.csv"
    result = cli("link", table, "--id", "rec_id", "--out", out, "--cluster", "local", "--json")
    assert json.loads(result.stdout)["records"] == 5000
    ids, pairs = pd.Index(pd.read_csv(table)["rec_id"]), pd.read_csv(out)
    truth = ids.str.split("-").str[1].to_numpy()
    assert pair_f1(ids.get_indexer(pairs["left"]), ids.get_indexer(pairs["right"]), truth) >= 0.99


def link(cli, *arguments):
    result = cli("link", *arguments, "--cluster", "sync")
    assert result.exit_code == 0, result.stderr
    return result


def test_the_choice_is_saved_and_can_be_edited_and_passed_back(cli, people, tmp_path):
    out, config = tmp_path / "pairs.csv", tmp_path / "pairs.config.yaml"
    link(cli, people, "--id", "id", "--out", out, "--ignore", "town")
    assert "town" not in config.read_text()
    link(cli, people, "--id", "id", "--out", out)
    first = out.read_text()
    link(cli, people, "--id", "id", "--out", out, "--config", config)
    assert out.read_text() == first and "town" in config.read_text()
    edited = config.read_text().replace("keys: []", "keys: [{column: name, first: 1}]")
    config.write_text(edited)
    link(cli, people, "--id", "id", "--out", out, "--config", config)
    assert written(out) == [["007", "NA"]]
    assert "has been edited" in link(cli, people, "--id", "id", "--out", out).stderr
    assert config.read_text() == edited


def test_a_plan_counts_the_pairs_and_writes_nothing(cli, people, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("blocking: [town, [born, name]]")
    plan = json.loads(link(cli, people, "--plan", "--config", config, "--json").stdout)
    assert plan["pairs"] == 2 and plan["worst_keys"][0] == "town = 'York' (1 pairs)"
    config.write_text(link(cli, people, "--plan", "--config", config).stdout)
    assert json.loads(link(cli, people, "--plan", "--config", config, "--json").stdout) == plan
    assert len(list(tmp_path.iterdir())) == 2


def test_clusters_entities_labels_a_summary_and_a_model(cli, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("left;right;match\n1.50;7;no\nnull;7;\n")
    outputs = "--clusters c.csv --deduplicated d.csv --summary r.html --save-model m.json"
    link(cli, people, "--id", "id", "--labels", "labels.csv", *outputs.split())
    assert (tmp_path / "c.csv").read_text() == "id,cluster\n007,0\n7,1\nNA,0\n1.50,2\nnull,3\n"
    assert (tmp_path / "d.csv").read_text() == PEOPLE.replace("NA,Anne Lee,York,1980-02-03\n", "")
    assert "Anne Lee" in (tmp_path / "r.html").read_text()
    for threshold, count in [(0.5, 2), (1, 0)]:
        link(cli, people, "--model", "m.json", "--out", "p.csv", "--threshold", threshold)
        assert len(written(tmp_path / "p.csv")) == count


def test_a_review_is_marked_passed_back_and_never_overwritten(cli, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asking = [people, "--id", "id", "--review", "review.csv", "--review-pairs", 1]
    link(cli, *asking)
    link(cli, *asking)  # Nothing is marked yet.
    review = tmp_path / "review.csv"
    header, row = review.read_text().splitlines()
    assert header.startswith("left,right,match,probability,name (left),name (right)")
    review.write_text(f"{header}\n{row.replace(',,', ',no,', 1)}\n")
    (tmp_path / "more.csv").write_text("Left;Right;Match\nnull;007;yes\n")
    link(cli, people, "--id", "id", "--labels", review, "--labels", "more.csv", "--out", "p.csv")
    pairs = written(tmp_path / "p.csv")
    assert row.split(",")[:2] not in pairs and ["007", "null"] in pairs
    refused = cli("link", *asking)
    assert refused.exit_code and "may hold your marks" in refused.output
    assert ",no," in review.read_text()


def test_one_to_one(cli, people, tmp_path):
    other, out = tmp_path / "other.csv", tmp_path / "pairs.csv"
    other.write_text("id,name,town,born\nx,Anne Lee,York,1980-02-03\ny,Dan Fox,Ely,2001-01-09\n")
    link(cli, people, other, "--id", "id", "--out", out)
    assert written(out) == [["007", "x"], ["NA", "x"]]
    link(cli, people, other, "--id", "id", "--out", out, "--one-to-one")
    assert written(out) == [["NA", "x"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Say what to write"),
        ("--out a.csv --clusters a.csv", "--clusters would overwrite --out"),
        ("--out a.csv --report a.csv", "--report would overwrite --out"),
        ("--out a.xlsx", "cannot write the spreadsheet"),
        ("--out pairs/", "names a folder"),
        ("--out a.csv --summary no/r.html", "does not exist"),
        ("--out a.csv --one-to-one", "needs two tables"),
        ("--out a.csv --threshold 50", "at most 1"),
        ("--out a.csv --ignore postcode", "no column 'postcode'"),
        ("--out a.csv --labels people.csv", "no column 'left'"),
        ("--out a.csv --model people.csv", "people.csv as a linkage model: it is not JSON"),
    ],
)
def test_wrong_options_are_refused_before_the_work(cli, people, monkeypatch, arguments, cause):
    monkeypatch.chdir(people.parent)
    result = cli("link", people, *arguments.split())
    assert result.exit_code == 2 and cause in result.stderr
    assert list(people.parent.iterdir()) == [people]
