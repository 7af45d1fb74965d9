"""Choosing blocking rules: those that find the most matches for the fewest pairs.

A sample of rows gives each possible rule's number of pairs. It also holds some pairs that agree on
so much that they must match, and these show how often each key survives between two records of one
entity. Rules are then taken greedily, for the simulated matches that no earlier rule finds.

If all pairs fit in the budget, all are compared. Otherwise the possible rules are whole values,
their starts and ends, and combinations of them. A few texts also get a `Nearest`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from shoal._errors import InputError
from shoal.tasks.linkage.auto.columns import LONG_TEXT, holds_containers
from shoal.tasks.linkage.auto.profiles import Profile
from shoal.tasks.linkage.blocking.groups import Histogram, find_blocks, key_column
from shoal.tasks.linkage.blocking.rules import Block, Key, Nearest, Rule
from shoal.tasks.linkage.comparisons.definitions import Comparison, Date, Geo
from shoal.tasks.linkage.comparisons.roles import secondary
from shoal.tasks.linkage.encoding.joined import Joined
from shoal.tasks.linkage.encoding.tables import Tables

_PAIRS_PER_RECORD, _SMALLEST_BUDGET = 40, 500_000
_MOST_RULES, _MOST_COLUMNS, _MOST_SEARCHES = 16, 7, 3
_CAPS = (8, 30, 100, 300, np.inf)
_SIMULATED = 4_000
# Indexing a rule costs as much as this many pairs a record. A rule is worth its cost if it finds
# one more match in a thousand for each `_WORTH` pairs a record, or for each `_CHEAP_PAIRS`.
_INDEX_COST, _WORTH, _CHEAP_PAIRS = 2.0, 0.8, 100_000
_NEIGHBOURS = 10
# Before any evidence: the chances that a column's whole value, its start and its end survive.
_IMAGINED = np.array([[1, 1, 1]] * 12 + [[0, 1, 0]] * 2 + [[0, 0, 1]] * 2 + [[0, 0, 0]] * 4, bool)
_SURE_BITS = 4


class _Option(NamedTuple):
    keys: tuple[Key, ...]
    cap: float
    #: Its pairs in the whole tables.
    pairs: float
    #: Which of the simulated matches it finds.
    finds: np.ndarray


def choose_blocking(
    comparisons: Sequence[Comparison], sample: Tables, max_pairs: int | None
) -> tuple[tuple[Rule, ...], int | None]:
    """Return rules on whole values, on their ends, on combinations, and on the nearest texts.

    Also return the pairs that `within_budget` must hold their blocks to, unless all pairs will do.
    """
    size = sample.whole
    budget = max(_SMALLEST_BUDGET, _PAIRS_PER_RECORD * size.records)
    budget = budget if max_pairs is None else min(budget, max_pairs)
    if size.all_pairs <= budget:
        return (Block(),), None
    usable = [
        (each, again)
        for each, again in zip(comparisons, secondary(comparisons), strict=True)
        if not (size.single and each.right is not None)
    ]
    keys = [key for each, again in usable if not again for key in _parts(_whole_key(each))]
    texts = [_whole_key(x) for x, again in usable if _is_searched(x, again)]
    profiles = {
        key: Profile(key.column, key_column(key, sample))
        for key in keys + texts
        if key in texts or not any(map(holds_containers, sample.series(key.column, key.right)))
    }
    if not profiles:
        raise InputError("Blocking cannot be chosen from these comparisons. Pass blocking=.")
    best = sorted(
        profiles, key=lambda key: profiles[key].filled * np.log(profiles[key].chance + 1e-9)
    )
    texts = [key for key in best if key in texts and profiles[key].mean_repeats < _NEIGHBOURS]
    # Whole records come first, and descriptions last.
    texts.sort(key=lambda key: 0 if key not in keys else 1 + (profiles[key].length > LONG_TEXT))
    best = [key for key in best if key in keys]
    neighbours = min(_NEIGHBOURS, budget // (2 * _MOST_SEARCHES * size.records))
    searches = [Nearest(key, neighbours) for key in texts[:_MOST_SEARCHES] if neighbours]
    budget -= len(searches) * neighbours * size.records
    columns = [_keys_of(key, profiles[key]) for key in best[:_MOST_COLUMNS]]
    chosen = _greedily(_options(columns, sample), size.records, budget)
    blocks = [Block(*x.keys, max_size=None if x.cap == np.inf else int(x.cap)) for x in chosen]
    return (*blocks, *searches), budget


def _whole_key(comparison: Comparison) -> Key:
    clean = "date" if isinstance(comparison, Date) else getattr(comparison, "clean", "text")
    first = 5 if isinstance(comparison, Geo) else None
    return Key(comparison.column, right=comparison.right, clean=clean, first=first)


def _parts(key: Key) -> list[Key]:
    """Return a key for each column of one that reads several."""
    ours, theirs = Joined.parts(key.column), Joined.parts(key.right)
    rights = theirs if len(theirs) == len(ours) else [None] * len(ours)
    return [replace(key, column=x, right=y) for x, y in zip(ours, rights, strict=True)]


def _is_searched(comparison: Comparison, is_secondary: bool) -> bool:
    is_phrase = getattr(comparison, "method", None) == "tfidf"
    if isinstance(comparison.column, Joined):
        return is_phrase or not is_secondary
    return is_phrase and not is_secondary


def _keys_of(whole: Key, profile: Profile) -> list[Key]:
    """Return a column's whole value, and if it is long enough its start and its end."""
    if profile.length <= 5 or whole.first:
        return [whole]
    size = round(min(max(profile.length * 0.6, 4), 8))
    return [whole, replace(whole, first=size), replace(whole, last=size)]


