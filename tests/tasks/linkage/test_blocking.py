import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal import InputError
from shoal.tasks.linkage import Block, Exact, Key, Nearest, SortedNeighbourhood, compare, link
from shoal.tasks.linkage.blocking.pairs import plan_pairs
from shoal.tasks.linkage.demo import generate_people
from shoal.tasks.linkage.encoding.tables import Tables
from tests.tasks.linkage import oracle

ROWS = st.lists(st.tuples(*[st.sampled_from(["x", "y", "z", "", None])] * 3), max_size=12)
RULES = st.lists(st.lists(st.sampled_from("abc"), max_size=3).map(tuple), min_size=1, max_size=4)


def pairs_of(rules, left, right=None):
    job = compare(rules, left, right, comparisons=[Exact(left.columns[0])])
    return sorted(job.compute(scheduler="sync").index)


@given(ROWS, st.none() | ROWS, RULES)
def test_each_pair_of_any_rule_is_made_once(left, right, rules):
    left = pd.DataFrame(left, columns=list("abc"), index=range(len(left), 0, -1))
    right = None if right is None else pd.DataFrame(right, columns=list("abc"))
    assert pairs_of(rules, left, right) == sorted(oracle.blocked_pairs(rules, left, right))


def test_blank_keys_do_not_block():
    assert pairs_of("key", pd.DataFrame({"key": ["", "", None, None]})) == []


def test_two_rules_give_one_pair():
    assert pairs_of(["a", "b"], pd.DataFrame({"a": [1, 1], "b": [2, 2]})) == [(1, 0)]


def test_a_later_rule_finds_the_pairs_of_a_capped_block():
    table = pd.DataFrame({"a": [1, 1, 1, 2, 2], "b": [7, 8, 7, 5, 6]})
    assert pairs_of([Block("a", max_size=2), "b"], table) == [(2, 0), (4, 3)]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (Key("x", first=2), [(1, 0)]),
        (Key("x", first=2, clean="text"), [(1, 0), (2, 0), (2, 1)]),
        (Key("x", word=-1), [(3, 0)]),
        (Key("x", word=1, last=1), [(2, 0)]),
        (Key("x", word=-3), []),
    ],
)
def test_derived_keys(key, expected):
    table = pd.DataFrame({"x": ["Иван  Lee", "Ивонна", "иво de Sa", "Lee"]})
    assert pairs_of(key, table) == expected


def test_a_key_may_have_another_name_on_the_right():
    left, right = pd.DataFrame({"zip": ["1", "2"]}), pd.DataFrame({"code": ["2"], "zip": ["1"]})
    assert pairs_of(Key("zip", right="code"), left, right) == [(1, 0)]


def test_repeated_row_labels_are_refused():
    table = pd.DataFrame({"a": [1, 1, 2]}, index=["r", "r", "r"])
    with pytest.raises(InputError, match="'r' in rows 1 and 2"):
        pairs_of("a", table)
    with pytest.raises(InputError, match="two rows labelled 'r'"):
        pairs_of(pd.MultiIndex.from_tuples([("r", "r")]), table)


def test_a_huge_block_is_counted_and_named_before_any_work():
    table = pd.DataFrame({"town": ["Leeds"] * 100_000, "n": range(100_000)})
    with pytest.raises(InputError, match=r"4,999,950,000 pairs.*town = 'Leeds'"):
        link(table, blocking="town", comparisons=[Exact("n")])
    candidates = plan_pairs([Block("town")], Tables(table, None), None)
    assert candidates.facts["pairs"] == sum(candidates.costs) == 4_999_950_000
    assert max(candidates.costs) < 250_000


def test_a_split_block_loses_no_pair():
    table = pd.DataFrame({"a": [1] * 300 + [2] * 3})
    job = compare("a", table, comparisons=[Exact("a")])
    assert job.plan().facts["worst_keys"] == ["a = '1' (44,850 pairs)", "a = '2' (3 pairs)"]
    assert sorted(job.compute(scheduler="threads").index) == sorted(
        oracle.blocked_pairs(["a"], table)
    )


@given(ROWS, st.none() | ROWS, st.permutations(["a", "b", "c"]))
def test_sorted_neighbourhoods_mix_with_keys_in_any_order(left, right, order):
    left = pd.DataFrame(left, columns=list("abc"))
    right = None if right is None else pd.DataFrame(right, columns=list("abc"))
    other = left if right is None else right
    expected = oracle.blocked_pairs(["a"], left, right)
    for name in "bc":
        values = sorted({v for v in [*left[name], *other[name]] if not oracle.is_missing(v)})
        expected |= {
            (i, j)
            for i, j in oracle.blocked_pairs([()], left, right)
            if {left[name][i], other[name][j]} <= set(values)
            and abs(values.index(left[name][i]) - values.index(other[name][j])) <= 1
        }
    rules = [name if name == "a" else SortedNeighbourhood(name) for name in order]
    assert pairs_of(rules, left, right) == sorted(expected)


def test_numbers_are_sorted_as_numbers():
    assert pairs_of(SortedNeighbourhood("n"), pd.DataFrame({"n": [9, 100, 10]})) == [(2, 0), (2, 1)]


@pytest.mark.parametrize("split", [None, 120])
def test_nearest_neighbours_are_those_of_a_full_search(split):
    table = generate_people(260)[0].dropna().drop_duplicates("street", ignore_index=True)
    tables = [table] if split is None else [table[:split], table[split:]]
    similarity = oracle.tfidf_similarity(table["street"])
    for part in [] if split is None else tables:
        similarity[np.ix_(part.index, part.index)] = 0
    np.fill_diagonal(similarity, 0)
    third = np.sort(similarity, axis=1)[:, [-3]]
    found = pairs_of(Nearest("street", k=3), *tables)
    chosen = np.zeros(similarity.shape, bool)
    chosen[tuple(np.transpose(found))] = True
    chosen |= chosen.T
    near = similarity > third - 1e-9
    assert (chosen & near).sum(axis=1).min() >= 3 and not (chosen & ~near & ~near.T).any()
    both = pairs_of([Nearest("street", k=3), "town", Nearest("street", k=2)], *tables)
    assert both == sorted({*found, *oracle.blocked_pairs([["town"]], *tables)})


@pytest.mark.parametrize("values", [[], [None, None], ["?", "!"]])
def test_nothing_is_near_nothing(values):
    assert pairs_of(Nearest("x"), pd.DataFrame({"x": pd.Series(values, dtype="string")})) == []


def test_long_columns_are_numbered_as_short_ones_are():
    rng, size = np.random.default_rng(0), 120_000
    numbers = rng.integers(60_000, size=size)
    text = pd.Series([f"{'ключ ' * (n % 4)}{n}" for n in numbers]).mask(rng.random(size) < 0.1)
    table = pd.DataFrame({"a": text, "b": rng.integers(2, size=size)})
    both = table.dropna().reset_index().pipe(lambda rows: rows.merge(rows, on=["a", "b"]))
    expected = both.query("index_x > index_y")[["index_x", "index_y"]]
    assert pairs_of(("a", "b"), table) == sorted(map(tuple, expected.to_numpy().tolist()))
