"""What the top of an edge list says of its graph, held against the way that it is being read."""

import codecs
import re

import numpy as np

from shoal._errors import InputError
from shoal.tasks.graphs.adjacency import ends_of
from shoal.tasks.graphs.edges import Edges, Ids, Pairs
from shoal.tasks.graphs.notes import note

TOP_BYTES = 1 << 13

#: SNAP's first line, Gephi's column of types, KONECT's first line, and arrows between ids.
_DIRECTED = re.compile(rb"(?im)(?<!un-)(?<!not )\bdirected\b(?!\W*(?:false|no)\b)|^% *asym\b|->")
_BIPARTITE = re.compile(rb"\A% *bip\b")
#: Nodes and edges, or a matrix's rows, columns and entries, above all that is no comment.
_COUNTS = re.compile(
    rb"(?:[ \t]*+(?:[#%].*+)?\r?\n)*+ *(\d{1,18})(?:[ \t,;]+\1)?[ \t,;]+(\d{1,18})[ \t\r]*\n"
)
_BLOCK_ROWS = 1 << 18


def check_preamble(
    top: bytes, edges: Edges | Pairs, source: object, directed: bool | None, header: bool | None
) -> None:
    """Speak up if the top of a file contradicts a default. Arguments that were given stand."""
    top = top[:TOP_BYTES].removeprefix(codecs.BOM_UTF8)
    sources, targets = ends_of(edges.pairs).T if isinstance(edges, Pairs) else edges[1:3]
    if _BIPARTITE.match(top) and np.isin(sources, targets).any():
        raise InputError(
            f"{source} says that it is bipartite, so an id means another node in each column. "
            "Load it with pandas, give one column a prefix, and pass it to graphs.Graph."
        )
    if header is None and _starts_with_counts(top, edges.nodes, sources, targets):
        raise InputError(
            f"The first row of {source} may be an edge, or its counts of nodes and edges. Skip it "
            "with header=True (--header), or keep it with header=False (--no-header)."
        )
    # SNAP says so of undirected graphs too, and then lists each edge both ways.
    if directed is None and (said := _DIRECTED.search(top)) and not _are_mirrored(sources, targets):
        note(
            f"{source} says {said[0].decode()!r}, and its arcs are not all mirrored, but it is "
            "read as undirected. Give directed=True (--directed) to keep their directions, or "
            "directed=False (--undirected)."
        )


def _starts_with_counts(top: bytes, nodes: Ids, sources: np.ndarray, targets: np.ndarray) -> bool:
    counts = _COUNTS.match(top)
    if not counts or nodes.dtype != np.int64 or not 2 < int(counts[2]) == len(sources) - 1:
        return False
    return int(counts[1]) >= nodes[max(sources[1:].max(), targets[1:].max())]


def _are_mirrored(sources: np.ndarray, targets: np.ndarray) -> bool:
    """Compare sums of hashes, which unlike sorting takes one pass and no memory."""

    def total(first: np.ndarray, second: np.ndarray) -> int:
        blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(first), _BLOCK_ROWS))
        arcs = (first[x].astype(np.uint64) << np.uint64(32) | second[x] for x in blocks)
        return sum(int(_hashed(block).sum()) for block in arcs) % 2**64

    return total(sources, targets) == total(targets, sources)


def _hashed(words: np.ndarray) -> np.ndarray:
    """Mix as splitmix64 does."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
    return words
