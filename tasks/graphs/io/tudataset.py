"""The TU Dortmund format: one file of arcs for all graphs, and one of each node's graph."""

import io
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io.text import to_utf8
from shoal.tasks._jit import frozen
from shoal.tasks.graphs.adjacency import running_offsets
from shoal.tasks.graphs.collection import GraphCollection, pack_arcs

_GAP = re.compile(rb"(?m)(?:^|,),[^,\n]")
_PACKED = re.compile(r"\.(?:gz|bz2|xz)$")


class _Table(NamedTuple):
    """A file of numbers."""

    name: str
    rows: np.ndarray

    def expect_rows(self, count: int, things: str) -> None:
        if len(self.rows) != count:
            raise InputError(
                f"{self.name} has {len(self.rows):,} rows, but the data set has {count:,} {things}."
            )

    def whole(self, width: int) -> np.ndarray:
        """Return the rows as 1-based ids."""
        if len(self.rows) and self.rows.shape[1] != width:
            raise InputError(f"{self.name} has {self.rows.shape[1]} columns, but needs {width}.")
        valid = (self.rows >= 1) & (self.rows < 2**53) & (self.rows == np.floor(self.rows))
        self.refuse(~valid.all(axis=1), "ids in this format are whole numbers from 1")
        return self.rows.astype(np.int64).reshape(-1, width)

    def labels(self) -> np.ndarray:
        """Return the rows as integers, if all are whole."""
        self.refuse((np.abs(self.rows) >= 2**53).any(axis=1), "a label so long would be rounded")
        return self.rows.astype(np.int64) if (self.rows == np.floor(self.rows)).all() else self.rows

    def refuse(self, wrong: np.ndarray, reason: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            shown = ", ".join(f"{number:.15g}" for number in self.rows[row])
            raise InputError(f"{self.name}, row {row + 1} is '{shown}', but {reason}.")


def find_prefix(names: Collection[str], source: object) -> str | None:
    """Return what the names of a data set's files start with, if there is one among `names`."""
    plain = {_PACKED.sub("", name) for name in names}
    prefixes = sorted(name.removesuffix("A.txt") for name in plain if name.endswith("_A.txt"))
    if len(prefixes) > 1:
        raise InputError(
            f"{source} holds {len(prefixes)} data sets, such as {prefixes[0][:-1]} and "
            f"{prefixes[1][:-1]}. Name a folder that holds only one."
        )
    return prefixes[0] if prefixes else None


def parse_set(
    prefix: str, names: Collection[str], load: Callable[[str], bytes], directed: bool
) -> GraphCollection:
    """Pack a data set, given a function that loads each of the files in `names`."""

    def table(part: str) -> _Table | None:
        for name in sorted(names):
            if _PACKED.sub("", name) == f"{prefix}{part}.txt":
                return _Table(name, _numbers(to_utf8(load(name), name), name))
        return None

    arcs, indicator = table("A"), table("graph_indicator")
    if arcs is None or indicator is None or not len(indicator.rows):
        raise InputError(f"{prefix}graph_indicator.txt is missing or empty. A TU set needs it.")
    targets = table("graph_labels") or table("graph_attributes")
    graph_of, ids = _number_graphs(indicator, targets)
    ends = arcs.whole(2) - 1
    n_nodes = len(graph_of)
    arcs.refuse((ends >= n_nodes).any(axis=1), f"{indicator.name} lists only {n_nodes:,} nodes")
    owners = graph_of[ends[:, 0]]
    arcs.refuse(owners != graph_of[ends[:, 1]], "these nodes are in different graphs")

    order = np.argsort(graph_of, kind="stable")
    positions = np.empty(n_nodes, np.uint32)
    positions[order] = np.arange(n_nodes, dtype=np.uint32)
    node_offsets = running_offsets(np.bincount(graph_of, minlength=len(ids)))
    packed = pack_arcs(node_offsets, positions[ends], directed=directed)
    if targets is not None:
        packed = packed._replace(targets=_one_column_or_many(targets.rows))
    if (labels := table("edge_labels")) is not None:
        labels.expect_rows(len(owners), "rows of arcs")
        counts = np.bincount(owners, minlength=len(ids)) * labels.rows.shape[1]
        values = labels.labels()[np.argsort(owners, kind="stable")].ravel()
        packed = packed._replace(label_offsets=running_offsets(counts), edge_labels=frozen(values))
    if (labels := table("node_labels")) is not None:
        labels.expect_rows(n_nodes, "nodes")
        packed = packed._replace(node_labels=frozen(labels.labels()[order]))
    return GraphCollection._of(packed, directed, pd.Index(ids))


def _number_graphs(indicator: _Table, targets: _Table | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's graph, from 0, and the graphs' ids."""
    ids = indicator.whole(1)[:, 0]
    if targets is not None and len(targets.rows) == ids.max():
        return ids - 1, np.arange(1, ids.max() + 1)  # An id that no node has is an empty graph.
    distinct, graph_of = np.unique(ids, return_inverse=True)
    if targets is not None:
        targets.expect_rows(len(distinct), "graphs")
    return graph_of, distinct


def _one_column_or_many(rows: np.ndarray) -> np.ndarray:
    return frozen(rows[:, 0] if rows.shape[1] == 1 else rows)


def _numbers(content: bytes, name: str) -> np.ndarray:
    plain = content.replace(b'"', b"")
    if b";" in plain:  # Saved by a spreadsheet, in which a comma is then the decimal mark.
        plain = plain.replace(b",", b".").replace(b";", b",")
    packed = plain.translate(None, b" \t")
    # Skipping a blank cell would move its neighbours into the wrong column.
    if (b",," in packed or b"\n," in packed or packed[:1] == b",") and (gap := _GAP.search(packed)):
        line = packed.count(b"\n", 0, gap.end()) + 1
        raise InputError(f"Cannot read {name}: line {line} has a blank cell.")
    spaced = plain.replace(b",", b" ")
    if not spaced.strip():
        return np.empty((0, 1))
    try:
        return np.loadtxt(io.BytesIO(spaced), ndmin=2, comments=None, encoding="utf-8")
    except ValueError as error:
        problem = str(error)
    rows = [(number, line.split()) for number, line in enumerate(spaced.split(b"\n"), 1)]
    width = next(len(cells) for _, cells in rows if cells)
    for number, cells in rows:
        try:
            if len([float(cell) for cell in cells]) not in (0, width):
                problem = f"line {number} has {len(cells)} values, and the first has {width}"
                break
        except ValueError:
            shown = content.split(b"\n")[number - 1].decode()[:40]
            problem = f"line {number} holds {shown!r}, not numbers"
            break
    raise InputError(f"Cannot read {name}: {problem}.")
