"""Blocking rules, and the index from which tasks make their own pairs."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shoal.cluster.errors import InputError, whole_number
from shoal.tasks.linkage.columns import CLEANERS, Column, Tables
from shoal.tasks.linkage.comparisons import as_call, one_of
from shoal.tasks.linkage.pair_kernels import make_pairs

_WORST_KEYS = 3


@dataclass(frozen=True, repr=False)
class Key:
    """A blocking key cut from a column.

    Parameters
    ----------
    column
        The column that holds the key.
    right
        Its name in the right table, if that differs.
    clean
        As for `Exact`. It is applied first.
    word
        Keep one word: 0 is the first and -1 the last. A value with too few has no key.
    first, last
        Then keep this many characters from the start, or from the end.
    """

    column: Hashable
    _: KW_ONLY
    right: Hashable = None
    clean: str | None = None
    word: int | None = None
    first: int | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.column, Hashable) or not isinstance(self.right, Hashable):
            raise InputError(f"A blocking key takes one column's name, not {self.column!r:.60}.")
        one_of("clean", self.clean, [None, *CLEANERS])
        for name, least in [("word", -999), ("first", 1), ("last", 1)]:
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        if self.first and self.last:
            raise InputError("A key takes first= or last=, not both. Use two keys.")

    def __repr__(self) -> str:
        return as_call(self, self.column)

    def __str__(self) -> str:
        text = str(self.column)
        if self.word is not None:
            word = {0: "first word", -1: "last word"}.get(self.word, f"word {self.word}")
            text = f"{word} of {text}"
        if self.first or self.last:
            text = f"{'first' if self.first else 'last'} {self.first or self.last} of {text}"
        return text


@dataclass(frozen=True, init=False, repr=False)
class Block:
    """A blocking rule: pair the records that agree on all of `keys`. `Block()` gives every pair.

    Parameters
    ----------
    *keys
        Column names, or `Key` objects. A missing or blank key agrees with nothing.
    max_size
        Leave out blocks of more records than this. Other rules can still find their pairs.
    """

    keys: tuple[Key, ...]
    max_size: int | None = None

    def __init__(self, *keys: Hashable, max_size: int | None = None) -> None:
        listed = tuple(key if isinstance(key, Key) else Key(key) for key in keys)
        object.__setattr__(self, "keys", listed)
        if max_size is not None:
            object.__setattr__(self, "max_size", whole_number("max_size", max_size, 2))

    def __repr__(self) -> str:
        return as_call(self, *(key.column if key == Key(key.column) else key for key in self.keys))

    def __str__(self) -> str:
        cap = "" if self.max_size is None else f" (blocks up to {self.max_size})"
        return (" + ".join(map(str, self.keys)) or "all pairs") + cap


class Blocks(NamedTuple):
    """Each row's block, or -1, and each block's number of records and of pairs."""

    left: np.ndarray
    right: np.ndarray
    sizes: np.ndarray
    pairs: np.ndarray


class _Runs(NamedTuple):
    """One rule's pairs: left row `anchors[k]` meets `counts[k]` partners from `firsts[k]` on."""

    anchors: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray
    partners: np.ndarray


