"""Sending once, and digesting once, the functions and large arguments that queued calls repeat."""

import itertools
import pickle
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.calls.items import Common, can_be_shared
from shoal.pipeline.environment.module_globals import Collector
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.shared_value import SharedValue, for_this_machine, size_of
from shoal.pipeline.worker.copying.copies import IMMUTABLE

# Calls may take turns among so many functions, and each is still sent once.
_MOST_FUNCTIONS = 8
_SAMPLED_ROWS = 32


@dataclass(eq=False)
class Shared:
    """A value as it was sent."""

    marker: Common
    sent: SharedValue
    #: The checksums of the modules' variables that it uses.
    variables: Any
    #: The last moment at which the value was known to be as it was sent.
    moment: int
    digest: bytes | None = None


class Sharing:
    """A value is shared from the second call in a row that has it.

    Each new one makes the workers load their inputs again, so one that only recurs now and then,
    such as a fold's rows, goes with its calls.
    """

    def __init__(self, maps: Maps, least_bytes: float) -> None:
        self._maps, self._least_bytes = maps, least_bytes
        self._names = map("input_{}".format, itertools.count())
        self._functions: OrderedDict[Hashable, Shared | None] = OrderedDict()
        self._arguments: dict[Hashable, Shared | None] = {}
        #: By name. One lasts while later calls may have it, or an unfinished call holds it.
        self.live: weakref.WeakValueDictionary[str, Shared] = weakref.WeakValueDictionary()
        self.has_new = False

    def of_call(
        self, function: Any, arguments: list[Any], since: int, now: int, *, at_once: bool
    ) -> dict[int, Shared]:
        """Return, by id, what is shared of a call that was made at the moment `since`.

        `at_once` says that more calls with these values are likely to follow.
        """
        before, self._arguments = self._arguments, {}
        for value in arguments:
            is_new = id(value) not in self._arguments
            if is_new and is_large(value, self._least_bytes) and can_be_shared(value, 0):
                self._arguments[id(value)] = self._shared(value, before, since, now, at_once)
        found = {id(x): shared for x in arguments if (shared := self._arguments.get(id(x)))}
        functions, name = self._functions, _identity(function)
        functions[name] = shared = self._shared(function, functions, since, now, at_once)
        functions.move_to_end(name)
        if len(functions) > _MOST_FUNCTIONS:
            functions.popitem(last=False)
        return found | ({id(function): shared} if shared else {})

    def take(self) -> dict[str, SharedValue]:
        """Return them all for the workers, who get the modules' variables as they are now."""
        self.has_new, live = False, dict(self.live)
        for shared in live.values():
            if shared.variables and shared.variables != self._variables_of(shared.sent.value()):
                shared.variables, shared.moment = None, -1
        return {name: shared.sent for name, shared in live.items()}

    def _variables_of(self, value: Any) -> Any:
        return Collector(self._maps).collect(value).checksums

    def _shared(
        self, value: Any, seen: dict[Hashable, Shared | None], since: int, now: int, at_once: bool
    ) -> Shared | None:
        if not (at_once or _identity(value) in seen):
            return None
        known = seen.get(_identity(value))
        if known and known.moment >= since:
            return known
        try:
            sent = for_this_machine(value, self._maps) if self._maps == "by file" else None
            sent = sent or SharedValue(value, maps=self._maps)
            variables = self._variables_of(value)
            if (
                known
                and known.variables == variables
                and sent.pickled().equals(known.sent.pickled())
            ):
                known.moment = now
                return known
            sent.seal()
        except Exception:  # It then goes with its call, and only that fails.
            return None
        shared = Shared(Common(next(self._names)), sent, variables, now)
        self.live[shared.marker.name], self.has_new = shared, True
        return shared


def is_large(value: Any, least_bytes: float) -> bool:
    """A table's cells may be long texts, so some of its rows are measured."""
    if type(value) in IMMUTABLE:
        return False
    if size_of(value) >= least_bytes:
        return True
    has_objects = is_a(value, "numpy", "ndarray") and value.ndim and value.dtype.hasobject
    if not (has_objects or is_a(value, "pandas", "DataFrame", "Series")):
        return False
    step = len(value) // _SAMPLED_ROWS + 1
    try:
        rows = getattr(value, "iloc", value)
        sampled, empty = (len(pickle.dumps(x)) for x in (rows[::step], rows[:0]))
        return (sampled - empty) * step >= least_bytes
    except Exception:  # It is for its call to fail.
        return False


def _identity(value: Any) -> Hashable:
    """Each look at an object's method gives a new one."""
    return (id(value.__func__), id(value.__self__)) if type(value) is MethodType else id(value)
