import datetime
import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import DamerauLevenshtein, Levenshtein

from shoal import InputError
from shoal.tasks.linkage import Block, Exact, Numeric, String, compare
from tests.tasks.linkage import oracle

METHODS = ["jaro", "jaro_winkler", "levenshtein", "damerau_levenshtein"]


def scores(comparison, left, right, **options):
    """Compare two lists element by element."""
    pairs = pd.MultiIndex.from_arrays([range(len(left))] * 2)
    job = compare(
        pairs,
        pd.DataFrame({"x": left}),
        pd.DataFrame({"x": right}),
        comparisons=[comparison],
        **options,
    )
    return job.compute(scheduler="sync").iloc[:, 0].tolist()


@functools.cache
def mutated_strings(alphabet, count=600):
    """Return strings on both sides of one and two machine words, and edited copies of them."""
    rng, letters = np.random.default_rng(0), np.array(list(alphabet))
    left, right = [], []
    for length in rng.choice(
        [1, 2, 3, 5, 9, 20, 31, 32, 33, 63, 64, 65, 127, 128, 129, 300], count
    ):
        text = list(rng.choice(letters, length))
        left.append("".join(text))
        for at in rng.integers(length, size=rng.choice([0, 1, 2, 4, length])):
            text[at : at + rng.integers(3)] = rng.choice(letters, rng.integers(3))
        right.append("".join(text))
    return left, right


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "alphabet",
    ["ab", "abcdefghij kl", "Иванов😀é", "".join(map(chr, range(0x4E00, 0x5E00)))],
    ids=range(4),
)
def test_strings_of_any_length_and_script_equal_rapidfuzz(method, alphabet):
    left, right = mutated_strings(alphabet)
    expected = [oracle.score(method, a, b) for a, b in zip(left, right, strict=True)]
    assert scores(String("x", method), left, right) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("method", ["jaro", "jaro_winkler"])
@pytest.mark.parametrize("alphabet", ["ab", "abcde", [*map(chr, range(0x410, 0x450))]], ids=len)
def test_strings_that_are_scored_side_by_side_equal_rapidfuzz(method, alphabet):
    rng = np.random.default_rng(0)
    left, right = (
        ["".join(rng.choice([*alphabet], size)) for size in rng.integers(1, 19, 3001)] for _ in "lr"
    )
    expected = [oracle.score(method, a, b) for a, b in zip(left, right, strict=True)]
    assert scores(String("x", method), left, right) == expected


@given(st.lists(st.tuples(*[st.none() | st.text("abc д", max_size=8)] * 2), min_size=1), st.data())
def test_short_strings_equal_rapidfuzz(pairs, data):
    method = data.draw(st.sampled_from(METHODS))
    found = scores(String("x", method, missing_value=-1), *zip(*pairs, strict=True))
    assert found == pytest.approx([oracle.score(method, a, b, -1) for a, b in pairs], abs=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cuts", [(0.8, 0.9), (0.55, 0.75)])
def test_skipping_hopeless_pairs_changes_no_level(method, cuts):
    left, right = mutated_strings("abcdefghijklmnopqrstuvwxyz0123456789\u0301", 2000)
    exact = np.array(scores(String("x", method, missing_value=np.nan), left, right))
    levels = np.where(np.isnan(exact), -1, np.digitize(exact, [*cuts, 1]))
    assert set(levels) == {-1, 0, 1, 2, 3}
    assert scores(String("x", method, cuts=cuts), left, right, levels=True) == levels.tolist()


@pytest.mark.parametrize(
    ("method", "distance"),
    [("levenshtein", Levenshtein), ("damerau_levenshtein", DamerauLevenshtein)],
)
def test_levels_by_the_number_of_edits(method, distance):
    left, right = mutated_strings("abcdefgh")
    edits = [distance.distance(a, b) if b else None for a, b in zip(left, right, strict=True)]
    expected = [{None: -1, 0: 3, 1: 2, 2: 1, 3: 1}.get(count, 0) for count in edits]
    assert scores(String("x", method, edits=[3, 1]), left, right, levels=True) == expected


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("jose\u0301", "josa", 1 - 1 / 5),
        ("लक्ष्मी", "लता", 1 - 1 / 7),
        ("\u1112\u1161\u11ab글", "a글", 1 - 1 / 4),
        ("🇩🇪👨\u200d👩", "ab", 1 - 2 / 5),
    ],
)
def test_a_letter_with_its_marks_is_one_edit_as_in_recordlinkage(a, b, expected):
    assert scores(String("x"), [a], [b]) == [expected]


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("step", [1, 1, 0, 0, 0]),
        ("linear", [1, 1, 0.75, 0.5, 0]),
        ("squared", [1, 1, 0.875, 0.5, 0]),
        ("exp", [1, 1, 2**-0.5, 0.5, 2**-3]),
        ("gauss", [1, 1, 2**-0.25, 0.5, 2**-9]),
    ],
)
def test_numeric_kernels(method, expected):
    comparison = Numeric("x", method, offset=1, scale=2, origin=10, missing_value=0.25)
    found = scores(comparison, [0] * 6, [10, 9, 12, 7, 17, None])
    assert found == pytest.approx([*expected, 0.25])


