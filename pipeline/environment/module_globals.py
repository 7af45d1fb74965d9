"""The values that the driver has in the user's modules, which another process only imports."""

import enum
import functools
import os
import sys
import types
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from shoal.pipeline.introspect.libraries import is_users_class, is_users_namespace
from shoal.pipeline.introspect.linked import Linked, linked
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.introspect.users_code import RECORDS, is_edited, namespace_of
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.pickles import Pickled, pickle_of


class _Key(NamedTuple):
    """A step into a dict. A bare name is a step to an attribute."""

    key: Any


#: A module's name, and the steps from there.
Place = tuple[Any, ...]
Places = tuple[Place, ...]

_LARGE_BYTES = 1 << 20


class ModuleGlobals:
    """Module variables, class attributes and defaults that some code uses."""

    def __init__(
        self, values: dict[Places, Pickled], caches: list[Place], empty: set[Place]
    ) -> None:
        self.values, self._caches = values, caches
        #: Once given, these are left as they are: caches, and tables too large to compare again.
        self._lasting = {
            places
            for places, pickled in values.items()
            if empty.issuperset(places) or pickled.nbytes > _LARGE_BYTES
        }
        self.checksums = {places: pickled.checksum() for places, pickled in values.items()}
        self._token = os.urandom(12)

    def differ(self) -> bool:
        """Tell whether this process was last given other values for any of them."""
        given = [(_given.get(x, now), now) for xs, now in self.checksums.items() for x in xs]
        return any(then != now for then, now in given)

    def changes(self) -> int:
        """Count the times that this process's values of them have been replaced."""
        return sum(_replaced[place] for places in self.values for place in places)

    def adopt(self, *, only_new: bool = False) -> None:
        """Give this process's modules these values.

        One that is empty on the driver is taken for a cache. What items put there lasts until the
        driver changes something.
        """
        differ = self.differ()
        if self._token == _history.last and not differ:
            return
        for places, pickled in self.values.items():
            if differ or places[0] not in _given or not (only_new or places in self._lasting):
                _replaced.update(places if _assign(places, pickled) else ())
        for place in self._caches if differ else ():
            with suppress(ImportError, AttributeError):
                _find(place).cache_clear()
        _given.update((x, now) for places, now in self.checksums.items() for x in places)
        _history.last = _history.last if only_new else self._token


NO_VARIABLES = ModuleGlobals({}, [], set())
_given: dict[Place, int] = {}
_replaced: Counter[Place] = Counter()
_own: set[Place] = set()
#: The token of the last that were adopted here.
_history = types.SimpleNamespace(last=None)


def keep_own(*code: Any) -> None:
    """From now on, leave the variables that some code uses as this process has them."""
    _own.update(place for place, _ in Collector._used(Reach().add(*code)))


class Collector:
    """Finds, on the driver, the variables that a stage's code uses."""

    def __init__(self, maps: Maps = "by file") -> None:
        self._maps = maps
        self._caches: list[Place] = []
        self._reach = Reach(self._note_cache)
        self._taken: set[Place] = set()

    def collect(self, *values: Any) -> ModuleGlobals:
        """Return the variables that these values lead to, and earlier ones did not."""
        used = {
            x: value for x, value in self._used(self._reach.add(*values)) if x not in self._taken
        }
        self._taken |= used.keys()
        empty = {place for place, value in used.items() if _is_empty(value)}
        found: dict[Places, Pickled] = {}
        for place, value in linked(used).items():
            found.update(self._pickled(place, value, depth=3))
        return ModuleGlobals(found, self._caches, empty)

    def _pickled(self, place: Place, value: Any, depth: int) -> Iterator[tuple[Places, Pickled]]:
        """Pickle a value, or else those of its members that can be: a lock may lie beside a rate.

        Linked values go under all their places at once.
        """
        members: dict[Any, Any]
        is_linked = type(value) is Linked
        try:
            whole = value if is_linked else Linked({place: value})
            yield tuple(whole), pickle_of(list(whole.values()), maps=self._maps)
            return
        except Exception:
            if is_linked:
                members, depth = dict(value), depth + 1
            elif type(value) is dict:
                members = {(*place, _Key(x)): value[x] for x in value if isinstance(x, str | int)}
            else:
                is_record = isinstance(value, RECORDS) or is_users_class(type(value))
                members = {(*place, x): y for x, y in namespace_of(value).items() if is_record}
        for inner, member in members.items() if depth else ():
            yield from self._pickled(inner, member, depth - 1)

    def _note_cache(self, value: Any) -> None:
        if isinstance(value, functools._lru_cache_wrapper) and (place := _place_of(value)):
            self._caches.append(place)

    @staticmethod
    def _used(reach: Reach) -> Iterator[tuple[Place, Any]]:
        for namespace, names in reach.globals.values():
            if _is_importable(namespace):
                yield from _among((namespace["__name__"],), namespace, names)
        for owner, names in reach.used.items():
            if (place := _place_of(owner)) and not isinstance(owner, enum.EnumType):
                own = vars(owner)
                patched = {x for x in own if x.startswith("__") and _is_a_patch(own[x])}
                yield from _among(place, own, names | patched)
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
        is_imported_alike = _place_of(value) == place and not is_edited(place[0])
        if not is_descriptor and not is_imported_alike:
            yield place, value


def _is_a_patch(value: Any) -> bool:
    """Tell a function that was put in a special method's place, from one that was written there."""
    if not isinstance(value, types.FunctionType):
        return False
    return is_users_namespace(value.__globals__) and not value.__name__.startswith("__")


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


def _find(place: Place) -> Any:
    found: Any = import_module(place[0])
    for step in place[1:]:
        found = found[step.key] if isinstance(step, _Key) else getattr(found, step)
    return found


def _assign(places: tuple[Place, ...], pickled: Pickled) -> bool:
    """Return whether the values were replaced. Equal ones stay, since others may refer to them."""
    with suppress(Exception):
        if pickle_of([_find(place) for place in places], maps="by file").equals(pickled):
            return False
    for place, value in zip(places, pickled.load(), strict=True):
        if any(place[:n] in _own for n in range(2, len(place) + 1)):
            continue
        try:
            owner, step = _find(place[:-1]), place[-1]
        except (ImportError, LookupError, AttributeError):
            continue  # If the code does use it, the item fails in the same way.
        if isinstance(step, _Key):
            owner[step.key] = value
        else:
            (setattr if isinstance(owner, type) else object.__setattr__)(owner, step, value)
    return True


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, dict | list | set) and not value)
