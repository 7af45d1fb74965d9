"""The commands of `shoal factors` that put a fitted model to use."""

import operator
from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables

_OUT_HELP = "The CSV, TSV or Parquet file to write."

_model = click.argument("model_file", metavar="MODEL")
_out = click.option("--out", required=True, metavar="TABLE", help=_OUT_HELP)
_top = click.option(
    "-n",
    "--top",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="N",
    help="The length of each list.",
)
_exclude = click.option("--exclude", metavar="FILE", help="Items never to list, an id a line.")


@click.command()
@_model
@click.option(
    "--out",
    required=True,
    metavar="TABLE",
    help=f"{_OUT_HELP} For FOLDER/ or URL/, workers write Parquet.",
)
@_top
@click.option("--user", multiple=True, metavar="ID", help="Only this user. May be repeated.")
@click.option("--users", metavar="FILE", help="Only these users, an id a line.")
@click.option(
    "--history",
    metavar="TABLE",
    help="Recommend for the users in this table of interactions, in place of the model's own.",
)
@click.option(
    "--unknown",
    type=click.Choice(["popular", "error"]),
    help="What an unknown user gets.  [default: popular, unless all of several are unknown]",
)
@_exclude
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
    history: str | None,
    unknown: str | None,
    exclude: str | None,
    keep_seen: bool,
) -> None:
    """Write the top N items for all users of MODEL, or for some.

    The table has the columns user, rank, item and score. A user with fewer than N items left has
    fewer rows. A user of whose taste MODEL knows nothing gets the most liked items. The table then
    has the column popular too, as it always does with --unknown popular. --json has the counts of
    users and recommendations, and the name of the table.

    \b
    Example:
      shoal factors recommend model.npz --out top.csv -n 20 --exclude sold-out.txt
    """
    import pandas as pd

    from shoal.pipeline.io.tables import write_table
    from shoal.tasks._jit import prepare
    from shoal.tasks.factors.recommend import job, queries, table
    from shoal.tasks.factors.recommend.audience import audience_of
    from shoal.tasks.factors.recommend.popular import Popularity

    if history is not None and (user or users is not None):
        raise shoal.InputError("--history names its own users. Leave out --user and --users.")
    prepare(job.warm_batch)
    is_folder = out.endswith("/")
    model = _opened(flags, model_file, None if is_folder else out, users, exclude, history)
    wanted, allowed = _wanted(model.users, user, users), _allowed(flags, model.items, exclude)
    n, popularity = min(top, model.shape[1]), Popularity(model)
    with flags.connected() as options:
        audience = audience_of(model, wanted, unknown, history, options)
        if popular := int(audience.is_popular.sum()):
            first = audience.ids[audience.is_popular][:1].tolist()[0]
            flags.say(
                f"The model knows of no likes for {popular:,} of the {len(audience.rows):,} users, "
                f"such as {first!r}. They get the most liked items, marked in the column 'popular'."
            )
        marks = bool(popular) or unknown == "popular"
        if is_folder:
            tables = table.table_job(
                audience, popularity, n=n, filter_seen=not keep_seen, allowed=allowed, marks=marks
            )
            lengths = tables.map(len).reduce(operator.add, 0)
            count, _ = shoal.compute(lengths, tables.to_parquet(out), **options)
        else:
            found = queries.best(audience, popularity, n, not keep_seen, allowed, options)
            is_popular = audience.is_popular if marks else None
            whole = table.as_table(pd.Index(audience.ids), found, model.items.known, is_popular)
            write_table(whole, out)
            count = len(whole)
    marked = {"given_popular": popular} if marks else {}
    flags.report({"users": len(audience.rows), **marked, "recommendations": count, "table": out})


