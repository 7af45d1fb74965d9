"""Write the reference: a page for each public module, from its `__all__`, and for each command."""

import inspect
import pkgutil
import re
import shutil
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from sphinx.application import Sphinx

import shoal.cli
import shoal.tasks


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", _write_pages)
    app.connect("autodoc-process-signature", _hide_inner_constructor)
    app.connect("autodoc-process-docstring", _use_colons, priority=600)
    return {"parallel_read_safe": True}


def _write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir, "reference")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / ".gitignore").write_text("*\n")
    workloads = [module.name for module in pkgutil.iter_modules(shoal.tasks.__path__)]
    modules = ["shoal", "shoal.data", *(f"shoal.tasks.{x}" for x in workloads if x[0] != "_")]
    pages = {name: _module_page(name) for name in modules}
    pages["the-command"] = _command_sections(click.Context(shoal.cli.main, info_name="shoal"))
    for name, paragraphs in pages.items():
        (folder / f"{name}.rst").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def _hide_inner_constructor(
    app: Sphinx, kind: str, name: str, value: Any, options: Any, signature: str | None, *_: Any
) -> tuple[str, None] | None:
    """A class that documents no parameters is one that shoal makes, such as `Job`."""
    if not signature or not inspect.isclass(value) or issubclass(value, tuple):
        return None
    return None if "Parameters\n" in (value.__doc__ or "") else ("", None)


def _use_colons(
    app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    """Napoleon puts two hyphens between a name and its meaning."""
    lines[:] = [re.sub(r"(?<=[*)`]) --( |$)", r":\1", line, count=1) for line in lines]


def _heading(title: str, level: int) -> str:
    return f"{title}\n{'=-~'[level] * len(title)}"


def _module_page(name: str) -> Iterator[str]:
    module = import_module(name)
    yield _heading(name, 0)
    yield f".. automodule:: {name}"
    for member in module.__all__:
        value = getattr(module, member)
        if inspect.isclass(value):
            kind = "exception" if issubclass(value, Exception) else "class"
            yield f".. auto{kind}:: {member}"
            for own in _own_members(value):
                kind = "method" if callable(getattr(value, own)) else "property"
                yield f"   .. auto{kind}:: {own}"
        else:
            yield f".. auto{'function' if callable(value) else 'data'}:: {member}"


def _own_members(cls: type) -> list[str]:
    """Name the public methods and properties that shoal defines, and not those of a library."""

    def is_ours(value: Any) -> bool:
        function = getattr(value, "fget", None) or getattr(value, "func", value)
        function = getattr(function, "__func__", function)
        return inspect.isfunction(function) and function.__module__.startswith("shoal")

    names = [name for name in dir(cls) if not name.startswith("_")]
    return [name for name in names if is_ours(inspect.getattr_static(cls, name))]


def _command_sections(context: click.Context, level: int = 0) -> Iterator[str]:
    command = context.command
    yield _heading(context.command_path if level else "The shoal command", level)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield _code(usage, "text")
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield _code(paragraph[2:], "text") if paragraph[:1] == "\b" else _escaped(paragraph)
    for parameter in command.params:
        flags, meaning = parameter.get_help_record(context) or ("", "")
        if flags.startswith("-"):
            yield f"``{flags}``\n" + textwrap.indent(_escaped(meaning) or "\\ ", "   ")
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            if inner and not inner.hidden:
                yield from _command_sections(click.Context(inner, context, name), level + 1)


def _code(text: str, language: str) -> str:
    return f".. code-block:: {language}\n\n" + textwrap.indent(text, "   ")


def _escaped(text: str) -> str:
    """Help is plain text, but for its `code`."""
    escapes = str.maketrans({sign: f"\\{sign}" for sign in "\\*_|-"})
    pieces = " ".join(text.split()).split("`")
    return "`".join(x if n % 2 else x.translate(escapes) for n, x in enumerate(pieces))
