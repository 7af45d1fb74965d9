"""`read`: recognises a graph file's format by its content."""

import codecs
import os
import re
from pathlib import Path, PurePosixPath
from typing import Literal

import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.compression import Archive, is_zip, open_unpacked
from shoal.pipeline.io.tables import is_binary_table, is_json_lines, list_table, parse_table
from shoal.pipeline.io.text import read_bytes, to_utf8
from shoal.tasks.graphs.collection import GraphCollection
from shoal.tasks.graphs.edge_table import Edges, Pairs, from_table, warn_of_unused
from shoal.tasks.graphs.graph import Graph, is_matrix, true_or_false
from shoal.tasks.graphs.io import tudataset
from shoal.tasks.graphs.io.edge_list import parse_edges, parse_sheet, sheet_as_text
from shoal.tasks.graphs.io.matrix_market import is_matrix_market, parse_matrix
from shoal.tasks.graphs.io.numeric_edge_list import read_plain
from shoal.tasks.graphs.io.preambles import TOP_BYTES, check_preamble
from shoal.tasks.graphs.io.sdf import is_sdf, parse_molecules
from shoal.tasks.graphs.io.shards import read_shards
from shoal.tasks.graphs.io.targets import read_targets

_OF_A_DATA_SET = re.compile(r"_graph_indicator\.txt[^/]*$")


def read(
    path: str | os.PathLike[str],
    directed: bool | None = None,
    *,
    header: bool | None = None,
    targets: str | os.PathLike[str] | Literal[False] | None = None,
) -> Graph | GraphCollection:
    """Read a file of one graph as a `Graph`, or of many as a `GraphCollection`.

    Parameters
    ----------
    path : str or path
        An edge list (text, xlsx, JSON Lines or Parquet) with a source, a target and perhaps a
        weight in each row, a folder or a pattern of those, or a Matrix Market file. For a
        collection: an SDF file of molecules, or a folder or zip with a TU data set's
        ``NAME_A.txt`` and ``NAME_graph_indicator.txt``. Files may be at URLs, and compressed by
        gzip, bzip2, xz or zip. The format, delimiter, comments and header are recognised, and the
        settings ``shoal.tables`` settle a doubt.
    directed : bool, optional
        Whether a row is an arc from its source to its target. By default only a Matrix Market
        file that is not symmetric is directed, and an edge list that says it is gets a warning.
    header : bool, optional
        Whether an edge list's first row names the columns, for files that leave it in doubt.
    targets : path or False, optional
        A table with a row for each graph of a collection. By default, ``NAME.sdf.csv`` beside
        ``NAME.sdf``, or a TU data set's own. False reads none.

    Returns
    -------
    Graph or GraphCollection
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"path must name a file or folder, not be a {type(path).__name__}. "
            "For a graph in memory, use graphs.Graph."
        )
    directed = None if directed is None else true_or_false("directed", directed)
    header = None if header is None else true_or_false("header", header)
    if not (targets is None or targets is False or isinstance(targets, str | os.PathLike)):
        raise InputError(f"targets must name a file or be False, not {type(targets).__name__}.")
    loaded = _read_path(path, directed, header)
    if isinstance(loaded, Graph):
        if targets:
            raise InputError(f"{path} holds one graph, and targets are for a collection.")
    elif targets is False:
        loaded._set_targets(None)
    elif table := targets or targets_beside(path):
        loaded._set_targets(read_targets(table, loaded.names))
    return loaded


def targets_beside(path: str | os.PathLike[str]) -> Path | None:
    """Return NAME.sdf.csv for NAME.sdf, as DeepChem keeps them, if it is there."""
    name = re.sub(r"(?i)\.(?:gz|bz2|xz|zip)$", "", os.fspath(path))
    beside = Path(f"{name}.csv")
    return beside if name.lower().endswith(".sdf") and beside.is_file() else None


def _read_path(
    path: str | os.PathLike[str], directed: bool | None, header: bool | None
) -> Graph | GraphCollection:
    if found := data_set_in(path):
        return tudataset.parse_set(*found, read_bytes, bool(directed))
    first, *others = list_table(path)
    if others and any(_OF_A_DATA_SET.search(file.url) for file in (first, *others)):
        raise InputError(
            f"{path} has no TU data set (NAME_A.txt and NAME_graph_indicator.txt) at its top. Name "
            "a local folder or a zip that holds one."
        )
    if others:
        return _of_table(read_shards(path, directed, header), path, directed)
    path = first.url
    if plain := read_plain(path, header):
        with open(path, "rb") as file:
            top = open_unpacked(file, path).read(TOP_BYTES)
        return _of_list(top, plain, path, directed, header)
    content = read_bytes(path)
    if is_zip(content) and not is_binary_table(content):
        return _read_zip(content, path, directed, header)
    return _read_content(content, path, directed, header)


def _read_content(
    content: bytes, source: object, directed: bool | None, header: bool | None
) -> Graph | GraphCollection:
    if is_binary_table(content):
        if is_zip(content):
            text = sheet_as_text(content, source)
            return _of_list(text, parse_sheet(text, source, header), source, directed, header)
        return _of_table(parse_table(content, source), source, directed)
    content = to_utf8(content, source)
    if is_json_lines(content, source):
        return _of_table(parse_table(content, source), source, directed)
    if is_matrix_market(content):
        return parse_matrix(content, source, directed)
    if is_sdf(content):
        if directed:
            raise InputError(f"{source} holds molecules, whose bonds have no direction.")
        return parse_molecules(content, source)
    return _of_list(content, parse_edges(content, source, header), source, directed, header)


def _of_table(table: pd.DataFrame, source: object, directed: bool | None) -> Graph:
    try:
        if is_matrix(table):
            return Graph(table, directed=directed)
        edges = from_table(table, None)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if edges.weights is None:
        warn_of_unused(table, source)
    return _of_list(table.head(20).to_csv().encode(), edges, source, directed, header=True)


def _of_list(
    text: bytes, edges: Edges | Pairs, source: object, directed: bool | None, header: bool | None
) -> Graph:
    check_preamble(text[:TOP_BYTES].removeprefix(codecs.BOM_UTF8), edges, source, directed, header)
    return Graph._of(edges, bool(directed))


def data_set_in(path: str | os.PathLike[str]) -> tuple[str, list[str]] | None:
    """Return the prefix and the files of the TU data set in a folder, if it has one."""
    if not (folder := Path(path)).is_dir():
        return None
    # Unzipping adds a level, and PyTorch Geometric keeps the files in NAME/raw.
    inner = [child for child in folder.glob("[!._]*") if child.is_dir()]
    only_child = [inner[0], inner[0] / "raw"] if len(inner) == 1 else []
    for place in (folder, folder / "raw", *only_child):
        names = [str(file) for file in place.glob("[!.]*.txt*")]
        if prefix := tudataset.find_prefix(names, place):
            return prefix, names
    return None


def _read_zip(
    content: bytes, path: object, directed: bool | None, header: bool | None
) -> Graph | GraphCollection:
    archive = Archive(content, path)
    members = {
        f"{path}/{name}": name for name in archive.names if PurePosixPath(name).name[:1] != "."
    }

    def unpack(name: str) -> bytes:
        return archive.read(members[name])

    if prefix := tudataset.find_prefix(members, path):
        return tudataset.parse_set(prefix, members, unpack, bool(directed))
    if len(members) != 1:
        raise InputError(
            f"{path} is a zip of {len(members)} files, with no TU data set among them. "
            "Unpack it, or export it as text, and name the edge list."
        )
    [name] = members
    return _read_content(unpack(name), name, directed, header)
