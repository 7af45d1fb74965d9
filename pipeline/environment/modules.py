"""Importing the user's modules as the driver has them, whatever their files hold by now.

Sending modules by value would fail on every lock or connection in them.
"""

import linecache
import os
import sys
import time
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType
from typing import Any, NamedTuple

from shoal.pipeline.introspect.users_code import loaded_modules


class Location(NamedTuple):
    #: Where the driver has the module.
    original: str
    #: Where this machine has it.
    file: str
    #: What the driver imported, if this process has been told.
    text: bytes | None = None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, text: bytes) -> None:
        super().__init__(name, file)
        self._text = text

    def get_code(self, fullname: str) -> CodeType | None:
        with suppress(OSError):
            if self.get_data(self.path) == self._text:
                return super().get_code(fullname)
        lines = decode_source(self._text).splitlines(keepends=True)
        linecache.cache[self.path] = len(self._text), None, lines, self.path  # For tracebacks.
        return self.source_to_code(self._text, self.path)


class Finder:
    def __init__(self, makes_namespaces: bool) -> None:
        self.locations: dict[str, Location] = {}
        self.served: dict[str, Location] = {}
        self._makes_namespaces = makes_namespaces

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (found := self.locations.get(name)) and _is_at_hand(found):
            self.served[name] = found
            folder, base = os.path.split(found.original)
            return spec_from_file_location(
                name,
                found.original,
                loader=None if found.text is None else _Loader(name, found.file, found.text),
                submodule_search_locations=[folder] if base == "__init__.py" else None,
            )
        if self._makes_namespaces and any(
            inner.startswith(f"{name}.") and _is_at_hand(location)
            for inner, location in self.locations.items()
        ):
            return ModuleSpec(name, None, is_package=True)
        return None


def _is_at_hand(location: Location) -> bool:
    return location.text is not None or os.path.exists(location.file)


first, last = Finder(makes_namespaces=False), Finder(makes_namespaces=True)
#: On a worker: the modules that drivers have sent, by name and original file.
shipped: dict[tuple[str, str], Location] = {}
_looked_for_edits = time.time()


def use(locations: dict[str, Location]) -> None:
    """Import from the driver's texts before anything else, and from bare files only if nothing
    else has the name."""
    first.locations = {name: x for name, x in locations.items() if x.text is not None}
    last.locations = locations
    if last not in sys.meta_path:
        sys.meta_path[:] = [first, *sys.meta_path, last]
    if any(first.locations.get(name, old).text != old.text for name, old in first.served.items()):
        for name in first.served:
            sys.modules.pop(name, None)
        first.served.clear()


def forget_edited() -> None:
    """Import again what this process found by itself, if any of that has been edited since."""
    global _looked_for_edits
    since, _looked_for_edits = _looked_for_edits - 0.1, time.time()  # Files' clocks are coarse.
    own = {
        name: namespace["__file__"]
        for name, namespace in loaded_modules().items()
        if not (name in first.served and name in first.locations)
        and namespace["__file__"].endswith(".py")
    }
    if any(not os.path.exists(file) or os.stat(file).st_ctime > since for file in own.values()):
        for name in own:
            parent, _, inner = name.rpartition(".")
            with suppress(KeyError, AttributeError):
                delattr(sys.modules[parent], inner)
            del sys.modules[name]
