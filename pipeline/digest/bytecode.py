"""A function's bytecode, without its comments, docstring, line numbers or layout."""

import bisect
import dis
import functools
import inspect
import types
from collections import defaultdict
from typing import Any, NamedTuple

from shoal.pipeline.digest.data_forms import Form
from shoal.pipeline.introspect.users_code import nested_code

JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
IMPORTERS = frozenset(["import_module", "__import__"])
_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ITERABLE_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
#: These come and go with line breaks, and with whether a name was imported in the same cell.
_FILLERS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_CLASS_NOTES = ("__doc__", "__firstlineno__", "__static_attributes__")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_LOADS = (*_VARIABLE_LOADS, "LOAD_FROM_DICT_OR_DEREF", "LOAD_FROM_DICT_OR_GLOBALS")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
#: What each attribute does with its object, if not merely to read it.
_METHOD_USES = {
    **dict.fromkeys(["append", "appendleft", "add", "extend"], "add"),
    "update": "set",
    "setdefault": "setdefault",
    "__dict__": "whole",
}
#: So many steps after a load are searched for the one that takes its value.
_REACH = 40
FILLING_METHODS = _METHOD_USES.keys() - {"__dict__"}


class Instruction(NamedTuple):
    name: str
    argument: Any
    source: dis.Instruction


class Reading(NamedTuple):
    """What a piece of code does, with the code that is nested in it."""

    form: Form
    #: The global and enclosing variables that it loads.
    variables: frozenset[str]
    attributes: frozenset[str]
    strings: frozenset[str]
    #: Each import statement's module, level and members.
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]
    #: Variables and attributes that it uses whole, and not only for an attribute that it names.
    passed_on: frozenset[str]
    #: Variables that it adds to and never reads, such as a count of calls.
    tallies: frozenset[str]
    #: Variables and attributes that it both reads and fills.
    filled: frozenset[str]
    #: Whether it looks up a global variable by a name that it works out.
    searches_globals: bool
    #: Whether it imports a module by such a name.
    searches_modules: bool


def read(code: types.CodeType) -> Reading:
    return _read(code, id(code))


@functools.lru_cache(1024)
def _read(code: types.CodeType, _identity: int) -> Reading:
    uses: defaultdict[str, set[str]] = defaultdict(set)
    variables, attributes, strings, stored, memos = (set[str]() for _ in range(5))
    imports, searches_globals, searches_modules = [], False, False
    for inner in nested_code(code):
        steps = _steps(inner)
        for place, (name, argument, _) in enumerate(steps):
            if name in _LOADS or name == "LOAD_ATTR":
                (attributes if name == "LOAD_ATTR" else variables).add(argument)
                uses[argument].add(_use(steps, place))
                searches_globals |= _searches_globals(steps, place)
                searches_modules |= argument in IMPORTERS and not _is_whole_argument(
                    steps, place + 1
                )
            elif name == "LOAD_FAST" and _use(steps, place) in ("set", "setdefault"):
                memos.add(argument)  # As in `def f(x, memo={})`.
            elif name in _STORES:
                stored.add(argument)
            elif name == "IMPORT_NAME":
                level, members = (step.argument for step in steps[place - 2 : place])
                imports.append((argument, level, members or ()))
            elif name == "LOAD_CONST":
                members = argument if isinstance(argument, tuple | frozenset) else [argument]
                strings.update(x for x in members if isinstance(x, str))
    tallies = {name for name in variables if uses[name] <= {"add", "set"}}
    filled = {name for name, use in uses.items() if "set" in use or "setdefault" in use}
    return Reading(
        _form(code),
        frozenset(variables),
        frozenset(attributes),
        frozenset(strings),
        tuple(imports),
        frozenset(name for name, use in uses.items() if "whole" in use),
        frozenset(() if searches_globals else tallies),
        frozenset(filled | memos | (stored & uses.keys())),
        searches_globals,
        searches_modules,
    )


def _steps(code: types.CodeType) -> list[Instruction]:
    steps: list[Instruction] = []
    for step in dis.get_instructions(code):
        name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
        if name == "STORE_NAME" and step.argval in _CLASS_NOTES and steps[-1].name == "LOAD_CONST":
            steps.pop()
        elif name.count("_FAST") == 2:  # Two steps are joined if they are on one line.
            halves = name.replace("FAST_", "FAST ").split()
            steps += [
                Instruction(half, x, step) for half, x in zip(halves, step.argval, strict=True)
            ]
        elif name not in _FILLERS:
            is_constant = step.opcode in dis.hasconst
            argument = code.co_consts[step.arg or 0] if is_constant else step.argval
            steps.append(Instruction(name, argument, step))
    return steps


def _form(code: types.CodeType) -> Form:
    steps = _steps(code)
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    def place(offset: int) -> int:
        return bisect.bisect_left(steps, offset, key=lambda step: step.source.offset)

    listing, constants = [], []
    for (name, argument, source), after in zip(steps, [*steps[1:], steps[0]], strict=True):
        is_names = name == "KW_NAMES" or after.name in ("CALL_KW", "IMPORT_NAME")
        if source.opcode in JUMPS:
            argument = place(argument)
        elif source.opcode in dis.hasconst and not is_names:
            constants.append(argument)
            argument = None
        caught = [place(x.target) for x in handlers if x.start <= source.offset < x.end]
        listing.append((name, argument, *caught))
    flags = code.co_flags & _FLAGS
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return Form(ascii((flags, counts, parameters, listing)), constants)


def _use(steps: list[Instruction], place: int) -> str:
    """Say what is done with the value that a step loads: "add", "set", "attribute" and so on."""
    after = steps[place + 1]
    if after.name == "LOAD_ATTR":
        return _METHOD_USES.get(after.argument, "attribute")
    if steps[place - 1].argument in ("getattr", "hasattr") and after.name == "LOAD_CONST":
        return "attribute" if _is_whole_argument(steps, place + 1) else "whole"
    # The step that takes a value begins where the value's own expression does.
    start = _start(steps[place])
    taker = next(
        (step for step in steps[place + 1 : place + _REACH] if _start(step) == start), None
    )
    if taker is None or None in start:
        return "whole"
    if taker.name == "STORE_SUBSCR":
        return "set"
    is_augmented = taker.name == "BINARY_OP" and taker.source.argrepr.endswith("=")
    return "add" if is_augmented or (taker.name, taker.argument) == ("COPY", 2) else "whole"


def _start(step: Instruction) -> tuple[int | None, int | None]:
    where = step.source.positions
    return (where.lineno, where.col_offset) if where else (None, None)


def _is_whole_argument(steps: list[Instruction], place: int) -> bool:
    """Tell a constant that is an argument or a subscript from one that only begins a name."""
    taker = next((step.name for step in steps[place : place + 4] if step.name != "LOAD_CONST"), "")
    return steps[place].name == "LOAD_CONST" and taker in ("PRECALL", "CALL", "BINARY_SUBSCR")


def _searches_globals(steps: list[Instruction], place: int) -> bool:
    name, argument, _ = steps[place]
    if name == "LOAD_ATTR":
        return argument == "__globals__" or (
            argument == "modules" and steps[place + 1].argument == "__name__"
        )
    if argument != "globals":
        return argument in ("eval", "exec")
    skipped = ("PRECALL", "CALL", "LOAD_ATTR")
    key = next(n for n in range(place + 1, len(steps)) if steps[n].name not in skipped)
    return not _is_whole_argument(steps, key)
