"""Checkpoints hold these classes by name, and their fields by position."""

from importlib import import_module

import pytest

FIELDS = {
    "columns.counting.Tally": "rows missing values categorical",
    "columns.counting.Verdict": "distinct missing kind reason",
    "detection.scoring.Scored": "of_class matches rows of_rows",
    "factors.halfstep.Solved": "blocks gram loss",
}


@pytest.mark.parametrize("name", FIELDS)
def test_the_class_keeps_its_place_and_its_fields(name):
    module, _, own = name.rpartition(".")
    assert (
        list(getattr(import_module(f"shoal.tasks.{module}"), own)._fields) == FIELDS[name].split()
    )
