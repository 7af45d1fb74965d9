"""`shoal status`: a run as the dashboard has it, in a terminal."""

import json
import time
from typing import Any

import click

from shoal.cli.common import explaining_errors

#: As often as the page asks, and so soon enough to see the end of a run that has its own server.
_ASK_SECONDS = 0.7
_SHOW_SECONDS = 3


@click.command()
@click.argument("where", default="127.0.0.1:8787")
@click.option("--watch", is_flag=True, help="Show it again every few seconds, until it ends.")
@click.option("--failures", is_flag=True, help="List every failure, by cause.")
@click.option("--search", metavar="TEXT", help="Only the failures that have this text anywhere.")
@click.option("--full", is_flag=True, help="Give each failure's whole item, traceback and output.")
@click.option("--download", type=click.Path(dir_okay=False), help="Write the failures to a table.")
@click.option("--report", type=click.Path(dir_okay=False), help="Also write an HTML report here.")
@click.option("--json", "as_json", is_flag=True, help="Print the latest run as JSON.")
def status(
    where: str,
    watch: bool,
    failures: bool,
    search: str | None,
    full: bool,
    download: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    """Show how far a run is, what failed, where it is stuck, and which stage is slow.

    WHERE is a checkpoint folder, a dashboard's address, or a scheduler's address or file. From a
    checkpoint, it also shows a run that has finished or was killed.

    \b
    Examples:
      shoal status runs/score
      shoal status runs/score --search KeyError --full
      shoal status runs/score --download failed.csv
    """
    from shoal.pipeline.monitor import status_text
    from shoal.pipeline.monitor.failures import rows_in, write_rows
    from shoal.pipeline.monitor.publish import write_report
    from shoal.pipeline.monitor.status import runs_at

    lists = failures or full or (search is not None and not download)

    def show(runs: list[dict[str, Any]]) -> None:
        if report:
            write_report(report, runs)
        logs = [run.pop("failure_log", []) for run in runs]
        rows = [list(rows_in(log, search or "")) if lists or download else [] for log in logs]
        if download:
            write_rows(download, found := [row for own in rows for row in own])
            failed = sum(run["failed"] for run in runs)
            click.echo(f"Wrote {len(found):,} of {failed:,} failures to {download}.", err=True)
        for run, own in zip(runs, rows, strict=True):
            run |= {"failure_rows": [row._asdict() for row in own]} if lists and as_json else {}
        if as_json:
            click.echo(json.dumps({**(runs[-1] if runs else {}), "others": runs[:-1]}))
            return
        texts = [
            status_text.failures(run, own, search, full) if lists else status_text.overview(run)
            for run, own in zip(runs, rows, strict=True)
        ]
        click.echo("\n\n".join(texts) or "No run yet.")

    due = 0.0
    with explaining_errors():
        while True:
            runs = runs_at(where, with_failures=bool(lists or download or report))
            is_last = not (watch and all(run["state"] == "running" for run in runs[-1:]))
            if is_last or time.monotonic() >= due:
                show(runs)
                due = time.monotonic() + _SHOW_SECONDS
            if is_last:
                return
            time.sleep(_ASK_SECONDS)
