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
    assert "String('name'" in result.stderr and "all pairs" in result.stderr
    assert "'id'" not in result.stderr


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


def test_febrl_3_on_a_local_cluster(cli, data, tmp_path):
    table, out = data / "linkage/febrl/dataset3.csv", tmp_path / "pairs.csv"
    result = cli("link", table, "--id", "rec_id", "--out", out, "--cluster", "local", "--json")
    assert json.loads(result.stdout)["records"] == 5000
    ids, pairs = pd.Index(pd.read_csv(table)["rec_id"]), pd.read_csv(out)
    truth = ids.str.split("-").str[1].to_numpy()
    assert pair_f1(ids.get_indexer(pairs["left"]), ids.get_indexer(pairs["right"]), truth) >= 0.99
