"""Keys, and the blocks of records that share them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError
from shoal.tasks._jit import frozen
from shoal.tasks.linkage.blocking.rules import Block, Key, Keyed
from shoal.tasks.linkage.encoding.cleaning import TEXT, utf8_bytes
from shoal.tasks.linkage.encoding.factorize import number_integers
from shoal.tasks.linkage.encoding.tables import Column, Size, Tables
from shoal.tasks.linkage.kernels.blocks import blocks_with_pairs, join_key


class Blocks(NamedTuple):
    """Each row's block, and each block's number of records and of pairs.

    Blocks without a pair are left out, and their rows have -1.
    """

    left: np.ndarray
    right: np.ndarray
    sizes: np.ndarray
    pairs: np.ndarray
    #: The records that have a key at all.
    keyed: int

    def histogram(self) -> "Histogram":
        pairs = np.bincount(self.sizes, self.pairs)
        return Histogram(np.flatnonzero(pairs), pairs[pairs > 0])


class Histogram(NamedTuple):
    """The sizes that a rule's blocks have, and the pairs in all blocks of each size."""

    sizes: np.ndarray
    pairs: np.ndarray


def key_column(key: Key, tables: Tables) -> Column:
    """Encode a key."""
    if tables.single and key.right is not None:
        raise InputError(f"{key!r} names a right column, but there is only one table.")
    return tables.remember(key, lambda: _cut(tables.column(key.column, key.right, key.clean), key))


def find_blocks(keys: Sequence[Key], tables: Tables) -> Blocks:
    """Group the records that agree on all the keys."""
    return tables.remember(
        ("blocks", *keys), lambda: group([key_column(key, tables) for key in keys], tables.size)
    )


def ranked(key: Key, tables: Tables) -> Column:
    """Encode a key so that its numbers follow the order of its values."""
    column = key_column(key, tables)
    values = column.values
    is_whole = key == Key(key.column, right=key.right)
    if is_whole and all(side.dtype.kind in "iuf" for side in tables.series(key.column, key.right)):
        values = values.cast(pa.float64())
    order = pc.sort_indices(values).to_numpy()
    return Column(*column.looked_up(np.argsort(order)), column.values.take(order))


def groups_of(rule: Keyed, tables: Tables) -> Blocks | Column:
    """Return a rule's blocks, or the ranks of its key."""
    return find_blocks(rule.keys, tables) if isinstance(rule, Block) else ranked(rule.key, tables)


def _cut(column: Column, key: Key) -> Column:
    values = column.values
    if key.word is not None:
        words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(values))
        ends = words.offsets.to_numpy()
        at = (ends[:-1] if key.word >= 0 else ends[1:]) + key.word
        values = words.values.take(pa.array(at, mask=(at < ends[:-1]) | (at >= ends[1:])))
    if key.first or key.last:
        start, stop = (0, key.first) if key.first else (-(key.last or 0), 1 << 40)
        if utf8_bytes(values)[0].max(initial=0) < 128:  # Bytes are several times quicker to cut.
            values = pc.binary_slice(values.view(pa.large_binary()), start, stop).view(TEXT)
        else:
            values = pc.utf8_slice_codeunits(values, start, stop if key.first else None)
    return column.rewritten(values)


def group(columns: Sequence[Column], size: Size) -> Blocks:
    """Group the records that agree on all the encoded keys."""
    codes = columns[0].pooled() if columns else np.zeros(size.records, np.int32)
    span = len(columns[0].values) if columns else 1
    if len(columns) > 1:
        joint = codes.astype(np.int64)
        for column in columns[1:]:
            if span * len(column.values) >= 1 << 62:
                joint, span = _renumbered(joint).astype(np.int64), size.records
            join_key(joint, frozen(column.pooled(), np.int32), len(column.values))
            span *= len(column.values)
        codes = _renumbered(joint)
        span = int(codes.max(initial=0)) + 1
    rows = size.rows[0]
    codes, sizes, pairs, keyed = blocks_with_pairs(frozen(codes, np.int32), span, rows, size.single)
    left, right = (codes, codes) if size.single else (codes[:rows], codes[rows:])
    return Blocks(left, right, sizes, pairs, keyed)


def _renumbered(joint: np.ndarray) -> np.ndarray:
    numbers = number_integers(joint)
    numbers[joint < 0] = -1
    return numbers
