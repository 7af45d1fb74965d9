"""What the user's functions and classes are made of, and all that they use."""

import dataclasses
import enum
import functools
import inspect
import itertools
import re
import sys
import types
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from shoal.pipeline.digest import bytecode, caches, imports
from shoal.pipeline.digest.data_forms import Form
from shoal.pipeline.introspect import libraries

_TALLIES = (int, float, list, set, dict, deque, Counter, defaultdict)
#: What Python and its libraries note in a class, which says nothing of what the class does.
_CLASS_NOTES = re.compile(
    r"__(module|doc|dict|weakref|firstlineno|static_attributes|slotnames|signature)__|_abc_impl"
    r"|__pydantic_(?!fields__|decorators__).*|_value2member_map_|_(un)?hashable_values_(map_)?"
)
#: More strings than this are data, and no list of names.
_MOST_TEXTS = 1000
_FIELD_NAMES = ("__annotations__", "__slots__", "__match_args__", "_fields", "_member_names_")
#: Attributes that count only where some code asks for them, by one of these names.
_INTROSPECTED = {
    "__doc__": {"__doc__", "getdoc"},
    "__subclasses__": {"__subclasses__"},
    "__annotations__": {"__annotations__", "get_type_hints", "get_annotations", "annotation"},
}


class CodeParts(NamedTuple):
    """A function or a class, as its own text and the values that it uses, by name."""

    own: Form | None
    variables: dict[str, Any]


def is_users(value: Any) -> bool:
    """Tell a function or class that the user wrote."""
    if isinstance(value, types.FunctionType):
        # Not by __module__, which a library's decorator copies from the function that it wraps.
        module = value.__globals__.get("__name__", "")
        file = value.__globals__.get("__file__", value.__code__.co_filename)
        return libraries.is_own(module, file)
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        if module is None or value.__module__ in ("builtins", "abc", "types"):
            # It was made by `exec`, or in a module that was loaded by its path.
            return any(map(_is_users_function, vars(value).values()))
        return is_users_module(module)
    return False


def _is_users_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and is_users(value)


def is_users_module(module: Any) -> bool:
    if not isinstance(module, types.ModuleType):
        return False
    namespace = vars(module)
    file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return libraries.is_own(module.__name__, file)


def line_of(value: Any) -> int:
    return value.__code__.co_firstlineno if type(value) is types.FunctionType else 0


