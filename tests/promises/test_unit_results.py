"""Checkpoints hold these classes by the names that 0.1 gave them, and their fields by position."""

from importlib import import_module

import pytest

from shoal.pipeline.checkpoint import migrate

FIELDS = {
    "columns.counting.Tally": "rows missing values categorical",
    "columns.counting.Verdict": "distinct missing kind reason",
    "detection.scoring.Scored": "of_class matches rows of_rows",
    "distances.measuring.Alignment": "distance path",
    "graphs.adjacency.Adjacency": "offsets neighbours loops directed",
    "graphs.collection_statistics._Moments": "size mean scatter",
    "graphs.struc2vec._Steps": "offsets alias climbs",
    "graphs.triangles.Upward": "ranks offsets neighbours arcs",
    "graphs.walking._Tables": "offsets neighbours alias weights filter_bits",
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
def test_the_class_is_found_and_keeps_its_fields(name):
    module, _, own = name.rpartition(".")
    found = migrate.loads(f"cshoal.tasks.{module}\n{own}\n.".encode())
    assert list(found._fields) == FIELDS[name].split()


def test_every_moved_module_is_where_the_table_says():
    for module in migrate.MOVED.values():
        assert not hasattr(import_module(f"shoal.{module}"), "__path__")
