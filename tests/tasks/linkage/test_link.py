import numpy as np
import pandas as pd
import pytest

from shoal import InputError
from shoal.tasks.linkage import Block, Exact, Geo, Numeric, Set, String, demo, evaluate, link
from shoal.tasks.linkage.demo import generate_people, pair_f1
from tests.tasks.linkage import oracle


def run(*tables, **arguments):
    return link(*tables, **arguments).compute(scheduler="sync")


def matches(found):
    return list(zip(found.pairs["left"], found.pairs["right"], strict=True))


def f1(found, truth):
    return pair_f1(
        found.pairs["left"].to_numpy(), found.pairs["right"].to_numpy(), np.asarray(truth)
    )


def test_one_table_with_no_configuration(people):
    table, truth = people
    found = run(table, clustering="components")
    assert f1(found, truth) > 0.99
    assert found.converged and not found.notes
    assert matches(found) == sorted(set(matches(found)))
    assert (found.pairs["left"] < found.pairs["right"]).all()
    oracle.assert_clusters_are_components(found)


def test_two_tables(people):
    table, truth = people
    left, right = table[:1000], table[1000:].rename(columns=str.upper).assign(extra="x")
    found = run(left, right, clustering="components")
    true = {(i, j) for i in left.index for j in right.index[truth[1000:] == truth[i]]}
    assert len(true ^ set(matches(found))) < 0.02 * len(true)
    assert found.settings.left_out == {"extra": "only in the right table"}
    assert found.clusters["table"].value_counts()["left"] == 1000
    oracle.assert_clusters_are_components(found)


