"""Random walks. They wait on memory, so many advance together and their reads overlap.

Each walk draws from its own splitmix64 stream, which depends only on the key and the walk's
number. No grouping of walks can therefore change one.
"""

from typing import Any

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch

PADDING = -1

#: Columns of an alias table: keep `OWN` if a 32-bit draw is below `THRESHOLD`, else take `OTHER`.
THRESHOLD, OWN, OTHER = range(3)
#: The size of the filter that rules out most arcs before a search for them.
FILTER_BITS_PER_ARC = 16

_LANES, _BIASED_LANES = 64, 256
_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_FEWEST_TRIALS = 16


@kernel(allocates=False)
def _mix(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel(allocates=False)
def _first_state(key: Any, number: int) -> Any:
    return _mix(np.uint64(key) + np.uint64(number) * _GOLDEN)


@kernel(allocates=False)
def _fraction(draw: Any) -> float:
    return np.int64(draw >> np.uint64(11)) * 2.0**-53


@kernel(allocates=False)
def _pick(start: int, stop: int, draw: Any) -> Any:
    """Choose a place in a row by a draw's high half, which leaves the low half for the alias."""
    return np.uint64(start) + ((draw >> _HALF) * np.uint64(stop - start) >> _HALF)


@kernel(allocates=False)
def _prefetch_arc(neighbours: np.ndarray, alias: np.ndarray, arc: Any) -> None:
    if len(alias):  # One record in eight lies across two cache lines.
        prefetch(alias, arc * np.uint64(3))
        prefetch(alias, arc * np.uint64(3) + np.uint64(2))
    else:
        prefetch(neighbours, arc)


@kernel(allocates=False)
def _follow(neighbours: np.ndarray, alias: np.ndarray, arc: Any, draw: Any) -> Any:
    if len(alias):
        return alias[arc, np.uint64(OWN + (np.uint32(draw) >= alias[arc, THRESHOLD]))]
    return neighbours[arc]


@kernel(allocates=False)
def _filter_bit(start: int, stop: int, target: Any) -> Any:
    """Hash a target into its row's own stretch of the filter, which keeps building local."""
    spread = np.uint64(target) * _GOLDEN >> np.uint64(36)
    inside = spread * np.uint64((stop - start) * FILTER_BITS_PER_ARC) >> np.uint64(28)
    return np.uint64(start * FILTER_BITS_PER_ARC) + inside


@kernel
def fill_alias(
    offsets: np.ndarray, neighbours: np.ndarray, weights: np.ndarray, alias: np.ndarray
) -> None:
    """Build each row's alias table (Vose, 1991) from weights above 0."""
    longest = 0
    for row in range(len(offsets) - 1):
        longest = max(longest, offsets[row + 1] - offsets[row])
    heights = np.empty(longest)
    short, tall = np.empty(longest + 1, np.uint32), np.empty(longest + 1, np.uint32)
    for row in range(len(offsets) - 1):
        start, size = np.uint64(offsets[row]), np.uint64(offsets[row + 1] - offsets[row])
        largest = total = 0.0
        for place in range(size):
            largest = max(largest, weights[start + place])
        for place in range(size):
            heights[place] = weights[start + place] / largest  # So that the sum cannot overflow.
            total += heights[place]
        n_short = n_tall = 0
        scale = size / total
        for place in range(size):
            heights[place] *= scale
            alias[start + place, THRESHOLD] = 0
            alias[start + place, OWN] = alias[start + place, OTHER] = neighbours[start + place]
            short[n_short] = tall[n_tall] = place
            n_short += heights[place] < 1
            n_tall += heights[place] >= 1
        while n_short and n_tall:
            low, high = short[n_short - 1], tall[n_tall - 1]
            alias[start + low, THRESHOLD] = np.int64(heights[low] * 2.0**32)
            alias[start + low, OTHER] = neighbours[start + high]
            left = heights[high] - (1 - heights[low])
            heights[high], short[n_short - 1] = left, high
            n_short -= left >= 1
            n_tall -= left < 1


@kernel
def fill_filter(offsets: np.ndarray, neighbours: np.ndarray, bits: np.ndarray) -> None:
    """Set a bit for each arc."""
    for node in range(len(offsets) - 1):
        start, stop = offsets[node], offsets[node + 1]
        for arc in range(np.uint64(start), np.uint64(stop)):
            bit = _filter_bit(start, stop, neighbours[arc])
            bits[bit >> np.uint64(3)] |= 1 << (bit & np.uint64(7))


@kernel
def first_order(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    alias: np.ndarray,
    key: Any,
    first: int,
    walks: np.ndarray,
) -> None:
    """Fill in walks from number `first`. They step uniformly if the alias table is empty.

    Each step asks for every lane's arc, and then reads them. A walk goes on from a dead end along
    the first arc of all, and is cut back afterwards, so that steps need not test for padding.
    """
    one, width = np.uint64(1), min(_LANES, len(walks))
    lanes, length = np.uint64(width), np.uint64(walks.shape[1])
    states, draws = np.empty(width, np.uint64), np.empty(width, np.uint64)
    arcs, trail = np.empty(width, np.uint64), np.empty((walks.shape[1], width), np.uint32)
    for base in range(0, len(walks), width):
        for place in range(width):
            states[place] = _first_state(key, first + base + place)
            trail[0, place] = (first + base + place) % (len(offsets) - 1)
        is_stuck = not len(neighbours)
        for step in range(one, length if len(neighbours) else one):
            if len(alias) or step & one:
                for lane in range(lanes):
                    draws[lane] = _mix(states[lane] + step * _GOLDEN)
            else:  # A uniform step takes half a draw.
                for lane in range(lanes):
                    draws[lane] <<= _HALF
            for lane in range(lanes):
                node = np.uint64(trail[step - one, lane])
                arc = _pick(offsets[node], offsets[node + one], draws[lane])
                if offsets[node] == offsets[node + one]:
                    is_stuck, arc, draws[lane] = True, np.uint64(0), 0
                _prefetch_arc(neighbours, alias, arc)
                arcs[lane] = arc
            if len(alias):
                for lane in range(lanes):
                    trail[step, lane] = node = _follow(neighbours, alias, arcs[lane], draws[lane])
                    prefetch(offsets, node)
            else:
                for lane in range(lanes):
                    trail[step, lane] = node = neighbours[arcs[lane]]
                    prefetch(offsets, node)
        for lane in range(np.uint64(min(width, len(walks) - base))):
            for step in range(length):
                walks[np.uint64(base) + lane, step] = trail[step, lane]
            if is_stuck:
                _cut_at_dead_end(offsets, walks[np.uint64(base) + lane])


@kernel(allocates=False)
def _cut_at_dead_end(offsets: np.ndarray, walk: np.ndarray) -> None:
    for step in range(1, len(walk)):
        node = walk[step - 1]
        if node == PADDING or offsets[node] == offsets[node + 1]:
            walk[step] = PADDING


@kernel(allocates=False)
def _has_arc(
    offsets: np.ndarray, neighbours: np.ndarray, bits: np.ndarray, source: Any, target: Any
) -> bool:
    start, stop = offsets[source], offsets[source + 1]
    bit = _filter_bit(start, stop, target)
    if not bits[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & 1:
        return False
    place, size = np.uint64(start), np.uint64(stop - start)
    while size > 1:
        half = size >> np.uint64(1)
        place += half * np.uint64(neighbours[place + half] <= target)
        size -= half
    return neighbours[place] == target


@kernel(allocates=False)
def _scan_row(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    bits: np.ndarray,
    biases: tuple[float, float, float],
    previous: Any,
    node: Any,
    state: Any,
) -> Any:
    """Choose the next node exactly, in one pass: each replaces the choice by its share so far."""
    largest = 0.0
    for arc in range(offsets[node], offsets[node + 1] if len(weights) else 0):
        largest = max(largest, weights[arc])
    total, chosen = 0.0, neighbours[offsets[node]]
    for arc in range(offsets[node], offsets[node + 1]):
        target = neighbours[arc]
        chance = biases[0]
        if target != previous:
            chance = biases[2 - _has_arc(offsets, neighbours, bits, previous, target)]
        if len(weights):
            chance *= weights[arc] / largest
        total += chance
        if _fraction(_first_state(state, arc)) * total < chance:
            chosen = target
    return chosen


@kernel
def second_order(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    alias: np.ndarray,
    weights: np.ndarray,
    bits: np.ndarray,
    biases: tuple[float, float, float],
    key: Any,
    first: int,
    walks: np.ndarray,
) -> None:
    """Fill in node2vec walks, given the biases of going back, aside and away, the largest being 1.

    A first-order step is accepted with its bias as the chance. Extreme biases could reject almost
    for ever, so a walk that has had as many trials as its row has arcs scans the row instead.
    """
    back, aside, away = biases
    surely, never = min(aside, away), max(aside, away)
    states, draws = np.empty(_BIASED_LANES, np.uint64), np.empty(_BIASED_LANES, np.uint64)
    arcs, heights = np.empty(_BIASED_LANES, np.uint64), np.empty(_BIASED_LANES)
    starts, stops = np.empty(_BIASED_LANES, np.int64), np.empty(_BIASED_LANES, np.int64)
    before, nodes = np.empty(_BIASED_LANES, np.uint32), np.empty(_BIASED_LANES, np.uint32)
    chosen, alive = np.empty(_BIASED_LANES, np.uint32), np.empty(_BIASED_LANES, np.uint32)
    trying, doubtful = np.empty(_BIASED_LANES, np.uint32), np.empty(_BIASED_LANES, np.uint32)
    for base in range(0, len(walks), _BIASED_LANES):
        n_alive = min(_BIASED_LANES, len(walks) - base)
        for row in range(n_alive):
            alive[row], states[row] = row, _first_state(key, first + base + row)
            chosen[row] = nodes[row] = (first + base + row) % (len(offsets) - 1)
        for step in range(walks.shape[1]):
            n_trying = 0
            for place in range(n_alive):
                lane = alive[place]
                node = chosen[lane]
                walks[base + lane, step] = node
                before[lane], nodes[lane] = nodes[lane], node
                starts[lane], stops[lane] = offsets[node], offsets[node + 1]
                if starts[lane] < stops[lane]:
                    alive[n_trying] = trying[n_trying] = lane
                    n_trying += 1
                else:
                    for rest in range(step + 1, walks.shape[1]):
                        walks[base + lane, rest] = PADDING
            n_alive, trials = n_trying, 0
            while n_trying and step + 1 < walks.shape[1]:
                for place in range(n_trying):
                    lane = trying[place]
                    state = states[lane] + _GOLDEN
                    states[lane], draws[lane] = state + _GOLDEN, _mix(state)
                    heights[lane] = _fraction(_mix(state + _GOLDEN)) if step else -1.0
                    arcs[lane] = _pick(starts[lane], stops[lane], draws[lane])
                    _prefetch_arc(neighbours, alias, arcs[lane])
                # The height alone settles most trials. Lists without branches sort out the rest.
                n_rejected = n_doubtful = np.uint64(0)
                for place in range(n_trying):
                    lane = trying[place]
                    target = _follow(neighbours, alias, arcs[lane], draws[lane])
                    chosen[lane], height = target, heights[lane]
                    returns = target == before[lane]
                    trying[n_rejected] = doubtful[n_doubtful] = lane
                    n_rejected += np.uint64(height >= (back if returns else never))
                    n_doubtful += np.uint64((not returns) & (surely <= height) & (height < never))
                for slot in range(n_doubtful):
                    source, target = before[doubtful[slot]], chosen[doubtful[slot]]
                    bit = _filter_bit(offsets[source], offsets[source + 1], target)
                    prefetch(bits, bit >> np.uint64(3))
                for slot in range(n_doubtful):
                    lane = doubtful[slot]
                    linked = _has_arc(offsets, neighbours, bits, before[lane], chosen[lane])
                    trying[n_rejected] = lane
                    n_rejected += np.uint64(linked != (aside > away))
                n_trying, trials = int(np.int64(n_rejected)), trials + 1
                for place in range(n_trying - 1 if trials >= _FEWEST_TRIALS else -1, -1, -1):
                    lane = trying[place]
                    if trials >= stops[lane] - starts[lane]:
                        ends, state = (before[lane], nodes[lane]), _mix(~states[lane])
                        chosen[lane] = _scan_row(
                            offsets, neighbours, weights, bits, biases, ends[0], ends[1], state
                        )
                        n_trying -= 1
                        trying[place] = trying[n_trying]


@kernel
def through_layers(
    offsets: np.ndarray,
    alias: np.ndarray,
    climbs: np.ndarray,
    stay: float,
    key: Any,
    first: int,
    starts: np.ndarray,
    walks: np.ndarray,
) -> None:
    """Fill in struc2vec walks. Row k * n + v is node v in layer k, and `climbs` is (layers, n)."""
    n_layers, n_nodes = climbs.shape
    unused = np.empty(0, np.uint32)  # With an alias table, no neighbours are read.
    states, draws = np.empty(_LANES, np.uint64), np.empty(_LANES, np.uint64)
    arcs, layers = np.empty(_LANES, np.uint64), np.empty(_LANES, np.int64)
    for base in range(0, len(walks), _LANES):
        n_lanes = min(_LANES, len(walks) - base)
        for lane in range(n_lanes):
            states[lane], layers[lane] = _first_state(key, first + base + lane), 0
            walks[base + lane, 0] = starts[base + lane]
        for step in range(1, walks.shape[1]):
            for lane in range(n_lanes):
                node, layer, state = walks[base + lane, step - 1], layers[lane], states[lane]
                while _fraction(_mix(state + _GOLDEN)) >= stay:
                    state += _GOLDEN + _GOLDEN
                    above = (layer + 1) * n_nodes + node
                    if _fraction(_mix(state)) >= climbs[layer, node]:
                        layer -= layer > 0
                    elif layer + 1 < n_layers and offsets[above] < offsets[above + 1]:
                        layer += 1
                state += _GOLDEN + _GOLDEN
                states[lane], layers[lane], draws[lane] = state, layer, _mix(state)
                row = layer * n_nodes + node
                arcs[lane] = _pick(offsets[row], offsets[row + 1], draws[lane])
                _prefetch_arc(unused, alias, arcs[lane])
            for lane in range(n_lanes):
                walks[base + lane, step] = _follow(unused, alias, arcs[lane], draws[lane])
