"""`shoal link`: find the records that describe the same entity."""

from pathlib import Path
from typing import Any

import click

from shoal.cli.common import RunFlags, runs_work


@click.command()
@click.argument("left")
@click.argument("right", required=False)
@click.option(
    "--id",
    "id_column",
    metavar="COL",
    help="The column that names the records. It is never evidence.  [default: row numbers from 1]",
)
@click.option("--out", required=True, metavar="PAIRS.csv", help="Where to write the matches.")
@runs_work()
def link(flags: RunFlags, left: str, right: str | None, id_column: str | None, out: str) -> None:
    """Find duplicates in one table, or matches between two.

    LEFT and RIGHT are CSV, TSV or Parquet files with a header. What to compare is chosen from
    their values, and shown. Each match is a row of the output: left, right, probability.

    \b
    Examples:
      shoal link customers.csv --id customer_id --out duplicates.csv
      shoal link ours.csv theirs.csv --id id --out matches.csv
    """
    from shoal.cluster.errors import InputError
    from shoal.pipeline.data.atomic import check_writable
    from shoal.pipeline.data.tables import find_column, read_table, write_table
    from shoal.tasks import linkage

    target = check_writable(out)
    tables = []
    for path in [left] if right is None else [left, right]:
        table = read_table(path)
        if target.is_file() and target.samefile(Path(path)):
            raise InputError(f"--out would overwrite the input {path}. Name another file.")
        if id_column is not None:
            find_column(table, id_column, path)
        tables.append(table.set_axis(range(1, len(table) + 1)))
    job = linkage.link(*tables, id=id_column)
    flags.say(_choices(job.plan().facts))
    with flags.connected() as options:
        found = job.compute(**options)
    write_table(found.pairs, out)
    for note in found.notes:
        flags.say(note)
    flags.report(
        {
            "records": len(found.clusters),
            "compared": found.compared,
            "matches": len(found.pairs),
            "clusters": found.clusters["cluster"].nunique(),
            "converged": found.converged,
        }
    )


def _choices(facts: Any) -> str:
    sections = {
        "Comparing": facts["comparisons"],
        "Leaving out": facts["left_out"],
        f"Blocking, for at most {facts['pairs']:,} pairs": facts["blocking"],
    }
    return "\n".join(
        "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
    )
