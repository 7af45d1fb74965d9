"""What stands for an object in a digest: its pickle, unless that holds too much or too little."""

import copyreg
import dataclasses
import enum
import functools
import io
import os
import pathlib
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.digest import bytecode, source_code
from shoal.pipeline.digest.data_forms import Form, data_form, libraries_of
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.serialize.shared_value import SharedValue

#: Is given an object and its attributes, and returns the attributes that count.
Sieve = Callable[[Any, dict[str, Any]], dict[str, Any]]

#: Their scalars, types and offsets are data, like their arrays, and name no library.
_DATA_LIBRARIES = ("numpy", "pandas", "pyarrow")
_LIBRARIES_CACHES = ("_cache", "_is_open")
#: These say nothing of an estimator, also where its class is the user's.
_SKLEARN_NOTES = ["_sklearn_version", "_stop_words_id"]
_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()))
_LARGEST_READ = 64 << 20


class Unidentifiable(TypeError):
    """A value, such as an open file, has no content by which to know it again."""


class Incidental(types.SimpleNamespace):
    """Inputs that cannot change a good result, such as time limits, and so make nothing stale."""


def form_of(value: Any, sieve: Sieve | None = None) -> Form:
    """Describe anything but a plain value, a built-in container or the user's own code."""
    known = data_form(value) or _code_form(value) or _known_form(value) or _library_form(value)
    return known or _pickled_form(value, sieve)


def outline_of(value: Any) -> Form:
    """Describe what can be seen of a value that cannot be pickled. A lock has only its type."""
    kind = type(value)
    content: Any = None
    if isinstance(value, io.IOBase):
        with suppress(AttributeError, ValueError):
            is_input = value.readable() and not value.writable()
            content = value.name if is_input and isinstance(value.name, str) else None  # type: ignore[attr-defined]
    elif isinstance(value, types.GeneratorType) and value.gi_frame:
        content = value.gi_code, list(value.gi_frame.f_locals.values())
    elif kind.__module__ == "_hashlib":
        content = value.digest(32) if value.name.startswith("shake") else value.digest()
    elif is_a(value, "struct", "Struct"):
        content = value.format.encode()
    elif source_code.is_users(kind):
        content = _attributes_form(getattr(value, "__dict__", {}))
    return Form("outline", (kind, content))


def _code_form(value: Any) -> Form | None:
    if isinstance(value, type):
        return _named("class", value.__module__, value.__qualname__)
    if isinstance(value, types.ModuleType):
        return source_code.module_form(value)
    if isinstance(value, types.FunctionType):
        return _library_function_form(value)
    if isinstance(value, types.CodeType):
        return bytecode.read(value).form
    if isinstance(value, types.MethodType):
        return Form("method", (value.__func__, value.__self__))
    if isinstance(value, staticmethod | classmethod):
        return Form(type(value), value.__func__)
    if isinstance(value, property | types.DynamicClassAttribute):
        return Form(type(value), (value.fget, value.fset, value.fdel))
    if isinstance(value, functools.cached_property):
        return Form(type(value), value.func)
    if isinstance(value, functools.singledispatchmethod):
        return Form(type(value), value.dispatcher)
    if isinstance(value, functools._lru_cache_wrapper):
        return Form(("cached", value.cache_parameters()["typed"]), value.__wrapped__)
    return None


def _named(kind: str, module: Any, name: str, content: Any = None) -> Form:
    module = str(module)
    home = "shoal" if module.startswith("shoal.") else module  # Ours may move between releases.
    return Form((kind, home, name), content, modules=[module])


def _library_function_form(function: types.FunctionType) -> Form:
    """Describe a library's function by name, and by the values that it was made with."""
    name, module = function.__code__.co_qualname, function.__globals__.get("__name__")
    wrapped = vars(function).get("__wrapped__")
    if name.startswith("singledispatch."):  # Its closure has a cache.
        return Form("singledispatch", dict(vars(function).get("registry", {})))
    if "<" not in name:
        return _named("function", module, name, wrapped)
    home = sys.modules.get(function.__module__)
    is_exported = getattr(home, "__dict__", {}).get(function.__qualname__) is function
    if is_exported and not source_code.is_users_module(home):
        return _named("function", function.__module__, function.__qualname__)
    body = function.__code__ if name.endswith("<lambda>") else None
    hints = Form(function.__annotations__) if wrapped else None  # A wrapper may enforce them.
    closure = _attributes_form(source_code.closure(function))
    made_with = body, function.__defaults__, function.__kwdefaults__, closure, hints
    return _named("function", module, name, made_with)


def _compiled_form(dispatcher: Any) -> Form | None:
    if not hasattr(dispatcher, "py_func"):
        return None
    if not source_code.is_users(dispatcher.py_func):
        return Form("compiled", dispatcher.py_func)
    # With no leave to compile more, the signatures are those that the user declared.
    declared = [] if getattr(dispatcher, "_can_compile", True) else dispatcher.nopython_signatures
    options = sorted(dispatcher.targetoptions.items()), str(dispatcher.locals), str(declared)
    return Form(("compiled", options), dispatcher.py_func, modules=["numba"])


