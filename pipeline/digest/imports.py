"""Modules that are known by their files, since this process may never have imported them."""

import ast
import functools
import hashlib
import importlib.util
import os
import pkgutil
import sys
import types
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shoal.pipeline.digest import bytecode
from shoal.pipeline.digest.data_forms import Form
from shoal.pipeline.introspect import libraries

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
#: Reading more of an installed package would hold up the run, and its version covers the rest.
_MOST_PACKAGE_BYTES = 250_000


class _Source(NamedTuple):
    #: A digest of the syntax, without docstrings.
    syntax: str
    imports: tuple[str, ...]
    #: The names that it reads, and those that it binds.
    read: frozenset[str]
    bound: frozenset[str]
    #: The variables that it sets once, to a literal.
    literals: dict[str, Any]


def made_by(
    function: types.FunctionType, reading: bytecode.Reading, texts: set[str]
) -> tuple[dict[str, Any], set[str]]:
    """Follow a function's imports, which `texts` may name.

    Return the user's modules, described, and the names of the others.
    """
    package = function.__globals__.get("__package__")
    names = [name for statement in reading.imports for name in _named(*statement, package)]
    mentioned = reading.variables | reading.attributes
    if bytecode.IMPORTERS & mentioned or {"sys", "modules"} <= mentioned:
        names += [name for text in sorted(texts) for name in _named_by_text(text, package)]
    asked = reading.attributes | reading.strings | {x for *_, ys in reading.imports for x in ys}
    found: dict[str, Any] = {}
    others = set()
    for name in names:  # This grows as their imports are read.
        if f"import {name}" in found or not (file := libraries.file_of(name)):
            continue
        if not libraries.is_own(name, file):
            others.add(name)
        elif libraries.find(name) and (source := _source(name, file)):
            found[f"import {name}"] = Form(source.syntax)
            found |= _set_from_outside(name, source, asked | source.read)
            names += source.imports
    return found, others


def package_of(function: Any) -> dict[str, str]:
    """Digest the installed package that defines a function, which a user may have rebuilt."""
    while isinstance(function, functools.partial):
        function = function.func
    module = str(getattr(function, "__module__", ""))
    file = None if libraries.is_ours_or_pythons(module) else libraries.file_of(module)
    if not file or libraries.is_own(module, file):
        return {}
    top, names, size, sha = module.partition(".")[0], [module], 0, hashlib.sha256()
    for name in names:  # The nearest come first.
        spec = libraries.find(name)
        if not (spec and spec.origin and os.path.isfile(spec.origin)):
            continue
        if (size := size + os.path.getsize(spec.origin)) > _MOST_PACKAGE_BYTES:
            break
        if source := _source(name, spec.origin):
            sha.update(source.syntax.encode())
            inner = [x for x in source.imports if x.partition(".")[0] == top]
            names += [x for x in dict.fromkeys(inner) if x not in names]
    return {f"the code of `{top}`": sha.hexdigest()[:40]}


def _named(module: str, level: int, members: Iterable[str], package: str | None) -> list[str]:
    """List the modules that an import statement may run."""
    try:
        parts = importlib.util.resolve_name("." * level + module, package).split(".")
    except ImportError:
        return []
    packages = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
    return [*(f"{packages[0]}.{member}" for member in members), *packages]


def _named_by_text(text: str, package: str | None) -> list[str]:
    """List the modules that a string names, or that it begins, as in f"plugins.{name}"."""
    name = text.lstrip(".")
    if not all(part.isidentifier() for part in name.rstrip(".").split(".")) or name == "__main__":
        return []
    names = _named(name.rstrip("."), len(text) - len(name), (), package)
    if names and not (text[-1] != "." and libraries.find(names[0])):
        home, _, start = (names[0] + "." * (text[-1] == ".")).rpartition(".")
        if home and (spec := libraries.find(home)) and spec.submodule_search_locations:
            listed = pkgutil.iter_modules(spec.submodule_search_locations)
            names += [f"{home}.{x.name}" for x in listed if x.name.startswith(start)]
    return names


def texts_in(values: Iterable[Any]) -> set[str]:
    """Return the strings that are among some values, or in a short list or dict of them."""
    texts: set[str] = set()
    for value in values:
        members = value.values() if isinstance(value, dict) else value
        many = isinstance(value, dict | list | tuple) and len(value) <= 100
        texts.update(x for x in (members if many else [value]) if isinstance(x, str))
    return texts


def _set_from_outside(name: str, source: _Source, asked: frozenset[str]) -> dict[str, Any]:
    """Return the variables that hold something else than the module's own text gives them."""
    changed = {}
    for variable, value in sorted(getattr(sys.modules.get(name), "__dict__", {}).items()):
        if variable not in asked or variable.startswith("__") or type(value) is types.ModuleType:
            continue
        if variable in source.literals:
            is_own = _is_same(value, source.literals[variable])
        else:
            is_own = variable in source.bound or "*" in source.bound
        if not is_own:
            changed[f"{name}.{variable}"] = value
    return changed


def _is_same(value: Any, literal: Any) -> bool:
    if type(value) is not type(literal):
        return False
    return value == literal if isinstance(value, set) else repr(value) == repr(literal)


def _source(name: str, file: str) -> _Source | None:
    with suppress(OSError, SyntaxError, ValueError):
        content = Path(file).read_bytes()
        if not file.endswith(".py"):
            digest = hashlib.sha256(content).hexdigest()
            return _Source(digest, (), frozenset(), frozenset("*"), {})
        is_package = os.path.basename(file) == "__init__.py"
        return _parsed(content, name if is_package else name.rpartition(".")[0])
    return None


@functools.lru_cache(256)
def _parsed(content: bytes, package: str) -> _Source:
    tree = ast.parse(content)
    imports, read, written = [], set(), set()
    bound: Counter[str] = Counter()
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        imports += _imported_by(node, package)
        bound.update(_bound_by(node))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            read.add(node.id)
        written.add(_filled_by(node))
    rebound = {name for x in ast.walk(tree) if isinstance(x, ast.Global) for name in x.names}
    literals = {
        name: value
        for name, value in _literals(tree)
        # A variable that starts as None, and that a function sets, is taken for a cache.
        if name not in written and (value is not None if name in rebound else bound[name] == 1)
    }
    syntax = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    return _Source(syntax, tuple(imports), frozenset(read), frozenset(bound), literals)


def _imported_by(node: ast.AST, package: str) -> list[str]:
    match node:
        case ast.Import(names):
            return [name for alias in names for name in _named(alias.name, 0, (), package)]
        case ast.ImportFrom(module, names, level):
            return _named(module or "", level, [alias.name for alias in names], package)
        case ast.Call(ast.Name(called) | ast.Attribute(_, called), [ast.Constant(str(name)), *_]):
            level = len(name) - len(name.lstrip("."))
            return _named(name[level:], level, (), package) if called in bytecode.IMPORTERS else []
    return []


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.AsyncFunctionDef(name):
            return [name]
        case ast.alias(name, other):
            return [other or name.partition(".")[0]]
    return []


def _filled_by(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(ast.Name(name), _, ast.Store()):
            return name
        case ast.Attribute(ast.Name(name), method) if method in bytecode.FILLING_METHODS:
            return name
    return None


def _literals(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                with suppress(ValueError, TypeError):
                    yield name, ast.literal_eval(value)  # type: ignore[arg-type]