def closure(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been set yet.
            values[name] = cell.cell_contents
    return values


def module_form(module: types.ModuleType) -> Form:
    """Describe a module that is a value, of which any member may be asked for."""
    if not is_users_module(module):
        return _name_of(module)
    members = _members_of(vars(module), is_script=module.__name__ == "__main__")
    return Form(("module", list(members)), list(members.values()))


def parts_of_each(met: list[Any], passed: set[str]) -> Iterator[tuple[Any, CodeParts]]:
    """Take each function and class apart. The list grows as the caller finds more in them.

    `passed` has the strings that the caller has met, which may reach a function as arguments.
    """
    names: set[str] = set()
    done = 0
    while done < len(met):
        for code in itertools.islice(met, done, None):
            done += 1
            if isinstance(code, type):
                yield code, _class_parts(code)
            else:
                reading = bytecode.read(code.__code__)
                names |= reading.variables | reading.attributes
                yield code, _function_parts(code, reading, passed)
        asked = [attribute for attribute, askers in _INTROSPECTED.items() if askers & names]
        for code in met[:done] if asked else ():
            yield code, CodeParts(None, {name: _introspect(code, name) for name in asked})


def _introspect(code: Any, name: str) -> Form:
    if name == "__subclasses__" and isinstance(code, type):
        return Form(type.__subclasses__(code))
    return Form(getattr(code, name, None))


def _function_parts(
    function: types.FunctionType, reading: bytecode.Reading, passed: set[str]
) -> CodeParts:
    namespace = function.__globals__
    names, texts = set(reading.variables), set(reading.strings)
    if (reading.searches_globals or reading.searches_modules) and len(passed) <= _MOST_TEXTS:
        texts |= passed
    if reading.searches_globals or "globals" in names:
        names.update(word for text in texts for word in re.findall(r"\w+", text))
    used = _members_of(namespace, is_script=True) if reading.searches_globals else {}
    used |= {name: namespace[name] for name in sorted(names & namespace.keys())}
    used |= closure(function)
    used.pop("__file__", None)  # Moving or renaming a script changes nothing that it computes.
    used = {
        name: caches.variable_as_given(function, name, value, reading)
        for name, value in used.items()
        if not (name in reading.tallies and type(value) in _TALLIES)
    }
    defaults = caches.defaults_of(function)
    texts |= imports.texts_in([*used.values(), *defaults.values()])
    imported, others = imports.made_by(function, reading, texts)
    used |= imported
    _follow_modules(used, reading)
    for name, value in caches.attributes_as_given(function, vars(function)).items():
        used[f"{function.__name__}.{name}"] = value
    if type(function) is not types.FunctionType:  # A proxy, as `wrapt` makes for a decorator.
        used["its wrapper"] = getattr(function, "_self_wrapper", None)
    given = [caches.variable_as_given(function, *default, reading) for default in defaults.items()]
    own = Form((function.__name__, list(defaults)), (reading.form, given), modules=others)
    return CodeParts(own, used)


def _follow_modules(used: dict[str, Any], reading: bytecode.Reading) -> None:
    """`helpers.clean(x)` uses `clean`, and nothing else in `helpers`."""
    wanted = reading.attributes | {"__getattr__"}
    if {"getattr", "hasattr"} & reading.variables:
        wanted |= reading.strings
    paths, seen = list(used), set()
    for path in paths:  # This grows as modules are found in modules.
        module = used[path]
        if not isinstance(module, types.ModuleType):
            continue
        if is_users_module(module) and path.rpartition(".")[2] in reading.passed_on:
            continue
        used[path], namespace = _name_of(module), vars(module)
        is_namespace_package = "__path__" in namespace and not namespace.get("__file__")
        if module not in seen and (is_users_module(module) or is_namespace_package):
            seen.add(module)
            for name in sorted(wanted & namespace.keys() - {"__file__", "__dict__"}):
                used[f"{path}.{name}"] = caches.as_given(name, namespace[name])
                paths.append(f"{path}.{name}")


def _name_of(module: types.ModuleType) -> Form:
    return Form(("module", module.__name__), modules=[module.__name__])


def _members_of(namespace: dict[str, Any], *, is_script: bool) -> dict[str, Any]:
    """Return what a name may pick. A script's other variables are its results, timers and so on."""
    return {
        name: caches.as_given(name, value)
        for name, value in sorted(namespace.items())
        if not name.startswith("__") and (not is_script or name.isupper() or _is_code(value))
    }


def _is_code(value: Any) -> bool:
    wrapped = getattr(value, "__dict__", {}).get("__wrapped__") if callable(value) else None
    is_partial = isinstance(value, functools.partial)
    return inspect.isroutine(value) or is_users(value) or is_partial or wrapped is not None


def _class_parts(kind: type) -> CodeParts:
    members = {
        name: member
        for name, member in sorted(caches.attributes_as_given(kind, dict(vars(kind))).items())
        if _counts(kind, name, member)
    }
    if decorators := members.get("__pydantic_decorators__"):  # They hold the class's address.
        groups = [getattr(decorators, field.name) for field in dataclasses.fields(decorators)]
        members["__pydantic_decorators__"] = [{n: x.info for n, x in y.items()} for y in groups]
    for name in {"__dataclass_fields__", "_member_map_"} & members.keys():
        members[name] = Form(list(members[name]), list(members[name].values()))
    labels = list(members), [members.pop(name, None) for name in _FIELD_NAMES]
    return CodeParts(Form(labels, (type(kind), kind.__bases__, list(members.values()))), {})


def _counts(kind: type, name: str, member: Any) -> bool:
    if _CLASS_NOTES.fullmatch(name) or (name == "__annotations__" and not member):
        return False
    if isinstance(kind, enum.EnumType) and name in kind.__members__:
        return False  # They are in `_member_map_`, in order.
    return not isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
