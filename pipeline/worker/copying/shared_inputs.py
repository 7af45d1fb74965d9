"""Giving each item the shared inputs as they were given, whatever earlier items did to theirs.

A copy for each item would cost too much, so a thread keeps one, and looks at it now and then. If
it has changed, the items that may have seen that run again, and all later ones get their own.
"""

import copy
import dataclasses
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.introspect.linked import Linked
from shoal.pipeline.worker.copying.changes import Observation
from shoal.pipeline.worker.copying.copies import IMMUTABLE
from shoal.pipeline.worker.copying.snapshots import COMPRESSED, Snapshot, is_immutable

#: Items run for this many times as long as it takes to look at their inputs.
WORK_PER_CHECK = 10
# Until checks have taken this long, there is one after every item.
_FREE_SECONDS = 0.01
_NOTICE_SECONDS = 5

#: A keyword of the function's. Any other input has a tuple for its name, and writable arrays.
Name = Any


class SharedInputs:
    """A stage's shared inputs in one process."""

    def __init__(self, values: dict[Name, Any], *, protect: bool) -> None:
        self._fixed: dict[Name, Any] = {}
        self._snapshots: dict[Name, Snapshot] = {}
        self._idle: list[Copies] = []
        for name, value in values.items():
            if snapshot := _snapshot(name, value) if protect else None:
                self._snapshots[name] = snapshot
            else:
                self._fixed[name] = _as_given(name, value)

    @property
    def fixed(self) -> dict[Name, Any]:
        """Those that every item gets as they are."""
        return {name: value for name, value in self._fixed.items() if type(value) is not Linked}

    def new_copies(self) -> "Copies":
        return Copies(self._fixed, self._snapshots)

    @contextmanager
    def copies(self) -> Iterator["Copies"]:
        """Lend a thread its own. After an error they are dropped, since they may have changed."""
        try:
            copies = self._idle.pop()
        except IndexError:
            copies = self.new_copies()
        yield copies
        self._idle.append(copies)


def _snapshot(name: Name, value: Any) -> Snapshot | None:
    if type(value) in IMMUTABLE or (isinstance(name, str) and is_immutable(value)):
        return None
    try:
        snapshot = Snapshot(value)
        snapshot.copy()
    except Exception:  # A lock or a connection, on threads. It is there to be shared.
        return None
    return snapshot


def _as_given(name: Name, value: Any) -> Any:
    return read_only(value) if isinstance(name, str) else value


class Copies:
    """The shared inputs of one thread."""

    def __init__(self, fixed: dict[Name, Any], snapshots: dict[Name, Snapshot]) -> None:
        self._values, self._snapshots = dict(fixed), snapshots
        #: Each input is either renewed for every item, or else checked against its state.
        self._changing: set[Name] = set()
        self._states: dict[Name, Observation] = {}
        self._checking = self._copying = 0.0
        #: How long the last check took.
        self.check_seconds = 0.0
        for name, snapshot in snapshots.items():
            self._values[name] = _as_given(name, snapshot.copy())
            self._states[name] = Observation(self._values[name])
        self._linked = [name for name, value in self._values.items() if type(value) is Linked]

    @property
    def may_change(self) -> bool:
        return bool(self._states)

    def for_item(self) -> dict[Name, Any]:
        if self._changing:
            self._renew()
        if not self._linked:
            return self._values
        return self._values | {k: x for name in self._linked for k, x in self._values[name].items()}

    def unchecked_seconds(self) -> float:
        """Return how long items may run before the next check. At least one does."""
        if not self._states:
            return math.inf
        return 0 if self._checking < _FREE_SECONDS else WORK_PER_CHECK * self.check_seconds

    def have_changed(self) -> bool:
        """Tell whether the items since the last check changed an input that they had in common."""
        if not self._states:
            return False
        start = monotonic()
        changed = {name for name, state in self._states.items() if not state.still_holds()}
        self._changing |= changed
        for name in changed:
            del self._states[name]
        self.check_seconds = monotonic() - start
        self._checking += self.check_seconds
        return bool(changed)

    def _renew(self) -> None:
        start, before, changing = monotonic(), self._copying, self._changing
        for name in changing:
            self._values[name] = _as_given(name, self._snapshots[name].copy())
        self._copying += monotonic() - start
        if before < _NOTICE_SECONDS <= self._copying:
            logging.getLogger("shoal").warning(
                "Items change their input %s, so each gets a new copy, which has taken %.0f s so "
                "far. If the changes may last, as a cache's may, return it from setup instead.",
                ", ".join(sorted(f"`{x if isinstance(x, str) else x[0]}`" for x in changing)),
                self._copying,
            )


def read_only(value: Any) -> Any:
    """Return a view whose arrays cannot be written, also in sparse matrices and frozen records."""
    if is_a(value, "numpy", "ndarray"):
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) is Linked:
        return Linked({name: read_only(member) for name, member in value.items()})
    if type(value) is tuple:
        return tuple(map(read_only, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(read_only, value))
    if is_a(value, "scipy.sparse", *COMPRESSED):
        if not value.has_canonical_format:  # SciPy would tidy it in place, even to read it.
            return value.copy()
        return _with_read_only(value, ["data", "indices", "indptr"])
    if dataclasses.is_dataclass(type(value)) and value.__dataclass_params__.frozen:
        return _with_read_only(value, [field.name for field in dataclasses.fields(value)])
    return value


def _with_read_only(record: Any, names: list[str]) -> Any:
    views = {name: read_only(getattr(record, name, None)) for name in names}
    views = {name: view for name, view in views.items() if view is not getattr(record, name, None)}
    twin = copy.copy(record) if views else record
    for name, view in views.items():
        object.__setattr__(twin, name, view)
    return twin
