"""The digests that may never change: they choose each key's random stream, and format 1 has them.

They miss differences, so nothing new is saved under them.
"""

import ast
import copyreg
import dis
import functools
import importlib.util
import os
import stat
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal._imported import is_a, loaded_classes
from shoal.pipeline.digest.bytecode import JUMPS
from shoal.pipeline.digest.digester import CodeWalk, Digester, Fingerprint, Walk, feed_bytes
from shoal.pipeline.digest.forms import Incidental, Unidentifiable
from shoal.pipeline.digest.source_code import closure
from shoal.pipeline.introspect.users_code import is_users_code, nested_code

_NAMED = (type, types.ModuleType, types.BuiltinFunctionType, os.PathLike, range, slice)


def seed_digest(key: Any) -> bytes:
    """Return the bytes that choose a key's random stream, which no release may change."""
    return FrozenDigester().digest(key)


class FrozenDigester(Digester):
    size = 16

    def is_code(self, value: Any) -> bool:
        return _is_users(value)

    def samples(self, samples: Any) -> str:
        """Digest some of a store's samples."""
        return self.digest([_summary(sample, 2) for sample in samples]).hex()

    def known_form(self, value: Any) -> Any:
        """Return what stands for a value, unless its pickle does."""
        return _known_form(value)

    def _walk(self, in_content: bool = True) -> Walk:
        return _Walk(self, in_content)

    def _code_walk(self) -> CodeWalk:
        return _CodeWalk(self)


class _Walk(Walk):
    _digester: FrozenDigester

    def _feed_other(self, sha: Any, value: Any) -> None:
        kind = type(value)
        if kind in (bytes, bytearray):
            feed_bytes(sha, b"bytes", value)
        elif kind in loaded_classes("numpy", "ndarray", "memmap"):
            import numpy

            self._feed(sha, ("array", str(value.dtype), value.shape))
            if value.dtype.hasobject:
                self._feed(sha, value.ravel().tolist())
            else:
                feed_bytes(sha, b"data", numpy.ascontiguousarray(value).reshape(-1).view("u1"))
        elif kind in loaded_classes("numpy", "int64", "float64", "bool_", "str_"):
            self._feed(sha, value.item())
        elif _is_users(value):
            self._feed(sha, ("code", self._code(value)))
        elif id(value) in self._objects:
            self._feed(sha, ("again", self._objects[id(value)][1]))
        else:
            if not isinstance(value, _NAMED):
                self._objects[id(value)] = value, len(self._objects)
            form = self._digester.known_form(value) or self._pickled_form(value)
            self._feed(sha, ("object", form))

    def _pickled_form(self, value: Any) -> Any:
        reducer = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            if isinstance(self, CodeWalk):
                return type(value).__qualname__
            raise Unidentifiable(
                f"a {type(value).__name__} has no content that can be recognised again"
            ) from None
        if isinstance(reduced, str):
            return reduced
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


class _CodeWalk(_Walk, CodeWalk):
    def finish(self) -> Fingerprint:
        parts = {}
        for code in self._met:
            label = self._labels[id(code)]
            own, variables = _parts_of(code)
            parts[label] = self.digest(own).hex()
            for name, value in variables.items():
                parts[f"`{name}`, used by {label}"] = self._digest_apart(value).hex()
        return parts


def _known_form(value: Any) -> Any:
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, Incidental):
        return "incidental"
    if isinstance(value, os.PathLike):
        return "path", os.fspath(value)
    if isinstance(value, types.ModuleType):
        return "module", value.__name__
    if isinstance(value, type):
        return "class", value.__module__.partition(".")[0], value.__qualname__
    if isinstance(value, types.FunctionType):
        return _library_function(value)
    if isinstance(value, types.MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, types.MappingProxyType):
        return "mapping", dict(value)
    if isinstance(value, functools._lru_cache_wrapper):
        return "cached", value.__wrapped__
    if library == "numba" and hasattr(value, "py_func"):
        return "compiled", value.py_func
    if library == "pandas":
        return _pandas_form(value)
    if library == "scipy" and getattr(value, "format", None) in ("csr", "csc", "coo"):
        where = (value.row, value.col) if value.format == "coo" else (value.indptr, value.indices)
        return value.format, value.shape, value.data, [index.astype("int64") for index in where]
    if library == "xarray" and hasattr(value, "coords"):
        variables = dict(getattr(value, "variables", None) or {"": value, **value.coords})
        content = {name: (v.dims, v.values, v.attrs) for name, v in variables.items()}
        return "xarray", getattr(value, "_name", None), content, value.attrs
    if library == "torch" and hasattr(value, "detach"):
        return "tensor", str(value.dtype), value.detach().cpu().double().numpy()
    return None


