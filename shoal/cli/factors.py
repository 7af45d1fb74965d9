"""`shoal factors`: matrix factors for implicit feedback."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from shoal._errors import InputError, real_number
from shoal.cli.common import ITEMS_FAILED, RunFlags, runs_work
from shoal.cli.factors_model import export, recommend, score, similar
from shoal.cli.tables import files_of, reads_tables

_DEFAULT_HOLDOUT = 0.2
#: A trial must not resume from another split's factors. In 0.1, --time alone split by "time".
_TRIAL_FOLDERS = {"random": "holdout", "time": "holdout", "last": "holdout-last"}
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


@click.group(commands=[export, recommend, score, similar])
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
    "--like-threshold",
    type=float,
    metavar="VALUE",
    help="The least value that is a like, such as 4 stars. A pair's highest row then counts, "
    "and one with less only as seen.",
)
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
@click.option("--time", metavar="COL", help="Hold out each user's last pairs, by this column.")
@click.option(
    "--split",
    type=click.Choice(["random", "last", "time"]),
    help="Hold out any pairs, each user's last, or the whole table's last.  "
    "[default: last with --time, or else random]",
)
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
    split: str | None,
    min_ndcg: float | None,
    warm_start: str | None,
    **settings: Any,
) -> None:
    """Fit a model to RATINGS, a table with a row for each interaction.

    RATINGS is delimited text, xlsx or Parquet. Columns with usual names, such as userId, item or
    rating, are found anywhere. A pair's value is the sum of its rows', and a negative one is a
    dislike. --time, --split and --min-ndcg hold out 0.2, unless --holdout is given. The model that
    is written has always seen every pair. The holdout's fit never starts warm, since the earlier
    model has seen pairs that are now held out.

    --json has users, items and interactions. With a holdout it has ndcg, popularity_ndcg and
    users_measured. Its iterations, loss and model are null if --min-ndcg stopped the fit.

    \b
    Examples:
      shoal factors fit ratings.csv --out model.npz --regularization 30 --holdout 0.2
      shoal factors fit ratings.csv --out model.npz --warm-start model.npz --min-ndcg 0.3
    """
    from shoal.tasks._jit import prepare
    from shoal.tasks.factors import halfstep
    from shoal.tasks.factors.data.interactions import interactions
    from shoal.tasks.factors.data.on_disk import windows
    from shoal.tasks.factors.data.parts import parts_of
    from shoal.tasks.factors.fit import resume
    from shoal.tasks.factors.fit.prepare import Fit
    from shoal.tasks.factors.io.model_file import write_model
    from shoal.tasks.factors.kernels import sorting

    flags.check_outputs({"--out": out}, files_of(ratings))
    chosen, earlier = _settings(flags, settings, warm_start, out)
    prepare(sorting.warm_doubles, *halfstep.warm_ups_for(chosen))
    floor = 0 if min_ndcg is None else real_number("--min-ndcg", min_ndcg)
    holds_out = any(x is not None for x in (holdout, time, split, min_ndcg))
    split = split or ("random" if time is None else "last")
    if time is None and split != "random":
        raise InputError(f"--split {split} needs --time, to name the column of times.")
    table: Any = None if holds_out else parts_of(ratings, [user, item, value, None])
    table = table or interactions(ratings, user=user, item=item, value=value, time=time)
    _say_columns(flags, table)
    trial_folder = flags.checkpoint and str(Path(flags.checkpoint, _TRIAL_FOLDERS[split]))
    measured, model = {}, None
    with flags.connected() as options:
        if holds_out:
            # Not from the earlier model, which has seen pairs that are now held out.
            trial = Fit(chosen, chosen.random_state, options | {"checkpoint": trial_folder})
            measured = _measured(trial, table, holdout or _DEFAULT_HOLDOUT, split)
        if passed := measured.get("ndcg", 1) >= floor:
            model = Fit(chosen, chosen.random_state, options, earlier=earlier).run(table)
            write_model(model, out)
    if flags.checkpoint:
        for name in {"", *_TRIAL_FOLDERS.values()}:
            resume.discard(Path(flags.checkpoint, name))  # Tomorrow's ratings will differ.
    shape, values = (
        (model.shape, model.seen.values) if model else (table.values.shape, table.values.data)
    )
    if (threshold := chosen.like_threshold) is None:
        if dislikes := sum(int((some < 0).sum()) for some in windows(values)):
            flags.say(f"Pairs with a negative value count as dislikes: {dislikes:,} of them.")
    elif model:
        likes = sum(int((some > 0).sum()) for some in windows(values))
        flags.say(f"Pairs with {threshold:g} or more count as likes: {likes:,} of them.")
    summary = {"users": shape[0], "items": shape[1], "interactions": len(values), **measured}
    ending = {"iterations": None, "loss": None, "model": None}
    if model:
        ending = {"iterations": len(model.losses), "loss": model.losses[-1], "model": out}  # type: ignore[dict-item]
    flags.report(summary | ending)
    if not passed:
        shortfall = f"NDCG@10 is {summary['ndcg']:.4f}, below --min-ndcg {floor:g}"
        click.echo(f"Error: {shortfall}, so {out} is left as it was.", err=True)
        sys.exit(ITEMS_FAILED)


def _settings(
    flags: RunFlags, given: dict[str, Any], warm_start: str | None, out: str
) -> tuple[Any, Any]:
    """Return the fit's settings, and the model to start from or None."""
    from shoal.tasks.factors.io.model_file import read_model
    from shoal.tasks.factors.settings import Settings

    if warm_start and Path(warm_start).resolve() == Path(out).resolve() and not Path(out).exists():
        flags.say(f"There is no {warm_start} yet, so this fit starts from scratch.")
        warm_start = None
    if warm_start is None:
        return Settings.checked(Settings._field_defaults | given), None
    earlier, source = read_model(warm_start), click.get_current_context().get_parameter_source
    given = {name: x for name, x in given.items() if source(name) != ParameterSource.DEFAULT}
    if given.get("factors", count := earlier.settings.factors) != count:
        raise InputError(f"{warm_start} has {count} factors, not {given['factors']}.")
    return Settings.checked(earlier.settings._asdict() | given), earlier


def _say_columns(flags: RunFlags, table: Any) -> None:
    if (names := getattr(table, "columns", None)) is None:
        names = table.users.name, table.items.name, table.value_column
    values = "1 a row" if names[2] is None else f"from {names[2]!r}"
    flags.say(f"Users are from column {names[0]!r}, items from {names[1]!r}, and values {values}.")


def _measured(trial: Any, table: Any, share: float, by: str) -> dict[str, Any]:
    from shoal.tasks.factors.evaluation import evaluate, split

    train, test = split(table, share, by=by)
    found = evaluate(trial.run(train), test, 10, trial.options | {"checkpoint": None})
    scores = {name: found[name] for name in ("ndcg", "popularity_ndcg")}
    return scores | {"users_measured": found["users"]}
