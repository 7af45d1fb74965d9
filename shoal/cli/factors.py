"""`shoal factors`: matrix factors for implicit feedback."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from shoal._errors import InputError, real_number
from shoal.cli.common import ITEMS_FAILED, RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables

_DEFAULT_HOLDOUT = 0.2
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


@click.group()
def factors() -> None:
    """Learn users' and items' factors from ratings, plays or purchases, and recommend.

    \b
    Example:
      shoal factors fit ratings.csv --out model.npz
    """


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
@click.option(
    "--tolerance", default=0.0, help="Stop once a round gains only this share of the loss."
)
@click.option(
    "--solver",
    type=click.Choice(["cg", "exact"]),
    default="cg",
    show_default=True,
    help="Conjugate gradients, or a direct solve.",
)
@click.option(
    "--confidence",
    type=click.Choice(["linear", "log", "given"]),
    help="1 + alpha * value, 1 + alpha * log(1 + value / epsilon), or alpha * value.  "
    "[default: linear]",
)
@click.option("--alpha", default=1.0, show_default=True, help="See --confidence.")
@click.option("--epsilon", default=1.0, show_default=True, help="See --confidence.")
@click.option(
    "--seed",
    "random_state",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Seeds the starting factors.",
)
@click.option(
    "--holdout",
    type=_SHARE,
    metavar="SHARE",
    help="First fit without this share of the pairs, and report NDCG@10 on them.",
)
@click.option("--time", metavar="COL", help="Hold out the latest pairs by this column.")
@click.option(
    "--min-ndcg",
    type=click.FloatRange(0, 1),
    metavar="NDCG",
    help="Below this, leave --out as it is, and exit with status 1.",
)
@click.option(
    "--warm-start",
    metavar="MODEL",
    help="Start from this model's factors, and take from it the settings that are not given.",
)
@reads_tables
@runs_work()
def fit(
    flags: RunFlags,
    ratings: str,
    out: str,
    user: str | None,
    item: str | None,
    value: str | None,
    holdout: float | None,
    time: str | None,
    min_ndcg: float | None,
    warm_start: str | None,
    **settings: Any,
) -> None:
    """Fit a model to RATINGS, a table with a row for each interaction.

    RATINGS is delimited text, xlsx or Parquet. Columns with usual names, such as userId, item or
    rating, are found anywhere. A pair's value is the sum of its rows', and a negative one is a
    dislike. --time and --min-ndcg hold out 0.2, unless --holdout is given. The model that is
    written has always seen every pair.

    \b
    Examples:
      shoal factors fit ratings.csv --out model.npz --regularization 30 --holdout 0.2
      shoal factors fit ratings.csv --out model.npz --warm-start model.npz --min-ndcg 0.3
    """
    from shoal.tasks.factors import interactions, split
    from shoal.tasks.factors.fit import snapshots

    flags.check_outputs({"--out": out}, files_of(ratings))
    model, earlier = _estimators(flags, settings, warm_start, out)
    table = interactions(ratings, user=user, item=item, value=value, time=time)
    _describe(flags, table)
    summary = {
        "users": len(table.users),
        "items": len(table.items),
        "interactions": table.values.nnz,
    }
    floor = 0 if min_ndcg is None else real_number("--min-ndcg", min_ndcg)
    trial_folder = flags.checkpoint and str(Path(flags.checkpoint, "holdout"))
    parts, passed = None, True
    if holdout or time is not None or min_ndcg is not None:
        parts = split(table, holdout or _DEFAULT_HOLDOUT, by="random" if time is None else "time")
    with flags.connected() as options:
        if parts:
            # Not from the earlier model, which has seen pairs that are now held out.
            model.fit(parts[0], **options | {"checkpoint": trial_folder})
            found = model.evaluate(parts[1], **options | {"checkpoint": None})
            summary |= {name: found[name] for name in ("ndcg", "popularity_ndcg")}
            summary["users_measured"], passed = found["users"], found["ndcg"] >= floor
        if passed:
            model.fit(table, warm_start=earlier, **options).save(out)
    for folder in filter(None, [flags.checkpoint, trial_folder]):
        snapshots.discard(folder)  # Tomorrow's ratings will differ.
    ending = {"iterations": len(model.losses_), "loss": model.loss_, "model": out}
    flags.report(summary | (ending if passed else dict.fromkeys(ending)))
    if not passed:
        shortfall = f"NDCG@10 is {summary['ndcg']:.4f}, below --min-ndcg {floor:g}"
        click.echo(f"Error: {shortfall}, so {out} is left as it was.", err=True)
        sys.exit(ITEMS_FAILED)


@factors.command()
@click.argument("model_file", metavar="MODEL")
@click.option(
    "--out", required=True, metavar="TABLE", help="The CSV, TSV or Parquet file to write."
)
@click.option(
    "-n",
    "--top",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="N",
    help="Items for each user.",
)
@click.option("--user", multiple=True, metavar="ID", help="Only this user. May be repeated.")
@click.option("--users", metavar="FILE", help="Only these users, an id a line.")
@click.option("--exclude", metavar="FILE", help="Items never to recommend, an id a line.")
@click.option("--keep-seen", is_flag=True, help="Also recommend what a user has had already.")
@reads_tables
@runs_work()
def recommend(
    flags: RunFlags,
    model_file: str,
    out: str,
    top: int,
    user: tuple[str, ...],
    users: str | None,
    exclude: str | None,
    keep_seen: bool,
) -> None:
    """Write the top N items for all users of MODEL, or for some.

    The table has the columns user, rank, item and score. A user with fewer than N items left has
    fewer rows.

    \b
    Example:
      shoal factors recommend model.npz --out top.csv -n 20 --exclude sold-out.txt
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.factors import ALS
    from shoal.tasks.factors.io import id_lists

    flags.check_outputs({"--out": out}, [model_file, *files_of(users, exclude)])
    model = ALS.load(model_file)
    wanted = blocked = None
    if user or users is not None:
        words = [*user, *([] if users is None else id_lists.read_ids(users))]
        wanted = id_lists.typed_like(words, model.user_factors_)
    if exclude is not None:
        blocked = id_lists.typed_like(id_lists.read_ids(exclude), model.item_factors_)
        known = id_lists.count_known(blocked, model.item_factors_)
        flags.say(f"The model has {known:,} of the {len(blocked):,} items to exclude.")
    n = min(top, len(model.item_factors_))
    with flags.connected() as options:
        found = model.recommend(wanted, n, filter_seen=not keep_seen, exclude=blocked, **options)
    table = id_lists.as_table(found, wanted, (model.user_factors_, model.item_factors_))
    write_table(table, out)
    flags.report({"users": len(found.items), "recommendations": len(table), "table": out})


