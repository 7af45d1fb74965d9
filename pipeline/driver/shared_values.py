"""Shared inputs, kept so that stages which take turns do not send them again."""

import dataclasses
from functools import cached_property
from typing import Any

from shoal.pipeline.digest.digester import Fingerprint, fingerprint
from shoal.pipeline.driver.backends.base import Backend
from shoal.pipeline.serialize.memmaps import Maps
from shoal.pipeline.serialize.shared_value import SharedValue, for_this_machine


@dataclasses.dataclass
class _Entry:
    shared_value: SharedValue
    #: The last stage that used it, and the last moment at which it was known to be current.
    stage: int
    moment: int

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.shared_value.value())


class SharedValueCache:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._entries: dict[int, _Entry] = {}
        self._stage = 0
        #: Counts the times that the user's code may have changed a value in place.
        self.moment = 0

    def for_stage(self, values: dict[str, Any], writes_maps: bool) -> dict[str, SharedValue]:
        """`writes_maps` is for `Parallel`, whose function is a shared input too."""
        self._stage += 1
        maps = self._backend.maps if writes_maps else None
        shared_values = {
            name: self._entry(value, maps).shared_value for name, value in values.items()
        }
        self._entries = {k: x for k, x in self._entries.items() if x.stage >= self._stage - 2}
        return shared_values

    def fingerprint(self, value: Any) -> Fingerprint:
        return self._entry(value).fingerprint

    def _entry(self, value: Any, maps: Maps | None = None) -> _Entry:
        entry = self._entries.get(id(value))
        is_outdated = entry and entry.moment != self.moment and not entry.shared_value.is_current()
        if maps or entry is None or is_outdated:
            wrap = SharedValue if self._backend.remote else for_this_machine
            entry = self._entries[id(value)] = _Entry(wrap(value, maps=maps), 0, 0)
        entry.stage, entry.moment = self._stage, self.moment
        return entry
