import datetime
import operator
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shoal import InputError, ItemError
from shoal.tasks.linkage import Block, Custom, Date, Exact, Geo, Numeric, Set, String, compare
from shoal.tasks.linkage.demo import generate_people
from tests.tasks.linkage import oracle
from tests.tasks.linkage.test_compare import scores

# What recordlinkage 0.16 with jellyfish 1.3.0 gave for these strings.
REFERENCE = pd.read_csv(Path(__file__).with_name("recordlinkage_scores.csv"))


@pytest.mark.parametrize("method", REFERENCE.columns[2:])
def test_scores_equal_recordlinkage(method):
    found = scores(String("x", method), REFERENCE["left"], REFERENCE["right"])
    assert found == pytest.approx(REFERENCE[method].tolist(), abs=1e-11)


@pytest.mark.parametrize("method", ["qgram", "cosine", "smith_waterman", "lcs", "tfidf"])
def test_long_and_missing_strings(method):
    text = "".join(np.random.default_rng(0).choice(list("абвгдежз"), 400))
    left, right = [text, text, "", None], [text, text[:200], "", "a"]
    whole, half, *missing = scores(String("x", method, missing_value=-1), left, right)
    assert whole == pytest.approx(1) and 0.45 < half < 0.96 and missing == [-1, -1]
    assert scores(String("x", method), [None], [None], levels=True) == [-1]


def test_tfidf_equals_scikit_learn():
    table = generate_people(60)[0].dropna().reset_index()
    found = compare(Block(), table, comparisons=String("street", "tfidf")).compute(scheduler="sync")
    expected = oracle.tfidf_similarity(table["street"])[tuple(np.transpose(found.index.tolist()))]
    np.testing.assert_allclose(found["street"], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("clean", "same", "different"),
    [
        ("text", ("José  O'Neil", "jose o neil"), ("N/A", "N/A")),
        ("text", ("STRASSE", "Straße"), ("किताब", "कताब")),
        ("text", ("ЙОРДАН", "йордан"), ("йод", "иод")),
        ("text", ("王伟", "王伟。"), ("王伟", "王芳")),
        ("text", ("Łódź &amp; M&#252;ller", "lodz muller"), ("-", "-")),
        ("text", ("Γιώργος", "ΓΙΩΡΓΟΣ"), ("が", "か")),
        ("case", ("ÉCOLE Иван", "école иван"), ("école", "ecole")),
        ("accents", ("École, 王", "Ecole, 王"), ("École", "ecole")),
        ("phone", ("+44 (0)20 7946-0958 ext. 12", "020 7946 0958"), ("none", "none")),
        ("phone", ("٠٢٠٧٩٤٦", "0207946"), ("555 0100", "555 0101")),
        ("email", ("Ann <Ann+news@Example.org>", "ann@example.org"), ("a.b@x.org", "ab@x.org")),
        ("email", ("Иван@пример.рф", "mailto:иван@пример.рф"), ("иван@x.org", "пётр@x.org")),
        ("date", ("31/1/2020", "January 31st, 2020"), ("2020-01-31", "2020-01-30")),
        ("date", ("1/31/2020", "20200131"), ("soon", "later")),
        ("soundex", ("Ashcraft", "Ascroft"), ("Robert", "Rubin")),
        ("soundex", ("Pfister", "Pister"), ("Иван", "Пётр")),
    ],
)
def test_cleaners(clean, same, different):
    assert scores(Exact("x", clean=clean), *zip(same, different, strict=True)) == [1, 0]


