"""Codes, amounts, dates and text that is garbled or in the wrong column."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal import InputError
from shoal.tasks import linkage
from shoal.tasks.linkage import Date, Numeric, String
from tests.tasks.linkage.test_link import f1, run

TEXTS = st.lists(
    st.text("ab12 ", min_size=1, max_size=12).filter(str.strip), min_size=2, max_size=6
)


def scores(comparison, *values):
    """Score the first value against each of the others."""
    table = pd.DataFrame(values if isinstance(values[0], dict) else {"x": values})
    pairs = pd.MultiIndex.from_product([[0], range(1, len(table))])
    job = linkage.compare(pairs, table, comparisons=comparison)
    return job.compute(scheduler="sync").iloc[:, 0].tolist()


def codes_in(text):
    squeezed, terms = text.replace(" ", ""), set()
    apart = (
        (len(text[: m.start()].replace(" ", "")), len(m[0])) for m in re.finditer(r"\d+", text)
    )
    for start, size in {*apart, *((m.start(), len(m[0])) for m in re.finditer(r"\d+", squeezed))}:
        spans = [(start - n, start + size) for n in range(4)]
        spans += [(start, start + size + n) for n in range(4)]
        terms |= {squeezed[a:b] for a, b in spans if a >= 0 and b <= len(squeezed)}
    return terms


@pytest.mark.parametrize(
    ("method", "terms_in"), [("rarest_code", codes_in), ("rarest_word", lambda x: set(x.split()))]
)
@given(texts=TEXTS)
def test_the_rarest_shared_term_is_that_of_a_plain_count(method, terms_in, texts):
    terms = [*map(terms_in, texts)]
    expected = [
        max((2 / sum(term in own for own in terms) for term in terms[0] & other), default=0)
        for other in terms[1:]
    ]
    assert scores(String("x", method), *texts) == pytest.approx(expected)


def test_a_code_is_found_however_it_is_split_but_not_with_another_number():
    others = "elp-lp 12 bulb", "Lamp ELPLP13", "Lamp ELPLP123", "Lamp"
    split, *rest = scores(String("x", "codes", missing_value=-1), "Lamp ELPLP12", *others)
    assert split > 0.6 and rest == [0, 0, -1]


def test_containment_forgives_what_the_longer_text_adds():
    texts = "blue steel kettle", "blue steel kettle with a whistle and a cool handle", "oak desk"
    (inside, apart), (cosine, _) = (
        scores(String("x", m), *texts) for m in ("containment", "tfidf")
    )
    assert inside > 0.85 > 0.6 > cosine and apart == 0


def test_a_list_of_columns_is_one_text():
    rows = [{"a": "Ann", "b": "Lee", "c": 7}, {"a": None, "b": "Ann Lee", "c": 7}, {"a": "N/A"}]
    assert scores(String(["a", "b", "c"], clean="text", missing_value=-1), *rows) == [1, -1]
    with pytest.raises(InputError, match="no column 'd'"):
        scores(String(["a", "d"]), *rows)
    with pytest.raises(InputError, match="never evidence"):
        linkage.link(pd.DataFrame(rows), ignore="b", comparisons=String(["a", "b"]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2 kg", "2000g", "2", "2 KG.", "3 kg", "2 km"], [1, 1, 1, 0.5, -1]),
        (["16 oz", "1 lb", "17 oz"], [1, 0.5]),
        (["69.71", "69.71 gbp", "EUR 69.71", "US$70.71", "N/A"], [1, 1, 0.5, -1]),
        (["1 200,5 kg", "1.200,5 kg", "1201,5 kg"], [1, 0.5]),
        (["-$5.00", "($5.00)", "$5.00", "-6"], [1, 0, 0.5]),
        (["54.0%", "0.54", "55%"], [1, 0.5]),
        (["54.0%", "54", "0.54"], [1, 0]),
    ],
)
def test_amounts_are_compared_in_the_commonest_unit(values, expected):
    assert scores(Numeric("x", missing_value=-1), *values) == pytest.approx(expected)


def test_percentages_meet_a_table_that_stores_shares():
    tables = pd.DataFrame({"x": ["54.0%", "7%"]}), pd.DataFrame({"x": [0.54, 0.07]})
    pairs = pd.MultiIndex.from_tuples([(0, 0), (1, 1)])
    found = linkage.compare(pairs, *tables, comparisons=Numeric("x")).compute(scheduler="sync")
    assert found.iloc[:, 0].tolist() == [1, 1]


@pytest.mark.parametrize("form", ["-${:.2f}", "(${:.2f})"])
def test_negative_amounts_are_recognised(people, form):
    table, truth = people
    debts = np.random.default_rng(0).lognormal(4, 1, 1500)[truth]
    found = run(table[["family"]].assign(debt=list(map(form.format, debts))))
    assert [type(each) for each in found.settings.comparisons] == [String, Numeric]


def test_text_among_amounts_is_refused_unless_lenient():
    values = "5.5", "call us", "12b"
    with pytest.raises(InputError, match="is not a number"):
        scores(Numeric("x"), *values)
    assert scores(Numeric("x", lenient=True, missing_value=-1), *values) == [-1, -1]


def test_dates_are_near_by_the_calendar_or_by_their_spelling():
    others = "1 Jan 2000", "1989-12-31", "1999-12-32", "1988-12-31", "1975-06-15", "31/12/1999"
    found = scores(Date("x", days=10, typos=True), "1999-12-31", *others)
    assert found == pytest.approx([0.95, 0.5, 0.5, 0.25, 0, 1])


def test_amounts_and_near_dates_are_recognised(people):
    table, truth = people
    rng = np.random.default_rng(0)
    prices = rng.lognormal(4, 1, 1500)[truth] * rng.uniform(0.98, 1.02, len(truth))
    ends = rng.choice(["", " gbp", " or so"], len(truth), p=[0.95, 0.03, 0.02])
    days = rng.integers(9000, size=1500)[truth] + rng.integers(3, size=len(truth))
    found = run(
        table[["family"]].assign(
            price=[f"{price:.2f}{end}" for price, end in zip(prices, ends, strict=True)],
            seen=(np.datetime64("1999-01-01") + days).astype(str),
        )
    )
    assert [type(each) for each in found.settings.comparisons] == [String, Numeric, Date]
    assert f1(found, truth) > 0.85


def test_swapped_names_are_compared_as_one(people):
    table, truth = people[0][["forename", "family", "born"]].copy(), people[1]
    as_written = run(table).settings.comparisons
    swaps = np.random.default_rng(0).random(len(table)) < 0.25
    table.loc[swaps, ["forename", "family"]] = table.loc[swaps, ["family", "forename"]].to_numpy()
    found = run(table)
    assert found.settings.comparisons[0].column == ("forename", "family")
    assert f1(found, truth) > 0.85 > 0.8 > f1(run(table, comparisons=as_written), truth)


def test_garbled_records_match_only_their_own_copies(people):
    rng = np.random.default_rng(0)
    kana = [chr(point) for point in range(0x3041, 0x3090)]
    texts = ["".join(rng.choice(kana, 8)).encode().decode("latin-1") for _ in range(600)]
    garbled = pd.DataFrame(np.reshape(texts, (200, 3)), columns=["forename", "family", "town"])
    found = run(pd.concat([garbled, garbled[:1], people[0][:1000]], ignore_index=True))
    assert found.pairs.query("left <= 200")[["left", "right"]].values.tolist() == [[0, 200]]


def test_columns_are_paired_by_what_the_same_records_hold_in_them(people):
    left = people[0].groupby(people[1]).head(1)[["phone"]].dropna()
    years = np.random.default_rng(0).integers(1950, 2020, (2, len(left))).astype(str)
    found = run(left.assign(p=years[0], q=years[1]), left.assign(p2=years[1], q2=years[0]))
    assert {x.column: x.right for x in found.settings.comparisons[1:]} == {"p": "q2", "q": "p2"}
