"""The driver's environment variables, as its workers are to have them."""

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from shoal.cluster.machine import ONE_THREAD, hash_seed, variables_at_start

# These size a worker's own share of its machine.
_WORKERS_OWN = {*ONE_THREAD, "PYTHONHASHSEED", "DASK_INTERNAL_INHERIT_CONFIG"}

_given = set(os.environ)
_changed: set[str] = set()
#: A worker's own values, which the next driver must find again.
_before: dict[str, str | None] = {}


class EnvironmentVariables(NamedTuple):
    #: None stands for a variable that the driver has removed.
    variables: dict[str, str | None]
    #: Whether these are all of them. Another machine gets only what the driver has changed.
    whole: bool
    hash_seed: str

    @classmethod
    def capture(cls, whole: bool) -> "EnvironmentVariables":
        now, start = dict(os.environ), variables_at_start()
        _changed.update(name for name, _ in now.items() ^ start.items())
        names = now.keys() if whole else _changed - {"CUDA_VISIBLE_DEVICES"}
        return cls({name: now.get(name) for name in names - _WORKERS_OWN}, whole, hash_seed())

    def here(self) -> dict[str, str]:
        """Return the variables for users' code on this machine."""
        own = {**os.environ, **_before}
        kept = {name: own[name] for name in own if name in _WORKERS_OWN or not self.whole}
        merged = kept | self.variables | {"PYTHONHASHSEED": self.hash_seed}
        return {name: value for name, value in merged.items() if value is not None}


def become(variables: Mapping[str, str]) -> None:
    """Make these the variables of this process, but for those that it has added itself."""
    zone = os.environ.get("TZ")
    for name in (_given & os.environ.keys()) - variables.keys():
        _before.setdefault(name, os.environ.pop(name))
    for name, value in variables.items() - os.environ.items():
        _before.setdefault(name, os.environ.get(name))
        os.environ[name] = value
    _given.update(variables)
    if os.environ.get("TZ") != zone:
        time.tzset()