def _estimators(
    flags: RunFlags, settings: dict[str, Any], warm_start: str | None, out: str
) -> tuple[Any, Any]:
    """Return the estimator to fit, and the one to start from or None."""
    from shoal.tasks.factors import ALS

    if warm_start is None:
        return ALS(**settings), None
    if Path(warm_start).resolve() == Path(out).resolve() and not Path(out).exists():
        flags.say(f"There is no {warm_start} yet, so this fit starts from scratch.")
        return ALS(**settings), None
    earlier, source = ALS.load(warm_start), click.get_current_context().get_parameter_source
    given = {name: x for name, x in settings.items() if source(name) != ParameterSource.DEFAULT}
    if given.get("factors", earlier.factors) != earlier.factors:
        raise InputError(f"{warm_start} has {earlier.factors} factors, not {given['factors']}.")
    return ALS(**earlier.get_params() | given), earlier


def _describe(flags: RunFlags, table: Any) -> None:
    values = "1 a row" if table.value_column is None else f"from {table.value_column!r}"
    flags.say(
        f"Users are from column {table.users.name!r}, items from {table.items.name!r}, "
        f"and values {values}."
    )
    if dislikes := int((table.values.data < 0).sum()):
        flags.say(f"Pairs with a negative value count as dislikes: {dislikes:,} of them.")
