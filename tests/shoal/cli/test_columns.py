import json

import pandas as pd
import pytest

TABLE = pd.DataFrame(
    {
        "row": [f"{n + 1}.0" for n in range(40)],
        "code": [f"{7 * n:05}" for n in range(40)],
        "long": [str(10**18 + 3 * n) for n in range(40)],
        "mass": [f"{n},25" for n in range(39)] + ["inf"],
        "price": [f"{n * n + 1000:,}" for n in range(40)],
        "one": ["1", "1.0"] * 20,
        "empty": ["NA", ""] * 20,
        "smokes": ["yes", "no", "NA", "yes"] * 10,
        "note": ["=1+1", ""] * 20,
    }
)


@pytest.fixture
def table(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", sep=";", index=False)
    return tmp_path / "table.csv"


def test_text_is_judged_by_what_it_holds(cli, table):
    found = json.loads(cli("columns", table, "--json").stdout)
    assert found["identifier"] == ["row", "code", "long"] and found["rows"] == 40
    assert (found["constant"], found["binary"]) == (["one", "empty"], ["smokes"])
    assert found["presence"] == ["note"]


def test_the_report_and_the_table_without_its_useless_columns(cli, table, tmp_path):
    done = cli("columns", table, "--out", tmp_path / "out.csv")
    assert "binary      smokes  'no' or 'yes'" in done.stdout and "7 of 9 columns" in done.stdout
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:2] == ["mass,price,smokes,note", '"0,25","1,000",yes,\'=1+1']


def test_parquet_keeps_its_types(cli, tmp_path):
    pd.DataFrame({"country": ["NA", "NO"]}).to_parquet(tmp_path / "t.parquet")
    done = cli("columns", tmp_path / "t.parquet", "--json")
    assert json.loads(done.stdout)["binary"] == ["country"]
    done = cli("columns", tmp_path / "t.parquet", "--drop", "binary", "--out", tmp_path / "o.csv")
    assert done.exit_code == 2 and "Every column" in done.stderr


def test_a_missing_or_empty_table_is_bad_input(cli, tmp_path):
    (tmp_path / "header.csv").write_text("a,b\n")
    assert "has no rows" in cli("columns", tmp_path / "header.csv").stderr
    done = cli("columns", tmp_path / "absent.csv")
    assert done.exit_code == 2 and "no such file" in done.stderr


def test_timestamps_and_a_named_index_reach_the_output(cli, tmp_path):
    table = pd.DataFrame({"when": pd.date_range("2026", periods=40, freq="7h"), "site": "A"})
    table["mass"] = table.index / 3
    table.to_csv(tmp_path / "t.csv", index=False)
    table.set_index("when").to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        cli("columns", tmp_path / name, "--out", tmp_path / "out.csv")
        assert list(pd.read_csv(tmp_path / "out.csv")) == ["when", "mass"]


def test_dates_and_thousands_in_any_spelling_are_not_identifiers(cli, tmp_path):
    rows = [f"0{n % 9 + 1}/0{n // 9 + 1}/2024;{n + 1}.500;T{n}" for n in range(30)]
    (tmp_path / "table.csv").write_text("\n".join(["day;sum;ticket", *rows, "NA;950;T30"]))
    done = cli("columns", tmp_path / "table.csv", "--cluster", "sync", "--json")
    assert json.loads(done.stdout)["identifier"] == ["ticket"]


def test_amounts_with_a_currencys_code_are_not_identifiers(cli, tmp_path):
    rows = "".join(f"USD {n * 1.25:.2f},${n * 1.25:.2f},CAD {n + 100}\n" for n in range(60))
    (path := tmp_path / "paid.csv").write_text(f"code,sign,course\n{rows}")
    assert cli("columns", path, "--out", tmp_path / "out.csv").exit_code == 0
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["code", "sign"]
