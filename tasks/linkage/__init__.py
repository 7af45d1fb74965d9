"""Record linkage: compare pairs of records, and find those that describe the same entity."""

from shoal.tasks.linkage.blocking import Block, Key
from shoal.tasks.linkage.comparing import compare
from shoal.tasks.linkage.comparisons import Exact, Numeric, String
from shoal.tasks.linkage.linking import link
from shoal.tasks.linkage.result import Linkage

__all__ = ["Block", "Exact", "Key", "Linkage", "Numeric", "String", "compare", "link"]