def test_em_recovers_the_chances_that_made_the_data():
    rng, size = np.random.default_rng(0), 3000
    agreement = {"a": 0.95, "b": 0.85, "c": 0.7, "d": 0.9, "e": 0.6}
    left = pd.DataFrame({name: rng.integers(200, size=size) for name in agreement})
    kept = rng.random(left.shape) < list(agreement.values())
    kept[size // 2 :] = False
    right = left.where(kept, rng.integers(200, size=left.shape))
    model = run(left, right, comparisons=map(Exact, agreement), blocking=list(agreement)).model
    equal = model.weights.query("level == 'equal'")
    assert equal["m"].tolist() == pytest.approx(list(agreement.values()), abs=0.03)
    assert equal["u"].tolist() == pytest.approx([1 / 200] * 5, rel=0.15)
    assert model.shape.partnered == pytest.approx([0.5, 0.5], abs=0.02)
    assert model.prior == pytest.approx(size / 2 / (size / 2) ** 2, rel=0.05)


def test_a_rare_value_counts_for_more_than_a_common_one(people):
    table = people[0][["forename", "family", "town"]]
    extra = pd.DataFrame({"family": ["zzyzx"] * 2 + [table["family"].mode()[0]] * 2})
    found = run(pd.concat([extra, table], ignore_index=True), threshold=0)
    probability = found.pairs.set_index(["left", "right"])["probability"]
    assert probability[0, 1] > 3 * probability[2, 3]


def test_the_chosen_settings_are_on_the_plan_and_can_be_passed_back(people):
    job = link(people[0])
    found, facts = job.compute(scheduler="sync"), job.plan().facts
    assert facts["settings"] == found.settings
    assert found.compared <= facts["pairs"] <= 500_000
    again = run(people[0], comparisons=found.settings.comparisons, blocking=found.settings.blocking)
    pd.testing.assert_frame_equal(again.pairs, found.pairs)


def test_chosen_blocking_keeps_within_max_pairs(people):
    found = run(people[0], max_pairs=20_000)
    assert found.compared <= 20_000 and f1(found, people[1]) > 0.97


def test_names_of_columns_play_no_part(people):
    renamed = people[0].set_axis(range(6), axis="columns")
    pd.testing.assert_frame_equal(run(renamed).pairs, run(people[0]).pairs)


def test_the_id_is_never_evidence(people):
    table, truth = people
    ids = np.array([f"person {entity} copy {row}" for row, entity in enumerate(truth)])
    found, plain = run(table.assign(key=ids), id="key").pairs, run(table).pairs
    assert found["probability"].equals(plain["probability"])
    assert found["left"].tolist() == ids[plain["left"]].tolist()
    for arguments in ({"comparisons": [String("key")]}, {"blocking": "key"}):
        with pytest.raises(InputError, match="never evidence"):
            link(table.assign(key=ids), id="key", **arguments)


def test_columns_that_would_mislead_are_left_out(people):
    table, truth = people
    rng = np.random.default_rng(0)
    district = rng.integers(150, size=1500)[truth]
    messy = table.assign(
        row=range(len(table)),
        token=[rng.bytes(8).hex() for _ in truth],
        country="UK",
        nothing=None,
        rare=np.where(rng.random(len(table)) < 0.05, table["town"].str[::-1], None),
        whole=table["forename"] + " " + table["family"],
        district=district * 61 + 1000,
        region=district // 10,
        tags=[{"a": 1}] * len(table),
    )
    found = run(messy)
    assert found.settings.left_out == {
        "row": "numbers the rows",
        "token": "a code that no two records share",
        "country": "has one value",
        "nothing": "empty",
        "rare": "mostly empty",
        "whole": "repeats forename and family",
        "region": "follows from district",
        "tags": "holds objects that are not text, numbers, dates or lists",
    }
    assert f1(found, truth) > 0.99


def test_measurements_and_placeholders_are_recognised(people):
    table, truth = people
    rng = np.random.default_rng(0)
    blank = rng.random(len(table)) < 0.3
    latitude = np.where(blank, 0, rng.uniform(50, 54, 1500)[truth])
    found = run(table.assign(phone=table["phone"].mask(blank, "Unknown"), latitude=latitude))
    *_, phone, latitude = found.settings.comparisons
    assert phone.placeholders == ("unknown",)
    assert latitude == Numeric("latitude", scale=0.01, cuts=[0.5], placeholders=[0])


def test_neighbours_are_not_learned_to_be_matches():
    """Streets and towns agree together far more often than records match."""
    table, truth = generate_people(700, seed=2)
    rng = np.random.default_rng(0)
    street = rng.integers(25, size=700)[truth]
    roads, towns = table["family"].dropna().unique(), table["town"].dropna().unique()
    addresses = zip(rng.integers(100, 999, 700)[truth], roads[street], strict=True)
    shops = pd.DataFrame({"name": table["forename"] + " " + table["family"]})
    shops = shops.assign(address=[f"{n} {road}" for n, road in addresses], town=towns[street])
    comparisons = [String("name"), String("address", cuts=[0.85, 0.7]), Exact("town")]
    assert f1(run(shops, comparisons=comparisons), truth) > 0.9


def test_namesakes_are_not_joined_by_their_similar_email_addresses(people):
    table, truth = people
    rng = np.random.default_rng(0)
    names = rng.choice(table["family"].dropna().unique()[:300], 1500)[truth]
    numbers = rng.integers(9999, size=1500)[truth]
    emails = [f"{name}{number}@example.org" for name, number in zip(names, numbers, strict=True)]
    assert f1(run(table[["born", "phone"]].assign(name=names, email=emails)), truth) > 0.98


def test_a_field_that_never_agrees_and_one_iteration(people):
    table = people[0].assign(never=range(len(people[0])))
    comparisons = [String("family"), String("phone"), Exact("never")]
    found = run(table, comparisons=comparisons, blocking="born", max_iterations=1)
    assert np.isfinite(found.model.weights["weight"]).all()
    assert (found.converged, found.model.iterations) == (False, 1)
    assert "not converged" in found.notes[0]


def test_no_candidates_give_an_empty_result_that_says_why():
    found = run(pd.DataFrame({"a": ["x", "y"], "b": ["p", "q"]}), blocking="a")
    assert found.pairs.shape == (0, 3) and not found.converged
    assert found.clusters["cluster"].tolist() == [0, 1]
    assert "no two records share a blocking key (a)" in found.notes[0]


@pytest.mark.parametrize("sizes", [(0,), (1,), (0, 3), (3, 0)])
def test_too_few_records(people, sizes):
    found = run(*(people[0][:size] for size in sizes))
    assert found.pairs.empty and len(found.clusters) == sum(sizes)
    assert "too few records" in found.notes[0]


def test_a_table_of_one_column():
    names = ["Acme Widgets Ltd", "Globex Corp", "ACME Widgets Ltd.", "Acme Widget Ltd", None, None]
    found = run(pd.DataFrame({"name": names}))
    assert matches(found) == [(0, 2), (0, 3), (2, 3)]
    assert not found.converged and "one column" in found.notes[0]
    assert matches(run(pd.DataFrame({"code": ["70412", "70413", "70412"]}))) == [(0, 2)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["Ann Lee,York,1980-02-03"] * 2, [(0, 1)]),
        (["Ann Lee,York,1980-02-03", "Bob Stone,Hull,1955-11-27"], []),
        (["John Smith,Leeds", "Mary Jones,York", "Jon Smith,Leeds", "Peter Brown,Hull"], [(0, 2)]),
        (["John Smith,Leeds", "Mary Jones,Leeds", "Olga Ivanova,York", "Peter Brown,Hull"], []),
        (["王小明,北京,1990-01-05", "李红,上海,1985-07-21", "王晓明,北京,1990-01-05"], [(0, 2)]),
    ],
)
def test_tiny_tables(rows, expected):
    assert matches(run(pd.DataFrame([row.split(",") for row in rows]))) == expected


