"""The three phases of Leiden (Traag, Waltman and van Eck, 2019), on the graph of one level.

A level's rows are symmetric, without loops, and have weights above 0 or none. `strengths` has one
column, or two for arcs out and in. Between two sets of nodes, modularity expects a weight of
`scale` times the products of one's strength out and the other's strength in.
"""

import numpy as np

from shoal.tasks._jit import kernel
from shoal.tasks._jit.intrinsics import prefetch
from shoal.tasks.graphs.adjacency import prefetch_row

#: A group's row holds the weight that joins it to the node at hand, and then its strengths.
LINK, OUT = 0, 1

_LOOK_AHEAD = 4
#: A move must gain this share of the node's strength, or rounding could move it for ever.
_LEAST_GAIN = 1e-12


@kernel(inline=True, allocates=False)
def _look_ahead(
    offsets: np.ndarray, neighbours: np.ndarray, weights: np.ndarray, coming: np.ndarray, place: int
) -> None:
    prefetch(offsets, coming[min(place + 2 * _LOOK_AHEAD, len(coming) - 1)])
    start = offsets[coming[min(place + _LOOK_AHEAD, len(coming) - 1)]]
    prefetch_row(neighbours, start)
    prefetch_row(weights, start)


@kernel(inline=True, allocates=False)
def _weight(weights: np.ndarray, arc: int) -> float:
    return weights[arc] if len(weights) else 1.0


@kernel(inline=True, allocates=False)
def _gain(groups: np.ndarray, group: int, out: float, into: float) -> float:
    """Return what a node of these scaled strengths adds to modularity by being in a group."""
    return groups[group, LINK] - out * groups[group, -1] - into * groups[group, OUT]


@kernel(inline=True, allocates=False)
def _add(groups: np.ndarray, group: int, strengths: np.ndarray, node: int, sign: float) -> None:
    for way in range(strengths.shape[1]):
        groups[group, OUT + way] += sign * strengths[node, way]


@kernel(inline=True, allocates=False)
def _link(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    node: int,
    labels: np.ndarray,
    groups: np.ndarray,
    near: np.ndarray,
) -> np.uint64:
    """List the group of each of a node's neighbours, add up the links to those, and count them.

    Repeats stay in the list, since leaving them out would make each look-up wait for the last.
    Once a group's link has been reset, it gains nothing when it comes up again.
    """
    start = np.uint64(offsets[node])
    count = np.uint64(offsets[node + 1]) - start
    for slot in range(count):
        group = labels[neighbours[start + slot]]
        near[slot] = group
        groups[group, LINK] += _weight(weights, start + slot)
    return count


@kernel(allocates=False)
def move_nodes(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    strengths: np.ndarray,
    scale: float,
    nodes: np.ndarray,
    communities: np.ndarray,
    groups: np.ndarray,
    margins: np.ndarray,
    near: np.ndarray,
) -> None:
    """Move each of `nodes` to the community in which it gains the most.

    A node's margin is the lead of that community over the next best. Its neighbours' moves wear
    the lead down, and the node needs another visit only once it is below 0.
    """
    for place in range(len(nodes)):
        _look_ahead(offsets, neighbours, weights, nodes, place)
        node = nodes[place]
        n_near = _link(offsets, neighbours, weights, node, communities, groups, near)
        own, out, into = communities[node], scale * strengths[node, 0], scale * strengths[node, -1]
        _add(groups, own, strengths, node, -1.0)
        best, second = own, 0.0
        most = _gain(groups, own, out, into)
        most += _LEAST_GAIN * (strengths[node, 0] + strengths[node, -1])
        groups[own, LINK] = -np.inf
        # Each node has a spare community, in which it can be alone.
        spare = np.uint32(len(communities) + node)
        if most < 0 and _gain(groups, spare, out, into) > most:
            best, most = spare, _gain(groups, spare, out, into)
        for slot in range(n_near):
            group = near[slot]
            gain = _gain(groups, group, out, into)
            groups[group, LINK] = 0
            best = group if gain > most else best
            second = max(second, min(gain, most))
            most = max(gain, most)
        groups[own, LINK] = 0
        _add(groups, best, strengths, node, 1.0)

        margins[node] = max(most - second, 0.0)
        if best != own:
            communities[node], start = best, np.uint64(offsets[node])
            for slot in range(n_near):
                losses = np.int64(near[slot] == own) + np.int64(near[slot] != best)
                margins[neighbours[start + slot]] -= losses * _weight(weights, start + slot)


