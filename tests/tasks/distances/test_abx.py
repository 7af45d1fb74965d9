import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks.distances import Features, Score, abx, dtw, read_items
from tests.tasks.distances import oracle
from tests.tasks.distances.samples import corpus

TASKS = [
    {},
    {"by": ["speaker"]},
    {"by": ["speaker", "room"]},
    {"across": ["speaker"]},
    {"across": ["speaker", "room"]},
    {"by": ["room"], "across": ["speaker"]},
]


@pytest.mark.parametrize("metric", ["angular", "discrete"])
@pytest.mark.parametrize("task", TASKS, ids=str)
def test_counts_equal_those_of_listed_triplets(task, metric):
    items, features, parts = corpus(36)
    if metric == "discrete":  # Which ties all the time, and then depends on the pair's order.
        features = {name: frames.argmax(1) for name, frames in features.items()}
        parts = [part.argmax(1) for part in parts]
    matrix = dtw(parts, metric=metric).compute().values
    job = abx(items, features, rate=10, on="phone", metric=metric, **task)
    score = job.compute()
    wanted = oracle.abx_cells(items, matrix.item, "phone", **task)
    assert oracle.as_cells(score.cells) == wanted and len(score.cells) == len(wanted)
    assert score.error == pytest.approx(np.mean([1 - own for own, _ in wanted.values()]))


def test_a_function_never_meets_an_item_with_itself():
    items, features, parts = corpus(15)

    def apart(a, x):
        return 1 / float(a[0, 0] - x[0, 0])

    score = abx(items, features, rate=10, on="phone", metric=apart).compute()
    wanted = oracle.abx_cells(items, lambda a, x: apart(parts[a], parts[x]), "phone")
    assert oracle.as_cells(score.cells) == wanted


def test_empty_items_tie_at_infinity():
    items = pd.DataFrame({"file": "f", "onset": [0, 5, 1], "offset": [1, 6, 2], "p": list("aab")})
    score = abx(items, {"f": np.ones((2, 2))}, rate=1, on="p", allow_empty=True).compute()
    assert oracle.as_cells(score.cells) == {("a", "b"): (0.25, 2)}


def test_subsampling_is_seeded_and_bounded():
    items, features, _ = corpus(90)

    def cells(**options):
        return (
            abx(items, features, rate=10, on="phone", across="speaker", **options).compute().cells
        )

    drawn = cells(max_size=3, max_x_across=1, seed=1)
    assert (drawn["n"] == 27).all() and len(drawn) == len(cells()) / 2
    assert drawn.equals(cells(max_size=3, max_x_across=1, seed=1))
    assert not drawn["score"].equals(cells(max_size=3, max_x_across=1, seed=2)["score"])
    assert cells(max_size=90, max_x_across=2).equals(cells())


def test_one_large_group_is_split_and_small_ones_are_joined():
    items, features, _ = corpus(600)
    plan = abx(items, features, rate=10, on="phone").plan()
    assert plan.units >= 10 and plan.imbalance < 1.3
    items["context"] = np.arange(600) // 4
    assert abx(items, features, rate=10, on="phone", by="context").plan().units < 20


