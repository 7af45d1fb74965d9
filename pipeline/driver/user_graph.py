"""Running a user's own Dask graph: submitted whole, with saved results in place of their tasks."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import dask.local
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from dask.utils import funcname, key_split

from shoal.pipeline.checkpoint.index import Checkpoint, Identity, IndexEntry, ResultRow
from shoal.pipeline.checkpoint.reads.declared import checked_inputs, fingerprint_of
from shoal.pipeline.checkpoint.reads.stage import StageReads
from shoal.pipeline.checkpoint.reads.task import TaskReads, is_writer
from shoal.pipeline.checkpoint.reads.unit import UnitReads, loads
from shoal.pipeline.checkpoint.staleness import Claim
from shoal.pipeline.checkpoint.values import Damaged, dump_item
from shoal.pipeline.digest import caches
from shoal.pipeline.digest.digester import Digester, fingerprint
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.driver.context import WIND_DOWN_SECONDS, RunContext
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.module_globals import NO_VARIABLES, Collector, ModuleGlobals
from shoal.pipeline.errors import CheckpointError, Failure, failure_of, item_error
from shoal.pipeline.introspect.dask_tasks import literals
from shoal.pipeline.monitor.events import ChunkEnded, Span, StageStarted, UnitsDone, WorkFound
from shoal.pipeline.plan.from_dask import Graph, identities, materialize, needed_for
from shoal.pipeline.plan.nodes import DaskCollections
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.worker.user_task import SkippedTask, TaskOptions, TaskReport, UserTask, run_task

_FINGERPRINT = {"the kind of work": "a Dask graph"}


class GraphRun:
    def __init__(
        self, run: RunContext, node: DaskCollections, slot: str, driver: DriverEnvironment
    ) -> None:
        self._run, self._node, self._slot, self._driver = run, node, slot, driver
        self._graph, self._outputs, self._delayed, self._annotations = materialize(node.collections)
        self._identities: dict[Key, bytes] = {}
        self._resumed: dict[Key, Any] = {}
        self._tasks: list[Key] = []
        self._reported: set[int] = set()
        self._failures: dict[int, Failure] = {}
        self._reads: TaskReads | None = None
        #: Results that wait for word of what the tasks before them have read.
        self._unsaved: dict[int, Pickled] = {}

    def results(self) -> list[Any]:
        """Return each collection's result, or a `Failure` for a `Delayed` that lost a task."""
        self._run.emit(StageStarted(self._node.name, "task", self._tasks.__getitem__))
        self._resume()
        graph, names = self._wrapped_graph()
        self._run.emit(WorkFound(len(self._tasks) + len(self._resumed)))
        self._run.emit(UnitsDone(len(self._resumed), resumed=True))
        wanted = [key for key in dict.fromkeys(self._outputs) if key not in self._resumed]
        values = dict(self._resumed)
        if wanted:
            annotations = {
                name: {names[key]: value for key, value in by_key.items() if key in names}
                for name, by_key in self._annotations.items()
            }
            keys = [names.get(key, key) for key in wanted]
            with caches.filling(fingerprint):
                future = self._run.backend.compute(graph, keys, annotations)
                values.update(zip(wanted, self._wait_for(future), strict=True))
        results = [values[key] for key in self._outputs]
        for number, collection in enumerate(self._node.collections):
            if isinstance(skipped := results[number], SkippedTask):
                if skipped.cause not in self._failures:
                    raise RuntimeError(f"A task of {self._node.name!r} was lost with its worker.")
                if not isinstance(collection, Delayed):
                    raise self._error("The result has no place for failures. ")
                results[number] = self._failures[skipped.cause]
        return results

    def _resume(self) -> None:
        """Load the saved results nearest to the outputs, whose ancestors are not needed."""
        checkpoint = self._run.checkpoint
        if checkpoint is None:
            return
        claim = Claim(
            checkpoint, self._slot, self._node.name, self._run.options.stale, _FINGERPRINT
        )
        digester = Digester()
        try:
            self._identities = identities(self._graph, self._outputs, digester)
        except (Unidentifiable, RecursionError) as error:
            raise CheckpointError(
                f"A checkpoint could not know this graph again: {error}."
            ) from None
        if all(isinstance(collection, Delayed) for collection in self._node.collections):
            digester.versions.pop("the version of dask", None)  # It only calls the functions.
        claim.count_versions(digester.versions)
        declared = StageReads(claim, fingerprint_of(checked_inputs(self._run.options.inputs)), [])
        claim.differences += declared.changed_inputs()
        claim.adopt()
        declared.begin(afresh=False)
        checker = UnitReads(checkpoint.folder, elsewhere=self._run.backend.elsewhere)
        self._reads = reads = TaskReads(self._graph, checker)
        entries = checkpoint.entries(self._slot, list(self._identities.values()))
        entries |= self._carried_over(checkpoint, entries)

        def load(key: Key) -> bool:
            entry = entries.get(Identity(self._identities[key], 0))
            if entry is None or checker.change_in(record := loads(entry.files), exact=True):
                return False
            with suppress(Damaged):
                value, _ = checkpoint.load(entry.row)
                # Format 1 kept no record of what was written.
                if entry.files or not (value is None or self._may_write(key)):
                    self._resumed[key] = value
                    reads.resumed(key, record)
            return key in self._resumed

        needed = needed_for(self._graph, self._outputs, stop_at=load)
        reads.look_before(key for key in needed if key not in self._resumed)

    def _may_write(self, key: Key) -> bool:
        return any(is_writer(self._graph[x]) for x in needed_for(self._graph, [key]))

    def _variables(self) -> ModuleGlobals:
        if not self._run.backend.isolates:
            return NO_VARIABLES
        values = {id(x): x for node in self._graph.values() for x in literals(node)}
        return Collector(self._run.backend.maps).collect(
            [x for x in values.values() if not isinstance(x, SharedValue)]
        )

    def _carried_over(
        self, checkpoint: Checkpoint, found: dict[Identity, IndexEntry]
    ) -> dict[Identity, IndexEntry]:
        """Look for the other tasks among the results that format 1 saved."""
        missing = {}
        if digester := checkpoint.earlier_digester(self._slot):
            with suppress(Unidentifiable, RecursionError):  # Format 1 could not have saved them.
                for key, old in identities(self._graph, self._outputs, digester).items():
                    if (new := Identity(self._identities[key], 0)) not in found:
                        missing[new] = Identity(old, 0)
        return checkpoint.carry_over(self._slot, missing, {})

    def _wrapped_graph(self) -> tuple[Graph, dict[Key, Key]]:
        """Wrap each needed task, under a key of this run's own, which no held result can have."""
        run, options = self._run, self._run.options
        task_options = TaskOptions(
            run.backend.context(),
            SharedValue(self._driver),
            SharedValue(self._variables()),
            options.retries,
            options.first_delay,
            options.timeout,
            has_checkpoint=run.checkpoint is not None,
        )
        needed = needed_for(self._graph, self._outputs, stop_at=self._resumed.__contains__)
        # Dask's peer-to-peer shuffles find their tasks by name, so a graph with one keeps its keys.
        has_shuffle = any(
            type(self._graph[key]).__module__.startswith("distributed") for key in needed
        )
        names = {key: key if has_shuffle else _renamed(key, run.id) for key in needed}
        saved_outputs = set(self._outputs) if run.checkpoint else set()
        graph: Graph = {}
        for key, name in names.items():
            node = self._graph[key]
            if key in self._resumed:
                graph[name] = DataNode(name, self._resumed[key])
            elif type(node).__module__.startswith("distributed") or (
                not isinstance(node, Task) and key not in saved_outputs
            ):
                graph[name] = node.substitute(
                    {k: names.get(k, k) for k in node.dependencies}, key=name
                )
                if self._reads:
                    self._reads.ran(key, {})
            else:
                user_task = UserTask(node, len(self._tasks), self._isolates(key), run.backend.maps)
                inputs = tuple(node.dependencies)
                references = [TaskRef(names.get(k, k)) for k in inputs]
                graph[name] = Task(
                    name,
                    run_task,
                    user_task,
                    task_options,
                    key in saved_outputs,
                    inputs,
                    *references,
                )
                self._tasks.append(key)
        return graph, names

    def _isolates(self, key: Key) -> bool:
        """Delayed functions run in children. Arrays' and frames' tasks are Dask's own, and stay."""
        node = self._graph[key]
        if not self._run.backend.isolates or not isinstance(node, Task):
            return False
        library = str(getattr(node.func, "__module__", "")).partition(".")[0]
        if library in ("shoal", "distributed"):
            return False
        return bool(self._run.options.timeout) or (key in self._delayed and library != "dask")

    def _wait_for(self, future: Future[Any]) -> Sequence[Any]:
        run = self._run
        future.add_done_callback(run.wake)
        try:
            while not future.done() and not run.has_too_many_failures:
                run.refresh()
                self._absorb(run.wait())
                run.raise_if_cancelled()
        finally:
            if not future.done():
                run.backend.stop()
                deadline = time.monotonic() + WIND_DOWN_SECONDS
                while not future.done() and time.monotonic() < deadline:
                    self._absorb(run.wait())
                future.cancel()
            run.backend.collect_messages()
            self._absorb(run.wait(0))
        if run.has_too_many_failures:
            raise self._error(run.why_stopped())
        try:
            return list(future.result())
        except Exception as error:
            if type(error).__name__ == "KilledWorker":
                error.add_note(
                    "On a batch queue, this also ends a task that outlasts the walltime."
                )
            raise

    def _absorb(self, reports: list[TaskReport]) -> None:
        done = 0
        for report in reports:
            number, seconds, attempts, fault, value, worker, thread, ended, *_ = report
            if number in self._reported:  # It ran again, after its worker died.
                continue
            self._reported.add(number)
            key = self._tasks[number]
            span = Span([number], ended - seconds, seconds, seconds, bool(fault))
            self._run.emit(ChunkEnded(0, worker, thread, span.started, seconds, [span]))
            if fault:
                replay = partial(dask.local.get_sync, self._graph, key)
                self._failures[number] = failure_of(number, key, fault, attempts, replay)
                self._run.record(self._failures[number])
                continue
            done += 1
            if self._reads:
                self._reads.ran(key, report.touched or {}, gave_none=report.gave_none)
            if value:
                self._unsaved[number] = value
        if done:
            self._save()
            self._run.emit(UnitsDone(done, weight=done))

    def _save(self) -> None:
        checkpoint, reads, records = self._run.checkpoint, self._reads, []
        if checkpoint is None or reads is None:
            return
        for number in [n for n in self._unsaved if reads.is_known(self._tasks[n])]:
            key, value = self._tasks[number], self._unsaved.pop(number)
            if (record := reads.of(key)) is not None:
                identity, label = Identity(self._identities[key], 0), dump_item(key_split(key))
                stored = checkpoint.values.save(value.load())
                records.append(ResultRow(identity, number, json.dumps(record), label, stored))
        if records:
            checkpoint.save(self._slot, records)

    def _error(self, lead: str) -> BaseException:
        failures = [self._failures[number] for number in sorted(self._failures)]
        function = getattr(self._graph[failures[0].item], "func", None)
        return item_error(f"The task {funcname(function)!r}", failures, lead)


def _renamed(key: Any, run: str) -> Key:
    return (f"{key[0]}-{run}", *key[1:]) if isinstance(key, tuple) else f"{key}-{run}"
