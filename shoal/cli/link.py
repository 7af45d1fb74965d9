"""`shoal link`: find the records that describe the same entity."""

import zlib
from pathlib import Path
from typing import Any

import click

import shoal
from shoal.cli.common import RunFlags, runs_work
from shoal.cli.tables import files_of, reads_tables

_OUTPUTS = ("out", "clusters", "deduplicated", "summary", "review", "save_config", "save_model")


def _file(name: str, text: str) -> Any:
    return click.option(name, metavar="FILE", help=text)


@click.command()
@click.argument("left")
@click.argument("right", required=False)
@click.option(
    "--id",
    "id_column",
    metavar="COL",
    help="The column that names the records. It is never evidence.  [default: row numbers from 1]",
)
@click.option("--ignore", metavar="COL", multiple=True, help="A column that is not evidence.")
@_file("--config", "Comparisons and blocking rules, in place of the automatic choice.")
@_file("--model", "A saved model to apply, in place of learning one.")
@click.option(
    "--labels",
    metavar="FILE",
    multiple=True,
    help="Reviewed pairs: left, right, and match as yes or no. Repeat it for several files.",
)
@click.option("--threshold", default=0.5, show_default=True, help="A match's lowest probability.")
@click.option("--one-to-one", is_flag=True, help="Match each record of two tables at most once.")
@click.option(
    "--clustering",
    type=click.Choice(["dense", "components"]),
    default="dense",
    show_default=True,
    help="Whether one match is too little to join two clusters, or enough.",
)
@click.option("--max-pairs", default=10**9, show_default=True, help="The most pairs to compare.")
@click.option("--plan", is_flag=True, help="Show the settings and the number of pairs, and stop.")
@_file("--out", "Write the matches: left, right, probability.")
@_file("--clusters", "Write each record's id and cluster.")
@click.option(
    "--out-folder",
    metavar="FOLDER",
    help="For large tables: the workers read them, and write pairs and clusters as Parquet.",
)
@_file("--deduplicated", "Write one row for each entity.")
@_file("--summary", "Write an HTML page on which doubtful pairs are explained and can be marked.")
@_file("--review", "Write the pairs most worth a look, to be marked and passed to --labels.")
@click.option(
    "--review-pairs", type=click.IntRange(1), default=200, show_default=True, help="How many."
)
@_file("--save-config", "Write the settings.  [default: beside --out, if they were chosen]")
@_file("--save-model", "Write the learned model as JSON.")
@reads_tables
@runs_work()
def link(
    flags: RunFlags,
    left: str,
    right: str | None,
    id_column: str | None,
    ignore: tuple[str, ...],
    config: str | None,
    model: str | None,
    labels: tuple[str, ...],
    plan: bool,
    out_folder: str | None,
    **options: Any,
) -> None:
    """Find duplicates in one table, or matches between two.

    LEFT and RIGHT are tables with a header: CSV, xlsx, JSON Lines or Parquet, each a file, folder,
    pattern or URL. What to compare is chosen from their values, shown, and saved as a file that you
    can edit and pass to --config.

    Ids stay text. In the other columns, NA, null and the like are missing. The index of a Parquet
    file can be the --id, and is never evidence. If nothing shows whether a table's dates start with
    the day or the month, give --date-order.

    The output of --plan is itself a settings file. The one beside --out is not overwritten once you
    have edited it, and nor is a review that may hold your marks. --out-folder takes the place of
    --out, --clusters, --deduplicated and --review. --json gives records, compared, matches,
    clusters, largest_cluster and converged.

    \b
    Example:
      shoal link customers.csv --id customer_id --out duplicates.csv
      shoal link customers.csv --deduplicated clean.csv --summary clean.html
      shoal link ours.csv theirs.csv --id id --out matches.csv --review review.csv
      shoal link ours.csv theirs.csv --id id --out matches.csv --labels review.csv
      shoal link people/ --id id --out-folder linked
    """
    from shoal.tasks._jit import prepare
    from shoal.tasks.linkage.kernels.warm_ups import OF_LINK

    prepare(*OF_LINK)
    from shoal.tasks import linkage
    from shoal.tasks.linkage._link.job import link_to_folder
    from shoal.tasks.linkage._link.labels import check_unmarked, read_label_files

    review_pairs = options.pop("review_pairs")
    outputs = {name: path for name in _OUTPUTS if (path := options.pop(name))}
    if not (plan or outputs or out_folder):
        raise shoal.InputError("Say what to write, such as --out pairs.csv, or ask for --plan.")
    by_flag = {f"--{name.replace('_', '-')}": path for name, path in outputs.items()}
    whole = [flag for flag in by_flag if not flag.startswith(("--save-", "--summary"))]
    if out_folder and whole:
        raise shoal.InputError(f"{whole[0]} needs the whole result here, so not --out-folder.")
    flags.check_outputs(by_flag, [config, model, *files_of(left, right, *labels)])
    if "review" in outputs:
        check_unmarked(outputs["review"])
    if config and model:
        raise shoal.InputError("A model has its own settings. Pass --config or --model, not both.")
    if config:
        given = linkage.Settings.load(config)
        options.update(comparisons=given.comparisons, blocking=given.blocking)
    if model:
        options["model"] = linkage.Model.load(model)
    if labels:
        options["labels"] = read_label_files(labels)
    paths = [path for path in (left, right) if path is not None]
    if out_folder:
        summary = outputs.get("summary")
        job = link_to_folder(paths, out_folder, summary, id=id_column, ignore=ignore, **options)
        _in_parts(flags, job, outputs, plan)
    else:
        _in_memory(flags, paths, outputs, plan, id_column, ignore, review_pairs, options)


