"""The index from which tasks make their own pairs, and its cutting into units of work.

A large block is split among tasks. A plan's `pairs` adds up the rules' counts, so with several
rules it is an upper bound.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shoal._errors import InputError, whole_number
from shoal.tasks._jit import frozen
from shoal.tasks.linkage.blocking.groups import Blocks, groups_of, key_column
from shoal.tasks.linkage.blocking.neighbours import search
from shoal.tasks.linkage.blocking.rules import Keyed, Rule, SortedNeighbourhood, by_kind
from shoal.tasks.linkage.encoding.tables import Column, Size, Tables, side_by_side
from shoal.tasks.linkage.kernels.pairs import make_pairs

_WORST_KEYS = 3

Unit = tuple[int, ...]


class _Runs(NamedTuple):
    """One rule's pairs: left row `anchors[k]` meets `counts[k]` partners from `firsts[k]` on."""

    anchors: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray
    partners: np.ndarray

    @property
    def pairs(self) -> int:
        return int(self.counts.sum(dtype=np.int64))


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

    def with_neighbours(self, found: Sequence[np.ndarray]) -> "PairIndex":
        """Add the last rule, from pairs that have the left row in their upper half."""
        pairs = np.sort(np.concatenate(found))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        counts = np.bincount(pairs >> 32, minlength=len(self.left_keys))
        parts = (np.arange(len(counts)), np.cumsum(counts) - counts, counts, pairs)
        return self._replace(runs=(*self.runs, _Runs(*(part.astype(np.int32) for part in parts))))


class Candidates(NamedTuple):
    """The pairs to compare, cut into units of work. There is always at least one unit."""

    #: Has `rows(unit)`, or is a job that gives such a thing.
    source: Any
    units: list[Unit]
    costs: list[int]
    facts: dict[str, Any]


class IndexedRule(NamedTuple):
    """A rule with keys: each row's key, how far apart two may be, and the pairs."""

    left: np.ndarray
    right: np.ndarray
    reach: int
    runs: _Runs
    #: The pairs of each of its largest blocks, with a left row that is in it.
    worst: list[tuple[int, int]]


