"""Importing the user's modules from given files, where the import path does not lead to them."""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any, NamedTuple


class Location(NamedTuple):
    #: Where the driver has the module.
    original: str
    #: Where this machine has the same text.
    file: str


class Finder:
    def __init__(self, makes_namespaces: bool) -> None:
        self.locations: dict[str, Location] = {}
        self.served: set[str] = set()
        self._makes_namespaces = makes_namespaces

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        found = self.locations.get(name)
        if found and os.path.exists(found.file):
            self.served.add(name)
            folder, base = os.path.split(found.original)
            inside = [folder] if base == "__init__.py" else None
            return spec_from_file_location(name, found.file, submodule_search_locations=inside)
        if self._makes_namespaces and any(
            inner.startswith(f"{name}.") and os.path.exists(location.file)
            for inner, location in self.locations.items()
        ):
            return ModuleSpec(name, None, is_package=True)
        return None


first, last = Finder(makes_namespaces=False), Finder(makes_namespaces=True)


def use(locations: dict[str, Location]) -> None:
    """Import from copies before anything else, since they replace stale files, and from originals
    only if nothing else has the name."""
    first.locations = {name: x for name, x in locations.items() if x.file != x.original}
    last.locations = locations
    if last not in sys.meta_path:
        sys.meta_path[:] = [first, *sys.meta_path, last]


#: On a worker: the modules that drivers have sent, by name and original file.
shipped: dict[tuple[str, str], Location] = {}
