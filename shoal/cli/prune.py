"""`shoal prune`: removing a checkpoint's old versions."""

import json

import click

from shoal.cli.common import explaining_errors


@click.command()
@click.argument("folder")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("--json", "as_json", is_flag=True, help="Print the versions as JSON.")
def prune(folder: str, dry_run: bool, as_json: bool) -> None:
    """Remove the old versions of stages from the checkpoint in FOLDER.

    A version is old once a run has used another of the same name in its place, as after an edit
    with --stale redo. Until it is removed, going back to it costs nothing.

    \b
    Example:
      shoal prune runs/score --dry-run
    """
    from dask.utils import format_bytes

    from shoal.pipeline.checkpoint import results
    from shoal.pipeline.monitor.words import printable

    with explaining_errors():
        pruned = results.prune(folder, dry_run=dry_run)
    if as_json:
        rows = [{"stage": x.stage, "results": x.results, "bytes": x.nbytes} for x in pruned]
        click.echo(json.dumps({"versions": rows, "removed": not dry_run}))
        return
    for stage, count, nbytes in pruned:
        what = (
            f"an old version of {printable(repr(stage))}, with {count:,} result{'s' * (count != 1)}"
        )
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {what} ({format_bytes(nbytes)}).")
    if not pruned:
        click.echo("There are no old versions.")
