"""Describing a plan's nodes to those who show the run, by the names that the user knows."""

import itertools
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from shoal.pipeline.driver.agenda import Entry
from shoal.pipeline.introspect.users_code import is_users_code
from shoal.pipeline.monitor.events import PlannedStage, StageKey, StagesPlanned
from shoal.pipeline.plan.nodes import (
    DaskCollections,
    Each,
    Node,
    Stage,
    StateAccess,
    Then,
)


class Announcer:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        #: The keys of the stages that later plans may read.
        self._kept: dict[Node, StageKey] = {}

    def planned(self, entries: list[Entry], returned_by: StageKey | None = None) -> StagesPlanned:
        """Number a plan's entries, once their units have been found."""
        keys, seen = dict(self._kept), Counter[StageKey]()
        for entry in entries:
            planned = _described(next(self._numbers), entry)
            keys[entry.node] = key = planned.key._replace(occurrence=seen[planned.key])
            seen[planned.key] += 1
            inputs = tuple(keys[node] for node in entry.node.upstream())
            entry.planned = planned._replace(key=key, inputs=inputs)
            if entry.kept:
                self._kept[entry.node] = key
        return StagesPlanned([entry.planned for entry in entries], returned_by)

    def parts_of(self, whole: PlannedStage, inputs: dict[str, list[str]]) -> StagesPlanned:
        """Give each function of a Dask graph a stage. `inputs` has those that each one reads."""
        keys = {name: whole.key._replace(name=name, kind="tasks") for name in inputs}
        parts = [
            PlannedStage(next(self._numbers), keys[name], tuple(keys[x] for x in read), "task")
            for name, read in inputs.items()
        ]
        return StagesPlanned(parts, whole.key)


def _described(number: int, entry: Entry) -> PlannedStage:
    def of(name: str, kind: str, fn: Any = None, **facts: Any) -> PlannedStage:
        code = (function := _function_behind(fn)) and function.__code__
        line = (code.co_filename, code.co_firstlineno) if code else ("", 0)
        return PlannedStage(number, StageKey(name, kind, line), **facts)

    node = entry.node
    if isinstance(node, Stage):
        is_grouping = bool(node.internal and node.merges)
        return of(
            _key_of(node) if is_grouping else node.name,
            _kind_of(node),
            node.functions.fns[0],
            unit="bucket" if is_grouping else node.unit,
            total=entry.source and entry.source.expected,
            is_counted=not node.internal,
            is_minor=node.internal and not is_grouping,
            streams=node.streams,
            steps=node.step_names,
        )
    if isinstance(node, DaskCollections):
        return of(node.name, "Dask graph", unit="task", is_minor=True)
    moves = {"is_counted": False, "streams": True}
    if isinstance(node, StateAccess):
        return of(node.name, "checkpoint", unit="", is_minor=True, **moves)
    if not (isinstance(node, Then | Each) and node.fn is not None):
        return of(node.name, "gather", is_minor=True, **moves)
    fn, moves["is_minor"] = node.fn, not _is_the_users(node.fn)
    if isinstance(node, Each):
        return of(_name_of(fn), "then_each", fn, **moves)
    name = node.name if node.is_named else _name_of(fn)
    return of(name, "then", fn, unit="", goes_on=_goes_on(fn), **moves)


def _kind_of(stage: Stage) -> str:
    if not stage.internal:
        return "map"
    if stage.merges or stage.functions.scatter:
        return "group_by" if stage.merges else "scatter"
    return "drop_failures" if stage.drops_failures else "reduce"


def _key_of(grouping: Stage) -> str:
    """Name a `group_by` by its columns or its function."""
    assert grouping.merges
    by, function = grouping.merges.by, grouping.inputs[0].functions.fns[-1]
    columns = by if isinstance(by, list | tuple) else [by]
    return f"by {_name_of(function) if by is None else ', '.join(map(str, columns))}"


# The rest ask no object but a function for an attribute, since that could run the user's code.


def _unwrapped(fn: Any) -> Any:
    while type(fn) in (partial, MethodType):
        fn = fn.func if type(fn) is partial else fn.__func__
    return fn


def _name_of(fn: Any) -> str:
    has_name = issubclass(type(fn := _unwrapped(fn)), FunctionType | BuiltinFunctionType | type)
    return str((fn if has_name else type(fn)).__name__).strip("<>_")


def _function_behind(fn: Any) -> FunctionType | None:
    candidates = (fn := _unwrapped(fn)), type(fn).__call__
    return next((x for x in candidates if type(x) is FunctionType), None)


def _is_the_users(fn: Any) -> bool:
    function = _function_behind(fn)
    return bool(function and is_users_code(str(function.__module__), function.__code__.co_filename))


def _goes_on(fn: Any) -> bool:
    """Tell a function that is declared to give a job, or that chains another `then`.

    One that may give None instead only tidies up. Polars has a `then` too, after its `when`.
    """
    if (function := _function_behind(fn)) is None:
        return False
    with suppress(Exception):  # From Python 3.14, this evaluates the annotations.
        if re.search(r"\bJob\b", gives := str(function.__annotations__.get("return"))):
            return "None" not in gives
    return {"then", "when"}.intersection(function.__code__.co_names) == {"then"}
