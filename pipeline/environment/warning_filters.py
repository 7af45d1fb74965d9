"""The driver's warning filters, in a form that needs none of the libraries that they name."""

import functools
import warnings
from typing import Any

#: As in `warnings.filters`, but with the category's module and name in place of the category.
Filter = tuple[Any, ...]


def current() -> list[Filter]:
    return [
        (action, message, (category.__module__, category.__qualname__), *rest)
        for action, message, given, *rest in warnings.filters
        for category in (given if isinstance(given, tuple) else [given])
    ]


def without_errors(filters: list[Filter]) -> list[Filter]:
    return [
        ("ignore", *rest) if action == "error" else (action, *rest) for action, *rest in filters
    ]


def adopt(filters: list[Filter]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(  # type: ignore[attr-defined]
        (action, message, _stand_in(*category), *rest)
        for action, message, category, *rest in filters
    )


class _ByName(type):
    def __subclasscheck__(cls, category: type) -> bool:
        wanted = cls.__module__, cls.__qualname__
        return any((base.__module__, base.__qualname__) == wanted for base in category.__mro__)


@functools.cache
def _stand_in(module: str, name: str) -> type:
    """Return a class that matches the same warnings as the named one, without importing that."""
    return _ByName(name, (Warning,), {"__module__": module, "__qualname__": name})
