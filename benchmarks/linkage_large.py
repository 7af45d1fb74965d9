"""Two million generated people: shoal with no configuration, against Splink with a careful one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import _linkage_data as data
from benchmarks import _linkage_splink as splink
from benchmarks.harness import Benchmark
from benchmarks.linkage import check_clusters, link_ours

PEOPLE = 1_250_000


def prepare(folder: Path) -> str:
    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(PEOPLE)
    data.save(folder, table.drop(columns="record"), truth)
    return f"{len(table):,} records of {PEOPLE:,} generated people: learn, score and cluster."


def link_theirs(folder: Path) -> Callable[[], Any]:
    kinds = dict.fromkeys(["forename", "family", "town"], "name")
    return splink.whole_job(
        folder,
        kinds | dict.fromkeys(["born", "street", "phone"], "code"),
        blocking=[
            "phone",
            ("born", "family"),
            ("born", "forename"),
            ("street", "town"),
            ("forename", "family", "town"),
        ],
        training=["phone", ("born", "family")],
        sure=["phone", ("forename", "family", "born")],
        recall=0.8,
        threshold=0.5,
    )


BENCHMARKS = [
    Benchmark("Two million records", prepare, link_ours, link_theirs, "splink", check_clusters, 1)
]
