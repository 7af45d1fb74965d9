"""Telling that an item has filled a cache, so that later items depend on what it read."""

import functools
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.introspect.users_code import namespace_of
from shoal.pipeline.tracing import native_readers
from shoal.pipeline.tracing.states import States

_MOST_MEMBERS = 64
_MOST_CACHES = 1000
_NO_CACHE = frozenset([type(None), str, bytes, type, ModuleType])

#: A variable, as the id of its owner and its name.
_Place = tuple[int, str]
#: For each cache of this process that holds what was read: its outline, and those files. A later
#: job that uses the cache reads nothing.
_filled: dict[_Place, tuple[list[Any], States]] = {}


class Caches:
    """The state that outlives an item: globals, closures, callable objects and `setup`'s values."""

    def __init__(self, reach: Reach, holders: list[Any]) -> None:
        self._reach = reach
        self._holders = [holder for holder in holders if type(holder) is not FunctionType]
        self._last = self._outlines()

    def files(self) -> States:
        """Return what the caches were filled from, unless they have been emptied since."""
        found: States = {}
        for place in self._last.keys() & _filled.keys():
            outline, files = _filled.get(place, ([], {}))
            found |= files if outline == self._last[place] else {}
        return found

    def have_grown(self, files: States) -> bool:
        """Tell whether any has changed since the last call, and note that it then holds `files`."""
        before, self._last = self._last, self._outlines()
        changed = [place for place, now in self._last.items() if before.get(place, now) != now]
        for place in changed:
            outline, earlier = _filled.pop(place, ([], {}))
            earlier = earlier if outline == before[place] else {}
            earlier.update(files)
            if earlier:
                _filled[place] = self._last[place], earlier
        while len(_filled) > _MOST_CACHES:
            _filled.pop(next(iter(_filled)), None)
        return bool(changed)

    def _outlines(self) -> dict[_Place, list[Any]]:
        with suppress(RuntimeError):  # Another thread's item is changing one.
            return {
                place: [id(value)] if type(value) in _NO_CACHE else list(_marks(value, 2))
                for place, value in self._values()
            }
        return {}

    def _values(self) -> Iterator[tuple[_Place, Any]]:
        reach = self._reach
        for (
            namespace,
            names,
        ) in reach.globals.values():  # Logs and counters store nothing for later.
            yield from (((id(namespace), x), namespace.get(x)) for x in names & reach.consulted)
        for owner, names in reach.used.items():
            yield from (((id(owner), name), vars(owner).get(name)) for name in names)
        for function in reach.functions:
            if function.__defaults__ or vars(function):
                yield (id(function), ""), (function.__defaults__, vars(function))
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                with suppress(ValueError):
                    if name in reach.consulted:
                        yield (id(cell), name), cell.cell_contents
        yield from (((id(holder), "self"), holder) for holder in self._holders)


def _marks(value: Any, depth: int) -> Iterator[Any]:
    """Yield what changes when something is stored. A number inside an object is a counter."""
    if type(value) is FunctionType and value.__globals__ is vars(
        native_readers
    ):  # It comes and goes.
        value = vars(value)["__wrapped__"]
    if isinstance(value, int | float):
        yield value if depth == 2 else 0
    elif isinstance(value, functools._lru_cache_wrapper):
        yield value.cache_info().misses
    elif isinstance(value, list):
        yield [id(member) for member in value[:_MOST_MEMBERS]] if depth == 2 else bool(value)
    elif isinstance(value, tuple):
        yield from (
            x for member in value[:_MOST_MEMBERS] if depth for x in _marks(member, depth - 1)
        )
    elif not isinstance(value, type | ModuleType):
        members = value if isinstance(value, dict) else namespace_of(value)
        members = vars(value) if isinstance(value, threading.local) else members
        yield id(value), len(members)
        for member in islice(members.values(), _MOST_MEMBERS) if depth else ():
            is_stored = members is value and depth == 2 and isinstance(member, int | float)
            yield from [member] if is_stored else _marks(member, depth - 1)
