"""Currencies, percentages and accountants' brackets, however a table is cut into parts."""

import csv

import pytest

import shoal
from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables import read_table, to_numbers


@pytest.fixture(params=["whole", "in batches", "in files"])
def column(request, tmp_path):
    def read(cells, **options):
        parts = [[cell] for cell in cells] if request.param == "in files" else [cells]
        for number, part in enumerate(parts):
            with open(tmp_path / f"{number}.csv", "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([["key", "value"], *(["a", cell] for cell in part)])
        options |= {"batch_bytes": 4} if request.param == "in batches" else {}
        return shoal.read_table(tmp_path, **options).compute(scheduler="sync").value.tolist()

    return read


@pytest.mark.parametrize(
    "numbers",
    [
        {"$5": 5, "-$1,234.50": -1234.5, "($3.00)": -3, " $-   ": 0, "$ 7": 7, "8": 8},
        {"£5": 5, "(£6)": -6, "£(7)": -7, "£-9": -9, "£1,200": 1200, "GBP 2": 2},
        {"5 €": 5, "1.234,50\u00a0€": 1234.5, "\u22123,5 €": -3.5, "- €": 0},
        {"5%": 0.05, "0.7%": 0.007, "(2%)": -0.02, "0": 0},
        {"5,5 %": 0.055, "1 200,5\u202f%": 12.005},
        {"(5)": -5, "-": 0, "7": 7, "12-": -12},
        {"CHF 1'234.50": 1234.5, "CHF 5": 5},
        {"+1": 1, "-1": -1},
    ],
    ids=lambda numbers: next(iter(numbers)),
)
def test_amounts_are_numbers(column, tmp_path, numbers):
    assert column(list(numbers)) == list(numbers.values())
    assert to_numbers(read_table(tmp_path).value, "").tolist() == list(numbers.values())


@pytest.mark.parametrize(
    "cells",
    [
        ["(212)", "(415)"],
        ["+1", "+44", "+353"],
        ["(+44)", "5"],
        ["(030)", "(130)", "5"],
        ["(212) 555", "5"],
        ["12-", "13-"],
        ["$107", "$007"],
        ["CAD123", "5"],
        ["5", "-"],
        ["$5", "free"],
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error")
def test_codes_stay_text(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize("is_asked", [False, True])
@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["$5", "€5"], r"'€5' is in a column that mixes \$ and €"),
        (["5%", "7"], "'7' is in a column that mixes percentages"),
        (["$5", "-"], "'-' may mean zero or a missing value"),
    ],
)
def test_amounts_in_doubt_are_named(column, cells, reason, is_asked):
    if is_asked:
        with pytest.raises(shoal.InputError, match=rf"row \d: {reason}"):
            column(cells, dtype={"value": float})
    else:
        with pytest.warns(ReadingWarning, match=reason):
            assert column(cells) == cells


def test_euros_do_not_tell_the_decimal_mark(column):
    with pytest.raises(shoal.InputError, match="--decimal"):
        column(["1.200 €", "5 €"])
    assert column(["1.200 €", "5 €"], decimal=",") == [1200, 5]


def test_a_total_of_amounts_is_left_out(tmp_path):
    (path := tmp_path / "bill.csv").write_text("what,cost\ntea,$5\nrefund,($2)\nTotal,$3\n")
    with pytest.warns(ReadingWarning, match="holds totals"):
        assert shoal.read_table(path).compute(scheduler="sync").cost.tolist() == [5, -2]
