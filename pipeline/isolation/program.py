"""A program in a child process, which takes on its driver's state whenever it is its turn."""

import logging
import os
import random
import sys
import weakref
from contextlib import suppress
from typing import Any

from shoal.pipeline.environment import modules, settings, warning_filters
from shoal.pipeline.environment.variables import become
from shoal.pipeline.isolation.protocol import Load, Program
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.serialize.shared_memory import SharedMemory


class LoadedProgram:
    #: The one whose state the process has.
    _current: "weakref.ref[LoadedProgram] | None" = None

    def __init__(self, load: Load, memories: list[SharedMemory]) -> None:
        self._load, self._memories = load, memories
        if load.modules is not None:
            modules.use(load.modules)
        modules.forget_edited()
        self._start()

    def entered(self) -> Program:
        """Return the program, with the process as it last had it. Runs may take turns here."""
        if self._current is None or self._current() is not self or self._variables.differ():
            if self._variables.differ() or self._changes != self._variables.changes():
                self._start()
            else:
                self._take_turn()
                self._restore()
        return self._program

    def _start(self) -> None:
        load, driver = self._load, self._load.driver
        self._take_turn()
        become(load.environment)
        driver.adopt()
        sys.argv[:] = driver.arguments
        for name, level in driver.log_levels.items():
            logging.getLogger(name).setLevel(level)
        warning_filters.adopt(warning_filters.without_errors(driver.warning_filters))
        self._variables = self._unpack(load.variables)
        self._variables.adopt()
        functions = self._unpack(load.functions)
        shared = {name: self._unpack(value) for name, value in load.shared.items()}
        # Only now, since the driver's imports came before its filters, and libraries add their own.
        warning_filters.adopt(driver.warning_filters)
        self._program = load.start(functions, shared, load.safeguards)
        _unseed()

    def _take_turn(self) -> None:
        if self._current is not None and (before := self._current()):
            before._leave()
        LoadedProgram._current = weakref.ref(self)

    def _leave(self) -> None:
        """Keep the state as `setup` and the items have left it."""
        self._environment, self._filters = dict(os.environ), warning_filters.current()
        self._settings = self._load.driver.settings | settings.current()
        self._changes, self._folder = self._variables.changes(), self._load.driver.folder
        with suppress(OSError):
            self._folder = os.getcwd()

    def _restore(self) -> None:
        become(self._environment)
        warning_filters.adopt(self._filters)
        settings.adopt(self._settings)
        with suppress(OSError):
            os.chdir(self._folder)

    def _unpack(self, value: Pickled | int) -> Any:
        pickled = self._memories[value].pickled() if isinstance(value, int) else value
        return pickled.load(writable=False)


def _unseed() -> None:
    """A module, `setup` or an earlier job may have seeded every process alike."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