def test_unsigned_numbers_do_not_wrap_and_text_is_read_as_numbers():
    assert scores(Numeric("x"), np.uint8([5, 4]), np.uint8([4, 5])) == [0.5, 0.5]
    assert scores(Numeric("x"), ["5", " ", "NA"], [4.0, 4.0, 4.0]) == [0.5, 0, 0]


@pytest.mark.parametrize("comparison", [Exact("x"), String("x", "jaro"), String("x"), Numeric("x")])
def test_missing_is_never_agreement(comparison):
    for values in (["", " ", None, np.nan], [None, None]):
        assert set(scores(comparison, values, values)) == {0}


def test_exact_compares_values_whatever_their_storage():
    big = 2**60
    assert scores(Exact("x"), [1, big + 1, 3], [1.0, float(big), np.nan]) == [1, 0, 0]
    assert scores(Exact("x"), pd.Categorical(["a", "b"]), pd.array(["a", "B"], "string")) == [1, 0]
    assert scores(Exact("x"), pd.array([1, None], "Int64"), np.uint8([1, 0])) == [1, 0]
    days = pd.to_datetime(["2020-01-01 00:00", "2020-01-01 09:00"])
    assert scores(Exact("x"), days, [datetime.date(2020, 1, 1)] * 2) == [1, 0]


def test_placeholders_are_missing():
    assert scores(Exact("x", placeholders=["?"], missing_value=2), ["?", "a"], ["?", "a"]) == [2, 1]
    assert scores(Numeric("x", placeholders=[0], missing_value=2), [0.0, 1], [0.0, 1]) == [2, 1]


def test_listed_pairs_keep_their_order_labels_and_repeats():
    table = pd.DataFrame({"a": ["x", "y", "x"], "b": ["y", "x", "z"]}, index=["r", "q", "p"])
    pairs = pd.MultiIndex.from_tuples([("p", "r"), ("r", "q"), ("p", "r")], names=["i", "j"])
    comparisons = [Exact("a"), String("a"), Exact("a", right="b", label="crossed")]
    found = compare(pairs, table, comparisons=comparisons).compute(scheduler="sync")
    expected = {"a_exact": [1.0, 0, 1], "a_levenshtein": [1.0, 0, 1], "crossed": [0.0, 1, 0]}
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, index=pairs))
    assert compare(pairs[:0], table, comparisons=comparisons).compute(scheduler="sync").shape == (
        0,
        3,
    )


def test_codes_are_not_compared_with_numbers():
    left, right = pd.DataFrame({"postcode": ["02134"]}), pd.DataFrame({"zip": [2134.0]})
    with pytest.raises(InputError, match=r"'postcode' \(text.*'zip' \(numbers, float64"):
        compare(Block(), left, right, comparisons=[Exact("postcode", right="zip")])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: String("x", "soundex"), "method must be one of 'jaro'"),
        (lambda: String("x", cuts=[85]), "cuts"),
        (lambda: Numeric("x", scale=0), "scale"),
        (lambda: Exact(["x", "y"]), "one column"),
        (lambda: scores(Exact("y"), [1], [1]), "no column 'y'"),
        (lambda: scores("x", [1], [1]), "comparisons must be a list"),
        (lambda: scores(Exact("x"), [1, 2], [1]), "right table has no row labelled 1"),
        (lambda: scores(Exact("x"), [[1]], [[1]]), "not text, numbers or dates"),
        (lambda: scores(Exact("x"), ["01", 1], ["1", "1"]), "mixes text"),
        (lambda: scores(Numeric("x"), ["one"], [1]), "'one' is not a number"),
        (lambda: compare([(0, 1)], pd.DataFrame({"x": [1, 2]}), comparisons=Exact("x")), "MultiI"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
