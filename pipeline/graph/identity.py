"""Digests of values and functions that are the same in every process and on every day.

`dask.tokenize` will not do: it names an importable function without reading it, changes with
comments and the hash seed, and lets some different arrays of strings collide.
"""

import copyreg
import functools
import hashlib
import os
import types
from collections.abc import Iterator
from typing import Any

from shoal._lazy import loaded_classes
from shoal.pipeline.graph import source_code
from shoal.pipeline.graph.box import Box
from shoal.pipeline.isolation.surroundings import Surroundings

_PLAIN = frozenset([type(None), bool, int, float, complex, str])
_CONTAINERS = (list, tuple, dict, set, frozenset)


class Unidentifiable(TypeError):
    """A value, such as an open file, has no content by which to know it again."""


class Incidental(types.SimpleNamespace):
    """Inputs that cannot change a good result, such as time limits, and so make nothing stale."""


class Digester:
    """Digests values by content, and the user's functions by what they do and all that they use."""

    def __init__(self) -> None:
        self._remembered: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            plain = _plain_bytes(value)  # The walk's own answer, without the cost of a walk.
            return hashlib.sha256(b"plain:%d:%s" % (len(plain), plain)).digest()[:16]
        return _Walk(self).digest(value)

    def remembered(self, value: Any) -> bytes:
        """Digest a value that may be large and met again, while it is known not to change."""
        if type(value) in _PLAIN:
            return self.digest(value)
        if id(value) not in self._remembered:
            whole = fingerprint(value) if source_code.is_users(value) else value
            self._remembered[id(value)] = value, self.digest(whole)
        return self._remembered[id(value)][1]


def fingerprint(value: Any, label: str = "") -> dict[str, str]:
    """Return a digest for a value and for each piece of the user's code and data that it uses.

    The keys, such as "the function `score`", name what differs between two fingerprints.
    """
    walk = _CodeWalk()
    whole = walk.digest(value).hex()
    return {**walk.finish(), label: whole}


def _plain_bytes(value: Any) -> bytes:
    if type(value) is int:
        return b"int:%x" % value  # Python refuses to write a huge integer in decimal.
    return f"{type(value).__name__}:{value!a}".encode()


class _Walk:
    """One pass over one value."""

    def __init__(self, digester: Digester | None) -> None:
        self._digester = digester
        self._open: dict[int, int] = {}
        self._objects: dict[int, tuple[Any, int]] = {}

    def digest(self, value: Any) -> bytes:
        sha = hashlib.sha256()
        self._feed(sha, value)
        return sha.digest()[:16]

    def _code(self, value: Any) -> Any:
        """Return what stands for one of the user's functions or classes."""
        assert self._digester
        return self._digester.remembered(value)

    def _opaque(self, value: Any) -> Any:
        raise Unidentifiable(
            f"a {type(value).__name__} has no content that can be recognised again"
        )

    def _feed(self, sha: Any, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            _feed_bytes(sha, b"plain", _plain_bytes(value))
        elif kind in (bytes, bytearray):
            _feed_bytes(sha, b"bytes", value)
        elif kind in _CONTAINERS:
            self._feed_container(sha, value)
        elif kind in loaded_classes("numpy", "ndarray", "memmap"):
            import numpy

            self._feed(sha, ("array", str(value.dtype), value.shape))
            if value.dtype.hasobject:
                self._feed(sha, value.ravel().tolist())
            else:
                _feed_bytes(sha, b"data", numpy.ascontiguousarray(value).reshape(-1).view("u1"))
        elif kind in loaded_classes("numpy", "int64", "float64", "bool_", "str_"):
            # np.int64(3) and 3 are one item, so that a list and an array give the same streams.
            self._feed(sha, value.item())
        elif source_code.is_users(value):
            self._feed(sha, ("code", self._code(value)))
        elif id(value) in self._objects:  # Objects often refer to each other.
            self._feed(sha, ("again", self._objects[id(value)][1]))
        else:
            if not isinstance(value, _NAMED):
                self._objects[id(value)] = value, len(self._objects)
            self._feed(sha, ("object", _known_form(value) or self._pickled_form(value)))

    def _feed_container(self, sha: Any, value: Any) -> None:
        if id(value) in self._open:
            self._feed(sha, ("cycle", self._open[id(value)]))
            return
        self._open[id(value)] = len(self._open)
        sha.update(b"%s:%d:" % (type(value).__name__.encode(), len(value)))
        if isinstance(value, set | frozenset):
            sha.update(b"".join(sorted(self._digest_apart(member) for member in value)))
        elif isinstance(value, dict):
            self._feed(sha, [list(value), list(value.values())])
        elif len(value) > 16 and (text := _as_text(value)):
            _feed_bytes(sha, b"plains", text)
        else:
            for member in value:
                self._feed(sha, member)
        del self._open[id(value)]

    def _digest_apart(self, member: Any) -> bytes:
        """Digest a set's member so that the members before it make no difference."""
        count = len(self._objects)
        digest = self.digest(member)
        while len(self._objects) > count:
            self._objects.popitem()
        return digest

    def _pickled_form(self, value: Any) -> Any:
        reducer = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return self._opaque(value)
        if isinstance(reduced, str):
            return reduced
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


class _CodeWalk(_Walk):
    """A walk that digests each of the user's functions, classes and variables on its own."""

    def __init__(self) -> None:
        super().__init__(None)
        self._labels: dict[int, str] = {}
        self._met: list[Any] = []
        self._parts: dict[str, str] = {}

    def finish(self) -> dict[str, str]:
        for code in self._met:  # This grows as helpers are found.
            label = self._labels[id(code)]
            own, variables = source_code.anatomy(code)
            self._parts[label] = self.digest(own).hex()
            for name, value in variables.items():
                self._parts[f"`{name}`, used by {label}"] = self._digest_apart(value).hex()
        return self._parts

    def _code(self, value: Any) -> Any:
        if id(value) not in self._labels:
            kind = "class" if isinstance(value, type) else "function"
            label = f"the {kind} `{value.__qualname__}`"
            namesakes = sum(known.startswith(label) for known in self._labels.values())
            self._labels[id(value)] = f"{label} (number {namesakes + 1})" if namesakes else label
            self._met.append(value)
        return self._labels[id(value)]

    def _opaque(self, value: Any) -> Any:
        return type(value).__qualname__  # A lock or a connection does not decide a result.


def _as_text(values: Any) -> bytes | None:
    """Write a sequence of plain values in one call, which is ten times quicker than walking it."""
    if not set(map(type, values)) <= _PLAIN:
        return None
    try:
        return ascii(values).encode()
    except ValueError:  # An integer is too long to write.
        return None


def _feed_bytes(sha: Any, tag: bytes, content: Any) -> None:
    sha.update(b"%s:%d:" % (tag, len(content)))
    sha.update(content)


_NAMED = (type, types.ModuleType, types.BuiltinFunctionType, os.PathLike, range, slice)


def _known_form(value: Any) -> Any:
    """Return a value's content where its pickle holds caches, addresses or a library's insides."""
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, Box):
        return "box", value.value()
    if isinstance(value, Surroundings):
        return "surroundings"
    if isinstance(value, Incidental):
        return "incidental"
    if isinstance(value, os.PathLike):
        return "path", os.fspath(value)
    if isinstance(value, types.ModuleType):
        return "module", value.__name__
    if isinstance(value, type):
        return "class", value.__module__.partition(".")[0], value.__qualname__
    if isinstance(value, types.FunctionType):
        return source_code.library_function(value)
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
