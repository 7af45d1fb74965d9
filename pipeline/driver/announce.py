"""Describing a plan's nodes to those who show the run, by the names that the user knows."""

import itertools
from collections import Counter
from functools import partial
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
    name_of,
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


def _described(number: int, entry: Entry) -> PlannedStage:
    def of(name: str, kind: str, **facts: Any) -> PlannedStage:
        return PlannedStage(number, StageKey(name, kind), **facts)

    node = entry.node
    if isinstance(node, Stage):
        return of(
            node.name,
            _kind_of(node),
            unit=node.unit,
            total=entry.source and entry.source.expected,
            is_counted=not node.internal,
            is_minor=node.internal and not node.merges,
            streams=node.streams,
            steps=node.step_names,
        )
    if isinstance(node, DaskCollections):
        return of(node.name, "Dask graph", unit="task")
    moves = {"is_counted": False, "streams": True}
    if isinstance(node, StateAccess):
        return of(node.name, "checkpoint", unit="", is_minor=True, **moves)
    if isinstance(node, Then):
        name = node.name if node.is_named else name_of(node.fn).strip("_")
        is_minor = not _is_the_users(node.fn)
        return of(name, "then", unit="", is_minor=is_minor, goes_on=_goes_on(node.fn), **moves)
    if isinstance(node, Each) and node.fn:
        name = name_of(node.fn).strip("_")
        return of(name, "then_each", is_minor=not _is_the_users(node.fn), **moves)
    return of(node.name, "gather", is_minor=True, **moves)


def _kind_of(stage: Stage) -> str:
    if not stage.internal:
        return "map"
    if stage.merges or stage.functions.scatter:
        return "group_by" if stage.merges else "scatter"
    return "drop_failures" if stage.drops_failures else "reduce"


def _unwrapped(fn: Any) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    return fn if hasattr(fn, "__name__") else type(fn).__call__


def _is_the_users(fn: Any) -> bool:
    code = getattr(fn := _unwrapped(fn), "__code__", None)
    return code is not None and is_users_code(str(fn.__module__), code.co_filename)


def _goes_on(fn: Any) -> bool:
    """Tell a function that chains another `then`, or is declared to give a job.

    One that may give None instead only tidies up.
    """
    code = getattr(fn := _unwrapped(fn), "__code__", None)
    gives = str(getattr(fn, "__annotations__", {}).get("return"))
    if "Job" in gives:
        return "None" not in gives
    return code is not None and "then" in code.co_names
