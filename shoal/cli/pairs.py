"""Flags that take NAME=VALUE, such as `--cluster-option`."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

import shoal
from shoal.cluster.batch import LIST_OPTIONS

# Not an IPv6 address, nor a shell's test such as [ -f a ].
_LIKE_A_COLLECTION = re.compile(r"(?s)\[(?![0-9a-f]*:[0-9a-f]*:| -[a-z] ).*\]|\{.*\}|[\[{(]['\"].*")

cluster_option = click.option(
    "--cluster-option",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="An option of shoal.connect, such as cores=16 or max_jobs=50. May be repeated.",
)


def options_from(pairs: Sequence[str]) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is as in JSON or Python if it can be, and otherwise text."""
    options: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise shoal.InputError(f"--cluster-option takes NAME=VALUE, not {pair!r}.")
        name = name.replace("-", "_")
        value, earlier = _value(name, text), options.get(name)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        elif earlier is not None and name in LIST_OPTIONS:
            value = [*_listed(earlier), *_listed(value)]
        options[name] = value
    return options


def _value(name: str, text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            if isinstance(value, list | tuple):
                return list(value)
            if isinstance(value, dict | str | bool | None):
                return value
            # An account or a key such as 12.10 or 4e21 would not survive as a number.
            if isinstance(value, int | float) and str(value) == text:
                return value
    if _LIKE_A_COLLECTION.fullmatch(text.strip()):
        raise shoal.InputError(
            f"Cannot read {name}={text} as a list or a dict. Quote its texts, and the whole for "
            f"the shell, as in \"{name}=['a', 'b']\"."
        )
    return text


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
