"""Checkpoints hold these classes by name, and their fields by position."""

from importlib import import_module

import pytest

FIELDS = {
    "columns.counting.Tally": "rows missing values categorical",
    "columns.counting.Verdict": "distinct missing kind reason",
    "detection.scoring.Scored": "of_class matches rows of_rows",
    "factors.halfstep.Solved": "blocks gram loss",
    "linkage.scoring.Scored": "left right weights grades compared",
    "linkage.em.Patterns": "grades counts",
    "sweep.graph.Outcome": "seed outputs seconds error",
    "sweep.timing.Measurement": "loops totals host began ended",
    "hawkes.columns.Draws": "values chances last",
    "hawkes.columns.Column": "chain receiver background weights adjacency impulse prior",
    "hawkes.model.Basis": "shapes dt mixture",
    "hawkes.model.LogisticNormal": "max_lag mu tau",
    "spikes.features.Axes": "mean components problem",
}


@pytest.mark.parametrize("name", FIELDS)
def test_the_class_keeps_its_place_and_its_fields(name):
    module, _, own = name.rpartition(".")
    assert (
        list(getattr(import_module(f"shoal.tasks.{module}"), own)._fields) == FIELDS[name].split()
    )
