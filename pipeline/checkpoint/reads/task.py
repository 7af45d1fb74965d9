"""What the tasks of a user's graph read and write. A result depends on its ancestors' too."""

import re
from collections.abc import Iterable
from typing import Any

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from shoal.pipeline.checkpoint.reads.unit import UnitReads
from shoal.pipeline.introspect.dask_tasks import literals
from shoal.pipeline.introspect.reach import Reach
from shoal.pipeline.plan.from_dask import Graph, needed_for
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.tracing.access_log import AccessLog
from shoal.pipeline.tracing.item_files import ItemFiles
from shoal.pipeline.tracing.named_files import Named, is_like_a_path
from shoal.pipeline.tracing.states import OUTPUT, States, split
from shoal.pipeline.tracing.tracer import Traced, following_caches
from shoal.pipeline.worker.copying.copies import IMMUTABLE

_WRITER = re.compile(r"store_chunk|write|to_?(sql|hdf|parquet|textfiles|csv|orc)", re.IGNORECASE)

_SENDS = {"commit", "executemany", "insert_many", "insert_one", "put_object", "upload_file"}
_SENDS |= {f"to_{form}" for form in ("sql", "gbq", "parquet", "zarr", "netcdf", "pickle", "csv")}
_REMOTE = {"fsspec", "s3fs", "gcsfs", "adlfs", "boto3", "fs"}
_WRITES = {"write", "dump", "save", "pipe", "pipe_file", "put", "put_file"}


class TaskReads:
    def __init__(self, graph: Graph, reads: UnitReads) -> None:
        self._graph, self._reads, self._files = graph, reads, ItemFiles()
        self._named_by: dict[int, tuple[Any, States]] = {}
        self._senders: dict[int, tuple[Any, bool]] = {}
        self._named: dict[Key, States] = {}
        #: None for a task that may have written what cannot be checked, or that needs one.
        self._own: dict[Key, States | None] = {}
        self._whole: dict[Key, States | None] = {}

    def look_before(self, keys: Iterable[Key]) -> None:
        """Take the state of the files that these tasks name."""
        for key in keys:
            self._named[key] = {}
            for value in literals(self._graph[key]):
                self._named[key] |= self._named_in(value)

    def ran(self, key: Key, touched: States, *, gave_none: bool = False) -> None:
        own = self._reads.record(self._named.pop(key), touched)
        has_outputs = any(split(name)[0] == OUTPUT for name in own)
        is_for_effect = gave_none or is_writer(self._graph[key]) or self._sends(key)
        self._own[key] = None if is_for_effect and not has_outputs else own

    def _sends(self, key: Key) -> bool:
        """Tell a task whose own code stores something, as in a database or a bucket."""
        for function in filter(callable, literals(self._graph[key])):
            if id(function) not in self._senders:
                names = Reach().add(function).names
                is_remote = not names.isdisjoint(_REMOTE) and not names.isdisjoint(_WRITES)
                self._senders[id(function)] = function, is_remote or not names.isdisjoint(_SENDS)
            if self._senders[id(function)][1]:
                return True
        return False

    def resumed(self, key: Key, record: States) -> None:
        self._whole[key] = record

    def is_known(self, key: Key) -> bool:
        """Tell whether the task and all that it needs have been heard from."""
        for needed in needed_for(self._graph, [key], stop_at=self._whole.__contains__):
            if needed not in self._whole:
                if needed not in self._own:
                    return False
                inputs = self._graph[needed].dependencies & self._graph.keys()
                records = [self._own.pop(needed), *(self._whole[x] for x in inputs)]
                self._whole[needed] = _joined(records)
        return True

    def of(self, key: Key) -> States | None:
        """Return all that a known task's result depends on, or None if it must run every time."""
        return self._whole[key]

    def named_behind(self, key: Key) -> States:
        """Return the state of the files that a task and its ancestors name."""
        for needed in needed_for(self._graph, [key], stop_at=self._whole.__contains__):
            if needed not in self._whole:
                self.look_before([needed])
                self._own[needed] = self._named.pop(needed)
        return (self.is_known(key) and self._whole.get(key)) or {}

    def _named_in(self, value: Any) -> States:
        if type(value) is str and not is_like_a_path(value):
            return {}
        if type(value) in IMMUTABLE and not hasattr(value, "__fspath__") and type(value) is not str:
            return {}
        if id(value) not in self._named_by:
            named = Named(value.value() if isinstance(value, SharedValue) else value)
            self._named_by[id(value)] = value, self._files.states_of([*named.paths, *named.mapped])
        return self._named_by[id(value)][1]


def _joined(records: list[States | None]) -> States | None:
    if any(record is None for record in records):
        return None
    filled = [record for record in records if record]
    if len(filled) == 1:
        return filled[0]
    return {name: state for record in filled for name, state in record.items()}


def is_writer(node: Any) -> bool:
    """Tell a task with which Dask or xarray stores data."""
    for value in filter(callable, literals(node)):
        function = getattr(value, "func", value)
        named = function if hasattr(function, "__qualname__") else type(function)
        library = str(getattr(named, "__module__", "")).partition(".")[0]
        if library in ("dask", "xarray") and _WRITER.search(named.__qualname__):
            return True
    return False


def traced(graph: Graph) -> Graph:
    """Return tasks whose results are `Traced`, with all that they and their inputs have read."""
    wrapped = dict(graph)
    for key, node in graph.items():
        if isinstance(node, Task):
            inputs = tuple(node.dependencies)
            wrapped[key] = Task(key, _trace, SharedValue(node), inputs, *map(TaskRef, inputs))
    return wrapped


def _trace(task: SharedValue, keys: tuple[Key, ...], *values: Any) -> Traced:
    log, inputs = AccessLog(), {}
    for key, value in zip(keys, values, strict=True):
        log.include(value.states if type(value) is Traced else {})
        inputs[key] = value.value if type(value) is Traced else value
    node = task.value() if task.is_open else task.pickled().load()
    with following_caches(log, list(filter(callable, literals(node)))):
        result = node(inputs)
    return Traced(result, log.take())
