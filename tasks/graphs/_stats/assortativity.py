"""Degree assortativity: the correlation of the degrees at the two ends of an arc."""

import numpy as np

from shoal.tasks._jit import kernel, warm_up
from shoal.tasks.graphs.adjacency import Adjacency, triangle


def assortativity(adjacency: Adjacency) -> np.ndarray:
    """Correlate sources' out-degrees with targets' in-degrees. NaN if either never varies."""
    leaving = adjacency.out_degrees()
    entering = adjacency.degrees() - leaving if adjacency.directed else leaving
    n_arcs = max(int(leaving.sum()), 1)
    # Centred first: the plain sums of products would cancel on a nearly regular graph.
    source, target = (ends - np.square(ends).sum() / n_arcs for ends in (leaving, entering))
    spread = np.sqrt((leaving * source**2).sum() * (entering * target**2).sum())
    products = _sum_products(adjacency.offsets, adjacency.neighbours, source, target)
    return np.asarray(products / spread if spread else np.nan)


@warm_up
def warm_assortativity() -> None:
    assortativity(triangle())


@kernel
def _sum_products(
    offsets: np.ndarray, neighbours: np.ndarray, source: np.ndarray, target: np.ndarray
) -> float:
    total = 0.0
    for node in range(len(source)):
        row = 0.0
        for arc in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            if neighbours[arc] != node:
                row += target[neighbours[arc]]
        total += source[node] * row
    return total