def test_the_order_of_averaging_is_the_one_stated():
    columns = ["p_1", "p_2", "speaker_1", "speaker_2", "context", "score", "n"]
    rows = [
        ("a", "b", "s1", "s2", "c1", 1.0, 1),
        ("a", "b", "s1", "s2", "c2", 0.5, 1),
        ("a", "b", "s2", "s1", "c1", 0.0, 2),
        ("b", "a", "s1", "s2", "c1", 1.0, 4),
    ]
    score = Score(pd.DataFrame(rows, columns=columns), "p", ("context",), ("speaker",))
    assert score.error == 1 - 2.5 / 4
    assert score.average(weighted=True) == 1 - 5.5 / 8
    assert score.average(["context", "speaker"]) == 1 - (0.375 + 1) / 2
    assert score.average([("context", "speaker_2"), "speaker"]) == 1 - (0.375 + 1) / 2
    assert score.average(["speaker", "context"]) == 1 - (0.5 + 1) / 2
    for levels, message in [(["p"], "Cannot average over 'p'"), (["context"] * 2, "twice")]:
        with pytest.raises(shoal.InputError, match=message):
            score.average(levels)
    with pytest.raises(shoal.InputError, match="no order"):
        score.average(["context"], weighted=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"on": "vowel"}, "no column 'vowel'"),
        ({"on": ["phone", "room"]}, "one column"),
        ({"by": "#phone"}, "named twice"),
        ({"by": "n"}, "column 'n' already"),
        ({"by": "gaps"}, "Row 3 of the items has no 'gaps'"),
        ({"on": "speaker", "by": "file"}, "no triplets"),
        ({"max_size": 1}, "at least 2"),
        ({"max_x_across": 1}, "needs across"),
        ({"features": Features({"f": [1]}, rate=1)}, "Give the rate to Features"),
        ({"rate": 1}, "has no frames"),
    ],
)
def test_a_bad_task_is_refused(changes, message):
    items, features, _ = corpus(20)
    items = items.assign(n=1, gaps=np.where(np.arange(20) == 2, None, "x"))
    with pytest.raises(shoal.InputError, match=message):
        abx(**{"items": items, "features": features, "rate": 10, "on": "phone"} | changes)


def test_a_table_with_no_items_has_no_triplets():
    items, features, _ = corpus(5)
    with pytest.raises(shoal.InputError, match="no triplets"):
        abx(items[:0], features, rate=10, on="phone", across="speaker", max_size=2)


@pytest.mark.slow
@pytest.mark.parametrize("takes", ["all", "takes_t0_t1_t2"])
@pytest.mark.parametrize(("name", "role"), [("within", "by"), ("across", "across")])
def test_the_digits_give_the_reference_errors(data, expected, takes, name, role):
    items, wanted = read_items(data / "abx/digits/digits.item"), expected["digits"]
    if takes != "all":
        items, wanted = items[items["take"].isin(["t0", "t1", "t2"])], wanted[takes]
    features = data / "abx/digits/mfcc.npz"
    score = abx(items, features, rate=100, on="digit", **{role: "speaker"}).compute()
    assert (len(items), len(score.cells)) == (wanted["items"], wanted[name]["cells"])
    assert score.n_triplets == wanted[name]["triplets"]
    assert score.error == pytest.approx(
        wanted[name]["error"], abs=wanted[name].get("tolerance", 1e-9)
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-6), ("float64", 1e-13)])
def test_the_digits_give_the_reference_distances(data, expected, dtype, tolerance):
    cut = Features(data / "abx/digits/mfcc.npz", rate=100).cut(data / "abx/digits/digits.item")
    wanted = pd.DataFrame(expected["digits"]["pairs"]["values"])
    pairs = wanted["rows"].tolist()
    assert cut.lengths[pairs].tolist() == wanted["frames"].tolist()
    for column, normalize in (("normalised", True), ("summed", False)):
        found = dtw(cut, pairs, normalize=normalize, dtype=dtype).compute()
        assert found == pytest.approx(wanted[column], rel=tolerance, abs=0)


@pytest.mark.parametrize("name", ["within", "across", "abxpy"])
def test_item_files_give_abxpys_figures(data, expected, name):
    wanted = expected["small"].get(name) or expected[name]
    stem = data / "abx" / ("abxpy/data" if name == "abxpy" else "small/small")
    task = {role: wanted.get(role) for role in ("on", "by", "across")}
    job = abx(stem.with_suffix(".item"), stem.with_suffix(".features"), **task)
    score = job.compute()
    assert job.plan().facts["pairs"] == wanted["pairs"]
    assert (len(score.cells), score.n_triplets) == (wanted["cells"], wanted["triplets"])
    assert score.error == pytest.approx(wanted["error"], abs=1e-9)
    if "error_weighted_by_triplets" in wanted:
        assert score.average(weighted=True) == pytest.approx(wanted["error_weighted_by_triplets"])
