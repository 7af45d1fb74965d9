"""The classes that the user's script defines, which other processes know only as copies."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

_copies: "weakref.WeakSet[type]" = weakref.WeakSet()
_latest: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


def find(name: str) -> type | None:
    """Return the script's class of this name, or this process's copy of it."""
    found: Any = sys.modules["__main__"]
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else _latest.get(name)


def is_in_script(kind: type) -> bool:
    return kind.__module__ == "__main__" and (kind in _copies or find(kind.__qualname__) is kind)


def marked(kind: type, reduced: Any) -> Any:
    """Change how cloudpickle sends a class, so that its copy is known for the script's."""
    make, arguments, *rest = reduced
    return _make_copy, (kind.__qualname__, make, arguments), *rest


def _make_copy(name: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    _latest[name] = kind = make(*arguments)
    kind.__qualname__ = name  # cloudpickle drops that of a class inside another.
    _copies.add(kind)
    return kind