def _pandas_form(value: Any) -> Any:
    import pandas as pd

    def content(column: Any) -> Any:
        categories = getattr(column.dtype, "categories", None)
        return str(column.dtype), categories, column.to_numpy()

    if isinstance(value, pd.DataFrame):
        return "frame", value.columns, value.index, [content(column) for _, column in value.items()]
    if isinstance(value, pd.Series):
        return "series", value.name, value.index, content(value)
    if isinstance(value, pd.Index):
        levels = [content(value.get_level_values(level)) for level in range(value.nlevels)]
        return "index", list(value.names), levels
    return None


def _is_users(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        module = value.__globals__.get("__name__", "")
        return is_users_code(module, value.__globals__.get("__file__", value.__code__.co_filename))
    if isinstance(value, type):
        return _is_users_module(sys.modules.get(value.__module__))
    return False


def _is_users_module(module: Any) -> bool:
    if not isinstance(module, types.ModuleType):
        return False
    return is_users_code(module.__name__, vars(module).get("__file__"))


def _library_function(function: types.FunctionType) -> Any:
    name = function.__code__.co_qualname
    library = str(function.__globals__.get("__name__")).partition(".")[0]
    if "<" not in name:
        return library, name
    body = _instructions(function.__code__) if name.endswith("<lambda>") else None
    return library, name, body, function.__defaults__, closure(function)


def _parts_of(code: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(code, type):
        return (code.__bases__, dict(_members(code))), {}
    names = {name for inner in nested_code(code.__code__) for name in inner.co_names}
    used = closure(code)
    for inner in nested_code(code.__code__):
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
    while modules:
        prefix, module = modules.popitem()
        seen.add(module)
        for name in sorted(names & vars(module).keys()):
            value = used[f"{prefix}.{name}"] = vars(module)[name]
            if _is_users_module(value) and value not in seen:
                modules[f"{prefix}.{name}"] = value
    used.pop("__file__", None)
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
            if _is_users(member):
                yield name, member
        elif not name.startswith("__") and name != "_abc_impl" and not hasattr(member, "__set__"):
            yield name, member


def _instructions(code: types.CodeType) -> Any:
    steps: list[dis.Instruction] = []
    places = {}
    for step in dis.get_instructions(code):
        places[step.offset] = len(steps)
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(step)

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in JUMPS:
            return places[step.argval]
        if step.opcode in dis.hasconst:
            constant = code.co_consts[step.arg or 0]
            return _instructions(constant) if isinstance(constant, types.CodeType) else constant
        return step.argval

    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return arguments, [(step.opname, argument(step)) for step in steps]


def _imported(function: Any, name: str, level: int, members: tuple[str, ...]) -> dict[str, str]:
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


def _summary(value: Any, depth: int) -> Any:
    if is_a(value, "numpy", "ndarray") and value.nbytes >= 1 << 14 and value.dtype != object:
        from google_crc32c import value as crc32c

        return str(value.dtype), value.shape, crc32c(value.tobytes())
    if isinstance(value, os.PathLike) or (isinstance(value, str) and len(value) < 4096):
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(value)).st_mode):
                return value, status.st_size, status.st_mtime_ns
    if depth and isinstance(value, Mapping):
        return {key: _summary(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, tuple | list) and len(value) <= 16:
        return [_summary(inner, depth - 1) for inner in value]
    return value
