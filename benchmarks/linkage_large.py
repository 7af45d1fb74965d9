"""Millions of generated people: shoal with no configuration, against Splink with a careful one."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import _linkage_data as data
from benchmarks import _linkage_splink as splink
from benchmarks.harness import Benchmark, own_peak
from benchmarks.linkage import check_clusters, link_ours

PEOPLE_IN_MEMORY = 1_250_000
PEOPLE_IN_FILES = 12_500_000
FILE_ROWS = 1_000_000

KINDS = dict.fromkeys(["forename", "family", "town"], "name")
KINDS |= dict.fromkeys(["born", "street", "phone"], "code")
SETTINGS = {
    "blocking": [
        "phone",
        ("born", "family"),
        ("born", "forename"),
        ("street", "town"),
        ("forename", "family", "town"),
    ],
    "training": ["phone", ("born", "family")],
    "sure": ["phone", ("forename", "family", "born")],
    "recall": 0.8,
    "threshold": 0.5,
}


def prepare(folder: Path) -> str:
    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(PEOPLE_IN_MEMORY)
    data.save(folder, table.drop(columns="record"), truth)
    return f"{len(table):,} records of {PEOPLE_IN_MEMORY:,} people: learn, score and cluster."


def link_theirs(folder: Path) -> Callable[[], Any]:
    return splink.whole_job(folder, KINDS, **SETTINGS)


def write_people(folder: str, people: int) -> int:
    import numpy as np

    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(people)
    table = table.drop(columns="record").assign(unique_id=range(len(table)))
    Path(folder, "people").mkdir(parents=True)
    for at in range(0, len(table), FILE_ROWS):
        table[at : at + FILE_ROWS].to_parquet(f"{folder}/people/{at:010}.parquet", index=False)
    np.save(f"{folder}/truth.npy", truth)
    return len(table)


def files_ours(folder: str) -> tuple[float, int]:
    import shoal
    from shoal.tasks import linkage

    with shoal.connect("local", quiet=True):
        start = time.perf_counter()
        linkage.link(f"{folder}/people", id="unique_id", out=f"{folder}/ours").compute()
        return time.perf_counter() - start, own_peak()


def files_theirs(folder: str) -> tuple[float, int]:
    start = time.perf_counter()
    clusters = splink.clusters_of(Path(folder, "people"), KINDS, **SETTINGS)
    clusters.to_parquet(f"{folder}/theirs.parquet")
    return time.perf_counter() - start, own_peak()


def f1_of(folder: str, table: str, id: str, cluster: str) -> float:
    import pandas as pd

    found = pd.read_parquet(f"{folder}/{table}").sort_values(id)
    return data.cluster_f1(found[cluster].to_numpy(), Path(folder))


def files_to_clusters() -> None:
    from benchmarks.harness.driver import in_new_process
    from benchmarks.harness.measure import peer_python, seldom_tree_memory

    with tempfile.TemporaryDirectory(dir=".") as name:
        small, folder = str(Path(name, "small").resolve()), str(Path(name, "large").resolve())
        in_new_process(write_people, small, 100_000)
        in_new_process(files_ours, small)  # Compiles the kernels.
        records, _ = in_new_process(write_people, folder, PEOPLE_IN_FILES)
        print(f'\n## {records:,} records from Parquet to clusters, on "local"\n', flush=True)
        (ours, driver), our_peak = in_new_process(files_ours, folder, memory=seldom_tree_memory)
        # Watching would slow Splink, which is one process and can tell its own peak.
        (theirs, their_peak), _ = in_new_process(files_theirs, folder, python=peer_python("splink"))
        our_f1 = f1_of(folder, "ours/clusters", "id", "cluster")
        their_f1 = f1_of(folder, "theirs.parquet", "unique_id", "cluster_id")
    assert our_f1 >= their_f1, (our_f1, their_f1)
    print("| | seconds | speed | peak MB | driver's MB | F1 |\n|---|---|---|---|---|---|")
    print(f"| Splink | {theirs:.1f} | | {their_peak / 1e6:.0f} | | {their_f1:.4f} |")
    memory = f"{our_peak / 1e6:.0f} | {driver / 1e6:.0f}"
    print(f"| shoal | {ours:.1f} | {theirs / ours:.1f}x | {memory} | {our_f1:.4f} |", flush=True)


BENCHMARKS = [
    Benchmark("Two million records", prepare, link_ours, link_theirs, "splink", check_clusters, 1),
    files_to_clusters,
]
