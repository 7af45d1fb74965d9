"""`shoal abx`: how well features tell the categories of an item file apart."""

from typing import Any

import click

from shoal.cli.common import RunFlags, runs_work
from shoal.cli.distances import measures_features, open_features
from shoal.cli.tables import reads_tables


@click.command()
@click.argument("items")
@click.argument("features", nargs=-1, required=True)
@click.option("--on", required=True, metavar="COL", help="What A and X share, and B does not.")
@click.option("--by", multiple=True, metavar="COL", help="What all three share. May be repeated.")
@click.option("--across", multiple=True, metavar="COL", help="What A and B share, and X does not.")
@click.option(
    "--average",
    multiple=True,
    metavar="COL[,COL]",
    help="Average these out first. Repeat it for later levels.  [default: the mean of all cells]",
)
@click.option("--weighted", is_flag=True, help="Count each triplet the same, not each cell.")
@click.option("--out", metavar="FILE", help="Write the cells, as .csv, .tsv or .parquet.")
@click.option("--max-size", type=int, help="Keep so many of the items that have the same labels.")
@click.option("--max-x-across", type=int, help="Keep so many of X's --across values for each A.")
@click.option("--seed", default=0, show_default=True, help="For those two draws.")
@measures_features
@reads_tables
@runs_work()
def abx(
    flags: RunFlags,
    items: str,
    features: tuple[str, ...],
    on: str,
    by: tuple[str, ...],
    across: tuple[str, ...],
    average: tuple[str, ...],
    weighted: bool,
    out: str | None,
    **given: Any,
) -> None:
    """Find the ABX error: how often X is not nearer to A, of its own category, than to B.

    ITEMS has the header '#file onset offset #label more-labels...'. FEATURES are h5features files,
    .npz files or folders of .npy files, or patterns for them. The error is a fraction.

    \b
    Example:
      shoal abx digits.item mfcc.npz --rate 100 --on digit --by speaker
      shoal abx dev.item layer6/ --rate 50 --on phone --by prev,next --across speaker \\
          --average prev,next --average speaker --max-size 10 --out cells.csv
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks import distances
    from shoal.tasks.distances._abx.job import checked_roles
    from shoal.tasks.distances._abx.score import columns_of

    table = distances.read_items(items)

    def names(*texts: str) -> list[str]:
        return [name for text in texts for name in ([text] if text in table else text.split(","))]

    on, by, across = checked_roles(table, on, names(*by), names(*across))
    levels = [names(level) for level in average]
    columns_of(levels, by, across, weighted)
    frames = open_features(flags, features, items, {"--out": out}, given, triplets=True)
    with flags.saying_warnings():
        job = distances.abx(table, frames, on=on, by=by, across=across, **given)
    score = flags.compute(job)
    if out is not None:
        write_table(score.cells, out)
    error = score.average(levels, weighted=weighted)
    flags.report({"error": error, "cells": len(score.cells), "triplets": score.n_triplets})
