"""Cutting a list of pairs into blocks of like cost, each of which needs few items."""

import math
from typing import NamedTuple

import numpy as np

from shoal.tasks.distances._dtw.kernels import pairs as kernels
from shoal.tasks.distances._dtw.kernels.pairs import LEFT, PANEL, RIGHT
from shoal.tasks.distances._dtw.metrics import Method

#: The most numbers that a block loads, unless one pair has more.
MOST_NUMBERS = 1 << 24
MOST_PAIRS = 1 << 20


class Block(NamedTuple):
    """Pairs that are measured together."""

    items: np.ndarray
    #: Where each item sits, if it goes in the lanes.
    slots: np.ndarray
    #: The pairs, as positions in `items`.
    lefts: np.ndarray
    rights: np.ndarray
    #: Whether a pair was asked for as (right, left).
    swapped: np.ndarray
    #: Estimated seconds.
    cost: float

    def __repr__(self) -> str:
        return f"{len(self.lefts):,} pairs among {len(self.items):,} items"


def budget_for(total: float) -> float:
    """Return the seconds for a block: a longer job has more blocks and longer ones, up to 1 s.

    It ignores the number of workers, so that a checkpoint serves any cluster.
    """
    return min(max(min(total / 12, math.sqrt(total * 2e-3)), 1e-4), 1.0)


def cut_pairs(
    a: np.ndarray, x: np.ndarray, lengths: np.ndarray, method: Method, *, by_cost: bool = True
) -> tuple[list[Block], np.ndarray]:
    """Return the blocks, and the position that each of their pairs had in `a` and `x`.

    Items are ranked by connected group and then by length. A strip of neighbours goes in the lanes,
    and a block is a strip against a run of its partners. Memory always bounds a block.
    """
    by_rank, groups, in_lanes, lefts, rights, swapped = _ranked(a, x, lengths)
    lengths, most_frames = lengths[by_rank], MOST_NUMBERS // method.dim
    places = np.empty((2, in_lanes.sum()), np.int32)
    kernels.assign_slots(groups[in_lanes], lengths[in_lanes], most_frames // 3, *places)
    slots, strips = np.zeros((2, len(lengths)), np.int32)
    slots[in_lanes], strips[in_lanes] = places
    order = sorted_by(strips[lefts], sorted_by(rights, np.arange(len(a))))

    numbers = np.full(len(lengths), -1, np.int32)
    partners, items = np.empty((2, len(lengths)), np.int32)
    local = np.empty((2, len(a)), np.int32)
    budget = budget_for(_estimate(lefts, rights, lengths, method)) if by_cost else math.inf
    limits = method.prices, method.band, budget, most_frames, method.in_lanes
    blocks, begin, swapped = [], 0, swapped[order]
    while begin < len(order):
        within = order[: begin + MOST_PAIRS]
        end, count, cost = kernels.cut_block(
            begin, within, lefts, rights, lengths, *limits, numbers, partners, items, local
        )
        own, pairs = items[:count], slice(begin, end)
        sides = local[0, pairs], local[1, pairs]
        blocks.append(Block(by_rank[own], slots[own], *sides, swapped[pairs], cost))
        begin = end
    return blocks, order


def sorted_by(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Sort `order`, a permutation, by small int32 keys, keeping equal ones as they are."""
    out = np.empty_like(order)
    kernels.sort_by(keys, order, np.zeros(keys.max(initial=0) + 2, np.int64), out)
    return out


def _ranked(a: np.ndarray, x: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
    a, x = np.array(a, np.int32), np.array(x, np.int32)
    groups, sides = np.arange(len(lengths), dtype=np.int32), np.zeros(len(lengths), np.uint8)
    kernels.group_items(a, x, groups, sides)
    by_rank = np.lexsort((lengths, groups)).astype(np.int32)
    ranks = np.empty_like(by_rank)
    ranks[by_rank] = np.arange(len(ranks))
    left_fill, right_fill = (_fill(int(np.count_nonzero(sides & side))) for side in (LEFT, RIGHT))
    flip = bool(right_fill > left_fill + 0.1)
    swapped, in_lanes = np.empty(len(a), bool), np.zeros(len(lengths), bool)
    kernels.orient(a, x, ranks, sides, flip, a, x, swapped, in_lanes)
    return by_rank, groups[by_rank], in_lanes, a, x, swapped


def _fill(items: int) -> float:
    """Return the share of lanes that so many items would use, with one panel's worth ragged."""
    return items / (items + PANEL)


def _estimate(lefts: np.ndarray, rights: np.ndarray, lengths: np.ndarray, method: Method) -> float:
    """Return the seconds for all pairs, from a few thousand that are spread among them."""
    if not len(lefts):
        return 0.0
    sample = np.random.default_rng(0).integers(len(lefts), size=4096)
    seconds = method.seconds(lengths[lefts[sample]], lengths[rights[sample]])
    return len(lefts) * float(seconds.mean())