@click.command()
@_model
@_out
@_top
@click.option("--item", multiple=True, metavar="ID", help="Only this item. May be repeated.")
@click.option("--items", metavar="FILE", help="Only these items, an id a line.")
@_exclude
@reads_tables
@runs_work()
def similar(
    flags: RunFlags,
    model_file: str,
    out: str,
    top: int,
    item: tuple[str, ...],
    items: str | None,
    exclude: str | None,
) -> None:
    """Write the N most similar items for all items of MODEL, or for some.

    The table has the columns item, rank, neighbour and similarity, which is the cosine of their
    vectors. An item that MODEL lacks, or that nobody likes, has no rows.

    \b
    Example:
      shoal factors similar model.npz --out similar.csv -n 5
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks._jit import prepare
    from shoal.tasks.factors.data.ids import no_such
    from shoal.tasks.factors.recommend import job, queries, table
    from shoal.tasks.factors.recommend.audience import rows_or_new

    prepare(job.warm_batch)
    side = _opened(flags, model_file, out, items, exclude).items
    wanted, allowed = _wanted(side, item, items), _allowed(flags, side, exclude)
    rows, new = rows_or_new(side, wanted := side.known if wanted is None else wanted)
    if new is not None:
        first, asked, is_known = new[:1].tolist()[0], len(rows), rows < len(side.factors)
        rows, wanted = rows[is_known], wanted[is_known]
        if not len(rows):
            raise no_such(first, side.known, side.kind)
        flags.say(f"The model lacks {len(new):,} of the {asked:,} items, such as {first!r}.")
    with flags.connected() as options:
        found = queries.nearest(side, rows, min(top, len(side.factors)), allowed, options)
    write_table(whole := table.neighbours_table(wanted, found, side), out)
    flags.report({"items": whole["item"].nunique(), "neighbours": len(whole), "table": out})


@click.command()
@_model
@click.argument("path", metavar="PAIRS")
@_out
@click.option("--user", metavar="COL", help="The column of user ids.  [default: the first]")
@click.option("--item", metavar="COL", help="The column of item ids.  [default: the second]")
@reads_tables
@runs_work()
def score(
    flags: RunFlags, model_file: str, path: str, out: str, user: str | None, item: str | None
) -> None:
    """Score each row of PAIRS, a table with a user and an item in each row.

    The result is PAIRS, in its own order, with the column score added. That is blank where MODEL
    lacks the user or the item. Columns with usual names, such as userId, are found anywhere.

    \b
    Example:
      shoal factors score model.npz offers.csv --out scored.csv
    """
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.factors.io.pairs_table import scored_table

    model = _opened(flags, model_file, out, path)
    table, (user, item) = scored_table(model, path, user, item)
    flags.say(f"Users are from column {user!r}, and items from {item!r}.")
    write_table(table, out)
    unscored = int(table.iloc[:, -1].isna().sum())
    if unscored:
        flags.say(f"Pairs whose user or item the model lacks have no score: {unscored:,} of them.")
    flags.report({"pairs": len(table), "scored": len(table) - unscored, "table": out})


@click.command()
@_model
@_out
@click.option(
    "--of",
    type=click.Choice(["items", "users"]),
    default="items",
    show_default=True,
    help="Whose vectors to write.",
)
@runs_work()
def export(flags: RunFlags, model_file: str, out: str, of: str) -> None:
    """Write the vector of each item of MODEL, or of each user.

    The table has the column item or user, and then factor_0, factor_1 and so on. The dot product
    of a user's vector and an item's is their score.

    \b
    Example:
      shoal factors export model.npz --of users --out users.parquet
    """
    import pandas as pd

    from shoal.pipeline.io.tables import write_table

    side = getattr(_opened(flags, model_file, out), of)
    table = pd.DataFrame(side.factors, copy=False).add_prefix("factor_")
    table.insert(0, side.kind, side.known)
    write_table(table, out)
    flags.report({of: len(table), "factors": side.factors.shape[1], "table": out})


def _opened(flags: RunFlags, model_file: str, out: str | None, *tables: str | None) -> Any:
    """Return the model, once it is sure that `out` would replace none of the inputs."""
    from shoal.tasks.factors.io.model_file import read_model

    flags.check_outputs({"--out": out}, [model_file, *files_of(*tables)])
    return read_model(model_file)


def _wanted(side: Any, words: tuple[str, ...], path: str | None) -> Any:
    """Return the distinct ids in some flags and a file, or None if neither was given."""
    if not words and path is None:
        return None
    from shoal.tasks.factors.io.id_lists import read_ids, typed_like

    listed = [] if path is None else read_ids(path, side.known, side.kind)
    return typed_like([*words, *listed], side.known).unique()


def _allowed(flags: RunFlags, items: Any, exclude: str | None) -> Any:
    from shoal.tasks.factors.recommend.queries import allowed_of

    allowed = allowed_of(items, blocked := _wanted(items, (), exclude), None)
    if allowed is not None:
        flags.say(f"The model has {(~allowed).sum():,} of the {len(blocked):,} items to exclude.")
    return allowed
