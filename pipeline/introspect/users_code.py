"""Telling the user's own code from libraries', and its text as this process imported it."""

import argparse
import functools
import hashlib
import os
import sys
import time
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

#: Python's own classes in which users keep their settings.
RECORDS = (types.SimpleNamespace, argparse.Namespace)
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class ModuleVersion(NamedTuple):
    file: str
    #: A digest of the text, which `texts` has. It is empty for a compiled module.
    version: str


texts: dict[str, bytes] = {}
_imported: dict[str, tuple[object, ModuleVersion]] = {}


@functools.cache
def is_users_code(module_name: str, file: str | None) -> bool:
    """Tell the user's own code from Python's, installed libraries' and ours."""
    if module_name == "__main__":
        return True
    if file is None or module_name.partition(".")[0] == "shoal":
        return False
    in_library = any(f"{os.sep}{folder}{os.sep}" in file for folder in _LIBRARY_FOLDERS)
    return not in_library and not file.startswith((_STANDARD_LIBRARY, "<frozen"))


def _is_users_namespace(namespace: dict[str, Any]) -> bool:
    name, file = namespace.get("__name__"), namespace.get("__file__")
    return isinstance(name, str) and is_users_code(name, file if isinstance(file, str) else None)


def namespace_of(value: object) -> dict[str, Any]:
    """Return a value's own attributes, without changing it: `vars` would load a lazy module."""
    if type(value) is functools.partial:  # Asking gives it a dict, and so another pickle.
        return value.__reduce__()[2][3] or {}  # type: ignore[return-value]
    try:
        namespace: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return namespace


def loaded_modules() -> dict[str, dict[str, Any]]:
    """Return the namespaces of the user's modules in this process, but for the script's."""
    found = {name: namespace_of(sys.modules.get(name)) for name in _names(*_last_import())}
    return {name: namespace for name, namespace in found.items() if namespace.get("__file__")}


def _last_import() -> tuple[int, str]:
    names = list(sys.modules)
    return len(names), names[-1]


@functools.lru_cache(maxsize=1)
def _names(module_count: int, last: str) -> list[str]:
    """Search again only after an import, since a search takes milliseconds."""
    loaded = {name: namespace_of(module) for name, module in sys.modules.copy().items()}
    return [
        name
        for name, namespace in loaded.items()
        if _is_users_namespace(namespace) and namespace["__name__"] != "__main__"
    ]


def sources() -> dict[str, ModuleVersion]:
    """Return the user's modules. Each is read once for each import, so later edits do not count."""
    found = {}
    for name, namespace in loaded_modules().items():
        spec = namespace.get("__spec__")  # A reload makes a new one.
        if name not in _imported or _imported[name][0] is not spec:
            _imported[name] = spec, _read(name, namespace)
        found[name] = _imported[name][1]
    return found


def is_edited(module: str) -> bool:
    """Tell a module whose file had other code by the time that it was first read."""
    return module in cloudpickle.list_registry_pickle_by_value()


def keep_text(text: bytes) -> str:
    """Put a module's text in `texts`, and return its version."""
    version = hashlib.sha256(text).hexdigest()[:16]
    texts[version] = text
    return version


def _read(name: str, namespace: dict[str, Any]) -> ModuleVersion:
    file, module = namespace["__file__"], sys.modules[name]
    with suppress(OSError, ValueError):
        if file.endswith(".py"):
            with open(file, "rb") as opened:
                text, changed = opened.read(), os.fstat(opened.fileno()).st_ctime
            if changed > process_start() - 1 and not _defines(text, namespace):
                cloudpickle.register_pickle_by_value(module)  # Only memory has the old code.
            elif name in _imported and is_edited(name):
                cloudpickle.unregister_pickle_by_value(module)
            return ModuleVersion(file, keep_text(text))
    return ModuleVersion(file, "")


@functools.cache
def process_start() -> float:
    """Return when this process began. Linux gives the time of boot only to the second."""
    import psutil

    error = 0.0
    if hasattr(time, "CLOCK_BOOTTIME"):
        error = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return float(psutil.Process().create_time() + error)


def _defines(text: bytes, namespace: dict[str, Any]) -> bool:
    """Tell whether a text compiles to the functions and methods that a module has."""
    file = namespace["__file__"]
    try:
        compiled = set(nested_code(compile(text, file, "exec", dont_inherit=True)))
    except SyntaxError:
        return False
    values = list(namespace.values())
    values += [x for kind in values if isinstance(kind, type) for x in vars(kind).values()]
    return all(
        code in compiled for value in values for code in _code_in(value) if code.co_filename == file
    )


def _code_in(value: Any) -> Iterator[types.CodeType]:
    """Yield a function's code, also from under its decorators."""
    for _ in range(8):
        if isinstance(value, types.FunctionType):
            yield value.__code__
        elif isinstance(value, staticmethod | classmethod | property):
            value = value.fget if isinstance(value, property) else value.__func__
            continue
        value = namespace_of(value).get("__wrapped__")


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)
