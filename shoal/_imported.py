"""Telling a library's values without importing it."""

import sys
from typing import Any

_classes: dict[tuple[Any, tuple[str, ...]], tuple[type, ...]] = {}


def loaded_classes(module: str, *names: str) -> tuple[type, ...]:
    """Return a library's classes without importing it. Another thread may be halfway through."""
    if (library := sys.modules.get(module)) is None:
        return ()
    if (found := _classes.get((library, names))) is None:
        found = tuple(filter(None, (getattr(library, name, None) for name in names)))
        if len(found) == len(names):
            _classes[library, names] = found
    return found


def is_a(value: Any, module: str, *class_names: str) -> bool:
    return issubclass(type(value), loaded_classes(module, *class_names))