def _options(columns: list[list[Key]], sample: Tables) -> list[_Option]:
    wholes = [keys[0] for keys in columns]
    scale = sample.scale
    rules: list[tuple[Key, ...]] = [(key,) for keys in columns for key in keys]
    sample.each(lambda key: key_column(key, sample), [key for (key,) in rules])
    for size in (1, 2, 3, 4):
        sample.each(partial(find_blocks, tables=sample), [k for k in rules if len(k) == size])
        # Another key is worth adding only to keys that each leave too many pairs without it.
        crowded = {
            keys
            for keys in rules
            if len(keys) == size
            and find_blocks(keys, sample).pairs.sum() * scale > _INDEX_COST * sample.whole.records
        }
        longer = combinations(wholes, size + 1)
        rules += [keys for keys in longer if crowded.issuperset(combinations(keys, size))]
    rng = np.random.default_rng(0)
    survives = _simulate(columns, _likely_pairs(rules, sample), sample, rng)
    # Each simulated match has the values of a real record, so that it is in blocks of real sizes.
    rows = rng.integers(len(sample.left), size=_SIMULATED)
    options = []
    for keys in rules:
        blocks = find_blocks(keys, sample)
        finds = np.logical_and.reduce([survives[key] for key in keys])
        finds &= np.logical_and.reduce([key_column(key, sample).left[rows] >= 0 for key in keys])
        sizes = blocks.sizes * scale**0.5
        own = np.append(sizes, 0)[blocks.left[rows]]
        for cap in _CAPS:
            if cap >= 8 * scale**0.5 and (cap == np.inf or cap < sizes.max(initial=0)):
                pairs = blocks.pairs[sizes <= cap].sum() * scale
                options.append(_Option(keys, cap, pairs, finds & (own <= cap)))
    return options


def _likely_pairs(rules: list[tuple[Key, ...]], sample: Tables) -> np.ndarray:
    """Return (2, pairs) rows that might match: for each rule, a pair from some small blocks."""
    found = []
    for keys in rules:
        left, right, sizes, *_ = find_blocks(keys, sample)
        ends = np.zeros((2, len(sizes) + 1), np.int64)
        ends[0, left], ends[1, right[::-1]] = np.arange(len(left)), np.arange(len(right))[::-1]
        first, second = ends[:, :-1][:, sizes <= _CAPS[1]][:, :_SIMULATED]
        found.append(first << 32 | second)
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF])


def _simulate(
    columns: list[list[Key]],
    pairs: np.ndarray,
    sample: Tables,
    rng: np.random.Generator,
) -> dict[Key, np.ndarray]:
    """Say whether each key survives in each simulated match, given that one record has it."""
    agrees, bits, present = {}, [], []
    for keys in columns:
        for key in reversed(keys):
            column = key_column(key, sample)
            ours, theirs = column.left[pairs[0]], column.right[pairs[1]]
            agrees[key] = (ours == theirs) & (ours >= 0)
        counts = np.append(column.counts(), 1)
        bits.append(agrees[keys[0]] * np.log2(sample.records / counts[ours]))
        present.append(ours >= 0)
    total = np.sum(bits, axis=0)
    survives: dict[Key, np.ndarray] = {}
    for keys, own, has in zip(columns, bits, present, strict=True):
        # Only the other columns may vouch for a pair, or this one would seem always to agree.
        sure = has & (total - own > np.log2(sample.whole.records) + _SURE_BITS)
        seen = np.stack([agrees[key][sure] for key in keys], axis=1)
        drawn = rng.choice(np.concatenate([seen, _IMAGINED[:, : len(keys)]]), _SIMULATED)
        survives.update(zip(keys, drawn.T, strict=True))
    return survives


def _greedily(options: list[_Option], records: int, budget: int) -> list[_Option]:
    finds = np.array([option.finds for option in options])
    pairs = np.array([option.pairs for option in options])
    # Charging for the rule itself also keeps a crowd of tiny rules from using up their number.
    overhead = max(_INDEX_COST * records, budget / 50)
    worth = max(_WORTH * records, _CHEAP_PAIRS) / 0.001
    chosen: dict[tuple[Key, ...], _Option] = {}
    missed = np.ones(_SIMULATED, bool)
    while len(chosen) < _MOST_RULES:
        # A higher cap for a chosen rule takes the place of its lower one.
        extra = pairs - [chosen[o.keys].pairs if o.keys in chosen else 0 for o in options]
        gains = (finds & missed).sum(axis=1) / _SIMULATED / (np.maximum(extra, 0) + overhead)
        gains[extra + sum(option.pairs for option in chosen.values()) > budget] = 0
        best = int(gains.argmax())
        if gains[best] * worth < 1:
            break
        chosen[options[best].keys] = options[best]
        missed &= ~finds[best]
    return list(chosen.values()) or [min(options, key=lambda option: option.pairs)]


def within_budget(
    rules: Sequence[Rule], histograms: Sequence[Histogram], budget: int
) -> tuple[Rule, ...]:
    """Lower the blocks' caps if the whole tables have more pairs than the sample promised."""
    blocks = [rule for rule in rules if isinstance(rule, Block)]
    caps = [rule.max_size or np.inf for rule in blocks]
    sizes = np.concatenate([each.sizes for each in histograms])
    pairs = [each.pairs * (each.sizes <= cap) for each, cap in zip(histograms, caps, strict=True)]
    order = np.argsort(sizes)
    too_large = sizes[order][np.concatenate(pairs)[order].cumsum() > budget]
    highest = max(too_large[0] - 1, 2) if len(too_large) else np.inf
    capped = [
        Block(*rule.keys, max_size=int(cap) if cap < each.sizes.max(initial=0) else None)
        for rule, each, cap in zip(blocks, histograms, np.minimum(caps, highest), strict=True)
    ]
    return (*capped, *rules[len(blocks) :])
