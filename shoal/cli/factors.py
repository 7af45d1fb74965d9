"""`shoal factors`: matrix factors for implicit feedback."""

from pathlib import Path
from typing import Any

import click

from shoal.cli.common import RunFlags, runs_work


@click.group()
def factors() -> None:
    """Learn users' and items' factors from ratings, plays or purchases."""


@factors.command()
@click.argument("ratings")
@click.option("--out", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--user", metavar="COL", help="The column of user ids.  [default: the first]")
@click.option("--item", metavar="COL", help="The column of item ids.  [default: the second]")
@click.option(
    "--value",
    metavar="COL",
    help="The column of ratings or counts.  [default: the third; with --user and --item, none]",
)
@click.option("--factors", default=64, show_default=True, help="Numbers for each user and item.")
@click.option("--regularization", default=1.0, show_default=True, help="Shrinks the factors.")
@click.option("--iterations", default=15, show_default=True, help="Rounds of users, then items.")
@click.option("--solver", type=click.Choice(["cg", "exact"]), default="cg", show_default=True)
@click.option("--seed", "random_state", type=click.IntRange(0), default=0, show_default=True)
@runs_work()
def fit(
    flags: RunFlags,
    ratings: str,
    out: str,
    user: str | None,
    item: str | None,
    value: str | None,
    **settings: Any,
) -> None:
    """Fit a model to RATINGS, a table with a row for each interaction.

    RATINGS is CSV, TSV, whitespace-separated or Parquet. A pair's confidence is 1 plus the sum of
    its values. In Python, shoal.tasks.factors.ALS.load reads the model.

    \b
    Example:
      shoal factors fit ratings.csv --out model.npz --factors 32 --regularization 30
    """
    from shoal.cluster.errors import InputError
    from shoal.pipeline.data.atomic import check_writable
    from shoal.tasks.factors import ALS, interactions

    if check_writable(out).resolve() == Path(ratings).resolve():
        raise InputError(f"--out would overwrite {ratings}. Name another file.")
    table = interactions(ratings, user=user, item=item, value=value)
    values = "1 a row" if table.value_column is None else f"from {table.value_column!r}"
    flags.say(
        f"Users are from column {table.users.name!r}, items from {table.items.name!r}, "
        f"and values {values}."
    )
    with flags.connected() as options:
        model = ALS(**settings).fit(table, **options)
    model.save(out)
    flags.report(
        {
            "users": len(table.users),
            "items": len(table.items),
            "interactions": table.confidence.nnz,
            "loss": model.loss_,
            "model": out,
        }
    )
