"""Values that have an object in common, as a model and its optimiser do, must travel as one."""

import enum
import types
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.introspect.reach import Reach

_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
_ATOMS = (type(None), bool, int, float, complex, str, bytes)


class Linked(dict[Any, Any]):
    """Several values by name, which are pickled and copied together."""


def linked(values: dict[Any, Any]) -> dict[Any, Any]:
    """Return the values, with each group of linked ones as one, under the name of its first."""
    candidates = {name: value for name, value in values.items() if not _stands_alone(value)}
    groups: list[tuple[dict[int, Any], list[Any]]] = []
    for name, value in candidates.items() if len(candidates) > 1 else ():
        objects, names = objects_in(value) | {id(value): value}, [name]
        for group in [x for x in groups if not x[0].keys().isdisjoint(objects)]:
            groups = [other for other in groups if other is not group]
            objects, names = group[0] | objects, group[1] + names
        groups.append((objects, names))
    found = dict(values)
    for names in (names for _, names in groups if len(names) > 1):
        found[names[0]] = Linked({name: found.pop(name) for name in names})
    return found


def objects_in(value: Any) -> dict[int, Any]:
    """Return, by id, the objects in a value that equal no copy of themselves."""
    found = {}

    def visit(part: Any) -> bool:
        if is_known_by_identity(part):
            found[id(part)] = part
        return isinstance(part, _CODE)

    Reach(visit).add(value)
    return found


def is_known_by_identity(value: Any) -> bool:
    has_content = hasattr(value, "__dict__") or hasattr(value, "__slots__") or type(value) is object
    is_plain = type(value).__eq__ is object.__eq__ and has_content and not isinstance(value, _CODE)
    return is_plain or is_a(value, "torch", "Tensor")


def _stands_alone(value: Any) -> bool:
    is_numbers = is_a(value, "numpy", "ndarray") and not value.dtype.hasobject
    return is_numbers or isinstance(value, (*_ATOMS, *_CODE))