def unit_size(pairs: int) -> int:
    """Return the pairs in a unit: few enough to spread the work, and to stay in a core's cache."""
    return min(max(pairs // 16, 1 << 11), 1 << 17)


def plan_pairs(
    rules: Sequence[Rule], tables: Tables, max_pairs: int | None, first_new: int = 0
) -> Candidates:
    """Count the rules' pairs, refuse too many, and cut them into units."""
    keyed, nearest = by_kind(rules)
    tables.each(partial(key_column, tables=tables), {key for rule in rules for key in rule.keys})
    indexed = tables.each(
        lambda rule: index_rule(rule, groups_of(rule, tables), tables.single, first_new), keyed
    )
    searched = sum(rule.k for rule in nearest) * (tables.records - first_new)
    total = searched + sum(rule.runs.pairs for rule in indexed)
    worst = worst_keys(keyed, indexed, tables)
    check_pairs(total, max_pairs, lambda: worst)
    source: Any = pair_index(indexed, tables.size, first_new, tables.each)
    units, costs = cut_pairs(source, total, searched if nearest else None)
    if nearest:
        source = search(nearest, tables, first_new).then(source.with_neighbours)
    facts = {"pairs": total, "blocking": [str(rule) for rule in rules], "worst_keys": worst}
    return Candidates(source, units, costs, facts)


def check_pairs(total: int, max_pairs: int | None, worst: Callable[[], list[str]]) -> None:
    """Refuse too many pairs, naming the largest blocks."""
    if max_pairs is not None and total > whole_number("max_pairs", max_pairs):
        raise InputError(
            f"Blocking gives {total:,} pairs, over the limit of {max_pairs:,}. The largest blocks: "
            f"{'; '.join(worst()) or 'none'}. Add a key to the rule, set its max_size, or raise "
            "max_pairs (--max-pairs)."
        )


def index_rule(
    rule: Keyed, groups: Blocks | Column, single: bool, first_new: int = 0
) -> IndexedRule:
    """Find the pairs of a rule, given what `groups_of` gives for it."""
    left, right = groups[:2]
    if isinstance(rule, SortedNeighbourhood):
        blocks = len(groups[2])
        reach = min(rule.window // 2, blocks)
    else:
        reach, blocks = 0, len(sizes := groups[2])
        if rule.max_size:
            # A capped block's rows lose their key, or later rules would take its pairs as made.
            kept = np.append(np.where(sizes <= rule.max_size, np.arange(blocks), -1), -1)
            left = kept.astype(np.int32).take(left)
            right = left if single else kept.astype(np.int32).take(right)
    anchors, keys = _rows_by_key(left)
    partners, their_keys = (anchors, keys) if single else _rows_by_key(right)
    before = np.concatenate([[0], np.cumsum(np.bincount(their_keys, minlength=blocks))])
    firsts = before.take(keys - reach, mode="clip")
    ends = np.arange(len(keys)) if single else before.take(keys + reach + 1, mode="clip")
    counts = ends - firsts
    useful = np.flatnonzero((counts > 0) & (anchors >= (0 if reach else first_new)))
    kept_runs = [part.take(useful).astype(np.int32) for part in (anchors, firsts, counts)]
    runs = _Runs._make([*kept_runs, partners])
    return IndexedRule(left, right, reach, runs, _largest_blocks(runs, keys.take(useful)))


def pair_index(
    rules: Sequence[IndexedRule], size: Size, first_new: int = 0, each: Callable[..., Any] = map
) -> PairIndex:
    """Join the rules' indexes. `each` may fill the table of keys on several threads."""
    sides = zip(([x.left for x in rules], [x.right for x in rules]), size.rows, strict=False)
    keys = [side_by_side(columns, rows, each) for columns, rows in sides]
    runs, reaches = tuple(x.runs for x in rules), np.array([x.reach for x in rules], np.int64)
    return PairIndex(runs, keys[0], keys[-1], reaches, size.single, first_new)


def worst_keys(rules: Sequence[Keyed], indexed: Sequence[IndexedRule], tables: Tables) -> list[str]:
    """Name the blocks with the most pairs. Those of a sample are scaled to the whole."""
    worst = []
    for rule, own in zip(rules, indexed, strict=True):
        columns = {key: key_column(key, tables) for key in rule.keys}
        for pairs, row in own.worst:
            values = {key: x.values[int(x.left[row])].as_py() for key, x in columns.items()}
            name = " and ".join(f"{key} = {value!r:.40}" for key, value in values.items())
            worst.append((pairs, name or "all records"))
    about = "about " * (tables.scale > 1)
    return [
        f"{name} ({about}{round(pairs * tables.scale):,} pairs)"
        for pairs, name in sorted(worst, reverse=True)[:_WORST_KEYS]
    ]


def _rows_by_key(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(keys >= 0)
    # Sorting key and row as one number is several times faster than a stable argsort.
    both = np.sort(keys.take(rows).astype(np.int64) << 32 | rows)
    return both.astype(np.int32), both >> 32


def _largest_blocks(runs: _Runs, keys: np.ndarray) -> list[tuple[int, int]]:
    largest, pairs = [], np.bincount(keys, runs.counts)
    for _ in range(min(_WORST_KEYS, int(np.count_nonzero(pairs)))):
        block = pairs.argmax()
        largest.append((int(pairs[block]), int(runs.anchors[np.searchsorted(keys, block)])))
        pairs[block] = 0
    return largest


def cut_pairs(index: PairIndex, total: int, searched: int | None) -> tuple[list[Unit], list[int]]:
    """Return units and their pairs. They are cut between anchors, and so inside big blocks.

    `searched` is the pairs that a search for neighbours will add to the index, if there is one.
    """
    counts, rows, size = [x.counts for x in index.runs], len(index.left_keys), unit_size(total)
    if searched is not None:
        counts.append(np.full(rows, searched // max(rows, 1)))
    units: list[Unit] = []
    costs = []
    for rule, each in enumerate(counts):
        before = np.concatenate([[0], np.cumsum(each, dtype=np.int64)])
        cuts = np.searchsorted(before, np.arange(0, before[-1], size))
        for start, stop in pairwise(np.unique([*cuts, len(each)]).tolist()):
            units.append((rule, start, stop))
            costs.append(int(before[stop] - before[start]))
    return units or [(0, 0, 0)], costs or [1]
