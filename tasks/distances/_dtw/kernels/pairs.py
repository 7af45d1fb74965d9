"""Arranging pairs so that blocks need few items and lanes are full."""

import numpy as np

from shoal.tasks._jit import kernel

LEFT, RIGHT = 1, 2
#: Slots in a panel. With 64-bit floats, which have eight lanes, each half is a panel.
PANEL = 16


@kernel(allocates=False)
def group_items(a: np.ndarray, x: np.ndarray, groups: np.ndarray, sides: np.ndarray) -> None:
    """Note the sides on which each item occurs, and join those that pairs connect.

    `groups` starts as a range, and ends as the first item of each one's connected group.
    """
    for pair in range(len(a)):
        one, other = a[pair], x[pair]
        sides[one] |= LEFT
        sides[other] |= RIGHT
        while groups[one] != groups[other]:  # Rem's algorithm.
            if groups[one] < groups[other]:
                one, other = other, one
            parent = groups[one]
            groups[one] = groups[other]
            one = parent
    for item in range(len(groups)):
        groups[item] = groups[groups[item]]


@kernel(allocates=False)
def orient(
    a: np.ndarray,
    x: np.ndarray,
    ranks: np.ndarray,
    sides: np.ndarray,
    flip: bool,
    lefts: np.ndarray,
    rights: np.ndarray,
    swapped: np.ndarray,
    in_lanes: np.ndarray,
) -> None:
    """Choose each pair's item for the lanes, and write both as ranks.

    Among items that occur on both sides the lower rank goes left, so a pair meets its mirror image.
    """
    for pair in range(len(a)):
        one, other = ranks[a[pair]], ranks[x[pair]]
        swap = one > other if sides[a[pair]] & sides[x[pair]] == LEFT | RIGHT else flip
        swapped[pair] = swap
        lefts[pair], rights[pair] = (other, one) if swap else (one, other)
        in_lanes[lefts[pair]] = True


@kernel(allocates=False)
def assign_slots(
    groups: np.ndarray, lengths: np.ndarray, most_frames: int, slots: np.ndarray, strips: np.ndarray
) -> None:
    """Give the lanes' items, in rank order, a slot in a panel and a strip of up to eight panels."""
    slot = strip = panels = frames = 0
    for item in range(len(groups)):
        begins = item == 0 or groups[item] != groups[item - 1]
        if begins and item + PANEL <= len(groups) and groups[item + PANEL - 1] == groups[item]:
            slot += -slot % PANEL
        if slot % PANEL == 0:
            if panels == 8 or frames > most_frames:
                strip, panels, frames = strip + 1, 0, 0
            panels += 1
        slots[item], strips[item] = slot, strip
        slot, frames = slot + 1, frames + lengths[item]


@kernel(allocates=False)
def sort_by(keys: np.ndarray, order: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Sort `order` by `keys[order]`, stably. `places` is zeros, one more than there are keys."""
    for key in keys:
        places[np.uint64(key + 1)] += 1
    for key in range(1, len(places)):
        places[key] += places[key - 1]
    for pair in order:
        key = np.uint32(keys[np.uint64(pair)])
        out[np.uint64(places[key])] = pair
        places[key] += 1


@kernel(allocates=False)
def cut_block(
    begin: int,
    order: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    lengths: np.ndarray,
    prices: tuple[float, float, float],
    band: int,
    budget: float,
    most_frames: int,
    in_lanes: bool,
    numbers: np.ndarray,
    partners: np.ndarray,
    items: np.ndarray,
    local: np.ndarray,
) -> tuple[int, int, float]:
    """Take pairs from `order[begin:]` until a block is full. Return its end, item count and cost.

    Its items go to `items`, and its pairs, as positions there, to `local`. `numbers` is -1 before
    and after. `prices` are the seconds for a pair, a cell, and a frame that is loaded.
    """
    count, frames, cost, previous, end = 0, 0, 0.0, np.uint32(0), begin
    while end < len(order):
        pair = np.uint64(order[end])  # Unsigned, to spare each look-up the test for a negative.
        left, right = np.uint32(lefts[pair]), np.uint32(rights[pair])
        if end > begin and frames > most_frames and min(numbers[left], numbers[right]) < 0:
            break
        if cost >= budget and (not in_lanes or (right != previous and end - begin >= PANEL)):
            break
        for side, item in enumerate((left, right)):
            if numbers[item] < 0:
                numbers[item], items[count], partners[item] = count, item, -1
                count, frames = count + 1, frames + lengths[item]
            local[side, end] = numbers[item]
        if partners[left] != right or not in_lanes:  # A mirror image shares its lane.
            short, long = min(lengths[left], lengths[right]), max(lengths[left], lengths[right])
            cost += prices[0] + prices[1] * long * min(short, long - short + 2 * band + 1)
        partners[left], previous, end = right, right, end + 1
    for n in range(count):
        numbers[items[n]] = -1
    return end, count, cost + prices[2] * frames


@kernel(allocates=False)
def share_sweeps(
    order: np.ndarray,
    lefts: np.ndarray,
    rights: np.ndarray,
    slots: np.ndarray,
    least: int,
    places: np.ndarray,
    sweep_lefts: np.ndarray,
    sweep_rights: np.ndarray,
    sweep_panels: np.ndarray,
) -> int:
    """Give a sweep to each panel and right item that have `least` pairs. Return how many did.

    `order` is by panel and then right item. `places` gets each pair's sweep and lane as one number,
    and stays -1 for the rest.
    """
    lanes, sweeps, begin = sweep_lefts.shape[1], 0, 0
    while begin < len(order):
        right, end = rights[order[begin]], begin + 1
        panel = slots[lefts[order[begin]]] // lanes
        while end < len(order) and rights[order[end]] == right:
            if slots[lefts[order[end]]] >= (panel + 1) * lanes:
                break
            end += 1
        if end - begin >= least:
            for lane in range(lanes):
                sweep_lefts[sweeps, lane], sweep_rights[sweeps, lane] = -1, right
            for at in range(begin, end):
                left = lefts[order[at]]
                lane = slots[left] - panel * lanes
                sweep_lefts[sweeps, lane], places[order[at]] = left, sweeps * lanes + lane
            sweep_panels[sweeps] = panel
            sweeps += 1
        begin = end
    return sweeps


@kernel(fastmath=True, allocates=False)
def unit_rows(frames: np.ndarray) -> int:
    """Scale frames to length 1, in place. Return how many are all zeros."""
    zeros = 0
    for row in range(len(frames)):
        squares = 0.0
        for k in range(frames.shape[1]):
            squares += np.float64(frames[row, k]) ** 2
        zeros += squares == 0
        scale = 1 / np.sqrt(squares) if squares else 0.0
        for k in range(frames.shape[1]):
            frames[row, k] *= scale
    return zeros
