"""Whole ALS fits, top-10 lists and single calls, against implicit and irspack.

A peer's call takes up to a minute, so it is timed once. Ours is the median of three.
"""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks._factors_contenders import FACTORS, REGULARIZATION
from benchmarks._factors_data import generate
from benchmarks.harness import CORES
from benchmarks.harness.measure import peer_python, watch

#: Users, items and entries.
SIZE = (100_000, 30_000, 5_000_000)
#: Fewer than a fit's usual 15, to keep the peers' runs short. That counts against us, since our
#: checks and transposing are then a larger share.
ITERATIONS = {"cg": 8, "exact": 2}
OTHER_ITERATIONS = (4, 15)
SINGLE_CALLS = {
    "user": "`recommend` for one user",
    "history": "`recommend` from a history",
    "similar": "`similar_items`",
}
CORE_COUNTS = sorted({1, CORES})


class Outcome(NamedTuple):
    seconds: float
    #: Resident megabytes at the peak, and how many of them the call added.
    peak: float
    added: float
    answer: Any


@contextmanager
def prepared(size: tuple[int, int, int]) -> Iterator[tuple[Path, sparse.csr_matrix]]:
    from shoal.tasks.factors import ALS

    matrix = generate(*size)
    for solver in ITERATIONS:  # Fills the cache of compiled kernels, outside any measured memory.
        ALS(FACTORS, iterations=1, solver=solver).fit(matrix[:1000, :1000], progress=False)
    with tempfile.TemporaryDirectory() as name:
        sparse.save_npz(Path(name, "confidence.npz"), matrix, compressed=False)
        yield Path(name), matrix


def run(
    folder: Path, contender: str, work: str, iterations: int, cores: int, repeats: int = 0
) -> Outcome:
    python = sys.executable if contender.startswith("shoal") else peer_python(contender)
    repeats = repeats or (3 if contender.startswith("shoal") else 1)
    arguments = [folder, contender, work, iterations, cores, repeats]
    watch([python, "-m", "benchmarks._factors_contenders", *arguments], memory=None)
    return Outcome(*pickle.loads((folder / "outcome.pickle").read_bytes()))


def describe(matrix: sparse.csr_matrix) -> str:
    users, items = matrix.shape
    return f"{users:,} users, {items:,} items, {matrix.nnz:,} generated entries, {FACTORS} factors"


def loss(
    matrix: sparse.csr_matrix, users: np.ndarray, items: np.ndarray, share: float = 1
) -> float:
    """These users are that `share` of all, and bear as much of the items' penalty."""
    users, items = users.astype(np.float64), items.astype(np.float64)
    total = np.sum((users.T @ users) * (items.T @ items))
    for row, x in enumerate(users):
        entries = slice(*matrix.indptr[row : row + 2])
        scores = items[matrix.indices[entries]] @ x
        total += matrix.data[entries] @ (1 - scores) ** 2 - scores @ scores
    return total + REGULARIZATION * (np.sum(users**2) + share * np.sum(items**2))


def race(folder: Path, work: str, peers: list[str]) -> dict[tuple[str, int], Outcome]:
    """Print and return each contender's outcome on each number of cores."""
    entrants = [(name, cores) for cores in CORE_COUNTS for name in (*peers, "shoal")]
    outcomes = {
        (name, cores): run(folder, name, work, ITERATIONS.get(work, 0), cores)
        for name, cores in [*entrants, ("shoal:local", CORES)]
    }
    against = " | ".join(f"speed against {peer}" for peer in peers)
    print(f"| | cores | seconds | {against} | peak MB | MB added by the call |")
    print("|---" * (5 + len(peers)) + "|")
    for (name, cores), outcome in outcomes.items():
        ratios = " | ".join(f"{outcomes[p, cores].seconds / outcome.seconds:.1f}x" for p in peers)
        label, memory = name, f"{outcome.peak:.0f} | {outcome.added:.0f}"
        if name == "shoal:local":  # Its workers' memory is in other processes.
            label, memory = 'shoal on "local"', "- | -"
        print(f"| {label} | {cores} | {outcome.seconds:.2f} | {ratios} | {memory} |")
    ours, theirs = outcomes["shoal", CORES], outcomes["implicit", CORES]
    print(
        f"\n{CORES} cores are {outcomes['shoal', 1].seconds / ours.seconds:.2f}x one. Our peak "
        f"memory is {ours.peak / theirs.peak:.2f} of implicit's, and what the call adds "
        f"{ours.added / max(theirs.added, 1):.2f}."
    )
    for other in (outcomes["shoal", 1], outcomes["shoal:local", CORES]):
        for found, expected in zip(other.answer, ours.answer, strict=True):
            assert np.array_equal(found, expected, equal_nan=True), "the answer changed with cores"
    return outcomes


