"""The parts of the driver's state that users' code expects to find in any process.

Thread counts and GPUs stay the worker's own, and context variables are not passed on. All workers
of a run have one hash seed, which is the driver's only if it was started with PYTHONHASHSEED.
"""

import logging
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from shoal.pipeline.environment import settings, warning_filters
from shoal.pipeline.environment.modules import Location, shipped, use
from shoal.pipeline.environment.variables import EnvironmentVariables, become
from shoal.pipeline.introspect import users_code

_TOKEN = os.urandom(8).hex()
# A filter that makes warnings errors must not bring the worker down.
_WORKERS_OWN_WARNINGS = [
    ("ignore", None, ("builtins", "Warning"), re.compile(r"(distributed|tornado|asyncio)\b"), 0)
]
_on_worker: "DriverEnvironment | None" = None


def _this_process() -> str:
    return f"{_TOKEN}-{os.getpid()}"


class DriverEnvironment(NamedTuple):
    #: Tells the driver's own process from every other.
    process: str
    python: str
    path: list[str]
    arguments: list[str]
    folder: str
    #: The user's own loaded modules.
    modules: dict[str, users_code.ModuleVersion]
    environment: EnvironmentVariables
    log_levels: dict[str, int]
    warning_filters: list[warning_filters.Filter]
    settings: settings.Settings

    @classmethod
    def capture(cls, *, same_machine: bool = False) -> "DriverEnvironment":
        """Take the state of this process, and of this thread: some settings are a thread's own."""
        loggers = {"": logging.root, **logging.root.manager.loggerDict}
        return cls(
            _this_process(),
            sys.executable,
            [os.path.abspath(entry) for entry in sys.path],
            list(sys.argv),
            os.getcwd(),
            users_code.sources(),
            EnvironmentVariables.capture(whole=same_machine),
            {n: x.level for n, x in loggers.items() if isinstance(x, logging.Logger) and x.level},
            warning_filters.current(),
            settings.current(),
        )

    def module_locations(self) -> dict[str, Location]:
        """Return where this machine has the user's modules, which may be as copies."""
        found = {
            name: Location(file, file, users_code.texts.get(version))
            for name, (file, version) in self.modules.items()
        }
        roots = (*self.path, *(os.path.dirname(x.file) for x in found.values()))
        for (name, original), location in list(shipped.items()):
            # Another driver's module may have the same name.
            if name not in found and original.startswith(roots):
                found[name] = location
            elif name in found and found[name].original == original:
                found[name] = location._replace(text=found[name].text or location.text)
        return found

    @property
    def is_here(self) -> bool:
        return self.process == _this_process()

    def adopt_on_worker(self) -> None:
        """Make a Dask worker like the driver, for users' code that runs on its own threads."""
        global _on_worker
        if self != _on_worker:
            become(self.environment.here())
            use(self.module_locations())
            self.adopt()
            warning_filters.adopt([*_WORKERS_OWN_WARNINGS, *self.warning_filters])
            _on_worker = self

    def adopt(self) -> None:
        """Make this process like the driver, as far as its machine allows."""
        if self.python == sys.executable:
            sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        else:  # Another environment keeps its own libraries first.
            sys.path[:] = dict.fromkeys([*sys.path, *self.path])
        with suppress(OSError):
            os.chdir(self.folder)
        sys.path_importer_cache.clear()  # Files may have been written since the last job.
        settings.adopt(self.settings)