def _in_memory(
    flags: RunFlags,
    paths: list[str],
    outputs: dict[str, str],
    plan: bool,
    id: str | None,
    ignore: tuple[str, ...],
    review_pairs: int,
    options: dict[str, Any],
) -> None:
    from shoal.tasks import linkage
    from shoal.tasks.linkage import files

    written, indexes = files.read_tables(paths, id)
    ignore = (*ignore, *map(str, indexes))
    kept = [name for name in (id, *ignore) if name is not None]
    tables = [files.with_gaps(table, kept) for table in written]
    job = linkage.link(*tables, id=id, ignore=ignore, **options)
    facts = job.plan().facts
    _show(flags, facts, "At most", plan)
    if "save_config" in outputs:
        facts["settings"].save(outputs["save_config"])
    elif "out" in outputs and not {"comparisons", "model"} & options.keys():
        _save_choice(flags, str(facts["settings"]), outputs)
    if not plan:
        found = flags.compute(job)
        _write(found, tables, written, outputs, review_pairs)
        sizes = found.clusters["cluster"].value_counts()
        counts = len(found.clusters), len(found.pairs), len(sizes), max(sizes, default=0)
        _summarise(flags, found, *counts)


def _in_parts(flags: RunFlags, job: Any, outputs: dict[str, str], plan: bool) -> None:
    if plan:
        with flags.connected():
            facts = job.plan().facts
        _show(flags, facts, "About", plan)
        settings = facts["settings"]
    else:
        found = flags.compute(job)
        flags.say(str(settings := found.settings).rstrip())
        if "save_model" in outputs:
            found.model.save(outputs["save_model"])
        counts = found.records, found.matches, found.entities, found.largest_cluster
        _summarise(flags, found, *counts)
    if "save_config" in outputs:
        settings.save(outputs["save_config"])


def _show(flags: RunFlags, facts: Any, bound: str, plan: bool) -> None:
    from shoal.tasks.linkage.settings import to_plain

    counts = [f"{bound} {facts['pairs']:,} pairs of {facts['records']:,} records."]
    counts += [f"Largest block: {key}" for key in facts["worst_keys"][: 3 if plan else 0]]
    choice = str(facts["settings"]) + "\n".join(f"# {line}" for line in counts)
    if not plan:
        flags.say(choice)
    elif flags.as_json:
        shown = {name: facts[name] for name in ("records", "pairs", "worst_keys")}
        flags.report(shown | to_plain(facts["settings"]))
    else:
        click.echo(choice)


def _save_choice(flags: RunFlags, settings: str, outputs: dict[str, str]) -> None:
    """Save the automatic choice beside the matches, but never over a file that was edited."""
    from shoal._atomic import atomic_write

    def signed(content: bytes) -> bytes:
        return b"# Chosen by shoal link (%08x). Edit it, and pass it to --config.\n%s" % (
            zlib.crc32(content),
            content,
        )

    out = Path(outputs["out"])
    path = out.with_name(f"{Path(out.name.removesuffix('.gz')).stem}.config.yaml")
    if out.is_symlink() or (out.exists() and not out.is_file()):
        return  # Such as /dev/stdout, which has no folder of the user's.
    older = path.read_bytes() if path.is_file() else signed(b"")
    if older != signed(older.partition(b"\n")[2]):
        flags.say(f"{path} has been edited, so it is left as it is. Pass it to --config to use it.")
        return
    with atomic_write(path) as file:
        file.write(signed(settings.encode()))
    flags.say(f"Saved this choice as {path}. Edit it, and pass it to --config.")


def _write(
    found: Any, tables: list[Any], written: list[Any], outputs: dict[str, str], review_pairs: int
) -> None:
    from shoal.pipeline.io.tables import write_table
    from shoal.tasks.linkage.result import entities

    if "out" in outputs:
        write_table(found.pairs, outputs["out"])
    if "clusters" in outputs:
        write_table(found.clusters, outputs["clusters"])
    if "deduplicated" in outputs:
        write_table(entities(found, tables, written), outputs["deduplicated"])
    if "save_model" in outputs:
        found.model.save(outputs["save_model"])
    if "review" in outputs:
        write_table(found.review(*tables, count=review_pairs), outputs["review"])
    if "summary" in outputs:
        found.write_summary(outputs["summary"], *tables)


def _summarise(
    flags: RunFlags, found: Any, records: int, matches: int, clusters: int, largest: int
) -> None:
    for line in filter(None, [found.model.shape, *found.notes]):
        flags.say(str(line))
    flags.report(
        {
            "records": records,
            "compared": found.compared,
            "matches": matches,
            "clusters": clusters,
            "largest_cluster": largest,
            "converged": found.converged,
        }
    )
