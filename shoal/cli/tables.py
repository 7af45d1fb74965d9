"""The flags that settle how an ambiguous table is read."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
        "help": "The encoding of text that is not Unicode.  [default: cp1252, if it fits]",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook: its name, or 1 for the first."},
    "skip-rows": {
        "type": click.IntRange(0),
        "metavar": "N",
        "help": "How many lines are above a table's header.  [default: detected]",
    },
}


def _use_encoding(context: click.Context, option: click.Parameter, name: str | None) -> None:
    if name is not None:
        import dask.config

        context.with_resource(dask.config.set({"shoal.tables.encoding": name}))


#: For commands that read text, but no table.
encoding_option = click.option(
    "--encoding", callback=_use_encoding, expose_value=False, **_FLAGS["encoding"]
)


def files_of(*tables: Any) -> list[str]:
    """Return the files that some tables have on this machine, for no output may replace one."""
    from shoal._errors import InputError
    from shoal.pipeline.io.tables import list_table
    from shoal.pipeline.io.urls import local_path

    found = []
    for table in filter(None, tables):
        with suppress(InputError):  # Its reader will say so.
            found += [file.url for file in list_table(table)] if local_path(table) else []
    return [local_path(url) or url for url in found]


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags, which it runs under as Dask's `shoal.tables` configuration."""

    @functools.wraps(command)
    def run(*flags: Any, **arguments: Any) -> None:
        import dask.config

        given = {name: arguments.pop(name.replace("-", "_")) for name in _FLAGS}
        settings = {f"shoal.tables.{k}": v for k, v in given.items() if v is not None}
        with dask.config.set(settings), _saying_choices(arguments.get("quiet", False)):
            command(*flags, **arguments)

    for name, details in reversed(_FLAGS.items()):
        click.option(f"--{name}", **details)(run)
    return run


@contextmanager
def _saying_choices(quiet: bool) -> Iterator[None]:
    """Show the readers' warnings at once, as plain notes."""
    from shoal.pipeline.io.options import ReadingWarning

    show_others, said = warnings.showwarning, set()

    def show(message: Any, category: Any, *place: Any, **more: Any) -> None:
        if category is not ReadingWarning:
            show_others(message, category, *place, **more)
        elif not quiet and str(message) not in said:
            said.add(str(message))
            click.echo(message, err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ReadingWarning)
        warnings.showwarning = show
        yield
