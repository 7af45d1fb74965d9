"""The index from which tasks make their own pairs, and its cutting into units of work."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.tasks._jit import frozen
from shoal.tasks.linkage.blocking.groups import find_blocks, key_column, ranked
from shoal.tasks.linkage.blocking.neighbours import search
from shoal.tasks.linkage.blocking.rules import Block, Nearest, Rule, SortedNeighbourhood
from shoal.tasks.linkage.encoding.tables import Tables
from shoal.tasks.linkage.kernels.pairs import make_pairs

_WORST_KEYS = 3

Unit = tuple[int, ...]


class _Runs(NamedTuple):
    """One rule's pairs: left row `anchors[k]` meets `counts[k]` partners from `firsts[k]` on."""

    anchors: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray
    partners: np.ndarray


class PairIndex(NamedTuple):
    """All candidate pairs, in space that grows with the rows and not with the pairs."""

    #: Those of each rule with keys, and then those of all searches for neighbours.
    runs: tuple[_Runs, ...]
    #: (rows, rules) keys. A rule pairs two rows whose keys are within its reach.
    left_keys: np.ndarray
    right_keys: np.ndarray
    reaches: np.ndarray
    single: bool
    #: In one table, pairs of rows before this one are left out.
    first_new: int

    def rows(self, unit: Unit, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return a unit's pairs as row positions. In one table the later row comes first.

        With a stride, they are those of one anchor in so many, drawn at random.
        """
        rule, start, stop = unit
        *runs, partners = self.runs[rule]
        part: Any = slice(start, stop)
        if stride > 1:
            draws = np.random.default_rng(unit).random(stop - start)
            part = start + np.flatnonzero(draws * stride < 1)
        earlier = (self.left_keys, self.right_keys, self.reaches[:rule])
        left, right = make_pairs(*map(frozen, [*(run[part] for run in runs), partners, *earlier]))
        if self.single and rule < len(self.reaches) and self.reaches[rule]:
            left, right = np.maximum(left, right), np.minimum(left, right)
            left, right = left[left >= self.first_new], right[left >= self.first_new]
        return left, right


class Candidates(NamedTuple):
    """The pairs to compare, cut into units of work. There is always at least one unit."""

    #: Has `rows(unit)`, or is a job that gives such a thing.
    source: Any
    units: list[Unit]
    costs: list[int]
    facts: dict[str, Any]


class _Keyed(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    reach: int
    runs: _Runs
    worst: list[tuple[int, str]]


def unit_size(pairs: int) -> int:
    """Return the pairs in a unit: few enough to spread the work, and to stay in a core's cache."""
    return min(max(pairs // 16, 1 << 11), 1 << 17)


def plan_pairs(
    rules: Sequence[Rule], tables: Tables, max_pairs: int | None, first_new: int = 0
) -> Candidates:
    """Count the rules' pairs, refuse too many, and cut them into units."""
    nearest = [rule for rule in rules if isinstance(rule, Nearest)]
    others = [rule for rule in rules if not isinstance(rule, Nearest)]
    tables.each(partial(key_column, tables=tables), {key for rule in rules for key in rule.keys})
    keyed = tables.each(partial(_index_rule, tables=tables, first_new=first_new), others)
    searched = sum(rule.k for rule in nearest) * (tables.records - first_new)
    total = searched + sum(int(rule.runs.counts.sum(dtype=np.int64)) for rule in keyed)
    worst = sorted((each for rule in keyed for each in rule.worst), reverse=True)
    worst_keys = [f"{name} ({pairs:,} pairs)" for pairs, name in worst[:_WORST_KEYS]]
    if max_pairs is not None and total > whole_number("max_pairs", max_pairs):
        raise InputError(
            f"Blocking gives {total:,} pairs, over the limit of {max_pairs:,}. The largest blocks: "
            f"{'; '.join(worst_keys) or 'none'}. Add a key to the rule, set its max_size, or raise "
            "max_pairs (--max-pairs)."
        )
    keys = [_key_table(keyed, side, tables) for side in range(len(tables.frames))]
    reaches = np.array([rule.reach for rule in keyed], np.int64)
    runs = tuple(rule.runs for rule in keyed)
    source: Any = PairIndex(runs, keys[0], keys[-1], reaches, tables.single, first_new)
    counts = [run.counts for run in runs]
    if nearest:
        source = search(nearest, tables, first_new).then(partial(_with_neighbours, index=source))
        counts.append(np.full(len(tables.left), searched // max(len(tables.left), 1)))
    units, costs = _cut(counts, unit_size(total))
    facts = {"pairs": total, "blocking": [str(rule) for rule in rules], "worst_keys": worst_keys}
    return Candidates(source, units, costs, facts)


def _index_rule(rule: Block | SortedNeighbourhood, tables: Tables, first_new: int) -> _Keyed:
    if isinstance(rule, SortedNeighbourhood):
        left, right, values = ranked(rule.key, tables)
        reach, blocks = min(rule.window // 2, len(values)), len(values)
    else:
        left, right, sizes, *_ = find_blocks(rule.keys, tables)
        reach, blocks = 0, len(sizes)
        if rule.max_size:
            # A capped block's rows lose their key, or later rules would take its pairs as made.
            kept = np.append(np.where(sizes <= rule.max_size, np.arange(blocks), -1), -1)
            left = kept.astype(np.int32).take(left)
            right = left if tables.single else kept.astype(np.int32).take(right)
    anchors, keys = _rows_by_key(left)
    partners, their_keys = (anchors, keys) if tables.single else _rows_by_key(right)
    before = np.concatenate([[0], np.cumsum(np.bincount(their_keys, minlength=blocks))])
    firsts = before.take(keys - reach, mode="clip")
    ends = np.arange(len(keys)) if tables.single else before.take(keys + reach + 1, mode="clip")
    counts = ends - firsts
    useful = np.flatnonzero((counts > 0) & (anchors >= (0 if reach else first_new)))
    kept_runs = [part.take(useful).astype(np.int32) for part in (anchors, firsts, counts)]
    runs = _Runs._make([*kept_runs, partners])
    return _Keyed(left, right, reach, runs, _worst_keys(rule, tables, runs, keys.take(useful)))


def _key_table(keyed: Sequence[_Keyed], side: int, tables: Tables) -> np.ndarray:
    table = np.empty((len(tables.frames[side]), len(keyed)), np.int32)

    def fill(rows: slice) -> None:
        for number, rule in enumerate(keyed):
            table[rows, number] = (rule.left, rule.right)[side][rows]

    tables.by_stripes(fill, len(table))
    return table


def _rows_by_key(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(keys >= 0)
    # Sorting key and row as one number is several times faster than a stable argsort.
    both = np.sort(keys.take(rows).astype(np.int64) << 32 | rows)
    return both.astype(np.int32), both >> 32


def _worst_keys(rule: Rule, tables: Tables, runs: _Runs, keys: np.ndarray) -> list[tuple[int, str]]:
    worst, pairs = [], np.bincount(keys, runs.counts)
    columns = [key_column(key, tables) for key in rule.keys]
    for _ in range(min(_WORST_KEYS, int(np.count_nonzero(pairs)))):
        block = pairs.argmax()
        row = runs.anchors[np.searchsorted(keys, block)]
        parts = [
            f"{key} = {column.values[int(column.left[row])].as_py()!r:.40}"
            for key, column in zip(rule.keys, columns, strict=True)
        ]
        worst.append((int(pairs[block]), " and ".join(parts) or "all records"))
        pairs[block] = 0
    return worst


def _with_neighbours(pairs: np.ndarray, *, index: PairIndex) -> PairIndex:
    """Add the last rule, from sorted pairs that have the left row in their upper half."""
    counts = np.bincount(pairs >> 32, minlength=len(index.left_keys))
    parts = (np.arange(len(counts)), np.cumsum(counts) - counts, counts, pairs)
    return index._replace(runs=(*index.runs, _Runs(*(part.astype(np.int32) for part in parts))))


def _cut(counts: Sequence[np.ndarray], size: int) -> tuple[list[Unit], list[int]]:
    """Cut between anchors, and so inside big blocks, about every `size` pairs."""
    units: list[Unit] = []
    costs = []
    for rule, each in enumerate(counts):
        before = np.concatenate([[0], np.cumsum(each, dtype=np.int64)])
        cuts = np.searchsorted(before, np.arange(0, before[-1], size))
        for start, stop in pairwise(np.unique([*cuts, len(each)]).tolist()):
            units.append((rule, start, stop))
            costs.append(int(before[stop] - before[start]))
    return units or [(0, 0, 0)], costs or [1]
