"""How a run's tasks name their stage, and where its large inputs are on the cluster."""

import itertools
import os
import weakref
from collections import defaultdict
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.serialize.shared_memory import Address
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store.shared import StoredValue
from shoal.pipeline.worker import cache
from shoal.pipeline.worker.loaded_stage import LoadedStage


class StageRefs:
    def __init__(self, run: str) -> None:
        self._run = run
        #: The large inputs, and the processes known to hold each, by token.
        self.large: weakref.WeakValueDictionary[str, SharedValue] = weakref.WeakValueDictionary()
        self.holders: dict[str, list[Address]] = defaultdict(list)
        self.paths: weakref.WeakKeyDictionary[LoadedStage, list[str]] = weakref.WeakKeyDictionary()
        #: Each running stage's number, and the driver's state as it travels.
        self.stages: dict[LoadedStage, tuple[int, SharedValue]] = {}
        self._numbers = itertools.count()

    def of(self, loaded: LoadedStage, client: str) -> cache.StageRef:
        for shared_value in loaded.shared_values:
            if shared_value.is_large and shared_value.token not in self.large:
                if not isinstance(shared_value, StoredValue):
                    self.holders[shared_value.token].append(shared_value.memory().address)
                self.large[shared_value.token] = shared_value
        if loaded not in self.stages:
            self.stages[loaded] = next(self._numbers), SharedValue(loaded.driver)
        number, driver = self.stages[loaded]
        running = frozenset(number for number, _ in self.stages.values())
        ours = self._run, client, number, running
        inputs = loaded.functions, loaded.shared, loaded.variables, driver
        return cache.StageRef(*ours, *inputs, loaded.safeguards, frozenset(self.large), ())  # type: ignore[arg-type]

    def with_latest(self, ref: cache.StageRef, loaded: LoadedStage) -> cache.StageRef:
        """Say where the large inputs are by now."""
        return ref._replace(
            functions=self.travelling(loaded.functions),
            shared={name: self.travelling(value) for name, value in loaded.shared.items()},
            variables=self.travelling(loaded.variables),
            paths=tuple(self.paths.get(loaded, ())),
        )

    def travelling(self, value: SharedValue) -> Any:
        if not value.is_large:
            return value
        receipt = value.receipt if isinstance(value, StoredValue) else None
        return cache.InputRef(value.token, tuple(self.holders[value.token]), receipt)

    def refuse_or_forget(self, unseen: cache.Unseen, loaded: LoadedStage) -> None:
        if os.path.exists(unseen.path):
            raise InputError(
                f"The worker on {unseen.machine} cannot see {unseen.path}. Put the files on a file "
                "system that the workers share, or pass their contents as the items. If the "
                "function does not open them, set shoal.check-paths to false."
            )
        # An item has moved it.
        self.paths[loaded] = [x for x in self.paths[loaded] if x != unseen.path]