def test_dates():
    pairs = {
        ("2020-03-04", "2020-03-04"): 1,
        ("2020-03-04", "2020-04-03"): 0.5,
        ("2020-06-20", "2020-07-20"): 0.5,
        ("1620-10-20", "1620-09-20"): 0.5,
        ("2020-07-20", "2020-08-20"): 0,
        ("2020-03-04", "2021-04-03"): 0,
        ("2020-01-01 08:00", "2020-01-01 09:00"): 0,
        ("2020-01-01", None): -1,
    }
    left, right = zip(*pairs, strict=True)
    for side in (right, np.array(right, "datetime64[s]")):
        assert scores(Date("x", missing_value=-1), left, side) == list(pairs.values())
    assert scores(Date("x", format="%d|%m|%Y"), ["20|10|1620"], ["20|09|1620"]) == [0.5]
    assert scores(Date("x"), ["1620-10-20 01:00+02:00"], ["1620-10-19 23:00"]) == [1]
    assert scores(Date("x", days=10), [datetime.date(2020, 1, 1)], ["6 Jan 2020"]) == [0.75]
    assert scores(Date("x", format="%m/%d/%y"), ["01/02/20"], pd.to_datetime(["2020-01-02"])) == [1]


def test_places():
    table = pd.DataFrame({"lat": [51.5074, 48.8566, 0, None], "lon": [-0.1278, 2.3522, 0, 1]})
    pairs = pd.MultiIndex.from_tuples([(0, 1), (0, 0), (2, 2), (3, 3)])
    comparison = Geo("lat", "lon", scale=500, placeholders=[0], missing_value=-1)
    found = compare(pairs, table, comparisons=comparison).compute(scheduler="sync")["lat"]
    assert found.tolist() == pytest.approx([1 - 343.56 / 1000, 1, -1, -1], abs=1e-4)
    with pytest.raises(InputError, match="no latitude"):
        compare(pairs, table * 2, comparisons=comparison)


@pytest.mark.parametrize(
    ("method", "score"), [("jaccard", 2 / 5), ("dice", 4 / 7), ("overlap", 2 / 3)]
)
def test_sets_as_lists_or_text(method, score):
    lists = [["a", "b", "c", "a"], {"x y", "z"}, []], [("b", "c", "d", "e"), ["z", "x y"], []]
    texts = ["A; b;c;a", "x y;z", ";"], ["b;c;d;e", "z;X-Y", ";"]
    comparison = Set("x", method, separator=";", clean="text", missing_value=-1)
    for sides in (lists, texts, (lists[0], texts[1])):
        assert scores(comparison, *sides) == pytest.approx([score, 1, -1])
        assert scores(comparison, *sides, levels=True)[1:] == [4, -1]


def test_relative_differences_of_prices():
    comparison = Numeric("x", relative=True, scale=0.1)
    assert scores(comparison, ["$1,000.00", "0"], [900, 0]) == pytest.approx([0.5, 1])


def test_a_function_of_ones_own_sees_the_values_but_no_missing_one():
    left, right = [1, 3, None, 9, 2], [2, 4, 4, 4, 2]
    comparison = Custom("x", operator.truediv, missing_value=-1, placeholders=[9], cuts=[0.6])
    assert scores(comparison, left, right) == [0.5, 0.75, -1, -1, 1]
    assert scores(comparison, left, right, levels=True) == [0, 1, -1, -1, 2]
    assert scores(Custom("x", np.dot), [[0.5, 0], [1, 1]], [[1, 1], [0, 1]]) == [0.5, 1]
    with pytest.raises(ItemError, match="ZeroDivision"):
        scores(comparison, [1], [0])


def test_a_function_of_ones_own_on_any_scheduler(scheduler):
    table = pd.DataFrame({"x": ["ab", "ac", "bc"]})
    job = compare(Block(), table, comparisons=Custom("x", lambda a, b: a[0] == b[0]))
    assert job.compute()["x"].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: String("x", "jaro", edits=[1]), "edits= takes the place"),
        (lambda: Exact("x", clean="tidy"), "clean must be one of"),
        (lambda: Custom("x", "len"), "function must"),
        (lambda: scores(Date("x"), ["01/02/2020"], [None]), "day or the month first"),
        (lambda: scores(Date("x"), [None, "2020-13-45"], [None] * 2), "row 2: '2020-13-45'"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
