"""The benchmark graph, and a comparison with the fastest of several peers."""

import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Contender

NODES, EDGES = 100_000, 1_000_000


def power_law_edges(n_nodes: int = NODES, n_edges: int = EDGES) -> np.ndarray:
    """Return distinct pairs of nodes, whose degrees have a heavy tail."""
    rng = np.random.default_rng(0)
    weights = rng.permutation((np.arange(n_nodes) + 5.0) ** -0.7)
    pairs = rng.choice(n_nodes, (n_edges * 11 // 10, 2), p=weights / weights.sum())
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    keys = np.sort(pairs.min(axis=1) * n_nodes + pairs.max(axis=1))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.column_stack(np.divmod(rng.permutation(keys)[:n_edges], n_nodes))


def save_graph(folder: Path) -> str:
    edges = power_law_edges()
    np.save(folder / "edges.npy", edges)
    np.save(folder / "weights.npy", np.random.default_rng(0).uniform(0.1, 1, len(edges)))
    top_degree = np.bincount(edges.ravel()).max()
    return f"{NODES:,} nodes and {len(edges):,} edges; the largest degree is {top_degree:,}."


def load_matrix(folder: Path, weighted: bool = False) -> Any:
    """Return the saved graph as a symmetric matrix with sorted rows."""
    from scipy import sparse

    edges, weights = np.load(folder / "edges.npy"), np.load(folder / "weights.npy")
    upper = sparse.csr_array((weights if weighted else np.ones(len(edges)), edges.T), (NODES,) * 2)
    return (upper + upper.T).sorted_indices()


@dataclass(frozen=True)
class Race:
    """The same work, done by shoal and by each peer, in a process of its own."""

    title: str
    prepare: Callable[[Path], str]
    ours: Contender
    peers: Mapping[str, Contender]
    #: Given our answer, the peers' by name and the folder, asserts agreement and describes it.
    check: Callable[[Any, dict[str, Any], Path], str]
    target: float
    repeats: int = 5
    #: For peers that take so long that one timed call is enough.
    peer_repeats: int | None = None
    with_memory: bool = False

    def __call__(self) -> None:
        from benchmarks.harness.measure import peer_python

        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            print(f"\n## {self.title}\n\n{self.prepare(folder)}\n", flush=True)
            rows = {
                peer: self._measure(call, peer_python(peer), folder, self.peer_repeats)
                for peer, call in self.peers.items()
            }
            answers = {peer: row.answer for peer, row in rows.items()}
            best = min(rows, key=lambda peer: rows[peer].seconds)
            for label, cluster in [('shoal on "local"', "local"), ("shoal", "processes")]:
                rows[label] = self._measure(self.ours, sys.executable, folder, None, cluster)
                agreement = self.check(rows[label].answer, answers, folder)
        print(f"| | seconds | speed against {best} | peak MB |\n|---|---|---|---|")
        for label, row in rows.items():
            ratio = rows[best].seconds / row.seconds
            memory = f"{row.peak_bytes / 1e6:.0f}" if self.with_memory else "-"
            print(f"| {label} | {row.seconds:.4f} | {ratio:.1f}x | {memory} |")
        less = ", in less memory" * self.with_memory
        print(f"\nThe target is {self.target:g}x{less}. {agreement}", flush=True)

    def _measure(
        self, call: Contender, python: Any, folder: Path, repeats: int | None, cluster: str = ""
    ) -> Any:
        from benchmarks.harness.measure import Measurement, measure, watch

        if self.with_memory:
            return measure(call, python, folder, repeats or self.repeats, cluster)
        command = [python, "-m", "benchmarks.harness.contender", call.__module__, call.__name__]
        watch([*command, folder, repeats or self.repeats, cluster], memory=None)
        seconds, answer = pickle.loads((folder / "outcome.pickle").read_bytes())
        return Measurement(seconds, 0, answer)
