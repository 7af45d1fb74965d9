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
        node, n_near = nodes[place], np.uint64(0)
        start, stop = np.uint64(offsets[node]), np.uint64(offsets[node + 1])
        for arc in range(start, stop):
            group = communities[neighbours[arc]]
            near[n_near] = group
            n_near += np.uint64(groups[group, LINK] == 0)
            groups[group, LINK] += _weight(weights, arc)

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
            communities[node] = best
            for arc in range(start, stop):
                group = communities[neighbours[arc]]
                losses = np.int64(group == own) + np.int64(group != best)
                margins[neighbours[arc]] -= losses * _weight(weights, arc)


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
    near: np.ndarray,
) -> None:
    """Join each node that is still alone to the best well-connected part of its community.

    A part is named by its first node. Once it has a second, `cuts` has the weight between it and
    the rest of its community, in place of NaN. `totals` has the communities' strengths.
    """
    for place in range(len(nodes)):
        _look_ahead(offsets, neighbours, weights, nodes, place)
        node, n_near, inside = nodes[place], np.uint64(0), 0.0
        if not np.isnan(cuts[node]):
            continue
        own, out, into = communities[node], scale * strengths[node, 0], scale * strengths[node, -1]
        start = np.uint64(offsets[node])
        for slot in range(_arcs_inside(offsets, neighbours, communities, node, near)):
            arc = start + near[slot]
            near[n_near] = part = parts[neighbours[arc]]
            n_near += np.uint64(groups[part, LINK] == 0)
            groups[part, LINK] += _weight(weights, arc)
            inside += _weight(weights, arc)

        best, most, link = node, 0.0, 0.0
        for slot in range(n_near):
            part = near[slot]
            gain = _gain(groups, part, out, into)
            if gain > most and not cuts[part] < _expected_cut(groups, part, totals, own, scale):
                best, most, link = part, gain, groups[part, LINK]
            groups[part, LINK] = 0
        if best == node or inside < _expected_cut(groups, node, totals, own, scale):
            continue
        if np.isnan(cuts[best]):
            cut, start = 0.0, np.uint64(offsets[best])
            for slot in range(_arcs_inside(offsets, neighbours, communities, best, near)):
                cut += _weight(weights, start + near[slot])
            cuts[best] = cut
        parts[node] = best
        cuts[best] += inside - 2 * link
        _add(groups, best, strengths, node, 1.0)


@kernel(inline=True, allocates=False)
def _arcs_inside(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    communities: np.ndarray,
    node: int,
    found: np.ndarray,
) -> np.uint64:
    """List the places in a node's row of the arcs within its community, and count them."""
    start, own, count = np.uint64(offsets[node]), communities[node], np.uint64(0)
    for place in range(np.uint64(offsets[node + 1]) - start):
        found[count] = place
        count += np.uint64(communities[neighbours[start + place]] == own)
    return count


@kernel(inline=True, allocates=False)
def _expected_cut(
    groups: np.ndarray, part: int, totals: np.ndarray, community: int, scale: float
) -> float:
    """A part is well connected if at least this weight joins it to the rest of its community."""
    out, into = groups[part, OUT], groups[part, -1]
    return scale * (out * (totals[community, -1] - into) + into * (totals[community, 0] - out))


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
    end = np.uint64(0)
    for place in range(len(nodes)):
        _look_ahead(offsets, neighbours, weights, nodes, place)
        node = nodes[place]
        own = parts[node]
        links[own] = 1  # As if it were listed already, which leaves loops out.
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            new_neighbours[end] = part = parts[neighbours[arc]]
            end += np.uint64(links[part] == 0)
            links[part] += _weight(weights, arc)
        if place + 1 == len(nodes) or parts[nodes[place + 1]] != own:
            for arc in range(np.uint64(new_offsets[own]), end):
                new_weights[arc] = links[new_neighbours[arc]]
                links[new_neighbours[arc]] = 0
            links[own], new_offsets[own + 1] = 0, end
