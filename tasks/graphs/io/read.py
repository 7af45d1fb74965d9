"""`read`: a graph or a collection from its files, in this process.

A plain edge list needs none of the libraries of the other formats, so those are imported late.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal

from shoal.pipeline.io.text import read_bytes
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.io.one_file import read_file, with_targets
from shoal.tasks.graphs.io.request import Reading, data_set_in, graph_files, targets_beside

if TYPE_CHECKING:
    from shoal.tasks.graphs.collection import GraphCollection


def read(
    path: str | os.PathLike[str],
    directed: bool | None = None,
    *,
    header: bool | None = None,
    weight: str | None = None,
    targets: str | os.PathLike[str] | Literal[False] | None = None,
    collection: bool = False,
) -> Graph | GraphCollection:
    """Read a file of one graph as a `Graph`, or of many as a `GraphCollection`.

    Parameters
    ----------
    path : str or path
        An edge list (text, xlsx, JSON Lines or Parquet) with a source, a target and perhaps a
        weight in each row, a folder or a pattern of those, or a Matrix Market file. For a
        collection: an SDF file of molecules, a folder or a pattern of those, or a folder or zip
        with a TU data set's ``NAME_A.txt`` and ``NAME_graph_indicator.txt``. Files may be at URLs,
        and compressed by gzip, bzip2, xz or zip. The format, delimiter, comments and header are
        recognised, and the settings ``shoal.tables`` settle a doubt.
    directed : bool, optional
        Whether a row is an arc from its source to its target. By default only a Matrix Market
        file that is not symmetric is directed, and an edge list that says it is gets a warning.
    header : bool, optional
        Whether an edge list's first row names the columns, for files that leave it in doubt.
    weight : str, optional
        The name of the edge list's column that holds the weights.
    targets : path or False, optional
        A table with a row for each graph of a collection. By default, ``NAME.sdf.csv`` beside
        ``NAME.sdf``, or a TU data set's own. False reads none.
    collection : bool
        Whether each of the files is a graph of its own, and not a part of one edge list.

    Returns
    -------
    Graph or GraphCollection

    Notes
    -----
    **Edge lists.** Each file has its own header, and all or none have weights. A title above the
    header is skipped. A third column of labels or dates is left out. So is one of numbers if the
    header names more than three, with a warning. A first row that could be the counts of nodes and
    edges needs `header`. KONECT's bipartite form and adjacency matrices in text are refused. A
    local file of plain integers is parsed a block at a time, at 8 bytes a row without weights. Any
    other is read whole, which takes several times its size.

    **Matrix Market.** Coordinate and array files of real, integer or pattern entries are read. The
    matrix must be square. A row without entries is an isolated node.

    **TU data sets.** The files may be in the folder's only subfolder, or in ``raw``. Labels are
    from ``NAME_edge_labels.txt`` and ``NAME_node_labels.txt``, and targets from
    ``NAME_graph_labels.txt`` or else ``NAME_graph_attributes.txt``. Loops are dropped and repeats
    merged. With ``directed=True``, arcs stay as written, and ``degrees`` are in-degrees.

    **SDF.** A bond's type is 1, 2, 3, or 4 if it is aromatic. Hydrogens count only where the file
    lists them. Coordinates and data fields are not read. Of several files, all or none must have a
    table of targets, with the same columns.
    """
    reading = Reading(path, directed, header, targets, collection, weight).checked()
    if found := data_set_in(path):
        from shoal.tasks.graphs.io.tudataset import parse_set

        reading.refuse_weight()
        return with_targets(parse_set(*found, read_bytes, bool(directed)), targets)
    urls = graph_files(path)
    if urls[1:] or collection:
        from shoal.tasks.graphs.io.several import read_several

        return read_several(urls, reading)
    loaded = read_file(urls[0], reading)
    if isinstance(loaded, Graph):
        reading.refuse_targets()
        return loaded
    return with_targets(loaded, targets_beside(urls[0]) if targets is None else targets)
