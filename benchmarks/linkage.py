"""Record comparison and deduplication, against recordlinkage."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import CORES, Benchmark

NAMES = ["forename", "family", "town"]
CODES = ["born", "phone"]
KEYS = ["family", "born", "phone", "town"]
PAIRS = 200_000


def prepare_people(folder: Path) -> str:
    import numpy as np

    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(4_000)
    table.to_csv(folder / "people.csv", index=False)
    np.save(folder / "truth.npy", truth)
    return f"{len(table):,} generated records, blocked on any of {', '.join(KEYS)}."


def prepare_pairs(folder: Path) -> str:
    import numpy as np

    from shoal.tasks.linkage.demo import generate_people

    table, _ = generate_people(30_000)
    table.to_csv(folder / "people.csv", index=False)
    np.save(folder / "pairs.npy", np.random.default_rng(0).integers(len(table), size=(2, PAIRS)))
    return f"{PAIRS:,} given pairs of {len(table):,} generated records, three Jaro-Winkler columns."


def _people(folder: Path) -> Any:
    import pandas as pd

    return pd.read_csv(folder / "people.csv", dtype=str)


def _pairs(folder: Path) -> Any:
    import numpy as np
    import pandas as pd

    return pd.MultiIndex.from_arrays(np.load(folder / "pairs.npy"))


def compare_ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import linkage

    table, pairs = _people(folder), _pairs(folder)
    comparisons = [linkage.String(name, "jaro_winkler") for name in NAMES]
    return lambda: linkage.compare(pairs, table, comparisons=comparisons).compute().to_numpy()


def compare_theirs(folder: Path) -> Callable[[], Any]:
    import recordlinkage

    table, pairs = _people(folder), _pairs(folder)
    comparer = recordlinkage.Compare(n_jobs=CORES)
    for name in NAMES:
        comparer.string(name, name, method="jarowinkler")
    return lambda: comparer.compute(pairs, table).to_numpy()


def check_scores(ours: Any, theirs: Any, folder: Path) -> str:
    assert ours.shape == theirs.shape
    difference = abs(ours - theirs).max()
    assert difference < 1e-12, difference
    return f"The largest difference between the scores is {difference:g}."


def link_ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import linkage

    table = _people(folder)
    comparisons = [linkage.String(name, "jaro_winkler", cuts=[0.9]) for name in NAMES]
    comparisons += [linkage.String(name, cuts=[0.8]) for name in CODES]

    def call() -> Any:
        found = linkage.link(table, comparisons=comparisons, blocking=KEYS).compute()
        return found.compared, found.pairs[["left", "right"]].to_numpy().T

    return call


def link_theirs(folder: Path) -> Callable[[], Any]:
    import numpy as np
    import recordlinkage

    table = _people(folder)
    indexer, comparer = recordlinkage.Index(), recordlinkage.Compare(n_jobs=CORES)
    for key in KEYS:
        indexer.block(key)
    for name in NAMES:
        comparer.string(name, name, method="jarowinkler", threshold=0.9)
    for name in CODES:
        comparer.string(name, name, method="levenshtein", threshold=0.8)

    def call() -> Any:
        features = comparer.compute(indexer.index(table), table)
        matches = recordlinkage.ECMClassifier().fit_predict(features)
        return len(features), np.array(matches.to_frame()).T

    return call


def check_matches(ours: Any, theirs: Any, folder: Path) -> str:
    import numpy as np

    from shoal.tasks.linkage.demo import pair_f1

    assert ours[0] == theirs[0], (ours[0], theirs[0])
    our_f1, their_f1 = (
        pair_f1(*found[1], np.load(folder / "truth.npy")) for found in (ours, theirs)
    )
    assert our_f1 >= max(0.98, their_f1 - 0.005), (our_f1, their_f1)
    return f"Both compare {ours[0]:,} pairs. Pair F1: shoal {our_f1:.3f}, the peer {their_f1:.3f}."


BENCHMARKS = [
    Benchmark(
        title="Record comparison",
        prepare=prepare_pairs,
        ours=compare_ours,
        theirs=compare_theirs,
        peer="recordlinkage",
        check=check_scores,
        repeats=2,
    ),
    Benchmark(
        title="Deduplication: block, compare, learn and classify",
        prepare=prepare_people,
        ours=link_ours,
        theirs=link_theirs,
        peer="recordlinkage",
        check=check_matches,
        repeats=2,
    ),
]
