"""The flags that settle how an ambiguous table is read."""

import functools
from collections.abc import Callable
from typing import Any

import click

_FLAGS: dict[str, dict[str, Any]] = {
    "delimiter": {
        "metavar": "CHAR",
        "help": "What separates a table's cells: a character, tab or space.  [default: detected]",
    },
    "decimal": {
        "type": click.Choice([".", ","]),
        "help": "A table's decimal mark, where 1,234 leaves it in doubt.",
    },
    "date-order": {
        "type": click.Choice(["dmy", "mdy", "ymd"]),
        "help": "The order of a table's dates, where 01/02/2024 leaves it in doubt.",
    },
    "encoding": {
        "metavar": "NAME",
        "help": "The encoding of text that is not Unicode.  [default: cp1252]",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook: its name, or 1 for the first."},
    "skip-rows": {
        "type": click.IntRange(0),
        "metavar": "N",
        "help": "How many lines are above a table's header.  [default: detected]",
    },
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags, which it runs under as Dask's `shoal.tables` configuration."""

    @functools.wraps(command)
    def run(*flags: Any, **arguments: Any) -> None:
        import dask.config

        given = {name: arguments.pop(name.replace("-", "_")) for name in _FLAGS}
        with dask.config.set({f"shoal.tables.{k}": v for k, v in given.items() if v is not None}):
            command(*flags, **arguments)

    for name, details in reversed(_FLAGS.items()):
        click.option(f"--{name}", **details)(run)
    return run
