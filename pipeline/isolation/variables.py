"""The values that the driver has in the user's modules, which another process only imports."""

import enum
import functools
import os
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from shoal.pipeline.isolation.file_maps import writable_map_of
from shoal.pipeline.isolation.packing import Packed, pack
from shoal.pipeline.isolation.reach import Reach
from shoal.pipeline.isolation.users_code import is_users_namespace, namespace_of


class _Key(NamedTuple):
    """A step into a dict. A bare name is a step to an attribute."""

    key: Any


#: A module's name, and the steps from there.
Place = tuple[Any, ...]


class Variables:
    """Module variables, class attributes and defaults that some code uses."""

    def __init__(self, values: dict[Place, Packed], caches: list[Place], empty: set[Place]) -> None:
        self.values, self._caches, self._empty = values, caches, empty
        self._checksums = {place: packed.checksum() for place, packed in values.items()}
        self._token = os.urandom(12)

    def differ(self) -> bool:
        """Tell whether this process was last given other values for any of them."""
        return any(_given.get(place, now) != now for place, now in self._checksums.items())

    def adopt(self, *, only_new: bool = False) -> None:
        """Give this process's modules these values.

        One that is empty on the driver is taken for a cache. What items put there lasts until the
        driver changes something.
        """
        differ = self.differ()
        if self._token == history.last and not differ:
            return
        for place, packed in self.values.items():
            if differ or place not in _given or not (only_new or place in self._empty):
                history.changes += _assign(place, packed)
        for place in self._caches if differ else ():
            with suppress(ImportError, AttributeError):
                _find(place).cache_clear()
        _given.update(self._checksums)
        history.last = history.last if only_new else self._token


NO_VARIABLES = Variables({}, [], set())
_given: dict[Place, int] = {}
#: The token of the last that were adopted here, and how many values have been replaced in all.
history = types.SimpleNamespace(last=None, changes=0)


class Collector:
    """Finds, on the driver, the variables that a stage's code uses."""

    def __init__(self) -> None:
        self._caches: list[Place] = []
        self._reach = Reach(self._note_cache)
        self._taken: set[Place] = set()

    def collect(self, *values: Any) -> Variables:
        """Return the variables that these values lead to, and earlier ones did not."""
        found: dict[Place, Packed] = {}
        empty = set()
        for place, value in self._used(self._reach.add(*values)):
            if place not in self._taken:
                self._taken.add(place)
                found.update(_packed(place, value, depth=3))
                if value is None or (isinstance(value, dict | list | set) and not value):
                    empty.add(place)
        return Variables(found, self._caches, empty)

    def _note_cache(self, value: Any) -> None:
        if isinstance(value, functools._lru_cache_wrapper) and (place := _place_of(value)):
            self._caches.append(place)

    def _used(self, reach: Reach) -> Iterator[tuple[Place, Any]]:
        for namespace, names in reach.globals.values():
            if _is_importable(namespace):
                yield from _among((namespace["__name__"],), namespace, names)
        for owner, names in reach.used.items():
            if (place := _place_of(owner)) and not isinstance(owner, enum.EnumType):
                yield from _among(place, vars(owner), names)
        for function in reach.functions:
            if place := _place_of(function):
                own = vars(function)
                yield from _among(place, own, {x for x in own if not x.startswith("__")})
                for name in ("__defaults__", "__kwdefaults__"):
                    if defaults := getattr(function, name):
                        yield (*place, name), defaults


def _among(owner: Place, namespace: Any, names: set[str]) -> Iterator[tuple[Place, Any]]:
    for name in sorted(names & namespace.keys()):
        place, value = (*owner, name), namespace[name]
        is_descriptor = hasattr(type(value), "__get__") and not callable(value)
        if not is_descriptor and _place_of(value) != place:  # The import defines it alike.
            yield place, value


def _is_importable(namespace: dict[str, Any]) -> bool:
    name = namespace.get("__name__")
    is_loaded = namespace_of(sys.modules.get(name or "")) is namespace
    return is_loaded and name != "__main__" and is_users_namespace(namespace)


def _place_of(value: Any) -> Place | None:
    """Return where another process finds one of the user's modules, classes or functions."""
    if isinstance(value, types.ModuleType):
        return (value.__name__,) if _is_importable(namespace_of(value)) else None
    with suppress(Exception):  # A proxy may raise anything.
        if callable(value) and _is_importable(namespace_of(sys.modules.get(value.__module__))):
            place = (value.__module__, *value.__qualname__.split("."))
            return place if _find(place) is value else None
    return None


def _packed(place: Place, value: Any, depth: int) -> Iterator[tuple[Place, Packed]]:
    """Pickle a value, or else those of its members that can be: a lock may lie beside a rate."""
    try:
        if writable_map_of(value) is None:  # The import opens the same file.
            yield place, pack(value)
    except Exception:
        members: dict[Any, Any]
        if type(value) is dict:
            members = {_Key(key): x for key, x in value.items() if isinstance(key, str | int)}
        else:
            members = namespace_of(value) if _place_of(type(value)) else {}
        for step, member in members.items() if depth else ():
            yield from _packed((*place, step), member, depth - 1)


def _find(place: Place) -> Any:
    found: Any = import_module(place[0])
    for step in place[1:]:
        found = found[step.key] if isinstance(step, _Key) else getattr(found, step)
    return found


def _assign(place: Place, packed: Packed) -> bool:
    """Return whether the value was replaced. An equal one stays, since others may refer to it."""
    with suppress(Exception):
        if pack(_find(place)).equals(packed):
            return False
    try:
        owner = _find(place[:-1])
    except (ImportError, LookupError, AttributeError):
        return False  # If the code does use it, the item fails in the same way.
    step, value = place[-1], packed.load()
    if step == "__defaults__" and len(own := owner.__defaults__ or ()) == len(value):
        value = tuple(a if _are_equal(a, b) else b for a, b in zip(own, value, strict=True))
    if isinstance(step, _Key):
        owner[step.key] = value
    else:
        (setattr if isinstance(owner, type) else object.__setattr__)(owner, step, value)
    return True


def _are_equal(own: Any, given: Any) -> bool:
    with suppress(Exception):
        return pack(own).equals(pack(given))
    return False