def _known_form(value: Any) -> Form | None:
    kind = type(value)
    if isinstance(value, SharedValue):
        return Form("shared", value.value())
    if isinstance(value, DriverEnvironment | Incidental) or _is_process_state(value):
        return Form(kind)
    if hasattr(kind, "_digest_form"):
        return Form(kind, value._digest_form())
    if isinstance(value, pathlib.PurePath | os.DirEntry):
        text = value.path if isinstance(value, os.DirEntry) else str(value)
        return Form((kind, text, getattr(value, "__dict__", None)))
    if isinstance(value, enum.Enum):
        own = {name: x for name, x in vars(value).items() if name[0] + name[-1] != "__"}
        return Form(("member", value._name_), (kind, value._value_, _attributes_form(own)))
    if isinstance(value, set | frozenset):  # Its pickle lists the members in the order of hashes.
        return Form("set", (kind, set(value), _attributes_form(getattr(value, "__dict__", {}))))
    if isinstance(value, types.MappingProxyType):
        return Form(kind, dict(value))
    if isinstance(value, _VIEWS):
        return Form(kind, list(value))
    if isinstance(value, memoryview):
        return Form((kind, value.format, value.shape), value.tobytes())
    if isinstance(value, BaseException):  # Its pickle changes once `distributed` is imported.
        return Form("error", (kind, value.__reduce__()[:2], _attributes_form(vars(value))))
    if isinstance(value, weakref.ref):
        return Form(kind, value())
    if isinstance(value, dataclasses.Field):
        options = value.init, value.repr, value.hash, value.compare, value.kw_only, value.metadata
        return Form((value.name, value.type, options), (value.default, value.default_factory))
    return None


def _library_form(value: Any) -> Form | None:
    libraries = libraries_of(value)
    if "numpy" in libraries and is_a(value, "numpy", "vectorize"):
        options = value.otypes, value.excluded, value.signature
        return Form(("vectorized", options), value.pyfunc, modules=["numpy"])
    if "numba" in libraries:
        return _compiled_form(getattr(value, "_dispatcher", value))
    if "dask" in libraries and is_a(value, "dask.delayed", "DelayedLeaf"):  # Its key is random.
        return Form(("delayed", value._pure, value._nout), value._obj)
    if "dask" in libraries and hasattr(type(value), "operand"):  # An expression pickles its caches.
        return Form("expression", (type(value), value.operands))
    if "zarr" in libraries and is_a(value, "zarr", "Array", "Group"):
        return Form((type(value), value.path, value.metadata.to_dict()), value.store)
    if "h5py" in libraries and is_a(value, "h5py", "Dataset", "Group") and value:
        return _hdf5_form(value)
    return None


def _is_process_state(value: Any) -> bool:
    """Tell what `from os import environ` or `from random import random` brings with it."""
    generators = [("random", "_inst"), ("numpy.random.mtrand", "_rand")]
    return value is os.environ or any(
        value is getattr(sys.modules.get(module), name, None) for module, name in generators
    )


def _hdf5_form(node: Any) -> Form:
    labels, file = (type(node), node.name, dict(node.attrs)), node.file.filename
    if is_a(node, "h5py", "Dataset") and node.nbytes <= _LARGEST_READ:
        return Form((labels, file), node[()])
    if not os.path.isfile(file):
        raise Unidentifiable(f"{node.name} is in an HDF5 file that is not on a disk")
    status = os.stat(file)
    return Form((labels, status.st_size, status.st_mtime_ns), file)


def _pickled_form(value: Any, sieve: Sieve | None) -> Form:
    kind = type(value)
    reducer = copyreg.dispatch_table.get(kind)
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        if issubclass(kind, os.PathLike):
            return Form((kind, os.fspath(value)))
        raise Unidentifiable(
            f"a {kind.__name__} has no content that can be recognised again"
        ) from None
    if isinstance(reduced, str):
        return _global_form(value, reduced)
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if len(parts) > 2:
        parts[2] = _state_form(value, parts[2], sieve)
    if str(kind.__module__).partition(".")[0] in _DATA_LIBRARIES and not callable(value):
        return Form(parts)
    return Form("pickled", parts)


def _global_form(value: Any, name: str) -> Form:
    """Describe an object that pickles as its name, such as `math.sqrt` or a sentinel."""
    kind, attributes = type(value), getattr(value, "__dict__", {})
    if source_code.is_users(kind):
        return Form(("global", name), (kind, _attributes_form(_without_docstring(attributes))))
    module = getattr(value, "__module__", None) or kind.__module__
    form = _named("global", module, name, attributes.get("__wrapped__"))
    return form if callable(value) else form._replace(modules=())


def _state_form(value: Any, state: Any, sieve: Sieve | None) -> Any:
    if type(state) is tuple and len(state) == 2:  # The attributes, and then the slots.
        return tuple(_state_form(value, part, sieve) for part in state)
    if type(state) is not dict or not all(type(name) is str for name in state):
        return state
    kind, state = type(value), _without_docstring(state)
    if source_code.is_users(kind):
        state = sieve(value, state) if sieve else state
        ignored = _SKLEARN_NOTES
    else:
        cached = [x for x in state if isinstance(getattr(kind, x, None), functools.cached_property)]
        ignored = [*_SKLEARN_NOTES, *_LIBRARIES_CACHES, *cached]
    counted = {name: x for name, x in state.items() if name not in ignored}
    return _attributes_form(counted) if counted else None


def _without_docstring(attributes: dict[str, Any]) -> dict[str, Any]:
    """Leave out what `functools.update_wrapper` copied, and does not count in the original."""
    if "__wrapped__" not in attributes:
        return attributes
    return {name: x for name, x in attributes.items() if name not in functools.WRAPPER_ASSIGNMENTS}


def _attributes_form(attributes: dict[str, Any]) -> Form:
    names = sorted(attributes)
    return Form(" ".join(names), [attributes[name] for name in names])
