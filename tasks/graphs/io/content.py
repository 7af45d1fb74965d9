"""A whole file, whose format is recognised by its content."""

from pathlib import PurePosixPath

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.compression import Archive, is_zip
from shoal.pipeline.io.tables import is_binary_table, is_json_lines, parse_table
from shoal.pipeline.io.text import read_bytes, to_utf8
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.convert import is_matrix
from shoal.tasks.graphs.edge_table import from_table, warn_of_unused
from shoal.tasks.graphs.edges import Edges
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.io import tudataset
from shoal.tasks.graphs.io.edge_list import parse_edges, parse_sheet, sheet_as_text
from shoal.tasks.graphs.io.matrix_market import is_matrix_market, parse_matrix
from shoal.tasks.graphs.io.preambles import check_preamble
from shoal.tasks.graphs.io.request import Reading
from shoal.tasks.graphs.io.sdf import is_sdf, parse_molecules


def read_whole(url: str, reading: Reading) -> Graph | GraphCollection:
    content = read_bytes(url)
    if is_zip(content) and not is_binary_table(content):
        return _read_zip(content, url, reading)
    return _read_content(content, url, reading)


def top_of(table: pd.DataFrame) -> bytes:
    """Return a table's first rows as text, in which a column may say that it is directed."""
    return table.head(20).to_csv().encode()


def _read_content(content: bytes, source: object, reading: Reading) -> Graph | GraphCollection:
    directed, header, weight = reading.directed, reading.header, reading.weight
    if is_binary_table(content):
        if is_zip(content):
            text = sheet_as_text(content, source)
            return _of_list(text, parse_sheet(text, source, header, weight), source, reading)
        return of_table(parse_table(content, source), source, reading)
    content = to_utf8(content, source)
    if is_json_lines(content, source):
        return of_table(parse_table(content, source), source, reading)
    if is_matrix_market(content):
        reading.refuse_weight()
        return parse_matrix(content, source, directed)
    if is_sdf(content):
        reading.refuse_weight()
        if directed:
            raise InputError(f"{source} holds molecules, whose bonds have no direction.")
        return parse_molecules(content, source)
    return _of_list(content, parse_edges(content, source, header, weight), source, reading)


def of_table(table: pd.DataFrame, source: object, reading: Reading) -> Graph:
    try:
        if is_matrix(table):
            return Graph(table, directed=reading.directed, weight=reading.weight)
        edges = from_table(table, None, reading.weight)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if edges.weights is None:
        warn_of_unused(table, source)
    return _of_list(top_of(table), edges, source, reading._replace(header=True))


def _of_list(text: bytes, edges: Edges, source: object, reading: Reading) -> Graph:
    check_preamble(text, edges, source, reading.directed, reading.header)
    return Graph._of(edges, bool(reading.directed))


def _read_zip(content: bytes, path: object, reading: Reading) -> Graph | GraphCollection:
    archive = Archive(content, path)
    members = {
        f"{path}/{name}": name for name in archive.names if PurePosixPath(name).name[:1] != "."
    }

    def unpack(name: str) -> bytes:
        return archive.read(members[name])

    if prefix := tudataset.find_prefix(members, path):
        reading.refuse_weight()
        return tudataset.parse_set(prefix, members, unpack, bool(reading.directed))
    if len(members) != 1:
        raise InputError(
            f"{path} is a zip of {len(members)} files, with no TU data set among them. "
            "Unpack it, or export it as text, and name the edge list."
        )
    [name] = members
    return _read_content(unpack(name), name, reading)