class PairIndex(NamedTuple):
    """All candidate pairs, in space that grows with the rows and not with the pairs."""

    runs: tuple[_Runs, ...]
    #: (rows, rules) block numbers.
    left_keys: np.ndarray
    right_keys: np.ndarray

    def rows(self, unit: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return a unit's pairs as row positions. In one table the later row comes first."""
        rule, start, stop = unit
        anchors, firsts, counts, partners = self.runs[rule]
        part = slice(start, stop)
        return make_pairs(anchors[part], firsts[part], counts[part], partners, *self[1:], rule)


class Candidates(NamedTuple):
    """The pairs to compare, cut into units of work. There is always at least one unit."""

    source: Any
    units: list[tuple[int, ...]]
    costs: list[int]
    facts: dict[str, Any]


def as_rules(blocking: Any) -> tuple[Block, ...]:
    """Accept a rule or a list of them. A rule is a `Block`, a key, or a tuple of keys."""
    listed = blocking if isinstance(blocking, list) else [blocking]
    if isinstance(blocking, tuple) and any(isinstance(rule, Block) for rule in blocking):
        listed = list(blocking)
    if not listed:
        raise InputError("The list of blocking rules is empty. Use linkage.Block() for all pairs.")
    return tuple(map(_as_rule, listed))


def _as_rule(rule: Any) -> Block:
    if isinstance(rule, Block):
        return rule
    return Block(*rule) if isinstance(rule, list | tuple) else Block(rule)


def unit_size(pairs: int) -> int:
    """Return the pairs in a unit: few enough to spread the work, and to stay in a core's cache."""
    return min(max(pairs // 32, 1 << 11), 1 << 16)


def key_column(key: Key, tables: Tables) -> Column:
    """Encode a key."""
    if tables.single and key.right is not None:
        raise InputError(f"{key!r} names a right column, but there is only one table.")
    column = tables.column(key.column, key.right, key.clean)
    values = column.values
    if key.word is not None:
        before, after = rf"(?:\S+\s+){{{key.word}}}", rf"(?:\s+\S+){{{-key.word - 1}}}"
        word = r"(?P<word>\S+)"
        pattern = rf"^\s*{before}{word}" if key.word >= 0 else rf"{word}{after}\s*$"
        values = pc.struct_field(pc.extract_regex(values, pattern), "word")
    if key.first:
        values = pc.utf8_slice_codeunits(values, 0, key.first)
    if key.last:
        values = pc.utf8_slice_codeunits(values, -key.last)
    return column if values is column.values else column.rewritten(values.cast(pa.large_string()))


def find_blocks(columns: Iterable[Column], tables: Tables) -> Blocks:
    """Group the records that agree on all the columns."""
    codes = np.zeros(tables.records, np.int64)
    for number, column in enumerate(columns):
        part = column.pooled()
        present = (codes >= 0) & (part >= 0)
        codes = np.where(present, codes * len(column.values) + part, -1)
        if number:
            codes[present] = pd.factorize(codes[present])[0]
    sizes = np.bincount(codes + 1)[1:]
    left = codes[: len(tables.left)]
    if tables.single:
        return Blocks(left, left, sizes, sizes * (sizes - 1) // 2)
    on_left = np.bincount(left + 1, minlength=len(sizes) + 1)[1:]
    return Blocks(left, codes[len(left) :], sizes, on_left * (sizes - on_left))


def plan_pairs(rules: Sequence[Block], tables: Tables, max_pairs: int | None) -> Candidates:
    """Count the rules' pairs, refuse too many, and cut them into units."""
    left_keys = np.empty((len(tables.left), len(rules)), np.int32)
    right_keys = left_keys if tables.single else np.empty((len(tables.right), len(rules)), np.int32)
    total, worst = 0, []
    for number, rule in enumerate(rules):
        columns = [key_column(key, tables) for key in rule.keys]
        blocks = find_blocks(columns, tables)
        pairs = np.where(blocks.sizes <= (rule.max_size or tables.records), blocks.pairs, 0)
        # A capped block's rows lose their key, or later rules would take its pairs as made.
        kept = np.append(np.where(pairs > 0, np.arange(len(pairs)), -1), -1)
        left_keys[:, number], right_keys[:, number] = kept[blocks.left], kept[blocks.right]
        total += int(pairs.sum())
        worst += _worst_keys(rule, columns, blocks.left, pairs)
    worst_keys = [text for _, text in sorted(worst, reverse=True)[:_WORST_KEYS]]
    if max_pairs is not None and total > whole_number("max_pairs", max_pairs):
        raise InputError(
            f"Blocking gives {total:,} pairs, over the limit of {max_pairs:,}. The largest blocks: "
            f"{'; '.join(worst_keys)}. Add a key to the rule, set its max_size, or raise max_pairs."
        )
    runs = tuple(_runs(left_keys[:, n], right_keys[:, n], tables.single) for n in range(len(rules)))
    units, costs = _cut(runs, unit_size(total))
    facts = {"pairs": total, "blocking": [str(rule) for rule in rules], "worst_keys": worst_keys}
    return Candidates(PairIndex(runs, left_keys, right_keys), units, costs, facts)


def _worst_keys(
    rule: Block, columns: list[Column], left: np.ndarray, pairs: np.ndarray
) -> list[tuple[int, str]]:
    worst, remaining = [], pairs.copy()
    for _ in range(min(_WORST_KEYS, int(np.count_nonzero(pairs)))):
        block = remaining.argmax()
        remaining[block] = 0
        row = np.argmax(left == block)
        parts = [
            f"{key} = {column.values[int(column.left[row])].as_py()!r:.40}"
            for key, column in zip(rule.keys, columns, strict=True)
        ]
        name = " and ".join(parts) or "all records"
        worst.append((int(pairs[block]), f"{name} ({pairs[block]:,} pairs)"))
    return worst


def _runs(left: np.ndarray, right: np.ndarray, single: bool) -> _Runs:
    anchors = _rows_by_key(left)
    partners = anchors if single else _rows_by_key(right)
    sizes = np.bincount(right[partners])
    firsts = (np.cumsum(sizes) - sizes)[left[anchors]]
    counts = np.arange(len(anchors)) - firsts if single else sizes[left[anchors]]
    return _Runs(anchors, firsts.astype(np.int32), counts.astype(np.int32), partners)


def _rows_by_key(keys: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(keys >= 0)
    # Sorting key and row as one number is several times faster than a stable argsort.
    return (np.sort(keys[rows].astype(np.int64) << 32 | rows) & 0xFFFFFFFF).astype(np.int32)


def _cut(runs: Sequence[_Runs], size: int) -> tuple[list[tuple[int, ...]], list[int]]:
    """Cut between anchors, and so inside big blocks, about every `size` pairs."""
    units: list[tuple[int, ...]] = []
    costs = []
    for rule, run in enumerate(runs):
        before = np.concatenate([[0], np.cumsum(run.counts, dtype=np.int64)])
        cuts = np.searchsorted(before, np.arange(0, before[-1], size))
        for start, stop in pairwise(np.unique([*cuts, len(run.counts)]).tolist()):
            units.append((rule, start, stop))
            costs.append(int(before[stop] - before[start]))
    return units or [(0, 0, 0)], costs or [1]
