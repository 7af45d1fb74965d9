"""One file, by the quickest route that can read it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shoal.pipeline.io.compression import open_unpacked
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.io.numeric_edge_list import read_plain
from shoal.tasks.graphs.io.preambles import TOP_BYTES, check_preamble
from shoal.tasks.graphs.io.request import Reading

if TYPE_CHECKING:
    from shoal.tasks.graphs.collection import GraphCollection


def read_file(url: str, reading: Reading) -> Graph | GraphCollection:
    directed, header = reading.directed, reading.header
    if reading.weight is None and (plain := read_plain(url, header)):
        with open(url, "rb") as file:
            check_preamble(open_unpacked(file, url).read(TOP_BYTES), plain, url, directed, header)
        return Graph._of(plain, bool(directed))
    from shoal.tasks.graphs.io.content import read_whole

    return read_whole(url, reading)


def with_targets(graphs: GraphCollection, table: Any) -> GraphCollection:
    """Give a collection a table's targets. With None it keeps its own, and with False has none."""
    from shoal.tasks.graphs.io.targets import read_targets

    if table is not None:
        graphs._set_targets(read_targets(table, graphs.names) if table else None)
    return graphs
