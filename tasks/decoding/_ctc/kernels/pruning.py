"""The beam, and the three ways in which it is thinned: by history, by threshold and by width."""

from typing import Any, NamedTuple

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks.decoding._ctc.kernels.prefixes import mix
from shoal.tasks.decoding.lm.kernels import ABSENT

#: A hypothesis: a prefix, with the mass of its paths that end in a blank and in its last label.
HYPOTHESIS = np.dtype(
    [
        ("node", "u4"),
        ("label", "u4"),
        ("blank", "f8"),
        ("voiced", "f8"),
        ("next_blank", "f8"),
        ("next_voiced", "f8"),
        ("key", "u8"),
        ("alike", "i4"),  # The next slot with the same key.
        ("count", "i4"),  # In the first slot with a key: how many have it.
    ],
    align=True,
)


class Pruning(NamedTuple):
    """How much of the search to keep."""

    width: int
    n_best: int
    #: The least probability of a label, unless it helps a hotword, and of any label at all.
    least_chance: float
    lowest_chance: float
    #: The least ratio of a hypothesis's mass to the best.
    least_ratio: float


@kernel(allocates=False)
def first_alike(beam: Any, slot: int, table: np.ndarray, places: int) -> int:
    """Return the first slot with this one's key, recording it in a table cleared to ABSENT."""
    place = np.int64(((beam[slot].key >> np.uint64(32)) * np.uint64(places)) >> np.uint64(32))
    while table[place] != ABSENT and beam[table[place]].key != beam[slot].key:
        place = place + 1 if place + 1 < places else np.int64(0)
    if table[place] == ABSENT:
        table[place] = slot
    return table[place]


@kernel(allocates=False)
def merge_histories(nodes: Any, beam: Any, size: int, keep: int, table: np.ndarray) -> int:
    """Keep the `keep` best of the hypotheses that every continuation would score alike.

    Returns the beam's new size.
    """
    for place in range(2 * size):
        table[place] = ABSENT
    kept: Any = np.int64(0)
    for slot in range(size):
        beam[kept] = beam[slot]
        new = beam[kept]
        node = nodes[new.node]
        history = (np.uint64(node.context) << np.uint64(32)) + np.uint64(node.match)
        new.key = mix(mix(node.word_hash, history), np.uint64(node.label))
        new.alike, new.count = ABSENT, 0
        place = first_alike(beam, kept, table, 2 * size)
        first = beam[place]
        if first.count < keep:
            if place != kept:
                new.alike, first.alike = first.alike, kept
            first.count += 1
            node.slot = kept
            kept += 1
            continue
        weakest, least = place, np.inf
        while place != ABSENT:
            if beam[place].blank + beam[place].voiced < least:
                weakest, least = place, beam[place].blank + beam[place].voiced
            place = beam[place].alike
        if new.blank + new.voiced > least:
            old = beam[weakest]
            old.node, old.blank, old.voiced, node.slot = new.node, new.blank, new.voiced, weakest
    return kept


@kernel(allocates=False)
def _select(values: np.ndarray, count: int, rank: int) -> float:
    """Return what `values[rank]` would be if the first `count` were sorted downwards."""
    low, high = 0, count
    while True:
        # Partitions without branches, since no processor can predict these comparisons.
        pivot, above = values[(low + high) >> 1], low
        for index in range(low, high):
            value = values[np.uint64(index)]
            values[np.uint64(index)], values[np.uint64(above)] = values[np.uint64(above)], value
            above += value > pivot
        if rank < above:
            high = above
            continue
        low = above
        for index in range(above, high):
            value = values[np.uint64(index)]
            values[np.uint64(index)], values[np.uint64(low)] = values[np.uint64(low)], value
            low += value >= pivot
        if rank < low:
            return pivot


@kernel(allocates=False)
def prune(nodes: Any, beam: Any, size: int, best: float, pruning: Any, masses: np.ndarray) -> int:
    """Make the highest of the next masses the beam, divided by the best, and return its size."""
    floor, ties = max(best * pruning.least_ratio, 5e-324), size
    if size > pruning.width:
        passed = np.int64(0)
        for slot in range(size):
            mass = beam[slot].next_blank + beam[slot].next_voiced
            masses[np.uint64(passed)] = mass
            passed += mass >= floor
        if passed > pruning.width:
            floor, ties = _select(masses, passed, pruning.width - 1), pruning.width
            for rank in range(passed):
                ties -= masses[rank] > floor

    kept, scale = 0, 1 / best
    for slot in range(size):
        old, new = beam[slot], beam[np.uint64(kept)]
        mass = old.next_blank + old.next_voiced
        new.node, new.label = old.node, old.label
        new.blank, new.voiced = old.next_blank * scale, old.next_voiced * scale
        nodes[new.node].slot = kept  # If it is dropped, that slot will not point back to it.
        tied = (mass == floor) & (ties > 0)
        ties -= tied
        kept += (mass > floor) | tied
    return kept