def fits(folder: Path, matrix: sparse.csr_matrix, solver: str, title: str) -> None:
    print(f"\n## ALS fit, {title}\n\n{describe(matrix)}, {ITERATIONS[solver]} iterations.\n")
    peers = ["implicit", "irspack"]
    outcomes = race(folder, solver, peers)
    ours = loss(matrix, *outcomes["shoal", CORES].answer)
    for peer in peers:
        ratio = ours / loss(matrix, *outcomes[peer, CORES].answer)
        # Much lower would mean that the peer was given another problem.
        assert 0.9 < ratio < 1.01, f"our loss is {ratio:.4f} of {peer}'s"
        print(f"Computed from the factors, our loss is {ratio:.4f} of {peer}'s.", flush=True)


def other_lengths(folder: Path, matrix: sparse.csr_matrix) -> None:
    print("\n## ALS fits of other lengths\n\nBy conjugate gradients, as above, on all cores.\n")
    print('| Iterations | implicit, s | shoal, s | speed against implicit | "local" over shoal |')
    print("|---|---|---|---|---|")
    for count in OTHER_ITERATIONS:
        theirs, ours, local = (
            run(folder, name, "cg", count, CORES) for name in ("implicit", "shoal", "shoal:local")
        )
        ratio = loss(matrix, *ours.answer) / loss(matrix, *theirs.answer)
        assert 0.9 < ratio < 1.01, f"our loss is {ratio:.4f} of implicit's"
        ratios = f"{theirs.seconds / ours.seconds:.1f}x | {ours.seconds / local.seconds:.2f}"
        print(f"| {count} | {theirs.seconds:.2f} | {ours.seconds:.2f} | {ratios} |", flush=True)


def single_calls(folder: Path) -> None:
    print("\n## Single calls\n\nThe median of 200 calls for a top 10, from the same model.\n")
    print("| Call | implicit, ms | shoal, ms | speed against implicit |\n|---|---|---|---|")
    for work, title in SINGLE_CALLS.items():
        ours = run(folder, "shoal", work, 0, CORES, 200)
        # Threads help implicit's scoring, and slow its solving. The better count is taken.
        tries = [run(folder, "implicit", work, 0, cores, 200) for cores in CORE_COUNTS]
        theirs = min(tries, key=lambda outcome: outcome.seconds)
        np.testing.assert_allclose(ours.answer, theirs.answer, 1e-3, 1e-4)
        cells = f"{theirs.seconds * 1e3:.3f} | {ours.seconds * 1e3:.3f}"
        print(f"| {title} | {cells} | {theirs.seconds / ours.seconds:.1f}x |", flush=True)


def top_ten(folder: Path, matrix: sparse.csr_matrix, model: Any) -> None:
    print(f"\n## Top 10 unseen items for every user\n\n{describe(matrix)}, from one fit.\n")
    outcomes = race(folder, "top", ["implicit"])
    theirs = outcomes["implicit", CORES]
    liking = matrix.getnnz(axis=1) > 0  # The others get popular items from us, and zeros from it.
    ours = outcomes["shoal", CORES].answer
    np.testing.assert_allclose(ours[liking], theirs.answer[liking], 1e-4, 1e-5)
    print("All ten scores of every user who has a like agree with implicit's.")
    lengths = np.linalg.norm(model.item_factors_, axis=1, keepdims=True)
    model.item_factors_ /= np.maximum(lengths, 1e-30)
    model.save(folder / "model.npz")
    seconds = run(folder, "shoal", "top", 0, CORES).seconds
    print(
        f"With every item's vector scaled to one length, so that none can be skipped, shoal takes "
        f"{seconds:.2f} s, which is {theirs.seconds / seconds:.1f}x implicit's speed above.",
        flush=True,
    )


def main() -> None:
    from shoal.tasks.factors import ALS

    with prepared(SIZE) as (folder, matrix):
        fits(folder, matrix, "cg", "conjugate gradients")
        other_lengths(folder, matrix)
        fits(folder, matrix, "exact", "exact")
        model = ALS(FACTORS, regularization=REGULARIZATION).fit(matrix, progress=False)
        model.recommend(range(100))  # Compiles, outside any measured memory.
        model.save(folder / "model.npz")
        single_calls(folder)
        top_ten(folder, matrix, model)


BENCHMARKS = [main]
