"""Tasks that only one group can run, and that no run loop speaks for, as under `dask.compute`."""

from typing import Any

from shoal.cluster.groups import Wants
from shoal.cluster.scheduler_plugin import GROUP_KEY


class BoundTasks:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._wants: dict[Any, Wants] = {}

    def add(self, key: Any, wants: Wants) -> None:
        self._wants[key] = wants
        self._scheduler.set_restrictions({key: self._workers_of(wants.group)})

    def wants(self) -> list[Wants]:
        self._forget_ended()
        return list(self._wants.values())

    def follow_workers(self) -> None:
        """Let the tasks go to workers that have joined."""
        self._forget_ended()
        workers = {name: self._workers_of(name) for name in {x.group for x in self._wants.values()}}
        self._scheduler.set_restrictions({key: workers[x.group] for key, x in self._wants.items()})

    def _forget_ended(self) -> None:
        states = {
            key: getattr(self._scheduler.tasks.get(key), "state", None) for key in self._wants
        }
        for key, state in states.items():
            if state in (None, "memory", "erred"):
                del self._wants[key]
                if state:  # If it has to run again, it asks again.
                    self._scheduler.set_restrictions({key: None})

    def _workers_of(self, group: str) -> list[str]:
        workers = self._scheduler.workers.items()
        # To Dask, a task that is bound to no worker may run on any.
        return ["none yet", *(name for name, x in workers if x.extra.get(GROUP_KEY) == group)]
