"""Caches that the user's code fills while it runs in this process, which make nothing stale.

A dict that a function stores into may be a cache or may be an input, so none is ignored whole.
What appeared in it while a stage was running is left out, for as long as it stays as it appeared.
The same goes for a variable or an attribute that was None, or absent, until the code set it.
"""

import copy
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from shoal.pipeline.digest import bytecode

_ABSENT: Any = object()
Fingerprinter = Callable[[Any], dict[str, str]]


class _Place(NamedTuple):
    """A variable or an attribute that some code fills."""

    owner: weakref.ref[Any]
    name: str
    read: Callable[[Any, str], Any]

    def value(self) -> Any:
        owner = self.owner()
        return _ABSENT if owner is None else self.read(owner, self.name)


class _Filling(NamedTuple):
    """What appeared in a place during one stage."""

    place: _Place
    #: The keys that a dict gained. With none, the value itself took the place of `before`.
    keys: list[Any]
    before: Any
    fingerprint: Fingerprinter
    content: dict[str, str] | None

    def is_untouched(self, value: Any) -> bool:
        filled = [value.get(key) for key in self.keys] if self.keys else value
        now = _content_of(filled, self.fingerprint)
        return now is not None and now == self.content


_places: dict[tuple[int, str], _Place] = {}
#: By the id of the value that was set, or of the dict that grew.
_fillings: dict[int, list[_Filling]] = {}
_is_reading_whole = ContextVar("is_reading_whole", default=False)


@contextmanager
def filling(fingerprint: Fingerprinter) -> Iterator[None]:
    """Take what appears in the known caches during this block for the work of the code itself."""
    before = [(place, place.value()) for place in list(_places.values())]
    keys = [set(value) if isinstance(value, dict) else set() for _, value in before]
    try:
        yield
    finally:
        for number, fillings in list(_fillings.items()):
            if all(id(filled.place.value()) != number for filled in fillings):
                _fillings.pop(number, None)
        for (place, old), old_keys in zip(before, keys, strict=True):
            _note(place, old, old_keys, fingerprint)


def _note(place: _Place, old: Any, old_keys: set[Any], fingerprint: Fingerprinter) -> None:
    now = place.value()
    if now is old and isinstance(now, dict):
        if added := {key: value for key, value in list(now.items()) if key not in old_keys}:
            content = _content_of(list(added.values()), fingerprint)
            filled = _Filling(place, list(added), None, fingerprint, content)
            _fillings.setdefault(id(now), []).append(filled)
    elif now is not old and (old is None or old is _ABSENT):
        filled = _Filling(place, [], old, fingerprint, _content_of(now, fingerprint))
        _fillings.setdefault(id(now), []).append(filled)


def _content_of(value: Any, fingerprint: Fingerprinter) -> dict[str, str] | None:
    token = _is_reading_whole.set(True)  # A cached value may lead back to its cache.
    try:
        return fingerprint(value)
    except Exception:  # It then counts as a change, which is safe.
        return None
    finally:
        _is_reading_whole.reset(token)


def as_given(name: str, value: Any) -> Any:
    """Return a variable's value as it would be if no run had filled it."""
    if id(value) not in _fillings or _is_reading_whole.get():
        return value
    added = set()
    for filled in _fillings.get(id(value), ()):
        is_here = filled.place.value() is value and (filled.keys or filled.place.name == name)
        if is_here and filled.is_untouched(value):
            if not filled.keys:
                return filled.before
            added.update(filled.keys)
    given = copy.copy(value) if added else value
    for key in added:
        given.pop(key, None)
    return given


def variable_as_given(
    function: types.FunctionType, name: str, value: Any, reading: bytecode.Reading
) -> Any:
    if name in reading.filled:
        _watch(function, name, _variable)
    given = as_given(name, value)
    return None if given is _ABSENT else given


def attributes_as_given(owner: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of one of the user's objects, classes or functions."""
    for name in _filled_by(owner):
        _watch(owner, name, _attribute)
    given = {name: as_given(name, value) for name, value in attributes.items()}
    return {name: value for name, value in given.items() if value is not _ABSENT}


def defaults_of(function: types.FunctionType) -> dict[str, Any]:
    code, defaults = function.__code__, function.__defaults__ or ()
    names = reversed(code.co_varnames[: code.co_argcount])
    return dict(zip(names, reversed(defaults), strict=False)) | (function.__kwdefaults__ or {})


def _filled_by(owner: Any) -> set[str]:
    if isinstance(owner, types.FunctionType):
        return set(bytecode.read(owner.__code__).filled)
    return _filled_by_methods(owner if isinstance(owner, type) else type(owner))


@functools.lru_cache(256)
def _filled_by_methods(kind: type) -> set[str]:
    names = set()
    for name, member in (item for base in kind.__mro__ for item in vars(base).items()):
        if isinstance(member, functools.cached_property):
            names.add(name)
        elif isinstance(member, property | classmethod):
            member = member.fget if isinstance(member, property) else member.__func__
        if isinstance(member, types.FunctionType) and name != "__init__":
            names |= bytecode.read(member.__code__).filled
    return names


def _watch(owner: Any, name: str, read: Callable[[Any, str], Any]) -> None:
    key = id(owner), f"{read.__name__} {name}"
    if key not in _places:
        with suppress(TypeError):  # It has slots, and cannot be referred to weakly.
            reference = weakref.ref(owner, lambda _, forget=_places.pop: forget(key, None))  # type: ignore[misc]
            _places[key] = _Place(reference, name, read)


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name, _ABSENT)


def _variable(function: types.FunctionType, name: str) -> Any:
    free = function.__code__.co_freevars
    if function.__closure__ and name in free:
        with suppress(ValueError):
            return function.__closure__[free.index(name)].cell_contents
    return defaults_of(function).get(name, function.__globals__.get(name, _ABSENT))
