"""A stage's functions and shared inputs, as one process holds them for all its threads."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shoal.pipeline.environment import settings
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.protocol import (
    Load,
)
from shoal.pipeline.isolation.supervisor import Child
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.worker.functions import Safeguards
from shoal.pipeline.worker.run_units import Runner

_adopting = threading.Lock()


class LoadedStage:
    def __init__(
        self,
        functions: SharedValue,
        shared: dict[str, SharedValue],
        variables: SharedValue,
        driver: DriverEnvironment,
        safeguards: Safeguards,
    ) -> None:
        self.functions, self.shared, self.variables = functions, shared, variables
        self.driver, self.safeguards = driver, safeguards
        self.id = os.urandom(12).hex()
        self._runner: Runner | None = None
        self._lock = threading.Lock()
        weakref.finalize(self, children.forget, self.id)

    def release(self) -> None:
        """Free the inputs in this process's children, which would load them again if need be."""
        children.forget(self.id)

    @property
    def shared_values(self) -> list[SharedValue]:
        return [self.functions, self.variables, *self.shared.values()]

    @contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Give this thread, and a worker's whole process, the driver's settings."""
        follows = self.safeguards.follows_driver
        if follows and not self.driver.is_here:
            with _adopting:
                self.driver.adopt_on_worker()
                self.variables.value().adopt()
        with settings.on_this_thread(self.driver.settings if follows else {}):
            yield

    def runner(self) -> Runner:
        with self._lock:
            if self._runner is None:
                shared = {name: shared_value.value() for name, shared_value in self.shared.items()}
                self._runner = Runner(self.functions.value(), shared, self.safeguards)
            return self._runner

    def load(self, child: Child) -> tuple[Load, list[int]]:
        """Return what a child needs to start this stage, with its large inputs' descriptors."""
        descriptors: list[int] = []

        def hand_over(shared_value: SharedValue) -> Pickled | int:
            if not shared_value.is_large:
                return shared_value.pickled()
            descriptors.append(shared_value.memory().descriptor)
            return len(descriptors) - 1

        load = Load(
            Runner,
            hand_over(self.functions),
            hand_over(self.variables),
            {name: hand_over(shared_value) for name, shared_value in self.shared.items()},
            self.driver,
            child.news_of_modules(self.driver),
            child.variables(self.driver.environment),
            self.safeguards,
        )
        return load, descriptors

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedStage, (
            self.functions,
            self.shared,
            self.variables,
            self.driver,
            self.safeguards,
        )
