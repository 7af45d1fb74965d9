"""What a function does and what it uses, without its comments, docstring or line numbers."""

import ast
import dis
import functools
import importlib.util
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal.pipeline.isolation.surroundings import is_users_code

_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])


def is_users(value: Any) -> bool:
    """Tell a function or class that the user wrote."""
    if isinstance(value, types.FunctionType):
        # Not by __module__, which a library's decorator copies from the function that it wraps.
        module = value.__globals__.get("__name__", "")
        return is_users_code(module, value.__globals__.get("__file__", value.__code__.co_filename))
    if isinstance(value, type):
        return _is_users_module(sys.modules.get(value.__module__))
    return False


def _is_users_module(module: Any) -> bool:
    if not isinstance(module, types.ModuleType):
        return False
    return is_users_code(module.__name__, vars(module).get("__file__"))


def library_function(function: types.FunctionType) -> Any:
    """Describe a library's function by name, and by the values that it was made with."""
    name = function.__code__.co_qualname
    library = str(function.__globals__.get("__name__")).partition(".")[0]
    if "<" not in name:
        return library, name
    body = _instructions(function.__code__) if name.endswith("<lambda>") else None
    return library, name, body, function.__defaults__, _closure(function)


def anatomy(code: Any) -> tuple[Any, dict[str, Any]]:
    """Split a function or class of the user's into its own text and the values that it uses."""
    if isinstance(code, type):
        return (code.__bases__, dict(_members(code))), {}
    names = {name for inner in _nested(code.__code__) for name in inner.co_names}
    used = _closure(code)
    for inner in _nested(code.__code__):
        constants: list[Any] = [0, None]
        for step in dis.get_instructions(inner):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in code.__globals__:
                used[step.argval] = code.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME":
                level, members = constants[-2:]
                used.update(_imported(code, step.argval, level, members or ()))
            elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants.append(step.argval)
    modules = {name: value for name, value in used.items() if _is_users_module(value)}
    seen = set()
    while modules:  # `helpers.clean(x)` uses `clean`, wherever `helpers` came from.
        prefix, module = modules.popitem()
        seen.add(module)
        for name in sorted(names & vars(module).keys()):
            value = used[f"{prefix}.{name}"] = vars(module)[name]
            if _is_users_module(value) and value not in seen:
                modules[f"{prefix}.{name}"] = value
    used.pop("__file__", None)  # Moving or renaming a script changes nothing that it computes.
    return (_instructions(code.__code__), code.__defaults__, code.__kwdefaults__), used


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    for name, member in vars(kind).items():
        if isinstance(member, staticmethod | classmethod):
            yield name, member.__func__
        elif isinstance(member, property):
            yield name, (member.fget, member.fset)
        elif isinstance(member, functools.cached_property):
            yield name, member.func
        elif isinstance(member, types.FunctionType):
            if is_users(member):
                yield name, member
        elif not name.startswith("__") and name != "_abc_impl" and not hasattr(member, "__set__"):
            yield name, member


def _closure(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been set yet.
            values[name] = cell.cell_contents
    return values


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> Any:
    """List a function's steps. No-ops only mark lines, so jumps are counted without them."""
    steps: list[dis.Instruction] = []
    places = {}
    for step in dis.get_instructions(code):
        places[step.offset] = len(steps)
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(step)

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in _JUMPS:
            return places[step.argval]
        if step.opcode in dis.hasconst:
            constant = code.co_consts[step.arg or 0]
            return _instructions(constant) if isinstance(constant, types.CodeType) else constant
        return step.argval

    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return arguments, [(step.opname, argument(step)) for step in steps]


def _imported(function: Any, name: str, level: int, members: tuple[str, ...]) -> dict[str, str]:
    """Return the syntax of the user's modules that a function imports in its body.

    They are read from their files, because this process may never have imported them.
    """
    found = {}
    with suppress(ImportError, ValueError, AttributeError, TypeError, OSError, SyntaxError):
        name = importlib.util.resolve_name(
            "." * level + name, function.__globals__.get("__package__")
        )
        top = importlib.util.find_spec(name.partition(".")[0])
        if top is None or (top.origin and not is_users_code(top.name, top.origin)):
            return {}
        for module in (name, *(f"{name}.{member}" for member in members)):
            spec = importlib.util.find_spec(module)
            if spec and spec.origin and spec.origin.endswith(".py"):
                found[f"import {module}"] = ast.dump(ast.parse(Path(spec.origin).read_bytes()))
    return found
