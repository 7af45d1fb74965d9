"""`shoal columns`: the constant, binary and identifier columns of a table."""

import click

from shoal.cli.common import RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables

_KINDS = ("constant", "binary", "presence", "identifier")


@click.command()
@click.argument("table")
@click.option(
    "--slack",
    type=int,
    default=10,
    show_default=True,
    help="Rows of an identifier that may repeat.",
)
@click.option("--out", metavar="FILE", help="Write the table without the columns of --drop.")
@click.option(
    "--drop",
    type=click.Choice(_KINDS),
    multiple=True,
    default=("constant", "identifier"),
    show_default=True,
    help="A kind of column to leave out of --out. May be repeated.",
)
@reads_tables
@runs_work()
def columns(
    flags: RunFlags, table: str, slack: int, out: str | None, drop: tuple[str, ...]
) -> None:
    """Find the constant, binary and identifier columns of TABLE: text, xlsx or Parquet.

    TABLE is a file, a folder, a pattern or a URL. A "presence" column has one value, and is
    missing elsewhere.

    The table is read whole. In text and workbooks, NA, null and the like are missing, and digits
    with a leading zero or over 15 places are text. A text file's cells stay text in --out, even in
    Parquet. --json gives a list of names for each flag, rows, and each column's counts under
    columns.

    \b
    Examples:
      shoal columns survey.csv
      shoal columns survey.csv --out useful.csv --json
    """
    from shoal._errors import InputError
    from shoal.pipeline.exact.frames import label_levels
    from shoal.pipeline.io.tables import is_typed, read_table, write_table
    from shoal.tasks.columns import screen
    from shoal.tasks.columns.files import typed

    flags.check_outputs({"--out": out}, files_of(table))
    cells = read_table(table)
    if cells.empty:
        raise InputError(f"{table} has no rows.")
    is_text = not is_typed(cells)
    if levels := label_levels(cells):  # A Parquet file's index would be lost from --out.
        cells = cells.reset_index(levels)
    job = screen(typed(cells) if is_text else cells, slack=slack)
    report = flags.compute(job)
    if out:
        kept = cells.loc[:, ~report[list(drop)].any(axis="columns")]
        if not kept.shape[1]:
            raise InputError(f"Every column would be dropped, so {out} was not written.")
        write_table(kept, out)
    if flags.as_json:
        found = {kind: report.index[report[kind]].tolist() for kind in _KINDS}
        details = report[["distinct", "missing", "reason"]].to_dict("index")
        flags.report({"rows": len(cells), **found, "columns": details})
        return
    lines = [
        (kind, str(name) if str(name).isprintable() else repr(name), reason)
        for kind in _KINDS
        for name, reason in report["reason"][report[kind]].items()
    ]
    width = max((len(name) for _, name, _ in lines), default=0)
    for kind, name, reason in lines:
        click.echo(f"{kind:<10}  {name:<{width}}  {reason}")
    click.echo(f"{len(lines):,} of {len(report):,} columns flagged, in {len(cells):,} rows.")
