"""The items of `shoal map` and `shoal exec`: arguments, file patterns, a file or a pipe."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

import shoal
from shoal.cli.common import together
from shoal.cli.pairs import options_from
from shoal.cli.tables import encoding_option


def _storage_options(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"--storage-option takes NAME=VALUE, not {bare[0]!r}.")
    return options_from(pairs)


#: Gives a command the parameters `items`, `source`, `patterns` and `storage`.
takes_items = together(
    click.argument("items", nargs=-1),
    click.option(
        "--from", "source", metavar="FILE", help="Read an item from each line; - is stdin."
    ),
    encoding_option,
    click.option(
        "--files",
        "patterns",
        multiple=True,
        metavar="PATTERN",
        help="Take as items the paths or URLs that match, such as 'data/{a,b}/*.wav&upto=100'.",
    ),
    click.option(
        "--storage-option",
        "storage",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_storage_options,
        help="For URLs, such as anon=true. May be repeated.",
    ),
)


def given_items(
    items: tuple[str, ...],
    source: str | None,
    patterns: tuple[str, ...],
    storage: dict[str, Any],
    as_json: bool = False,
) -> Iterable[Any]:
    """Return a list, or for standard input an iterator."""
    if sum(map(bool, (items, source, patterns))) > 1:
        raise shoal.InputError("Give the items in one way: as arguments, --from or --files.")
    if patterns and as_json:
        raise shoal.InputError("--files gives paths, so leave out --json-items.")
    paths = [path for spec in patterns for path in shoal.files(spec, storage_options=storage)]
    return paths or _read_items(items, source, as_json)


def _read_items(arguments: tuple[str, ...], source: str | None, as_json: bool) -> Iterable[Any]:
    from shoal.pipeline.io.text import read_text

    def parsed(texts: Iterable[str]) -> Iterator[Any]:
        for number, text in enumerate(texts, 1):
            try:
                if text.strip() or arguments:
                    yield json.loads(text) if as_json else text
            except (ValueError, RecursionError) as error:
                raise shoal.InputError(
                    f"Item {number}, {text[:80]!r}, is not JSON: {error}"
                ) from None

    if source not in (None, "-"):
        return list(parsed(read_text(str(source)).split("\n")))
    if arguments and arguments != ("-",):
        return list(parsed(arguments))
    if not source and not arguments and sys.stdin.isatty():
        raise shoal.InputError("No items: give them as arguments, with --from, or through a pipe.")
    arguments = ()
    return parsed(_lines_of_standard_input())


def _lines_of_standard_input() -> Iterator[str]:
    from shoal.pipeline.io.text import recoded, stream_encoding, to_utf8

    # A reader of our own: Python aborts at exit if a thread still waits inside sys.stdin.
    try:
        lines = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    except OSError:
        lines = io.BufferedReader(sys.stdin.buffer)  # type: ignore[arg-type]
    with lines:
        if stream_encoding(lines.peek(200)[:200]) != "utf-8-sig":
            yield from to_utf8(lines.read(), "standard input").decode().split("\n")
        for number, line in enumerate(lines, 1):
            line = line.rstrip(b"\r\n")
            if not line.isascii() and os.path.lexists(line):  # A file's name may be any bytes.
                yield os.fsdecode(line)
            else:
                yield recoded(line, f"line {number} of standard input").decode()
