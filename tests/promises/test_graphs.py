"""Graphs have no stored format of their own, but checkpoints pickle these classes by name."""

from importlib import import_module

import pytest

FIELDS = {
    "adjacency.Adjacency": "offsets neighbours loops directed",
    "collection_statistics._Moments": "size mean scatter",
    "struc2vec._Steps": "offsets alias climbs",
    "triangles.Upward": "ranks offsets neighbours arcs",
    "walking._Tables": "offsets neighbours alias weights filter_bits",
}


@pytest.mark.parametrize("place", FIELDS)
def test_results_stay_where_checkpoints_look_for_them(place):
    module, name = place.split(".")
    kind = getattr(import_module(f"shoal.tasks.graphs.{module}"), name)
    assert kind._fields == tuple(FIELDS[place].split())
