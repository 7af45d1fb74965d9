"""The fast route for edge lists of plain numbers, which are parsed a block at a time.

It only ever agrees with `parse_edges` or declines, so errors and doubts about the text are
raised there.
"""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.compression import open_unpacked
from shoal.pipeline.io.text import to_utf8
from shoal.tasks._jit import kernel, warm_up
from shoal.tasks.graphs.adjacency import ends_of
from shoal.tasks.graphs.edges import END_NAMES, Pairs
from shoal.tasks.graphs.notes import kept_notes

_BLOCK_BYTES = 1 << 20
_SAMPLE_ROWS = 250
_ROW = re.compile(rb"(?m)^\d+(?:[ ]*([,;|])[ ]*|[ \t]+)\d+([ \t,;|]+[\d.]+)?[ \t]*\r?$")
_COMMENTS = re.compile(rb"(?:(?:#(?:[ \t][\t -~]*)?|%[\t -~]*)?\r?\n)*")
# Network Repository's files have a single %.
MATRIX_MARKET = re.compile(rb"(?i)\s*%%?MatrixMarket\b")

_LINE_FEED, _RETURN, _SPACE, _TAB, _ZERO, _POINT, _HASH, _PERCENT = b"\n\r \t0.#%"
#: Up to this many digits, a decimal is one exact integer over another, so dividing rounds rightly.
_EXACT_DIGITS = 15

#: Each row's two ids in one word, and the weights if there are any.
Rows = tuple[np.ndarray, np.ndarray | None]


class Layout(NamedTuple):
    """Where a file's rows begin, and their form."""

    start: int
    separator: int
    weighted: bool


