from functools import partial

import pytest

from benchmarks._linkage_sets import configured, load
from benchmarks._linkage_variants import variant
from benchmarks.linkage_accuracy import baseline, reviewed

pytestmark = pytest.mark.slow

CONFIGURED = {
    "FEBRL 3": 0.995,
    "historical_50k": 0.90,
    "Chicago": 0.86,
    "restaurants": 0.84,
    "DBLP-ACM": 0.975,
    "Abt-Buy": 0.88,
}
AUTOMATIC = CONFIGURED | {
    **dict.fromkeys(["FEBRL 1", "FEBRL 2", "FEBRL 4"], 0.99),
    **dict.fromkeys(["Walmart-Amazon", "CDDB", "patents"], 0.70),
    "IMDb-TMDB": 0.92,
    "OAEI restaurants": 0.82,
    "Chicago": 0.867,
}
INCOMPLETE = "Walmart-Amazon", "OAEI restaurants"


@pytest.mark.parametrize("name", CONFIGURED)
def test_accuracy_with_settings(data, name):
    task = load(data, name)
    assert task.f1(configured(task, name)) >= CONFIGURED[name]


@pytest.mark.parametrize("name", AUTOMATIC)
def test_accuracy_with_no_option(data, name):
    task = load(data, name)
    found = task.linked()
    assert task.f1(found) >= AUTOMATIC[name]
    assert task.surest(found) >= 0.9 or name in INCOMPLETE


@pytest.mark.parametrize(
    "name",
    [
        "Abt-Buy, 20% with a partner",
        "Abt-Buy, duplicates added on the right",
        "DBLP-ACM, half of the values moved",
        "Chicago as two tables",
    ],
)
def test_other_shapes_beat_the_baseline(data, name):
    task = variant(partial(load, data), name)
    assert task.f1(task.linked()) >= max(task.f1(baseline(task)), 0.8)


@pytest.mark.parametrize(("name", "least"), [("CDDB", 0.9), ("Chicago", 0.95), ("patents", 0.95)])
def test_accuracy_with_reviewed_pairs(data, name, least):
    task = load(data, name)
    assert task.f1(task.linked(labels=reviewed(task, task.linked()))) >= least
