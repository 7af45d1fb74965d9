"""All that a function or a value can reach: objects, the user's code, and what that code names."""

import dis
import functools
import pickle
import sys
import threading
import types
from collections import Counter
from collections.abc import Callable, Set
from contextlib import suppress
from itertools import islice
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.introspect.libraries import is_users_class, is_users_namespace
from shoal.pipeline.introspect.users_code import loaded_modules, namespace_of, nested_code

# Code with one of these may use any variable of a module.
_BY_ANY_NAME = frozenset(["getattr", "vars", "__dict__", "attrgetter"])
_ANY_GLOBAL = frozenset(["globals", "eval", "exec"])
_ADDS = frozenset(["append", "extend", "add", "put"])
_MOST_OF_A_KIND = 1000
_LEFT_OUT: Any = (tuple, ())


class Reach:
    """A search that follows references as pickle does, and goes on into the user's functions.

    An attribute of a module or a class counts as used if any code that is reached has its name.
    `visit` gets each object that is not a built-in number, string or container, and may return
    True to leave out what that holds. `visit_text` gets each string. `prune` gets each value
    whose turn has come, and returns what to search of it.
    """

    def __init__(
        self,
        visit: Callable[[Any], object] = lambda value: False,
        visit_text: Callable[[str], object] | None = None,
        prune: Callable[[Any], Any] | None = None,
    ) -> None:
        self._visit, self._visit_text, self._prune = visit, visit_text, prune or _sampled
        self.functions: list[types.FunctionType] = []
        #: The user's modules and classes, each with the names of its variables that are used.
        self.used: dict[Any, set[str]] = {}
        #: Globals are listed apart, since a script's function has no module in another process.
        self.globals: dict[int, tuple[dict[str, Any], set[str]]] = {}
        #: All the names and strings in the code, and the variables that it does more than add to.
        self.names: set[str] = set()
        self.consulted: set[str] = set()
        #: The rest of a million records are taken to be like the first.
        self.most_of_a_kind = _MOST_OF_A_KIND
        self.met: dict[int, Any] = {}
        self._kinds: Counter[type] = Counter()
        self._waiting: list[Any] = []
        self._lock = threading.RLock()

    def add(self, *values: Any) -> "Reach":
        with self._lock:
            self._waiting += values
            searcher = _TextSearcher(self) if self._visit_text else _Searcher(self)
            while self._waiting or self._follow_names():
                value = self._waiting.pop()
                with suppress(Exception):  # Too deep, or it changed while it was read.
                    searcher.dump(self._prune(value))
        return self

    def _meet(self, value: Any) -> Any:
        """Return what pickle is to follow in place of a value."""
        if value is tuple:
            return NotImplemented
        kind = type(value)
        if self._kinds[kind] < self.most_of_a_kind and id(value) not in self.met:
            self.met[id(value)] = value
            self._kinds[kind] += kind not in (types.FunctionType, type)
            with suppress(Exception):  # A proxy may raise anything.
                if not self._visit(value):
                    self._waiting.append(self._parts_of(value))
        return _LEFT_OUT

    def _parts_of(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            return self._enter(value)
        if isinstance(value, types.ModuleType):
            if is_users_namespace(namespace_of(value)):
                self.used[value] = set()
            return None
        if isinstance(value, type):
            return self._enter_class(value)
        if isinstance(value, types.MethodType | staticmethod | classmethod):
            return value.__func__, getattr(value, "__self__", None)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return value.func
        if callable(value) and "__wrapped__" in namespace_of(value):
            return value.__wrapped__
        if is_a(value, "torch", "Tensor") or is_a(value, "pyarrow", "Array", "ChunkedArray"):
            return None
        if is_a(value, "numpy", "ndarray"):
            return value.ravel().tolist() if value.dtype.hasobject else None
        try:
            reduced = value.__reduce_ex__(5)
        except Exception:
            return type(value), namespace_of(value)
        if isinstance(reduced, str):
            return None
        return type(value), reduced[:3], [list(members or ()) for members in reduced[3:5]]

    def _enter(self, function: types.FunctionType) -> list[Any]:
        parts: list[Any] = []
        for cell in function.__closure__ or ():  # A library's decorator may hold the user's code.
            with suppress(ValueError):
                parts.append(cell.cell_contents)
        namespace = function.__globals__
        if not is_users_namespace(namespace) and "__file__" in namespace:
            return [part for part in parts if callable(part)]
        self.functions.append(function)
        variables, names, constants = _read(function.__code__)
        self.names |= names
        self.consulted |= _consulted(function.__code__)
        if not variables.isdisjoint(_ANY_GLOBAL):
            variables = names | _settings_in(namespace)
        self._follow(
            namespace, variables, self.globals.setdefault(id(namespace), (namespace, set()))[1]
        )
        levels = (namespace.get("__package__") or "").split(".")
        packages = [".".join(levels[:n]) for n in range(1, len(levels) + 1)]
        imported = {*names, *packages, *(f"{x}.{name}" for x in packages for name in names)}
        if not names.isdisjoint(("import_module", "__import__")):
            imported.update(loaded_modules())
        parts += [sys.modules[name] for name in imported & sys.modules.keys()]
        return [parts, constants, function.__defaults__, function.__kwdefaults__, vars(function)]

    def _enter_class(self, kind: type) -> Any:
        if not is_users_class(kind):
            return None
        self.used[kind] = set()
        methods = [x for x in vars(kind).values() if callable(x) or hasattr(type(x), "__get__")]
        return kind.__bases__, methods

    def _follow_names(self) -> bool:
        """Queue the attributes that code has come to name. Return whether there were any."""
        takes_any = not self.names.isdisjoint(_BY_ANY_NAME)
        for owner, followed in self.used.items():
            namespace = dict(vars(owner))
            self._follow(namespace, self.names, followed)
            if takes_any:
                self._follow(namespace, _settings_in(namespace), followed)
        return bool(self._waiting)

    def _follow(self, namespace: dict[str, Any], names: Set[str], followed: set[str]) -> None:
        new = {x for x in namespace.keys() & names if x not in followed and not x.startswith("__")}
        followed |= new
        self._waiting += [namespace[name] for name in new]


@functools.lru_cache(4096)
def _read(code: types.CodeType) -> tuple[Set[str], Set[str], list[Any]]:
    """Return the globals that code uses, all its names and strings, and its constants."""
    codes = list(nested_code(code))
    steps = (step for inner in codes for step in dis.get_instructions(inner))
    variables = {x.argval for x in steps if x.opname.endswith("_GLOBAL") or x.opname == "LOAD_NAME"}
    constants = [x for inner in codes for x in inner.co_consts if not isinstance(x, types.CodeType)]
    names = {name for inner in codes for name in inner.co_names}
    return variables, names | {x for x in constants if isinstance(x, str)}, constants


@functools.lru_cache(4096)
def _consulted(code: types.CodeType) -> Set[str]:
    """Return the globals and closures that code uses other than as `log.append` or `n += 1`."""
    found = set()
    for inner in nested_code(code):
        steps = [*dis.get_instructions(inner), None, None]
        for step, first, second in zip(steps, steps[1:], steps[2:], strict=False):
            if step and step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                is_log = first and first.opname != "LOAD_CONST" and str(first.argval) in _ADDS
                if not (is_log or (second and second.argrepr == "+=")):
                    found.add(step.argval)
    return found


def _sampled(value: Any, depth: int = 2) -> Any:
    """Cut a large container short, also where it lies just inside a small one."""
    if type(value) not in (dict, list, tuple, set):
        return value
    members = value.items() if type(value) is dict else value
    if len(value) > 10 * _MOST_OF_A_KIND:
        return list(islice(members, _MOST_OF_A_KIND))
    return [_sampled(x, depth - 1) for x in members] if depth and len(value) < 64 else value


def _settings_in(namespace: dict[str, Any]) -> set[str]:
    """Return the names that stand for data. A script's are too many to follow."""
    if namespace.get("__name__") == "__main__":
        return set()
    return {
        name
        for name, value in list(namespace.items())
        if name.isidentifier() and not (callable(value) or isinstance(value, types.ModuleType))
    }


class _Searcher(pickle.Pickler):
    """Pickle walks built-in containers ten times as fast as Python could."""

    def __init__(self, reach: Reach) -> None:
        super().__init__(types.SimpleNamespace(write=id), 5, buffer_callback=lambda buffer: False)
        self._reach = reach

    def reducer_override(self, value: Any) -> Any:
        return self._reach._meet(value)


class _TextSearcher(_Searcher):
    def persistent_id(self, value: Any) -> None:
        if type(value) is str:
            self._reach._visit_text(value)  # type: ignore[misc]
