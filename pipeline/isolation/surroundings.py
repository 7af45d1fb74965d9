"""The parts of the driver's state that users' code expects to find in any process."""

import functools
import logging
import os
import sys
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

from shoal.pipeline.isolation import finder

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@functools.cache
def is_users_code(module_name: str, file: str | None) -> bool:
    """Tell the user's own code from Python's, installed libraries' and ours."""
    if module_name == "__main__":
        return True
    if file is None or module_name.partition(".")[0] == "shoal":
        return False
    in_library = any(f"{os.sep}{folder}{os.sep}" in file for folder in _LIBRARY_FOLDERS)
    return not in_library and not file.startswith((_STANDARD_LIBRARY, "<frozen"))


def _builtin_warning_filters() -> list[tuple[Any, ...]]:
    """Another category would make each child import the library that defines it."""
    return [
        (action, message, category, *rest)
        for action, message, given, *rest in warnings.filters
        for category in (given if isinstance(given, tuple) else [given])
        if category.__module__ == "builtins"
    ]


class Surroundings(NamedTuple):
    python: str
    path: list[str]
    folder: str
    #: The user's own loaded modules, each with its file and the time that last changed.
    modules: dict[str, tuple[str, int]]
    log_levels: dict[str, int]
    warning_filters: list[tuple[Any, ...]]

    @classmethod
    def capture(cls) -> "Surroundings":
        loggers = {"": logging.root, **logging.root.manager.loggerDict}
        return cls(
            sys.executable,
            [os.path.abspath(entry) for entry in sys.path],
            os.getcwd(),
            _users_modules(),
            {n: x.level for n, x in loggers.items() if isinstance(x, logging.Logger) and x.level},
            _builtin_warning_filters(),
        )

    def module_locations(self) -> dict[str, finder.Location]:
        """Return where this machine has the user's modules, which may be as copies."""
        found = {name: finder.Location(file, file) for name, (file, _) in self.modules.items()}
        roots = (*self.path, *(os.path.dirname(x.file) for x in found.values()))
        for (name, original), location in list(finder.shipped.items()):
            # Another driver's module may have the same name.
            if found[name].original == original if name in found else original.startswith(roots):
                found[name] = location
        return found

    def adopt(self, modules: dict[str, finder.Location]) -> None:
        """Make this process like the driver, as far as its machine allows."""
        if self.python == sys.executable:
            sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        else:  # Another environment keeps its own libraries first.
            sys.path[:] = dict.fromkeys([*sys.path, *self.path])
        with suppress(OSError):
            os.chdir(self.folder)
        sys.path_importer_cache.clear()  # Files may have been written since the last job.
        finder.use(modules)
        for name, level in self.log_levels.items():
            logging.getLogger(name).setLevel(level)
        warnings.resetwarnings()
        warnings.filters.extend(self.warning_filters)  # type: ignore[attr-defined]


def _users_modules() -> dict[str, tuple[str, int]]:
    modules = {}
    for name in _users_module_names(len(sys.modules)):
        with suppress(OSError):
            if file := _file_of(sys.modules.get(name)):
                modules[name] = (file, os.stat(file).st_mtime_ns)
    return modules


@functools.lru_cache(maxsize=1)
def _users_module_names(module_count: int) -> list[str]:
    """Search again only when the count has changed, since a search takes milliseconds."""
    loaded = sys.modules.copy().items()
    return [n for n, module in loaded if n != "__main__" and is_users_code(n, _file_of(module))]


def _file_of(module: object) -> str | None:
    try:  # From the namespace, because asking a lazy module for an attribute loads it.
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) else None
