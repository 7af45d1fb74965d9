"""Currencies, percentages and accountants' brackets, however a table is cut into parts."""

import csv

import pandas as pd
import pytest

import shoal
from shoal.pipeline.io.options import ReadingWarning
from shoal.pipeline.io.tables import read_table, to_numbers, write_table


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
        {"(5)": -5, "-": 0, "7": 7},
        {"12.50-": -12.5, "7": 7},
        {"$1,234.50 ": 1234.5, "($5.00)": -5, "$3.00 ": 3},
        {" $1,234.50 ": 1234.5, " $(5.00)": -5, " $-   ": 0},
        {"1,234.50 ": 1234.5, "(5.00)": -5, "3.00 ": 3},
        {"$1,200": 1200, "$950": 950},
        {"₹1,23,456.50": 123456.5, "₹12,34,567": 1234567, "₹5": 5},
        {"5,- €": 5, "12,50 €": 12.5},
        {"1 200 Ft": 1200, "5 Ft": 5},
        {"USD 1.00": 1, "USD 2": 2},
        {"612 345 678": 612345678, "1 200": 1200},
        {"CHF 1'234.50": 1234.5, "CHF 5": 5, "CHF-5.00": -5},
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
        ["612 345 678", "699 123 456"],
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


@pytest.mark.parametrize(
    "numbers",
    [
        {"CAD 101": 101, "CAD 102": 102},
        {"RON 95": 95, "95": 95},
        {"$7": 7, "7": 7},
        {"(7)": -7, "-7": -7},
        {"(1995)": -1995, "1999": 1999},
        {"1995-": -1995, "2001": 2001},
    ],
    ids=lambda numbers: next(iter(numbers)),
)
def test_what_may_be_codes_is_numbers_only_on_request(column, numbers):
    with pytest.warns(ReadingWarning, match="may be a code"):
        assert column(list(numbers)) == list(numbers)
    assert column(list(numbers), dtype={"value": float}) == list(numbers.values())


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.200 €", "5 €"], [1200, 5]),
        (["$1.200", "$950"], [1200, 950]),
        (["1,459 $", "2 $"], [1.459, 2]),
    ],
)
def test_a_currency_that_does_not_tell_the_decimal_mark(column, cells, values):
    with pytest.raises(shoal.InputError, match="--decimal"):
        column(cells)
    assert column(cells, decimal=",") == values


@pytest.mark.parametrize(
    "rows",
    [
        "tea,a,$1000.5\nrefund,b,($2)\nTotal,,$998.5\n",
        'tea,a,"$1,000.50 "\nrefund,b,($2.00)\nTotal,all,"$998.50 "\n',
        ",,(1)\ntea,a,1000.5\nrefund,b,-2\n",
    ],
)
def test_totals_and_the_numbers_of_columns_are_left_out(tmp_path, rows):
    (path := tmp_path / "bill.csv").write_text(f"what,who,cost\n{rows}")
    with pytest.warns(ReadingWarning, match="left out"):
        assert shoal.read_table(path).compute(scheduler="sync").cost.tolist() == [1000.5, -2]
    with pytest.warns(ReadingWarning, match="left out"):
        assert read_table(path).what.tolist() == ["tea", "refund"]


def test_brackets_that_come_again_are_negative_numbers(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y\n(1),(2)\n3,(4)\n5,6\n")
    assert shoal.read_table(path).compute(scheduler="sync").y.tolist() == [-2, -4, 6]


def test_a_negative_amount_is_no_formula(tmp_path):
    write_table(pd.DataFrame({"x": ["-$5.00", "-5%", "-A$1", "-1+2"]}), path := tmp_path / "t.csv")
    assert path.read_text().split() == ["x", "-$5.00", "-5%", "'-A$1", "'-1+2"]
