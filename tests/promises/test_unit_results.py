"""Checkpoints pickle these tuples by name and position, so they can neither move nor change."""

from pkgutil import resolve_name

import pytest

FIELDS = {
    "linkage.scoring:Scored": "left right weights grades compared",
    "linkage.em:Patterns": "grades counts",
    "sweep.graph:Outcome": "seed outputs seconds error",
    "sweep.timing:Measurement": "loops totals host began ended",
    "hawkes.columns:Draws": "values chances last",
    "hawkes.columns:Column": "chain receiver background weights adjacency impulse prior",
    "hawkes.model:Basis": "shapes dt mixture",
    "hawkes.model:LogisticNormal": "max_lag mu tau",
    "spikes.features:Axes": "mean components problem",
}


@pytest.mark.parametrize("name", FIELDS)
def test_a_result_keeps_its_place_and_its_fields(name):
    assert resolve_name(f"shoal.tasks.{name}")._fields == tuple(FIELDS[name].split())
