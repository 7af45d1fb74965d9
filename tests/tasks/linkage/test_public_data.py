import pytest

from benchmarks._linkage_sets import f1

TARGETS = {
    "FEBRL 3": 0.995,
    "historical_50k": 0.90,
    "Chicago": 0.86,
    "restaurants": 0.84,
    "DBLP-ACM": 0.975,
    "Abt-Buy": 0.88,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_accuracy_with_settings_and_without(data, name):
    assert f1(data, name, configured=True) >= TARGETS[name]
    assert f1(data, name, configured=False) >= TARGETS[name] - 0.03


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FEBRL 1", "FEBRL 2", "FEBRL 4"])
def test_accuracy_on_tables_that_the_rules_were_not_developed_on(data, name):
    assert f1(data, name, configured=False) >= 0.99
