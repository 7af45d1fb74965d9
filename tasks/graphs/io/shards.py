"""An edge list in parts: several files, each with its own header, and ranges of large ones."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.compression import is_zip
from shoal.pipeline.io.tables import is_binary_table, is_json_lines
from shoal.pipeline.io.tables.files import unzipped
from shoal.pipeline.io.text import is_utf8, read_bytes, to_utf8
from shoal.tasks.graphs import edge_table
from shoal.tasks.graphs.adjacency import ends_of, pairs_of, running_offsets
from shoal.tasks.graphs.edges import Edges, Pairs
from shoal.tasks.graphs.io import numeric_edge_list as plain
from shoal.tasks.graphs.io.content import top_of
from shoal.tasks.graphs.io.edge_list import parse_edges, parse_sheet, sheet_as_text
from shoal.tasks.graphs.io.matrix_market import is_matrix_market
from shoal.tasks.graphs.io.preambles import TOP_BYTES
from shoal.tasks.graphs.io.request import Reading
from shoal.tasks.graphs.io.sdf import is_sdf
from shoal.tasks.graphs.notes import kept_notes

#: The general reader settles a file's form by its first lines, and so many hold them all.
_DECIDING_ROWS = 200


@dataclass(frozen=True)
class Shard:
    """Consecutive rows of an edge list."""

    #: The distinct ids, of which `pairs` has positions. With None, it has the ids themselves.
    nodes: pd.Index | None
    pairs: np.ndarray
    weights: np.ndarray | None
    #: The start of its file.
    top: bytes
    unit: str = ""

    @classmethod
    def of(cls, edges: Edges, top: bytes, skipped: int = 0) -> "Shard":
        pairs = pairs_of(edges.sources[skipped:], edges.targets[skipped:])
        weights = None if edges.weights is None else edges.weights[skipped:]
        return cls(edges.nodes, pairs, weights, top[:TOP_BYTES], edges.unit)

    @property
    def form(self) -> tuple[object, bool]:
        """The type of its ids, and whether it has weights."""
        return np.dtype(
            np.int64
        ) if self.nodes is None else self.nodes.dtype, self.weights is not None


def read_shard(url: str, reading: Reading) -> Shard:
    """Read a whole file of text, or a workbook, that is one of several."""
    header, weight = reading.header, reading.weight
    if is_zip(content := unzipped(read_bytes(url), url)):
        text = sheet_as_text(content, url)
        return Shard.of(parse_sheet(text, url, header, weight), text)
    if is_binary_table(content) or is_json_lines(content, url):
        raise InputError(
            f"{url} stores types, and other files do not, so they are not one table. "
            "Give a pattern, such as FOLDER/*.parquet, that leaves one kind out."
        )
    is_large = len(content) > 1 << 20
    layout = weight is None and plain.find_layout(content[: 1 << 16], header, asks=is_large)
    if layout and (rows := plain.parse_rows([content[layout.start :]], layout, 0)):
        return Shard(None, *rows, content[:TOP_BYTES])
    if is_matrix_market(text := to_utf8(content, url)) or is_sdf(text):
        raise InputError(
            f"{url} is no edge list, so it cannot be joined to others. Name it, or if each file "
            "is a graph of its own, give collection=True (--collection)."
        )
    return Shard.of(parse_edges(text, url, header, weight), text)


def parse_range(
    head: bytes, text: bytes, is_first: bool, url: str, reading: Reading
) -> Shard | None:
    """Parse some lines of a file, given its first ones, or return None if only the whole can tell.

    The lines are read beneath the first ones. If those then mean what they do alone, no choice
    of the reader's has hung on these lines, and so they mean the same in the whole file.
    """
    if is_matrix_market(head.removeprefix(codecs.BOM_UTF8)) or is_sdf(head):
        return None
    header, weight = reading.header, reading.weight
    layout = weight is None and plain.find_layout(head, header)
    if layout and (rows := plain.parse_rows([text[layout.start * is_first :]], layout, 0)):
        return Shard(None, *rows, head[:TOP_BYTES])
    if not is_utf8(text := text if is_first else head + text):
        return None
    try:
        with kept_notes():
            alone = parse_edges(to_utf8(head, url), url, header, weight, is_whole=False)
        edges = parse_edges(to_utf8(text, url), url, header, weight, is_whole=False)
    except InputError:  # Its line's number is not known here.
        return None
    if len(alone.sources) < _DECIDING_ROWS or not _starts_with(edges, alone):
        return None
    return Shard.of(edges, head, 0 if is_first else len(alone.sources))


def of_batch(table: pd.DataFrame, source: object, weight: str | None) -> Shard | None:
    """Take some rows of a table that stores types, or return None if only the whole can tell."""
    if table.index[:1].isin(table.columns).any():  # It may be a matrix.
        return None
    try:
        sources, targets, weights = edge_table.edge_columns(table, weight)
    except InputError:
        return None
    if weights is not None and edge_table.has_spelled_weights(table, weight):
        return None  # Only the whole column can tell its decimal mark, and that it has one unit.
    if weights is None:
        edge_table.warn_of_unused(table, source)
    if all(map(_fits_a_pair, (sources, targets))):
        return Shard(None, pairs_of(sources.to_numpy(), targets.to_numpy()), weights, top_of(table))
    nodes, ends = edge_table.number_ids(sources, targets)
    return Shard.of(Edges(nodes, ends[0], ends[1], weights), top_of(table))


def joined(shards: Sequence[Shard]) -> Pairs:
    """Return all the rows, in order, with the ids numbered. All or none must have weights."""
    pairs = np.concatenate([shard.pairs for shard in shards])
    own = [shard.weights for shard in shards if shard.weights is not None]
    weights = np.concatenate(own) if own else None
    if all(shard.nodes is None for shard in shards):
        return Pairs(plain.renumber(pairs), pairs, weights)
    parts = np.split(pairs, running_offsets([len(shard.pairs) for shard in shards])[1:-1])
    filled = [(shard.nodes, part) for shard, part in zip(shards, parts, strict=True) if len(part)]
    ids = [pd.Series(plain.renumber(part) if nodes is None else nodes) for nodes, part in filled]
    if len({column.dtype for column in ids}) > 1:  # As in one file, all ids are text if some are.
        ids = [column.astype(str) for column in ids]
    nodes, positions = edge_table.number_ids(*ids)
    for (_, part), numbers in zip(filled, positions, strict=True):
        ends_of(part)[:] = numbers[ends_of(part)]
    return Pairs(nodes, pairs, weights)


def _fits_a_pair(ids: pd.Series) -> bool:
    return ids.dtype.kind in "iu" and len(ids) > 0 and ids.min() >= 0 and ids.max() < 2**32


def _starts_with(edges: Edges, first: Edges) -> bool:
    count = len(first.sources)
    if len(edges.sources) < count or edges.nodes.dtype != first.nodes.dtype:
        return False
    weights = None if edges.weights is None else edges.weights[:count]
    return (
        edges.nodes[edges.sources[:count]].equals(first.nodes[first.sources])
        and edges.nodes[edges.targets[:count]].equals(first.nodes[first.targets])
        and np.array_equal(weights, first.weights)  # type: ignore[arg-type]
    )
