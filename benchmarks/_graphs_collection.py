"""Statistics of many small graphs: one packed batch, against a joblib loop over the graphs."""

import pickle
import time
from typing import Any

import numpy as np

from benchmarks.harness import CORES

GRAPHS = 131_600
PROPERTIES = ["degrees", "edge_labels", "target_mean", "target_std"]


def _molecule(rng: np.random.Generator) -> Any:
    """Return a tree with a ring or two, of the size of MUTAG's molecules."""
    size = int(rng.integers(10, 27))
    edges = {(node, int(rng.integers(max(0, node - 3), node))) for node in range(1, size)}
    edges |= {(node, node - 5) for node in rng.integers(5, size, 3).tolist()}
    matrix = np.zeros((size, size))
    for u, v in edges:
        matrix[u, v] = matrix[v, u] = 1
    labels = {edge: [int(rng.integers(4))] for edge in edges}
    return (matrix, rng.random((size, 1)), labels), rng.normal(size=1)


def describe(item: Any) -> Any:
    (matrix, _, labels), target = item
    degrees = set(matrix.sum(axis=0).astype(int).tolist())
    return degrees, {label for given in labels.values() for label in given}, target


def with_joblib(items: list[Any], workers: int) -> list[Any]:
    from joblib import Parallel, delayed

    found = Parallel(n_jobs=workers)(delayed(describe)(item) for item in items)
    degrees, labels, targets = zip(*found, strict=True)
    stacked = np.array(targets)
    distinct = [sorted(set().union(*sets)) for sets in (degrees, labels)]
    return [*distinct, stacked.mean(axis=0), stacked.std(axis=0)]


def race() -> None:
    from shoal.tasks import graphs

    def with_shoal(source: Any) -> list[Any]:
        found = graphs.stats(source, PROPERTIES).compute(progress=False)
        return [found[name].values for name in PROPERTIES]

    rng = np.random.default_rng(0)
    kinds = pickle.dumps([_molecule(rng) for _ in range(GRAPHS // 100)])
    items = [item for _ in range(100) for item in pickle.loads(kinds)]
    packed = graphs.GraphCollection(items)
    print(f"\n## Graphs: statistics of a collection\n\n{packed!r}\n", flush=True)
    with_joblib(items[:1000], CORES), with_shoal(packed)  # Starts processes, and compiles.
    calls = {
        f"joblib, {CORES} processes": (lambda: with_joblib(items, CORES), 1),
        "joblib, n_jobs=1": (lambda: with_joblib(items, 1), 5),
        "shoal, packing the list first": (lambda: with_shoal(items), 5),
        "shoal, already packed": (lambda: with_shoal(packed), 9),
    }
    seconds, expected = {}, None
    for label, (call, repeats) in calls.items():
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            answer = call()
            times.append(time.perf_counter() - start)
        seconds[label], expected = np.median(times), expected or answer
        for ours, theirs in zip(answer, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    best = min(taken for label, taken in seconds.items() if "joblib" in label)
    print("| | seconds | speed against the faster joblib loop |\n|---|---|---|")
    for label, taken in seconds.items():
        print(f"| {label} | {taken:.4f} | {best / taken:.1f}x |")
    print("\nThe target is 50x, once packed. All four answers agree.", flush=True)
