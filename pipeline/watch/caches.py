"""Telling that an item has filled a cache, so that later items depend on what it read."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from shoal.pipeline.isolation.reach import Reach
from shoal.pipeline.isolation.users_code import namespace_of

_MOST_MEMBERS = 64


class Caches:
    """The state that outlives an item: globals, closures, callable objects and `setup`'s values."""

    def __init__(self, reach: Reach, holders: list[Any]) -> None:
        self._globals = [x for x in reach.globals.values() if x[1]]
        self._globals += [(vars(owner), names) for owner, names in reach.used.items()]
        self._cells = [cell for x in reach.functions for cell in x.__closure__ or ()]
        self._holders = [*holders, *(x.__defaults__ for x in reach.functions), *reach.functions]
        self._last = self._outline()

    def have_grown(self) -> bool:
        """Tell whether any has changed since the last call."""
        before, self._last = self._last, self._outline()
        return before != self._last

    def _outline(self) -> list[Any]:
        values = [namespace.get(name) for namespace, names in self._globals for name in names]
        for cell in self._cells:
            with suppress(ValueError):
                values.append(cell.cell_contents)
        with suppress(RuntimeError):  # Another thread's item is changing one.
            return [mark for value in (*values, *self._holders) for mark in _marks(value, 2)]
        return []


def _marks(value: Any, depth: int) -> Iterator[Any]:
    """Yield what changes when something is stored. Counters and logs store nothing for later."""
    if isinstance(value, int | float):
        yield 0
    elif isinstance(value, list):
        yield bool(value)
    elif isinstance(value, functools._lru_cache_wrapper):
        yield value.cache_info().misses
    elif isinstance(value, type) or type(value).__name__ == "module":
        return
    else:
        members = value if isinstance(value, dict) else namespace_of(value)
        yield id(value), len(members)
        inner = value if isinstance(value, tuple) else members.values()
        for member in islice(inner, _MOST_MEMBERS) if depth else ():
            yield from _marks(member, depth - 1)
