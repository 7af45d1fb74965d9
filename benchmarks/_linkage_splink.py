"""Splink's side of the linkage benchmarks. It reads Arrow tables, which is its quickest way in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import CORES


def table_of(folder: Path) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.read_table(folder / "table.parquet")


def comparison(name: str, kind: str) -> Any:
    """Return the levels that shoal's side has for a "name", a "code" or an "exact" column."""
    import splink.comparison_library as cl

    if kind == "name":
        return cl.JaroWinklerAtThresholds(name, [0.92, 0.8])
    return cl.LevenshteinAtThresholds(name, [1, 2]) if kind == "code" else cl.ExactMatch(name)


def rules(keys: list[Any]) -> list[Any]:
    from splink import block_on

    return [block_on(key) if isinstance(key, str) else block_on(*key) for key in keys]


def linker(table: Any, comparisons: list[Any], blocking: list[Any], **settings: Any) -> Any:
    """`table` is an Arrow table, or a folder of Parquet files."""
    import duckdb
    from splink import DuckDBAPI, Linker, SettingsCreator

    connection = duckdb.connect(config={"threads": CORES})
    connection.execute("SET enable_progress_bar = false")
    if isinstance(table, Path):
        connection.execute(f"SET temp_directory = '{table}.spill'")
        connection.read_parquet(f"{table}/*.parquet").to_table(table := "people")
    creator = SettingsCreator(
        link_type="dedupe_only",
        comparisons=comparisons,
        blocking_rules_to_generate_predictions=rules(blocking),
        retain_matching_columns=False,
        **settings,
    )
    return Linker(DuckDBAPI(connection).register(table), creator, log_level="ERROR")


def clusters_of(
    table: Any,
    kinds: dict[str, str],
    *,
    blocking: list[Any],
    training: list[Any],
    sure: list[Any],
    recall: float,
    threshold: float,
) -> Any:
    """Train, predict and cluster, and return a DuckDB relation of each id and its cluster."""
    comparisons = [
        comparison(*column).configure(term_frequency_adjustments=True) for column in kinds.items()
    ]
    job = linker(table, comparisons, blocking)
    job.training.estimate_probability_two_random_records_match(rules(sure), recall=recall)
    job.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=1)
    for rule in rules(training):
        job.training.estimate_parameters_using_expectation_maximisation(
            rule, estimate_without_term_frequencies=True
        )
    pairs = job.inference.predict(threshold_match_probability=threshold)
    clusters = job.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold)
    return clusters.as_duckdbpyrelation().select("unique_id", "cluster_id")


def whole_job(folder: Path, kinds: dict[str, str], **settings: Any) -> Callable[[], Any]:
    """Return the call of `clusters_of` that gives each row's cluster."""
    table = table_of(folder)

    def call() -> Any:
        found = clusters_of(table, kinds, **settings).fetchnumpy()
        return found["cluster_id"][found["unique_id"].argsort()]

    return call
