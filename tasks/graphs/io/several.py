"""Several files as one graph, or as one collection. `read` and `scan` differ in who reads each."""

import io
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import IO, Any, Literal

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.compression import Archive, first_bytes, is_zip, open_unpacked
from shoal.pipeline.io.damage import reading as damage_named
from shoal.pipeline.io.tables import is_json_lines, read_table
from shoal.pipeline.io.tables.amounts import PERCENT
from shoal.pipeline.io.tables.formats import table_in
from shoal.pipeline.io.text import stream_encoding
from shoal.pipeline.io.urls import open_url
from shoal.tasks._jit import frozen
from shoal.tasks.graphs import collection
from shoal.tasks.graphs.adjacency import running_offsets, without_loops
from shoal.tasks.graphs.collection import GraphCollection, Packed
from shoal.tasks.graphs.edges import Pairs
from shoal.tasks.graphs.graph import Graph
from shoal.tasks.graphs.io import shards
from shoal.tasks.graphs.io.content import of_table
from shoal.tasks.graphs.io.edge_list import warn_of_lookalikes
from shoal.tasks.graphs.io.one_file import read_file, with_targets
from shoal.tasks.graphs.io.preambles import check_preamble
from shoal.tasks.graphs.io.request import Reading, targets_beside
from shoal.tasks.graphs.io.sdf import is_sdf
from shoal.tasks.graphs.io.shards import Shard

#: Parts of an edge list in text, parts of one in a table with types, or parts of a collection.
Kind = Literal["edges", "table", "graphs"]
#: A file's name, and its parts in order: shards or collections.
File = tuple[str, Sequence[Any]]

_START_BYTES = 1 << 16


def read_several(urls: list[str], reading: Reading) -> Graph | GraphCollection:
    kind = kind_of(urls[0], reading)
    if kind == "table":
        return of_table(read_table(reading.path), reading.path, reading)
    return put_together([(url, [read_one(url, kind, reading)]) for url in urls], kind, reading)


def kind_of(first_url: str, reading: Reading) -> Kind:
    """Judge by the first file. The others are refused as they are read, if they are unlike it."""
    with damage_named(first_url), open_url(first_url, read_ahead=_START_BYTES) as file:
        start = _unpacked(file, first_url).read(_START_BYTES)
    text = start.decode(stream_encoding(start), "replace").replace("\r", "").encode()
    if reading.collection or is_sdf(text):
        return "graphs"
    reading.refuse_targets()
    return "table" if start.startswith(b"PAR1") or is_json_lines(start, first_url) else "edges"


def _unpacked(file: IO[bytes], url: str) -> IO[bytes]:
    if not is_zip(first_bytes(file, 4)):
        return open_unpacked(file, url)
    name = table_in(archive := Archive(file, url), url)
    return io.BytesIO() if name is None else archive.open(name)


def read_one(url: str, kind: Kind, reading: Reading) -> Shard | GraphCollection:
    if kind == "edges":
        return shards.read_shard(url, reading)
    loaded = read_file(url, reading)
    if isinstance(loaded, GraphCollection):
        return loaded
    if not reading.collection:
        raise InputError(f"{url} holds no molecules, so it cannot be joined to files that do.")
    return _collection_of(loaded, PurePosixPath(url).name)


def put_together(files: Sequence[File], kind: Kind, reading: Reading) -> Graph | GraphCollection:
    return _one_collection(files, reading) if kind == "graphs" else _one_graph(files, kind, reading)


def _one_graph(files: Sequence[File], kind: Kind, reading: Reading) -> Graph:
    _refuse_unlike({url: own[0].weights is not None for url, own in files}, "weights")
    _refuse_mixed_units({url: own[0] for url, own in files})
    edges = shards.joined([shard for _, own in files for shard in own])
    if kind == "edges" and isinstance(edges.nodes, pd.Index) and edges.nodes.dtype != np.int64:
        warn_of_lookalikes(edges.nodes, reading.path)
    ends = running_offsets([sum(len(shard.pairs) for shard in own) for _, own in files])
    header = True if kind == "table" else reading.header
    for (url, own), start, stop in zip(files, ends, ends[1:], strict=False):
        rows = Pairs(edges.nodes, edges.pairs[start:stop], None)
        check_preamble(own[0].top, rows, url, reading.directed, header)
    return Graph._of(edges, bool(reading.directed))


def _one_collection(files: Sequence[File], reading: Reading) -> GraphCollection:
    each = {}
    for url, parts in files:
        beside = targets_beside(url) if reading.targets is None else False
        each[url] = with_targets(collection.joined(parts), beside)
    packs = {url: own._packed for url, own in each.items()}
    _refuse_unlike({url: x.node_labels is not None for url, x in packs.items()}, "node labels")
    _refuse_unlike({url: x.targets is not None for url, x in packs.items()}, "targets")
    columns = {str(np.array(own._target_names).tolist()): url for url, own in each.items()}
    if len(columns) > 1:
        (first, url), (second, other), *_ = columns.items()
        raise InputError(f"The targets of {url} are {first}, and those of {other} are {second}.")
    return with_targets(collection.joined(list(each.values())), reading.targets)


def _refuse_unlike(has: dict[str, bool], what: str) -> None:
    first = {value: url for url, value in reversed(has.items())}
    if len(first) > 1:
        raise InputError(f"{first[True]} has {what}, and {first[False]} has none.")


def _refuse_mixed_units(firsts: dict[str, Shard]) -> None:
    urls = {x.unit: url for url, x in firsts.items() if x.weights is not None and x.weights.any()}
    if PERCENT not in urls:  # A plain number among amounts of money is one more.
        urls.pop("", None)
    if len(urls) > 1:
        shown = " and ".join(f"{unit or 'plain numbers'} in {url}" for unit, url in urls.items())
        raise InputError(f"The weights are {shown}. Convert them to one unit.")


def _collection_of(graph: Graph, name: str) -> GraphCollection:
    """As in a TU data set, loops are dropped."""
    adjacency, weights = without_loops(graph._adjacency, graph._weights)
    sizes = running_offsets([graph.n_nodes]), running_offsets([len(adjacency.neighbours)])
    arcs = frozen(adjacency.sources()), adjacency.neighbours
    packed = Packed(*sizes, *arcs, weights, running_offsets([0]), frozen([], np.int64), None)
    return GraphCollection._of(packed, graph.directed, pd.Index([name]))
