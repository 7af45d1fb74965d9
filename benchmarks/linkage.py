"""Scoring and the whole job against Splink, `compare` against recordlinkage, and peak memory."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import _linkage_data as data
from benchmarks import _linkage_splink as splink
from benchmarks.harness import CORES, Benchmark

KINDS = dict.fromkeys(data.NAMES, "name") | dict.fromkeys(data.CODES, "code") | {"occupation": ""}
BLOCKING = ["surname", "dob", "postcode_fake", ("first_name", "birth_place")]
DISTINCT_ROWS = 400_000
GIVEN_PAIRS = 500_000
MANY_PAIRS = 100_000_000


def _prepare_scoring(folder: Path, table: Any, keys: list[str]) -> str:
    """Learn one model, without term frequencies, for both sides to apply."""
    from dataclasses import replace

    from shoal.tasks import linkage

    data.save(folder, table)
    job = linkage.link(table, comparisons=data.our_comparisons(), blocking=keys)
    found = job.compute(progress=False)
    replace(found.model, lifts=None).save(folder / "model.json")
    return f"{len(table):,} records and {found.compared:,} pairs; encoding and blocking included."


def prepare_repeated(folder: Path) -> str:
    table, _, name = data.historical()
    return f"{name}: " + _prepare_scoring(folder, table, ["birth_place", "postcode_fake"])


def prepare_distinct(folder: Path) -> str:
    return _prepare_scoring(folder, data.mostly_distinct(DISTINCT_ROWS), ["key1", "key2"])


def score_ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import linkage

    table, model = data.load(folder), linkage.Model.load(folder / "model.json")
    return lambda: linkage.score(table, model=model).compute()


def score_theirs(folder: Path) -> Callable[[], Any]:
    table, model = splink.table_of(folder), json.loads((folder / "model.json").read_text())
    keys = [rule["keys"] for rule in model["blocking"]]

    def call() -> Any:
        comparisons = [
            splink.comparison(*column).configure(
                m_probabilities=[level["m"] for level in levels],
                u_probabilities=[level["u"] for level in levels],
            )
            for column, levels in zip(KINDS.items(), model["levels"], strict=True)
        ]
        prior = {"probability_two_random_records_match": model["prior"]}
        pairs = splink.linker(table, comparisons, keys, **prior).inference.predict(0.5)
        columns = "unique_id_l", "unique_id_r", "match_probability"
        return list(pairs.as_duckdbpyrelation().select(*columns).fetchnumpy().values())

    return call


def check_scored(ours: Any, theirs: Any, folder: Path) -> str:
    import pandas as pd

    theirs = pd.DataFrame(dict(zip(["left", "right", "theirs"], theirs, strict=True)))
    both = ours.merge(theirs, how="outer")
    same = ((both["probability"] - both["theirs"]).abs() < 1e-9).mean()
    assert same > 0.99, same  # DuckDB compares bytes, so accented names can differ.
    return f"Of {len(both):,} matches, {same:.2%} have the same probability on both sides."


def prepare_historical(folder: Path) -> str:
    table, truth, name = data.historical()
    data.save(folder, table, truth)
    return (
        f"{name}: learn, score and cluster. Splink clusters at 0.9, which suits it better than 0.5."
    )


def link_ours(folder: Path, **settings: Any) -> Callable[[], Any]:
    from shoal.tasks import linkage

    table = data.load(folder)
    return lambda: linkage.link(table, id="unique_id", **settings).compute().clusters["cluster"]


def link_configured(folder: Path) -> Callable[[], Any]:
    return link_ours(folder, comparisons=data.our_comparisons(), blocking=BLOCKING)


def link_theirs(folder: Path) -> Callable[[], Any]:
    return splink.whole_job(
        folder,
        KINDS,
        blocking=BLOCKING,
        training=[("first_name", "surname"), "dob"],
        sure=[("first_name", "surname", "dob"), ("surname", "postcode_fake")],
        recall=0.6,
        threshold=0.9,
    )


def check_clusters(ours: Any, theirs: Any, folder: Path) -> str:
    our_f1, their_f1 = data.cluster_f1(ours, folder), data.cluster_f1(theirs, folder)
    assert our_f1 >= their_f1, (our_f1, their_f1)
    return f"Cluster F1: shoal {our_f1:.4f}, Splink {their_f1:.4f}."


def prepare_pairs(folder: Path) -> str:
    import numpy as np

    from shoal.tasks.linkage.demo import generate_people

    table = generate_people(30_000)[0][["forename", "family", "town"]]
    table.to_csv(folder / "people.csv", index=False)
    np.save(
        folder / "pairs.npy", np.random.default_rng(0).integers(len(table), size=(2, GIVEN_PAIRS))
    )
    return f"{GIVEN_PAIRS:,} given pairs of {len(table):,} records, three Jaro-Winkler columns."


def _people_and_pairs(folder: Path) -> tuple[Any, Any]:
    import numpy as np
    import pandas as pd

    pairs = pd.MultiIndex.from_arrays(np.load(folder / "pairs.npy"))
    return pd.read_csv(folder / "people.csv", dtype=str), pairs


def compare_ours(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import linkage

    table, pairs = _people_and_pairs(folder)
    comparisons = [linkage.String(name, "jaro_winkler") for name in table.columns]
    return lambda: linkage.compare(pairs, table, comparisons=comparisons).compute().to_numpy()


def compare_theirs(folder: Path) -> Callable[[], Any]:
    import recordlinkage

    table, pairs = _people_and_pairs(folder)
    comparer = recordlinkage.Compare(n_jobs=CORES)
    for name in table.columns:
        comparer.string(name, name, method="jarowinkler")
    return lambda: comparer.compute(pairs, table).to_numpy()


def check_scores(ours: Any, theirs: Any, folder: Path) -> str:
    assert ours.shape == theirs.shape
    difference = abs(ours - theirs).max()
    assert difference < 1e-12, difference
    return f"The largest difference between the scores is {difference:g}."


def link_one_block(folder: Path) -> Callable[[], Any]:
    from shoal.tasks import linkage

    table = data.load(folder)
    return linkage.link(table, id="unique_id", blocking=linkage.Block()).compute


def many_pairs() -> None:
    """Print the peak memory of a whole job on one block of 100 million pairs."""
    from benchmarks.harness.measure import measure
    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(int((2 * MANY_PAIRS) ** 0.5))
    rows = int((2 * MANY_PAIRS) ** 0.5) + 1
    with tempfile.TemporaryDirectory() as name:
        data.save(Path(name), table[:rows].drop(columns="record"), truth[:rows])
        seconds, peak, found = measure(link_one_block, sys.executable, Path(name), 1, "processes")
        f1 = data.cluster_f1(found.clusters["cluster"], Path(name))
    assert found.compared >= MANY_PAIRS and f1 > 0.98, (found.compared, f1)
    print(f"\n## {found.compared:,} pairs in one block\n")
    print(f"{seconds:.1f} s, with a peak of {peak / 1e6:.0f} MB. Cluster F1: {f1:.4f}.", flush=True)


_SCORING: Any = {"repeats": 3, "ours": score_ours, "theirs": score_theirs, "check": check_scored}
_WHOLE: Any = {
    "repeats": 2,
    "prepare": prepare_historical,
    "theirs": link_theirs,
    "check": check_clusters,
}

BENCHMARKS = [
    Benchmark("Scoring, repeated values", prepare_repeated, peer="splink", **_SCORING),
    Benchmark("Scoring, distinct values", prepare_distinct, peer="splink", **_SCORING),
    Benchmark("The whole job, configured alike", ours=link_configured, peer="splink", **_WHOLE),
    Benchmark(
        "The whole job, shoal with no configuration", ours=link_ours, peer="splink", **_WHOLE
    ),
    Benchmark(
        "Comparing given pairs",
        prepare_pairs,
        compare_ours,
        compare_theirs,
        "recordlinkage",
        check_scores,
    ),
    many_pairs,
]
