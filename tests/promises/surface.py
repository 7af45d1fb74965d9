"""The public surface, and what counts as breaking it.

`python -m tests.promises.surface` records additions in surface.json. It refuses to record a break.

Each name has a list of parameters, written as in Python: those before `*` may be given by
position, and those with `=` may be left out. Commands, routes and settings are written likewise.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path

import click
import yaml

import shoal
import shoal.tasks
from shoal.cli import main
from shoal.pipeline.checkpoint.results import SavedResult
from shoal.pipeline.driver.explain import Plan, StagePlan
from shoal.pipeline.monitor.events import Progress

RECORD = Path(__file__).with_name("surface.json")
#: Users are given these, and never import them.
RETURNED = [Plan, Progress, SavedResult, StagePlan]


def current():
    workloads = [x.name for x in pkgutil.iter_modules(shoal.tasks.__path__) if x.name[0] != "_"]
    public = {f"a returned {kind.__name__}": kind for kind in RETURNED}
    for module in ["shoal", "shoal.data", *(f"shoal.tasks.{name}" for name in workloads)]:
        home = import_module(module)
        public |= {f"{module}.{name}": getattr(home, name) for name in home.__all__}
    surface = {
        member: [] if member.endswith("__getitem__") else _parameters(inner)
        for name, value in public.items()
        for member, inner in _members(name, value)
    }
    return dict(sorted((surface | _commands("shoal", main) | _settings()).items()))


def breaks(recorded, now):
    """Say how a program written against the recorded surface could fail now."""
    for name, before in recorded.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        old, new = _by_name(before), _by_name(now[name])
        if _positional(new)[: len(_positional(old))] != _positional(old):
            yield f"{name} no longer takes {', '.join(_positional(old))} in that order"
        for parameter, default in old.items():
            if parameter != "*" and parameter not in new:
                yield f"{name} has lost {parameter}"
            elif default and new[parameter] != default:
                yield f"{name} had {parameter}{default}"
        for parameter, default in new.items():
            if parameter not in old and not default and parameter[0] != "*":
                yield f"{name} now needs {parameter}"


def _by_name(parameters):
    return {name: sign + rest for name, sign, rest in (x.partition("=") for x in parameters)}


def _positional(parameters):
    names = list(parameters)
    return names[: next((n for n, name in enumerate(names) if name[0] == "*"), len(names))]


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "shoal"


def _members(name, value):
    yield name, value
    if not isinstance(value, type):
        return
    bases = [base for base in reversed(value.__mro__) if _is_ours(base)]
    found = dict.fromkeys(name for base in bases for name in _documented(base, "Attributes"))
    fields = set()
    if dataclasses.is_dataclass(value):  # Such a field is public only if it is documented.
        fields = {field.name for field in dataclasses.fields(value)}
        found |= dict.fromkeys(x for x in _documented(value, "Parameters") if x in fields)
    for base in bases:
        found |= {member: getattr(value, member, None) for member in vars(base).keys() - fields}
    for member, inner in found.items():
        is_protocol = member in ("__call__", "__enter__", "__getitem__", "__iter__", "__len__")
        if (member[0] != "_" or is_protocol) and not re.fullmatch(r"set_\w+_request", member):
            yield f"{name}.{member}", inner
    if issubclass(value, BaseException):
        yield f"{name} is a {value.__base__.__name__}", None
    if issubclass(value, tuple):
        yield f"{name} unpacks as {', '.join(value._fields)}", None


def _documented(value, section):
    found = re.search(rf"^{section}\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", _doc(value), re.S | re.M)
    lines = re.findall(r"^(\w+(?:, \w+)*)(?: :|$)", found[1], re.M) if found else []
    return [name for line in lines for name in line.split(", ")]


def _doc(value):
    return inspect.cleandoc(value.__doc__ or "")


def _is_made_by_us(value):
    """Tell a class such as `Job`, whose constructor is not public, as the reference does."""
    if not isinstance(value, type) or issubclass(value, tuple):
        return False
    return not _documented(value, "Parameters")


def _parameters(value):
    if not (callable(value) and _is_ours(value)) or _is_made_by_us(value):
        return []
    words, parameters = [], inspect.signature(value).parameters
    for name, parameter in parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(x[0] == "*" for x in words):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if name != "self" and name[0] != "_":
            has_default = parameter.default is not parameter.empty
            words.append(stars + name + (f"={_shown(parameter.default)}" if has_default else ""))
    if words and words[-1].startswith("**"):
        words += [f"{x}=..." for x in _documented(value, "Parameters") if x not in parameters]
    return words


def _shown(value):
    is_plain = isinstance(value, str | float | int | tuple | dict | None)
    return repr(value) if is_plain else "..."


def _commands(name, command):
    arguments, flags = [], []
    for parameter in command.params:
        default = parameter.default if isinstance(parameter.default, str | float | int) else None
        rest = "" if parameter.required else f"={None if default is False else default}"
        if isinstance(parameter, click.Argument):
            arguments.append(f"argument {len(arguments) + 1}{'...' * (parameter.nargs < 0)}{rest}")
        else:
            flags += [flag + rest for flag in (*parameter.opts, *parameter.secondary_opts)]
        choices = getattr(parameter.type, "choices", ())
        flags += [f"{parameter.opts[0]} {choice}=..." for choice in choices]
    found = {f"$ {name}": [*arguments, "*", *sorted(flags)]}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _commands(f"{name} {word}", inner)
    return found


def _settings():
    def flat(prefix, section):
        for name, value in section.items():
            if isinstance(value, dict) and value:
                yield from flat(f"{prefix}{name}.", value)
            else:
                yield f"setting {prefix}{name}", []

    return dict(flat("", yaml.safe_load(pkgutil.get_data("shoal", "shoal.yaml"))))


if __name__ == "__main__":
    surface = current()
    if problems := list(breaks(json.loads(RECORD.read_text()), surface)):
        sys.exit("\n".join(["This would break users' programs:", *problems]))
    lines = (f"{json.dumps(name)}: {json.dumps(words)}" for name, words in surface.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
