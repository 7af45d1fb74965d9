"""`shoal exec`: a command for each item, with no shell."""

import os
import shlex
import shutil
import sys
from typing import Any

import click

import shoal
from shoal.cli.common import ITEMS_FAILED, RunFlags, runs_work
from shoal.cli.items import given_items, takes_items

_ON_THIS_MACHINE = ("sync", "threads", "processes", "local")
_SHELL_WORDS = ("|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1")


@click.command("exec")
@click.argument("command")
@takes_items
@click.option("--warm-up", metavar="COMMAND", help="Run this first, and ignore its failure.")
@click.option("--publish", metavar="COMMAND", help="Run this after COMMAND has succeeded.")
@click.option("--retries", type=int, default=0, help="Try a failed COMMAND this many times more.")
@click.option("--timeout", type=float, metavar="SECONDS", help="End a step that takes longer.")
@click.option("--logs", metavar="DIR", help="Write each item's output to a file here.")
@click.option("--max-failures", type=int, help="Stop when more items than this have failed.")
@click.option("--dry-run", is_flag=True, help="Print the commands, and run none.")
@runs_work(in_children=True)
def exec_command(
    flags: RunFlags,
    command: str,
    items: tuple[str, ...],
    source: str | None,
    patterns: tuple[str, ...],
    storage: dict[str, Any],
    warm_up: str | None,
    publish: str | None,
    max_failures: int | None,
    dry_run: bool,
    **settings: Any,
) -> None:
    """Run COMMAND for each item, with the item in place of each {}.

    COMMAND is split into words once, and no shell sees it, so an item is always one argument. With
    no {}, the item is the last argument. Items come from the arguments, a file or standard input.
    Each one's output is printed whole, in input order. A failed item does not stop the others.

    The exit status is 1 if any item failed. --json gives the counts items and failed, and a row for
    each item under results.

    \b
    Examples:
      shoal exec 'gzip --keep {}' --files 'exports/**/*.csv' --checkpoint runs/gzip
      shoal exec 'docker build -t shop/{} {}' api web --publish 'docker push shop/{}' --retries 2
    """
    from shoal.tasks.commands.job import each_target, outcome_of, settings_of, steps_of
    from shoal.tasks.commands.steps import words_for

    flags.check_outputs({}, [source, *items])
    steps = steps_of(warm_up=warm_up, build=command, publish=publish)
    targets = list(given_items(items, source, patterns, storage))
    job = each_target(settings_of(steps, **settings), targets)
    _check_commands(flags, steps, find_programs=not dry_run)
    if dry_run:
        commands = [words_for(step, target) for target in targets for step in steps.values()]
        if flags.as_json:
            flags.report({"items": len(targets), "commands": commands})
        else:
            _write("".join(f"{shlex.join(words)}\n" for words in commands))
        return
    results, failed = [], 0
    with (
        flags.connected() as options,
        job.submit(errors="collect", max_failures=max_failures, **options) as run,
    ):
        for outcome, target in zip(map(outcome_of, run), targets, strict=True):
            failed += not outcome.ok
            if flags.as_json:
                results.append({"item": target, **outcome._asdict()})
                continue
            _write(outcome.stdout)
            _write(outcome.stderr, err=True)
            if not outcome.ok:
                where = f" The log is {outcome.log}" if outcome.log else ""
                # A step's error has its command, and so names the item. A crash's does not.
                what = outcome.error if outcome.step else f"{target}: {outcome.error}"
                _write(f"Failed: {str(what).rstrip('.')}.{where}\n", err=True)
    if flags.as_json:
        flags.report({"items": len(targets), "failed": failed, "results": results})
    if failed:
        flags.say(f"{failed:,} of {len(targets):,} items failed.")
        sys.exit(ITEMS_FAILED)


def _check_commands(flags: RunFlags, steps: dict[str, Any], find_programs: bool) -> None:
    # A cluster's nodes may have programs that this machine lacks.
    find_programs &= flags.cluster in _ON_THIS_MACHINE
    for step, words in steps.items():
        program = words[0]
        must_exist = find_programs and step != "warm_up" and "{}" not in program
        if must_exist and not shutil.which(program):
            raise shoal.InputError(f"Cannot run {program!r}: there is no such program.")
        if found := [word for word in words if word in _SHELL_WORDS]:
            flags.say(
                f"There is no shell, so {found[0]} is an argument of {program}. For a shell, write "
                """sh -c 'SCRIPT' sh {} and use "$1" in the script."""
            )


def _write(text: str, err: bool = False) -> None:
    if text:
        click.echo(os.fsencode(text), nl=False, err=err)
