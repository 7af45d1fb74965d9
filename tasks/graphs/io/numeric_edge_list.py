"""The fast route for large edge lists of plain numbers, which are parsed a block at a time.

It only ever agrees with `parse_edges` or declines, so errors and doubts about the text are
raised there.
"""

import codecs
import os
import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from shoal._errors import InputError
from shoal.pipeline.io import options
from shoal.pipeline.io.compression import open_unpacked
from shoal.pipeline.io.text import to_utf8
from shoal.tasks._jit import kernel
from shoal.tasks.graphs.adjacency import ends_of
from shoal.tasks.graphs.edge_table import Pairs
from shoal.tasks.graphs.io.edge_list import parse_edges
from shoal.tasks.graphs.io.matrix_market import is_matrix_market

#: A file that ends within its first block is not worth compiling for.
_BLOCK_BYTES = 1 << 20
_SAMPLE_ROWS = 250
_ROW = re.compile(rb"(?m)^\d+(?:[ ]*([,;|])[ ]*|[ \t]+)\d+([ \t,;|]+[\d.]+)?[ \t]*\r?$")

_LINE_FEED, _RETURN, _SPACE, _TAB, _ZERO, _POINT, _HASH, _PERCENT = b"\n\r \t0.#%"
#: Up to this many digits, a decimal is one exact integer over another, so dividing rounds rightly.
_EXACT_DIGITS = 15


def read_plain(path: str | os.PathLike[str], header: bool | None) -> Pairs | None:
    """Return the edges, or None unless the file is large and each of its rows is plain."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return None
    try:
        with open(path, "rb") as file:
            stream = open_unpacked(file, path)
            expected_bytes = os.path.getsize(path) * (1 if stream is file else 3)
            found = _read_rows(_blocks(stream), expected_bytes, header)
    except (OSError, _LongLine):
        return None
    return found and Pairs(_renumber(found[0].view(np.uint32)), *found)


class _LongLine(Exception):
    """A line is longer than a block."""


def _blocks(stream: Any) -> Iterator[bytearray]:
    """Yield whole lines, and a spare line feed."""
    while text := bytearray(stream.read(_BLOCK_BYTES)):
        text += stream.readline(_BLOCK_BYTES)
        if len(text) == 2 * _BLOCK_BYTES:
            raise _LongLine
        text += b"\n"
        yield text


def _read_rows(
    blocks: Iterator[bytearray], expected_bytes: int, header: bool | None
) -> tuple[np.ndarray, np.ndarray | None] | None:
    head = bytes(next(blocks, b""))
    if len(head) <= _BLOCK_BYTES or is_matrix_market(head.removeprefix(codecs.BOM_UTF8)):
        return None
    for first in islice(_ROW.finditer(head, 0, 1 << 16), 2):  # A header may be numbers too.
        separator, weighted = ord(first[1] or b" "), first[2] is not None
        if _agrees_on_first_rows(head, first.start(), separator, weighted, header):
            break
    else:
        return None
    if weighted and options.decimal() == ",":  # Then 1.234 is over a thousand.
        return None
    # Pages that are never written cost nothing, so the guess is generous.
    room = min(2 * head.count(b"\n"), len(head) // 4) * (1 + expected_bytes // len(head))
    pairs, weights = np.empty(room, np.uint64), np.empty(room * weighted)
    count = 0
    for text in chain([bytearray(head[first.start() :])], blocks):
        if (needed := count + 1 + len(text) // 4) > len(pairs):
            pairs.resize(needed * 9 // 8, refcheck=False)
            weights.resize(len(pairs) * weighted, refcheck=False)
        block = np.frombuffer(text, np.uint8)
        added = _parse(block, separator, ends_of(pairs)[count:], weights[count:])
        if added < 0:
            return None
        count += added
    pairs.resize(count, refcheck=False)
    return pairs, weights[:count] if weighted else None


def _agrees_on_first_rows(
    head: bytes, start: int, separator: int, weighted: bool, header: bool | None
) -> bool:
    """Ask the general reader, since a header may swap the columns or make a row no edge."""
    rows = b"\n".join([*head[start:].split(b"\n", _SAMPLE_ROWS)[:-1], b""])
    ends, weights = np.empty((_SAMPLE_ROWS, 2), np.uint32), np.empty(_SAMPLE_ROWS * weighted)
    count = _parse(np.frombuffer(bytearray(rows), np.uint8), separator, ends, weights)
    try:
        with warnings.catch_warnings(action="ignore"):
            edges = parse_edges(to_utf8(head[:start] + rows, ""), "", header)
    except InputError:
        return False
    return (
        count > 0
        and np.array_equal(edges.nodes[edges.sources], ends[:count, 0])
        and np.array_equal(edges.nodes[edges.targets], ends[:count, 1])
        and np.array_equal([] if edges.weights is None else edges.weights, weights[:count])
    )


def _renumber(ids: np.ndarray) -> pd.Index:
    """Replace ids by their positions among the distinct ones, and return those."""
    highest = int(ids.max())
    if highest < 2 * len(ids):  # A table's size must follow the edges and not the ids.
        seen = np.zeros(highest + 1, np.bool_)
        _mark(ids, seen)
        positions = seen.astype(np.uint32)
        _look_up(ids, positions.cumsum(out=positions))
        return pd.Index(np.flatnonzero(seen), copy=False)
    nodes = pd.Index(np.sort(pd.unique(ids)))
    for block in np.array_split(ids, 1 + ids.nbytes // _BLOCK_BYTES):
        block[:] = nodes.get_indexer(block)
    return nodes.astype(np.int64)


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
