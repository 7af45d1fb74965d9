"""Running a user's own Dask graph: submitted whole, with saved results in place of their tasks."""

from concurrent.futures import Future
from functools import partial
from typing import Any

import dask.local
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from dask.utils import funcname

from shoal.pipeline.checkpoint.graph import GraphCheckpoint
from shoal.pipeline.driver.announce import Announcer
from shoal.pipeline.driver.backends.base import SchedulerLost
from shoal.pipeline.driver.context import RunContext, Running
from shoal.pipeline.driver.graph_stages import GraphStages
from shoal.pipeline.environment.module_globals import NO_VARIABLES, Collector, ModuleGlobals
from shoal.pipeline.errors import Failure, failure_of, item_error
from shoal.pipeline.introspect.dask_tasks import literals
from shoal.pipeline.monitor import events
from shoal.pipeline.plan.from_dask import Graph, materialize, needed_for
from shoal.pipeline.plan.nodes import DaskCollections
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.worker.user_task import SkippedTask, TaskOptions, TaskReport, UserTask, run_task


class GraphRun(Running):
    def __init__(
        self,
        run: RunContext,
        node: DaskCollections,
        planned: events.PlannedStage,
        announcer: Announcer,
    ) -> None:
        self._run, self._node, self.planned = run, node, planned
        self._graph, self._outputs, self._delayed, self._annotations = materialize(node.collections)
        self._reported: set[int] = set()
        self._failures: dict[int, Failure] = {}
        self._submissions = 0
        self._checkpoint = run.versions and GraphCheckpoint(
            run.versions, node, self._graph, run.options.inputs, elsewhere=run.backend.elsewhere
        )
        self._resumed = self._checkpoint.resume(self._outputs) if self._checkpoint else {}
        self._needed = needed_for(self._graph, self._outputs, stop_at=self._resumed.__contains__)
        self._saved_outputs = set(self._outputs) if self._checkpoint else set()
        self._tasks = [key for key in self._needed if self._is_wrapped(key)]
        self._stages = GraphStages(
            run, planned, announcer, self._graph, self._needed, self._tasks, self._resumed
        )
        self._wanted = [key for key in dict.fromkeys(self._outputs) if key not in self._resumed]
        self._submit(*self._wrapped_graph())
        self._has_heard_all = self._is_done = self._is_abandoned = False

    def _submit(self, graph: Graph, names: dict[Key, Key]) -> None:
        run = self._run
        self._future: Future[Any] = Future()
        if self._wanted:
            renamed = {
                name: {names[key]: value for key, value in by_key.items() if key in names}
                for name, by_key in self._annotations.items()
            }
            self._future = run.backend.compute(
                graph, [names.get(x, x) for x in self._wanted], renamed
            )
        else:
            self._future.set_result([])
        self._future.add_done_callback(run.wake)

    def advance(self) -> bool:
        """Once the graph has ended, the last of its tasks' reports take one more turn to arrive."""
        if self._has_heard_all or not self._future.done():
            self._is_done = self._has_heard_all
            return False
        if self._was_lost and not self._is_abandoned:
            self._submissions += 1
            self._submit(*self._wrapped_graph())
            return False
        self._run.backend.collect_messages()
        self._has_heard_all = True
        return True

    @property
    def _was_lost(self) -> bool:
        return not self._future.cancelled() and isinstance(self._future.exception(), SchedulerLost)

    def abandon(self) -> None:
        self._is_abandoned = True

    @property
    def is_done(self) -> bool:
        return self._is_done

    def finish(self) -> list[Any]:
        """Return each collection's result, or a `Failure` for a `Delayed` that lost a task."""
        self._stages.finish()
        try:
            values = self._resumed | dict(zip(self._wanted, self._future.result(), strict=True))
        except Exception as error:
            if type(error).__name__ == "KilledWorker":
                error.add_note(
                    "On a batch queue, this also ends a task that outlasts the walltime."
                )
            raise
        results = [values[key] for key in self._outputs]
        for number, collection in enumerate(self._node.collections):
            if isinstance(skipped := results[number], SkippedTask):
                if skipped.cause not in self._failures:
                    raise RuntimeError(f"A task of {self._node.name!r} was lost with its worker.")
                if not isinstance(collection, Delayed):
                    raise self.error("The result has no place for failures. ")
                results[number] = self._failures[skipped.cause]
        return results

    def release(self) -> None:
        self._future.cancel()

    def _variables(self) -> ModuleGlobals:
        if not self._run.backend.isolates:
            return NO_VARIABLES
        values = {id(x): x for node in self._graph.values() for x in literals(node)}
        return Collector(self._run.backend.maps).collect(
            [x for x in values.values() if not isinstance(x, SharedValue)]
        )

    def _wrapped_graph(self) -> tuple[Graph, dict[Key, Key]]:
        """Wrap each needed task, under a key of this run's own, which no held result can have."""
        run, options = self._run, self._run.options
        task_options = TaskOptions(
            run.backend.context(),
            SharedValue(run.driver),
            SharedValue(self._variables()),
            options.retries,
            options.first_delay,
            options.timeout,
            has_checkpoint=bool(self._checkpoint),
            stage=0,
        )
        needed = self._needed
        # Dask's peer-to-peer shuffles find their tasks by name, so a graph with one keeps its keys.
        has_shuffle = any(
            type(self._graph[key]).__module__.startswith("distributed") for key in needed
        )
        # A task that a lost scheduler left running has been told to stop, so its key is no use.
        suffix = run.id + f"{self._submissions:x}" * bool(self._submissions)
        names = {key: key if has_shuffle else _renamed(key, suffix) for key in needed}
        graph: Graph = {}
        numbers = {key: number for number, key in enumerate(self._tasks)}
        for key, name in names.items():
            node = self._graph[key]
            if key in self._resumed:
                graph[name] = DataNode(name, self._resumed[key])
            elif key not in numbers:
                graph[name] = node.substitute(
                    {k: names.get(k, k) for k in node.dependencies}, key=name
                )
                if self._checkpoint and not self._submissions:
                    self._checkpoint.ran(key, {})
            else:
                user_task = UserTask(node, numbers[key], self._isolates(key), run.backend.maps)
                inputs = tuple(node.dependencies)
                references = [TaskRef(names.get(k, k)) for k in inputs]
                graph[name] = Task(
                    name,
                    run_task,
                    user_task,
                    task_options._replace(stage=self._stages.stage_of(key)),
                    key in self._saved_outputs,
                    inputs,
                    *references,
                )
        return graph, names

    def _is_wrapped(self, key: Key) -> bool:
        node = self._graph[key]
        if key in self._resumed or type(node).__module__.startswith("distributed"):
            return False
        return isinstance(node, Task) or key in self._saved_outputs

    def _isolates(self, key: Key) -> bool:
        """Delayed functions run in children. Arrays' and frames' tasks are Dask's own, and stay."""
        node = self._graph[key]
        if not self._run.backend.isolates or not isinstance(node, Task):
            return False
        library = str(getattr(node.func, "__module__", "")).partition(".")[0]
        if library in ("shoal", "distributed"):
            return False
        return bool(self._run.options.timeout) or (key in self._delayed and library != "dask")

    def absorb(self, report: TaskReport) -> None:
        number, seconds, attempts, fault, value, worker, thread, ended, *_ = report
        if number in self._reported:  # It ran again, after its worker or scheduler died.
            return
        self._reported.add(number)
        self._run.backend.made_progress()
        key = self._tasks[number]
        stage = self._stages.stage_of(key)
        span = events.Span([number], ended - seconds, seconds, seconds, bool(fault))
        self._stages.hear_of(stage, done=not fault)
        self._run.emit(events.ChunkEnded(stage, 0, worker, thread, span.started, seconds, [span]))
        if fault:
            replay = partial(dask.local.get_sync, self._graph, key)
            self._failures[number] = failure_of(number, key, fault, attempts, _replay=replay)
            self._run.record(self._failures[number], self, stage)
            return
        if self._checkpoint:
            self._checkpoint.ran(key, report.touched or {}, value, gave_none=report.gave_none)

    def settle(self, *, now: bool) -> bool:
        if self._checkpoint and self._stages.has_results:
            self._checkpoint.save()
        self._stages.settle()
        return False

    def error(self, lead: str) -> BaseException:
        failures = [self._failures[number] for number in sorted(self._failures)]
        function = getattr(self._graph[failures[0].item], "func", None)
        return item_error(f"The task {funcname(function)!r}", failures, lead)


def _renamed(key: Any, run: str) -> Key:
    return (f"{key[0]}-{run}", *key[1:]) if isinstance(key, tuple) else f"{key}-{run}"
