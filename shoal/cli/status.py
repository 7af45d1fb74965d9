"""`shoal status`: a run as the dashboard has it, in a terminal."""

import json
import time
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import click

from shoal.cli.common import explaining_errors

_LISTED = 5


@click.command()
@click.argument("where", default="127.0.0.1:8787")
@click.option("--watch", is_flag=True, help="Show it again every few seconds, until it ends.")
@click.option("--report", type=click.Path(dir_okay=False), help="Also write an HTML report here.")
@click.option("--json", "as_json", is_flag=True, help="Print the latest run as JSON.")
def status(where: str, watch: bool, report: str | None, as_json: bool) -> None:
    """Show how far a run is, what failed, and why it is slow.

    WHERE is a checkpoint folder, a dashboard's address, or a scheduler's address or file. From a
    checkpoint, it also shows a run that has finished or was killed.

    \b
    Example:
      shoal status runs/score
    """
    from shoal.pipeline.monitor.publish import write_report
    from shoal.pipeline.monitor.status import runs_at

    with explaining_errors():
        while True:
            runs = runs_at(where)
            if report:
                write_report(report, runs)
            if as_json:
                click.echo(json.dumps({**(runs[-1] if runs else {}), "others": runs[:-1]}))
            else:
                click.echo("\n\n".join("\n".join(_lines(run)) for run in runs) or "No run yet.")
            if not (watch and all(run["state"] == "running" for run in runs[-1:])):
                return
            time.sleep(3)


def _lines(run: dict[str, Any]) -> Iterator[str]:
    from shoal.pipeline.monitor.events import Progress
    from shoal.pipeline.monitor.progress import printable, summary

    progress = Progress(
        **{field.name: run[field.name] for field in fields(Progress) if field.name in run}
    )
    running = f", {run['running']:,} running" if run["state"] == "running" else ""
    yield printable(f"{run['name']}: {summary(progress)}{running}")
    for title, lines in _sections(run).items():
        if lines:
            yield title
            yield from (f"  {printable(line)}" for line in lines)


def _sections(run: dict[str, Any]) -> dict[str, list[str]]:
    from dask.utils import format_bytes

    def listed(key: str) -> list[Any]:
        return list(run.get(key, [])[:_LISTED])

    def units(key: str) -> list[str]:
        return [f"{x['seconds']:8.2f} s  {x['index']}: {x['item']}" for x in listed(key)]

    live = run["state"] == "running"
    again = " Run it again to resume." if run["state"] in ("killed", "cancelled") else ""
    return {
        "Error": run.get("error", "").splitlines(),
        "Checkpoint": [f"{run['saved']:,} results are saved.{again}"] if run.get("saved") else [],
        "Findings": [f"{x['text']} {x['remedy']}" for x in listed("findings")],
        "Failures": [
            "{count:,} of {cause}, such as {item}: {message}".format(**x, **x["examples"][0])
            for x in listed("failures")
        ],
        "Figures": [
            f"{x['name']}: {x['value']:,.0f}, {x['rate']:,.0f} a second"
            if "rate" in x
            else f"{x['name']}: {x['value']}"
            for x in listed("figures")
        ],
        "Running now": units("running_now"),
        "Slowest": units("slowest"),
        "Workers": [
            f"{x['name']}: {x['cpu']:.1f} of {x['slots']} cores, {format_bytes(x['memory'])}"
            for x in listed("workers") * live
        ],
        "Jobs": [f"{x['id']}: {x['state']} {x['reason']}" for x in listed("jobs") * live],
        "What to ask for": [run["next_time"]] if run.get("next_time") else [],
    }