def read_plain(path: str | os.PathLike[str], header: bool | None) -> Pairs | None:
    """Return the edges, or None unless each of the file's rows is plain."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return None
    try:
        with open(path, "rb") as file:
            blocks = _blocks(stream := open_unpacked(file, path))
            head = next(blocks, b"")
            # Once the general reader is loaded to look at a small file, it may as well read it.
            if not (layout := find_layout(head, header, asks=len(head) > _BLOCK_BYTES)):
                return None
            size = os.path.getsize(path) * (1 if stream is file else 3)
            rows = parse_rows(chain([head[layout.start :]], blocks), layout, size)
    except (OSError, _LongLine):
        return None
    return rows and Pairs(renumber(rows[0]), *rows)


def find_layout(head: bytes, header: bool | None, *, asks: bool = True) -> Layout | None:
    """Return the layout of a file whose first lines are plain. Doubts go to the general reader."""
    if MATRIX_MARKET.match(head.removeprefix(codecs.BOM_UTF8)):
        return None
    for first in islice(_ROW.finditer(head, 0, 1 << 16), 2):  # A header may be numbers too.
        layout = Layout(first.start(), ord(first[1] or b" "), first[2] is not None)
        if layout.weighted and options.decimal() == ",":  # Then 1.234 is over a thousand.
            return None
        top = head[: layout.start]
        rows = b"\n".join([*head[layout.start :].split(b"\n", _SAMPLE_ROWS)[:-1], b""])
        if _is_beyond_doubt(top, rows, header) or (asks and _is_agreed(top, rows, layout, header)):
            return layout
    return None


def parse_rows(blocks: Iterable[bytes], layout: Layout, expected_bytes: int) -> Rows | None:
    """Parse blocks of whole lines, or return None if one is not plain."""
    pairs, weights, count = np.empty(0, np.uint64), np.empty(0), 0
    for text in blocks:
        text = text if text.endswith(b"\n") else text + b"\n"
        most = 1 + len(text) // 4
        if not len(pairs):  # Pages that are never written cost nothing, so the guess is generous.
            lines = min(2 * text.count(b"\n"), most) if expected_bytes > len(text) else 0
            room = most + lines * (1 + expected_bytes // len(text))
            pairs, weights = np.empty(room, np.uint64), np.empty(room * layout.weighted)
        elif count + most > len(pairs):
            pairs.resize((count + most) * 9 // 8, refcheck=False)
            weights.resize(len(pairs) * layout.weighted, refcheck=False)
        block = np.frombuffer(text, np.uint8)
        added = _parse(block, layout.separator, ends_of(pairs)[count:], weights[count:])
        if added < 0:
            return None
        count += added
    pairs.resize(count, refcheck=False)
    return pairs, weights[:count] if layout.weighted else None


def renumber(pairs: np.ndarray) -> np.ndarray:
    """Replace ids by their positions among the distinct ones, and return those."""
    highest = int((ids := pairs.view(np.uint32)).max())
    if highest < max(2 * len(ids), _BLOCK_BYTES):  # A table's size must follow the edges.
        seen = np.zeros(highest + 1, np.bool_)
        _mark(ids, seen)
        positions = seen.astype(np.uint32)
        _look_up(ids, positions.cumsum(out=positions))
        return np.flatnonzero(seen)
    import pandas as pd

    nodes = pd.Index(np.sort(pd.unique(ids)))
    for block in np.array_split(ids, 1 + ids.nbytes // _BLOCK_BYTES):
        block[:] = nodes.get_indexer(block)
    return nodes.to_numpy(np.int64)


class _LongLine(Exception):
    """A line is longer than a block."""


def _blocks(stream: Any) -> Iterator[bytes]:
    """Yield whole lines, each with its line feed."""
    while text := stream.read(_BLOCK_BYTES):
        text += stream.readline(_BLOCK_BYTES)
        if len(text) == 2 * _BLOCK_BYTES:
            raise _LongLine
        yield text if text.endswith(b"\n") else text + b"\n"


def _is_beyond_doubt(top: bytes, rows: bytes, header: bool | None) -> bool:
    """Tell the usual file, for which the general reader and its libraries need not be loaded."""
    first = re.match(rb"\d+([ \t,])\d+(\1[\d.]+)?\r?\n", rows)
    if not first or any(options.current()[name] is not None for name in options.NAMES):
        return False
    weight = rb"%s\d+(?:\.\d+)?" % first[1] if first[2] else b""
    if not re.fullmatch(rb"(?:\d+%s\d+%s\r?\n)+" % (first[1], weight), rows):
        return False
    names = top[_COMMENTS.match(top).end() :].decode("latin-1").rstrip("\r\n")  # type: ignore[union-attr]
    if not names:
        return header is not True
    usual = [first[1].decode().join([*ends, *["weight"] * bool(weight)]) for ends in END_NAMES]
    return header is not False and names.lower() in usual


def _is_agreed(top: bytes, rows: bytes, layout: Layout, header: bool | None) -> bool:
    """Ask the general reader, since a header may swap the columns or make a row no edge."""
    from shoal.tasks.graphs.io.edge_list import parse_edges

    if not rows or not (found := parse_rows([rows], layout, 0)):
        return False
    try:
        with kept_notes() as notes:
            edges = parse_edges(to_utf8(top + rows, ""), "", header)
    except InputError:
        return False
    (sources, targets), weights = ends_of(found[0]).T, found[1]
    return not notes and (
        np.array_equal(edges.nodes[edges.sources], sources)
        and np.array_equal(edges.nodes[edges.targets], targets)
        and np.array_equal(edges.weights, weights)  # type: ignore[arg-type]
    )


@warm_up
def warm_parsing() -> None:
    rows = parse_rows([b"0 1\n"], Layout(0, _SPACE, False), 0)
    assert rows
    renumber(rows[0])


@kernel
def _mark(ids: np.ndarray, seen: np.ndarray) -> None:
    for place in range(len(ids)):
        seen[ids[place]] = True


@kernel
def _look_up(ids: np.ndarray, seen_so_far: np.ndarray) -> None:
    for place in range(len(ids)):
        ids[place] = seen_so_far[ids[place]] - 1


@kernel(allocates=False)
def _digits(text: np.ndarray, at: Any, value: Any) -> Any:
    """Append a run of digits to `value`. Return where it ends, and the value."""
    while _ZERO <= text[at] <= _ZERO + 9:
        value = value * np.uint64(10) + np.uint64(text[at] - _ZERO)
        at += np.uint64(1)
    return at, value


@kernel(allocates=False)
def _parse(text: np.ndarray, separator: int, ends: np.ndarray, weights: np.ndarray) -> int:
    """Return the number of rows, or -1 at the first that is odd or has no room.

    A line feed must end the text. `weights` is empty, or as long as `ends`.
    """
    zero, one = np.uint64(0), np.uint64(1)
    at, row, width = zero, 0, 3 if len(weights) else 2
    while at < np.uint64(len(text)):
        if text[at] < _ZERO:
            if text[at] == _LINE_FEED or text[at] == _RETURN:
                at += one
                continue
            if text[at] == _PERCENT or (text[at] == _HASH and text[at + one] <= _SPACE):
                while text[at] != _LINE_FEED and text[at] != _RETURN:
                    at += one
                continue
        if row == len(ends):
            return -1
        for column in range(width):
            start = at
            at, value = _digits(text, at, zero)
            n_digits = np.int64(at - start)
            if column < 2:
                padded = n_digits > 1 and text[start] == _ZERO  # 007 is not 7.
                if padded or not 0 < n_digits <= 10 or value >> np.uint64(32):
                    return -1
                ends[row, column] = value
            else:
                decimals = np.int64(0)
                if text[at] == _POINT:
                    start = at + one
                    at, value = _digits(text, start, value)
                    decimals = np.int64(at - start)
                if not 0 < n_digits + decimals <= _EXACT_DIGITS:
                    return -1
                weights[row] = value / 10.0**decimals
            if text[at] == _POINT:
                return -1
            while text[at] == _SPACE or text[at] == _TAB:
                at += one
            if column + 1 < width and separator != _SPACE:
                if text[at] != separator:
                    return -1
                at += one
                while text[at] == _SPACE:
                    at += one
        if text[at] != _LINE_FEED and text[at] != _RETURN:
            return -1
        at, row = at + one, row + 1
    return row
