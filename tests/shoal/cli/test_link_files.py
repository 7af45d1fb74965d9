"""However a table was saved, `shoal link` gives the clean file's result."""

import gzip

import numpy as np
import pandas as pd
import pytest

from shoal.tasks.linkage.demo import generate_people

CONFIG = """
comparisons:
  - {type: string, column: family}
  - {type: exact, column: town}
  - {type: date, column: born}
  - {type: numeric, column: income, scale: 2.5}
blocking: [town, born]
"""


@pytest.fixture(scope="module")
def tables():
    table, truth = generate_people(70, seed=3)
    rng = np.random.default_rng(0)
    table["born"] = (pd.Timestamp("1935") + pd.to_timedelta(rng.integers(25_000, size=70), "D"))[
        truth
    ]
    table["income"] = rng.lognormal(7.5, 1, 70).round(2)[truth]
    table["house"] = rng.integers(1, 900, 70)[truth]
    table["family"] = table["family"].str.replace("el", "él")
    table = table.drop(columns="street")
    table.loc[::3, ["town", "born"]] = None
    return table[:60], table[60:]


@pytest.fixture
def link(cli, tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text(CONFIG)
    tables[0].to_csv("clean.csv", index=False)
    tables[1].to_csv("right.csv", index=False)

    def run(left, *more):
        flags = ["--id", "record", "--out", "out.csv", "--cluster", "sync", *more]
        result = cli("link", left, "right.csv", *flags)
        result.pairs = (tmp_path / "out.csv").read_text() if result.exit_code == 0 else None
        return result

    return run


def as_csv(**options):
    return lambda table, path: table.to_csv(path, index=False, **options)


SAVERS = {
    "day first": as_csv(date_format="%d/%m/%Y"),
    "month first, with a time": as_csv(date_format="%m/%d/%Y %I:%M %p"),
    "short years": as_csv(date_format="%d-%b-%y", encoding="utf-16", sep="\t"),
    "NA": as_csv(na_rep="NA", encoding="utf-8-sig"),
    "German": as_csv(sep=";", decimal=",", date_format="%d.%m.%Y", encoding="latin-1"),
    "Parquet": lambda table, path: table.to_parquet(path, index=False),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_one_of_two_tables_is_saved_in_another_way(link, tables, saver):
    SAVERS[saver](tables[0], "other")
    for more in [[], ["--config", "config.yaml"]]:
        clean = link("clean.csv", *more).pairs
        assert clean.count("\n") > 10
        assert link("other", *more).pairs == clean


def test_a_model_learned_from_one_spelling_reads_another(link, tables):
    clean = link("clean.csv", "--save-model", "model.json").pairs
    SAVERS["day first"](tables[0], "other")
    assert link("other", "--model", "model.json").pairs == clean


def test_dates_in_doubt_name_the_flag(link, tables):
    early = tables[0][tables[0]["born"].dt.day <= 12]
    early.to_csv("early.csv", index=False)
    SAVERS["month first, with a time"](early, "other")
    refused = link("other")
    assert refused.exit_code == 2 and "--date-order" in refused.stderr
    assert link("other", "--date-order", "mdy").pairs == link("early.csv").pairs


def test_a_stray_date_in_doubt_and_serial_numbers_are_noted(link, tables):
    left = tables[0]
    left.assign(born=["03/02/1980", *left["born"][1:].dt.date]).to_csv("stray.csv", index=False)
    assert "'03/02/1980' may have the day or the month first. It is" in link("stray.csv").stderr
    left.assign(born=(left["born"] - pd.Timestamp("1899-12-30")).dt.days).to_csv("serial.csv")
    assert "Save both as dates" in link("serial.csv").stderr


def test_parquet_numbers_are_not_compared_with_codes_that_have_zeros(link, tables):
    tables[0].to_parquet("other")
    tables[1].assign(house=tables[1]["house"].map("{:05}".format)).to_csv("right.csv", index=False)
    assert "leading zeros" in link("other").stderr


def test_na_is_filled_from_a_duplicate_and_otherwise_kept(cli, tmp_path):
    table, out = tmp_path / "people.csv", tmp_path / "out.csv"
    rows = ["NA,Ann Lee,1980-02-03,NA", "2,Ann Lee,1980-02-03,GB", "3,Bob Stone,1955-11-27,NA"]
    table.write_text("\n".join(["id,name,born,country", *rows]))
    cli("link", table, "--id", "id", "--deduplicated", out, "--cluster", "sync")
    assert out.read_text().splitlines()[1:] == rows[1:]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["Notepad", "UTF-16", "gzip"],
)
def test_settings_and_models_are_saved_in_another_way(link, tmp_path, save):
    clean = link("clean.csv", "--config", "config.yaml", "--save-model", "model.json").pairs
    for flag, name in [("--config", "config.yaml"), ("--model", "model.json")]:
        (tmp_path / name).write_bytes(save((tmp_path / name).read_text("utf-8")))
        assert link("clean.csv", flag, name).pairs == clean


def test_a_parquet_files_index_is_kept(cli, tmp_path):
    people = pd.DataFrame({"key": [2**60 + 1, 2**60 + 2], "name": ["Ann Lee", "Bob Stone"]})
    people.set_index("key").to_parquet(path := tmp_path / "people.parquet")
    out = tmp_path / "clean.parquet"
    for flags in ([], ["--id", "key"]):
        assert cli("link", path, "--deduplicated", out, "--cluster", "sync", *flags).exit_code == 0
        assert pd.read_parquet(out).to_dict("list") == people.to_dict("list")