@kernel(allocates=False)
def keep_inside(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    communities: np.ndarray,
    new_offsets: np.ndarray,
    new_neighbours: np.ndarray,
    new_weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill the rows of the arcs within communities, and `totals` with each row's weight."""
    end = np.uint64(0)
    for node in range(len(communities)):
        own, start = communities[node], end
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            new_neighbours[end] = other = neighbours[arc]
            if len(weights):
                new_weights[end] = weights[arc]
            end += np.uint64(communities[other] == own)
        new_offsets[node + 1], total = end, 0.0
        for arc in range(start, end if len(weights) else start):
            total += new_weights[arc]
        totals[node] = total if len(weights) else end - start


@kernel(allocates=False)
def refine(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    strengths: np.ndarray,
    scale: float,
    nodes: np.ndarray,
    communities: np.ndarray,
    totals: np.ndarray,
    parts: np.ndarray,
    groups: np.ndarray,
    cuts: np.ndarray,
    may_move: np.ndarray,
    near: np.ndarray,
) -> None:
    """Join each node that is still alone to the best well-connected part of its community.

    The rows have only arcs within communities. A part is named by its first node, and `cuts` has
    the weight between it and the rest of its community. `totals` has the communities' strengths.
    """
    for own in range(len(nodes)):
        may_move[own] = _stays_open(groups, own, cuts[own], totals, communities[own], scale)
    for place in range(len(nodes)):
        _look_ahead(offsets, neighbours, weights, nodes, place)
        node = nodes[place]
        if not may_move[node]:
            continue
        n_near = _link(offsets, neighbours, weights, node, parts, groups, near)
        out, into, best, most = scale * strengths[node, 0], scale * strengths[node, -1], node, 0.0
        for slot in range(n_near):
            part = near[slot]
            gain = _gain(groups, part, out, into)
            groups[part, LINK] = 0
            best = part if gain > most else best
            most = max(most, gain)
        if best != node:
            link = most - _gain(groups, best, out, into)
            parts[node], may_move[best] = best, False
            cuts[best] += cuts[node] - 2 * link
            _add(groups, best, strengths, node, 1.0)
            _stays_open(groups, best, cuts[best], totals, communities[node], scale)


@kernel(inline=True, allocates=False)
def _stays_open(
    groups: np.ndarray, part: int, cut: float, totals: np.ndarray, community: int, scale: float
) -> bool:
    """Tell a part that is well connected to its community. Joining another must gain nothing."""
    out, into = groups[part, OUT], groups[part, -1]
    expected = out * (totals[community, -1] - into) + into * (totals[community, 0] - out)
    if cut >= scale * expected:
        return True
    groups[part, OUT] = groups[part, -1] = np.inf
    return False


@kernel(allocates=False)
def aggregate(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    nodes: np.ndarray,
    parts: np.ndarray,
    links: np.ndarray,
    new_offsets: np.ndarray,
    new_neighbours: np.ndarray,
    new_weights: np.ndarray,
) -> None:
    """Fill the rows of the graph between parts, given the nodes in the order of their parts."""
    end = listed = np.uint64(0)
    for place in range(len(nodes)):
        _look_ahead(offsets, neighbours, weights, nodes, place)
        node = nodes[place]
        own, start = parts[node], np.uint64(offsets[node])
        n_near = np.uint64(offsets[node + 1]) - start
        for slot in range(n_near):
            part = parts[neighbours[start + slot]]
            new_neighbours[listed + slot] = part
            links[part] += _weight(weights, start + slot)
        listed += n_near
        if place + 1 == len(nodes) or parts[nodes[place + 1]] != own:
            links[own] = 0  # Loops are left out.
            for arc in range(end, listed):
                part = new_neighbours[arc]
                link, links[part] = links[part], 0
                new_neighbours[end], new_weights[end] = part, link
                end += np.uint64(link != 0)
            new_offsets[own + 1] = listed = end
