"""Walks, by shoal and by PecanPy on every core.

PecanPy's public call compiles again each time and turns each step into a string. Both would swamp
its walking, so only its compiled loop is timed, with its alias tables already built. Our times
include building ours.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._graphs_common import NODES, Race, load_matrix, save_graph
from benchmarks.harness import CORES

LENGTH = 80
#: Whether the graph is weighted, p, q, and PecanPy's fastest mode that has no table of triples.
KINDS = {
    "uniform": (False, 1, 1, "FirstOrderUnweighted"),
    "weighted": (True, 1, 1, "PreCompFirstOrder"),
    "node2vec": (False, 0.5, 2, "SparseOTF"),
}


def _kind(folder: Path) -> tuple[bool, float, float, str]:
    return KINDS[(folder / "kind").read_text()]


def ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import graphs

    weighted, p, q, _ = _kind(folder)
    graph = graphs.Graph(load_matrix(folder, weighted))
    return lambda: graphs.walks(graph, length=LENGTH, per_node=1, p=p, q=q, seed=0).compute()


def pecanpy(folder: Path) -> Callable[[], Any]:
    import numba
    from numba_progress import ProgressBar
    from pecanpy import pecanpy

    numba.set_num_threads(CORES)
    weighted, p, q, mode = _kind(folder)
    matrix, graph = load_matrix(folder, weighted), getattr(pecanpy, mode)(p=p, q=q, workers=CORES)
    graph.indptr, graph.indices = matrix.indptr.astype("u4"), matrix.indices.astype("u4")
    graph.data = matrix.data.astype(np.float32)
    graph.set_node_ids(None, implicit_ids=True, num_nodes=NODES)
    graph.preprocess_transition_probs()
    steps = graph.get_has_nbrs(), graph.get_move_forward()
    starts = np.random.default_rng(0).permutation(NODES).astype(np.uint32)
    # The harness's untimed first call only has to compile.
    sizes = iter([100])

    def walk() -> np.ndarray:
        size = next(sizes, NODES)
        progress = ProgressBar(total=size, disable=True, update_interval=0.001)
        with progress:  # Its length counts steps, and its last column is each walk's size.
            return graph._random_walks(size, LENGTH - 1, 0, starts[:size], *steps, progress)

    return walk


def _profile(walks: np.ndarray, matrix: Any, strays: float) -> np.ndarray:
    """Return the share of steps that go back, the mean weight, and the mean log degree."""
    walks = walks[:20_000].astype(np.int64)
    weights = matrix[walks[:, :-1].ravel(), walks[:, 1:].ravel()]
    assert (weights == 0).mean() <= strays, "steps follow no edge"
    degrees = np.diff(matrix.indptr)[walks]
    return np.array(
        [(walks[:, 2:] == walks[:, :-2]).mean(), weights.mean(), np.log(degrees).mean()]
    )


def _check(ours: np.ndarray, peers: dict[str, Any], folder: Path) -> str:
    matrix, theirs = load_matrix(folder, _kind(folder)[0]), peers["pecanpy"]
    ours, theirs = ours[ours[:, -1] >= 0], theirs[theirs[:, -1] == LENGTH, :-1]
    assert ours.shape == theirs.shape
    # A few of PecanPy's node2vec steps follow no edge.
    profiles = _profile(ours, matrix, strays=0), _profile(theirs, matrix, strays=1e-3)
    np.testing.assert_allclose(*profiles, rtol=0.02)
    shown = ["{:.4f}, {:.3f} and {:.3f}".format(*profile) for profile in profiles]
    return (
        "In 20,000 walks, each of our steps follows an edge. The share of steps back, the mean "
        f"weight and the mean log degree are {shown[0]}, against {shown[1]}."
    )


def _race(kind: str, target: float, peer_repeats: int) -> Race:
    def prepare(folder: Path) -> str:
        (folder / "kind").write_text(kind)
        _, p, q, _ = KINDS[kind]
        return f"{save_graph(folder)} One walk of {LENGTH} from each node, with p={p} and q={q}."

    peers = {"pecanpy": pecanpy}
    return Race(f"Graphs: {kind} walks", prepare, ours, peers, _check, target, 5, peer_repeats)


RACES = [_race("uniform", 8, 3), _race("weighted", 8, 3), _race("node2vec", 20, 1)]
