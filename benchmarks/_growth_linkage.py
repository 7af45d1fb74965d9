"""Deduplicating generated people, with nothing configured."""

from benchmarks._linkage_data import cluster_f1, load, save
from benchmarks.harness import Growth


def prepare(folder, scale):
    from shoal.tasks.linkage.demo import generate_people

    table, truth = generate_people(31_000 * scale)
    save(folder, table.drop(columns="record"), truth)
    return f"{len(table):,} records"


def ours(folder):
    from shoal.tasks import linkage

    table = load(folder)
    return lambda: linkage.link(table, id="unique_id").compute().clusters["cluster"].to_numpy()


def check(clusters, folder):
    assert cluster_f1(clusters, folder) > 0.99


CASES = [Growth("Linkage: automatic deduplication", prepare, ours, check)]