def test_a_table_without_duplicates_has_no_match(people):
    table, truth = people
    assert run(table.groupby(truth).head(1)).pairs.empty


def test_tables_that_share_only_row_numbers_are_refused():
    left = pd.DataFrame({"n": [1, 2, 3], "name": ["a", "b", "c"]})
    with pytest.raises(InputError, match="'name': only in the left table"):
        link(left, pd.DataFrame({"n": [1, 2, 3], "title": ["Moby Dick", "Emma", "Ulysses"]}))


@pytest.mark.parametrize(
    ("ids", "message"), [(["a", "b", "a"], "'a' in rows 1 and 3"), (["a", None, "b"], "row 2")]
)
def test_ids_must_name_one_record_each(ids, message):
    with pytest.raises(InputError, match=message):
        link(pd.DataFrame({"id": ids, "name": ["x", "y", "z"]}), id="id", blocking=Block())


def test_the_demo_passes():
    assert all(row.passed for row in demo.run(scheduler="threads"))


def test_ignored_columns_are_not_evidence(people):
    table, truth = people
    found = run(table.assign(answer=truth), ignore="answer")
    pd.testing.assert_frame_equal(found.pairs, run(table).pairs)
    with pytest.raises(InputError, match="no column 'answers'"):
        link(table, ignore=["answers"])


def test_two_tables_that_name_and_write_their_columns_differently(people):
    table, truth = people
    left, right = table[:1200], table[1200:]
    born = pd.to_datetime(right["born"], format="%Y-%m-%d", errors="coerce").dt.strftime("%d/%m/%Y")
    phone = "+44 " + right["phone"].str[1:4] + " " + right["phone"].str[4:]
    right = right.assign(born=born, phone=phone).set_axis(list("uvwxyz"), axis="columns")
    found = run(left, right[list("zxvuyw")])
    chosen = [(each.column, each.right, each.clean) for each in found.settings.comparisons]
    cleaners = ["text", "text", "date", "text", "text", "phone"]
    assert chosen == list(zip(table.columns, "uvwxyz", cleaners, strict=True))
    assert evaluate(found, [pd.Series(truth)] * 2).loc["pairs", "f1"] > 0.98


def test_places_and_lists_are_recognised(people):
    table, truth = people
    rng = np.random.default_rng(0)
    north, east = rng.uniform(50, 54, (2, 1500))[:, truth] + rng.normal(0, 1e-4, (2, len(truth)))
    tags = rng.integers(40, size=(1500, 3))[truth].tolist()
    found = run(table[["forename"]].assign(a=north, b=east + 60, c=tags))
    assert found.settings.comparisons[1:] == (
        Geo("a", "b", placeholders=[0]),
        Set("c", clean="text"),
    )
    assert f1(found, truth) > 0.98


@pytest.mark.slow
def test_a_table_larger_than_the_samples():
    table, truth = generate_people(42_000)
    found = run(table, id="record")
    assert list(found.settings.left_out) == [] and found.compared < 40 * len(table)
    assert evaluate(found, pd.Series(truth, table["record"])).loc["clusters", "f1"] > 0.995
