"""Record linkage: compare pairs of records, and find those that describe the same entity."""

from shoal.tasks.linkage._compare import compare
from shoal.tasks.linkage._evaluate import evaluate
from shoal.tasks.linkage._link.job import extend, link
from shoal.tasks.linkage._score import explain, score
from shoal.tasks.linkage.blocking.rules import Block, Key, Nearest, SortedNeighbourhood
from shoal.tasks.linkage.comparisons.definitions import (
    Custom,
    Date,
    Exact,
    Geo,
    Numeric,
    Set,
    String,
)
from shoal.tasks.linkage.entities import cluster, one_to_one
from shoal.tasks.linkage.model.fellegi_sunter import Model
from shoal.tasks.linkage.result import Linkage
from shoal.tasks.linkage.settings import Settings

__all__ = [
    "Block",
    "Custom",
    "Date",
    "Exact",
    "Geo",
    "Key",
    "Linkage",
    "Model",
    "Nearest",
    "Numeric",
    "Set",
    "Settings",
    "SortedNeighbourhood",
    "String",
    "cluster",
    "compare",
    "evaluate",
    "explain",
    "extend",
    "link",
    "one_to_one",
    "score",
]
