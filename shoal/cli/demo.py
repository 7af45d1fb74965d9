"""`shoal demo`: all four workloads, on generated data whose truth is known."""

import os
import sys
import time
from importlib import import_module
from typing import Any

import click

from shoal.cli.common import ITEMS_FAILED, RunFlags, runs_work

_WORKLOADS = ("factors", "linkage", "graphs", "decoding")


@click.command()
@runs_work(cluster="local")
def demo(flags: RunFlags) -> None:
    """Run the four workloads on generated data, and check them against its truth.

    \b
    Example:
      shoal demo --workers 4
    """
    rows: list[dict[str, Any]] = []
    with flags.connected() as options:
        for workload in _WORKLOADS:
            flags.say(f"Running {workload}...")
            folder = flags.checkpoint and os.path.join(flags.checkpoint, workload)
            start = time.perf_counter()
            run = import_module(f"shoal.tasks.{workload}.demo").run
            results = run(**options | {"checkpoint": folder})
            seconds = round(time.perf_counter() - start, 1)
            rows += [{"workload": workload, **x._asdict(), "seconds": seconds} for x in results]
    passed = all(row["passed"] for row in rows)
    if flags.as_json:
        flags.report({"results": rows, "passed": passed})
    else:
        _print_table(rows)
    if not passed:
        sys.exit(ITEMS_FAILED)


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table("workload", "data", "measure", "found", "truth", "", box=box.SIMPLE_HEAD)
    previous = None
    for row in rows:
        about = [row["workload"], row["data"]]
        verdict = "[green]ok[/]" if row["passed"] else "[red]WRONG[/]"
        shown = ["", ""] if about == previous else about
        table.add_row(*shown, row["measure"], row["found"], row["truth"], verdict)
        previous = about
    Console(width=None if sys.stdout.isatty() else 160).print(table)
