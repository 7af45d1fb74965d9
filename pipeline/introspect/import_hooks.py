"""Acting on a library once it is imported, so that no process imports it for our sake."""

import sys
from collections.abc import Callable, Container
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class AfterImport:
    """Calls `action(name)` each time that one of the named modules has just been imported."""

    def __init__(self, names: Container[str], action: Callable[[str], None]) -> None:
        self._names, self._action = names, action

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = [x for x in later if isinstance(x, AfterImport) or x is PathFinder]
        spec = next(filter(None, (x.find_spec(name, path, target) for x in finders)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            self._action(name)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
