"""Choosing blocking rules that fit a budget of pairs."""

from collections.abc import Iterable, Sequence
from itertools import combinations, zip_longest
from typing import NamedTuple

import numpy as np

from shoal.cluster.errors import InputError
from shoal.tasks.linkage.blocking import Block, Key, find_blocks, key_column
from shoal.tasks.linkage.columns import Tables
from shoal.tasks.linkage.comparisons import Comparison
from shoal.tasks.linkage.profiles import Profile

_PAIRS_PER_RECORD = 40
_SMALLEST_BUDGET = 500_000
_MOST_RULES = 16
_MOST_PAIRED_KEYS = 6
_SMALL_BLOCK = 50


class _Trial(NamedTuple):
    """A rule under consideration."""

    keys: tuple[Key, ...]
    #: The records that meet another in a small block.
    reach: int
    #: The share of keyed records that lie in large blocks.
    crowded: float
    #: The records and the pairs of each block.
    sizes: np.ndarray
    pairs: np.ndarray


def choose_blocking(
    comparisons: Sequence[Comparison], tables: Tables, max_pairs: int | None
) -> tuple[Block, ...]:
    """Return rules on whole values, on their ends, and on pairs of common values.

    All rules share one cap on a block's size, the highest that fits the budget. The blocks that it
    drops hold the commonest values, whose agreement says least.
    """
    budget = max(_SMALLEST_BUDGET, _PAIRS_PER_RECORD * tables.records)
    budget = budget if max_pairs is None else min(budget, max_pairs)
    if tables.all_pairs <= budget:
        return (Block(),)
    whole, ends = _keys(comparisons, tables)
    if not whole:
        raise InputError("Blocking cannot be chosen from these comparisons. Pass blocking=.")
    columns = {key: key_column(key, tables) for key in whole + ends}

    def measure(keys: tuple[Key, ...]) -> _Trial:
        _, _, sizes, pairs = find_blocks([columns[key] for key in keys], tables)
        small = sizes <= _SMALL_BLOCK
        reach = int(sizes[small & (pairs > 0)].sum())
        crowded = sizes[~small].sum() / max(sizes.sum(), 1)
        return _Trial(keys, reach, crowded, sizes[pairs > 0], pairs[pairs > 0])

    singles = _ranked(measure((key,)) for key in whole)
    common = [trial.keys[0] for trial in singles if trial.crowded > 0.2][:_MOST_PAIRED_KEYS]
    combined = _ranked(map(measure, combinations(common, 2)))
    if all(trial.crowded > 0.2 for trial in combined):
        combined = _ranked([*combined, *map(measure, combinations(common, 3))])
    kinds = [singles, combined, _ranked(measure((key,)) for key in ends)]
    # Take the best of each kind in turn, since each kind finds pairs that the others miss.
    in_turn = [t for row in zip_longest(*kinds) for t in row if t and t.crowded < 0.9]
    chosen = sorted(in_turn[:_MOST_RULES], key=lambda t: (len(t.keys), t.keys[0] in ends))
    chosen = chosen or [measure(tuple(whole))]
    cap = _highest_cap(chosen, budget)
    return tuple(
        Block(*trial.keys, max_size=cap if trial.sizes.max(initial=0) > cap else None)
        for trial in chosen
    )


def _keys(comparisons: Sequence[Comparison], tables: Tables) -> tuple[list[Key], list[Key]]:
    """Return each compared column as a key, and keys on the ends of those with longer values."""
    whole, ends = [], []
    for comparison in comparisons:
        name, right = comparison.column, comparison.right
        if tables.single and right is not None:
            continue
        clean = getattr(comparison, "clean", "text")
        whole.append(Key(name, right=right, clean=clean))
        profile = Profile(name, tables.column(name, right, clean))
        if profile.length > 5:
            size = round(min(max(profile.length / 2, 4), 8))
            ends.append(Key(name, right=right, clean=clean, first=size))
            ends.append(Key(name, right=right, clean=clean, last=size))
        if profile.words > 2.5:
            ends += [Key(name, right=right, clean=clean, word=word) for word in (0, -1)]
    return list(dict.fromkeys(whole)), list(dict.fromkeys(ends))[: 2 * _MOST_RULES]


def _ranked(trials: Iterable[_Trial]) -> list[_Trial]:
    return sorted(trials, key=lambda trial: -trial.reach)


def _highest_cap(trials: Sequence[_Trial], budget: int) -> int:
    sizes = np.concatenate([trial.sizes for trial in trials])
    pairs = np.concatenate([trial.pairs for trial in trials])
    up_to_size = np.cumsum(np.bincount(sizes, pairs))
    return max(int(np.searchsorted(up_to_size, budget, side="right")) - 1, 2)
