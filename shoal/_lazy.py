"""Doing without a library until it is used."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

_classes: dict[tuple[Any, tuple[str, ...]], tuple[type, ...]] = {}


def lazy_names(
    module: str, homes: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a module's `__getattr__` and `__dir__`. `homes` lists each module's names."""
    home_of = {name: home for home, names in homes.items() for name in names}
    namespace = vars(sys.modules[module])

    def load(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home = import_module(home_of[name], namespace["__package__"])
        namespace[name] = home if home.__name__ == f"{module}.{name}" else getattr(home, name)
        return namespace[name]

    return load, lambda: sorted({*namespace["__all__"], *home_of})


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
