"""The run loop: it takes a job's nodes in turn, and hands each one's value on to the next."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.checkpoint.reads.stage import StageReads
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.checkpoint.staleness import shared_label
from shoal.pipeline.digest import caches
from shoal.pipeline.digest.digester import fingerprint
from shoal.pipeline.driver.chunk_inputs import ChunkInputs
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.result_buffer import ResultBuffer
from shoal.pipeline.driver.shared_values import SharedValueCache
from shoal.pipeline.driver.stage import StageLoop
from shoal.pipeline.driver.stage_input import expected_units
from shoal.pipeline.driver.start_stage import Resumption
from shoal.pipeline.environment import settings
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.module_globals import NO_VARIABLES, Collector
from shoal.pipeline.errors import CheckpointError, Failure, item_error
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.monitor.events import StageStarted, WorkFound
from shoal.pipeline.plan.nodes import DaskCollections, JobBase, Node, Stage, Then, in_order
from shoal.pipeline.plan.results import Combiner
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import Items, RowBatches, StreamedItems, Units
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.copying.common_parts import refuse_keys
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.copying.snapshots import as_it_is_now
from shoal.pipeline.worker.run_units import Safeguards, is_users_function
from shoal.pipeline.worker.task import LoadedStage


def slots(nodes: list[Node], names: Iterator[str] | None = None) -> dict[Node, str]:
    """Give each node that saves results its place in a checkpoint: its number in running order."""
    names = names or map(str, itertools.count())
    return {node: next(names) for node in nodes if not isinstance(node, Then)}


class RunLoop:
    def __init__(
        self, run: RunContext, buffer: ResultBuffer | None, driver: DriverEnvironment
    ) -> None:
        self._run, self._buffer, self._driver = run, buffer, driver
        self._shared_values = SharedValueCache(run.backend)
        self._reads: list[StageReads] = []
        self._sizers: dict[tuple[str, int], ChunkSizer] = {}
        #: The dimension along which the last stage's batches were cut.
        self.dim: Any = None
        run.backend.share_environment(driver)

    def result_of(self, last: Node) -> Any:
        try:
            return self._evaluate(last)
        finally:
            for reads in self._reads:  # Only now, since later stages may update the same files.
                with suppress(CheckpointError):  # A resume then does as after a kill.
                    reads.close()

    def _evaluate(self, last: Node, later_slots: Iterator[str] | None = None) -> Any:
        """Return a node's value. `later_slots` is given for a job that a `then` has returned."""
        nodes = list(in_order(last))
        places = slots(nodes, later_slots)
        sources, resumptions = self._prepare(nodes, places, returned=later_slots is not None)
        readers = Counter(source for node in nodes for source in node.upstream())
        values: dict[Node, Any] = {}
        for number, node in enumerate(nodes):
            self._run.raise_if_cancelled()
            if isinstance(node, Stage):
                buffer = self._buffer if node is last and later_slots is None else None
                source, resumption = sources.pop(node, None), resumptions.pop(node, None)
                value = self._run_stage(node, values, source, resumption, buffer)
            elif isinstance(node, DaskCollections):
                value = self._run_collections(node, places[node])
            else:
                assert isinstance(node, Then)
                own = copy_of if is_users_function(node.fn) else lambda value: value
                # It may change what it is given, which another node may have yet to read.
                inputs = [own(values[x]) if readers[x] > 1 else values[x] for x in node.inputs]
                value = self._call(node, inputs)
                if node is last and later_slots:
                    return value  # The caller goes on with it, so a long chain needs no deep stack.
                names = later_slots or map(f"{number}.{{}}".format, itertools.count())
                while isinstance(value, JobBase):
                    value = self._evaluate(value._node, names)
            values[node] = value
            for source_node in node.upstream():
                readers[source_node] -= 1
                if not readers[source_node]:
                    del values[source_node]
        return values[last]

    def _prepare(
        self, nodes: list[Node], places: dict[Node, str], returned: bool
    ) -> tuple[dict[Node, Units], dict[Node, Resumption]]:
        """Count the work, and refuse a stale checkpoint, before any of it starts."""
        run = self._run
        sources: dict[Node, Units] = {}
        resumptions: dict[Node, Resumption] = {}
        for stage in nodes:
            if not isinstance(stage, Stage):
                continue
            if not any(isinstance(value, Node) for value in stage.inputs):
                sources[stage] = units_of(stage, stage.inputs)
            if run.checkpoint and stage.saved:
                slot, chosen = places[stage], self._driver.settings
                resumptions[stage] = Resumption(
                    run, stage, slot, self._shared_values, chosen, returned=returned
                )
        run.emit(WorkFound(sum(map(expected_units, sources.values()))))
        return sources, resumptions

    def _run_stage(
        self,
        stage: Stage,
        values: dict[Node, Any],
        source: Units | None,
        resumption: Resumption | None,
        buffer: ResultBuffer | None,
    ) -> Any:
        def resolved(value: Any) -> Any:
            return values[value] if isinstance(value, Node) else value

        run = self._run
        if source is None:
            source = units_of(stage, [resolved(value) for value in stage.inputs])
            run.emit(WorkFound(expected_units(source)))
        run.emit(StageStarted(stage.name, stage.unit, source.item))
        shared = {name: resolved(value) for name, value in stage.shared.items()}
        loaded, collector = self._load_stage(stage, source, shared, records=resumption is not None)
        self.dim = getattr(source, "dim", None)
        row_counts = source.row_counts if isinstance(source, RowBatches) and not buffer else ()
        combiner = Combiner(stage, self.dim, row_counts)
        sizer = self._sizers.setdefault((stage.name, id(stage.functions.fn)), ChunkSizer())
        inputs = ChunkInputs(source, run.backend, collector, records=resumption is not None)
        deliver = buffer.put if buffer else combiner.add
        try:
            stage_checkpoint = None
            if resumption:
                reads = resumption.begin(shared)
                stage_checkpoint = StageCheckpoint(
                    resumption.claim, reads, stage, source, run.backend.elsewhere
                )
            run.has_inputs.set()
            with caches.filling(fingerprint):
                StageLoop(
                    run,
                    stage,
                    source,
                    loaded,
                    inputs,
                    sizer,
                    stage_checkpoint,
                    deliver=deliver,
                    buffer=buffer,
                ).run()
        finally:
            loaded.release()
            if stage_checkpoint and reads.needs_closing:
                self._reads.append(reads)
        if isinstance(source, StreamedItems):  # A generator is the user's code too.
            self._shared_values.moment += 1
        return None if buffer else combiner.result()

    def _load_stage(
        self, stage: Stage, source: Units, shared: dict[str, Any], *, records: bool
    ) -> tuple[LoadedStage, Collector | None]:
        """Take a stage's function and inputs as they are now."""
        backend, options = self._run.backend, self._run.options
        safeguards = Safeguards.of(stage.functions, stage.releases_gil)._replace(records=records)
        if options.joblib:  # Calls in this process work on the caller's own objects.
            safeguards = safeguards._replace(copies=backend.isolates, own_draws=False)
        if isinstance(source, StreamedItems):
            source.safeguards = safeguards
            source.in_turn = bool(options.joblib) and backend.window == 1 and not backend.isolates
        must_leave = options.timeout or backend.remote or backend.always_isolates
        leaves = backend.isolates and bool(must_leave or not stage.releases_gil)
        if safeguards.copies:
            shared = linked(shared)
        if safeguards.own_draws and isinstance(source, Items):
            refuse_keys(source.items(range(min(source.length, 8))), [stage.functions, shared])
        if safeguards.copies and not leaves:
            shared = {name: as_it_is_now(value) for name, value in shared.items()}
        values = self._shared_values.for_stage(shared, bool(options.joblib))
        functions = SharedValue(stage.functions, maps=backend.maps)
        collector, variables = None, NO_VARIABLES
        if leaves:
            labelled = {shared_label(name): value for name, value in values.items()}
            _seal(stage, {"the function": functions, **labelled})
        if leaves and safeguards.follows_driver:
            collector = Collector(backend.maps)
            variables = collector.collect(stage.functions, shared)
        loaded = LoadedStage(functions, values, SharedValue(variables), self._driver, safeguards)
        return loaded, collector

    def _run_collections(self, node: DaskCollections, slot: str) -> list[Any]:
        from shoal.pipeline.driver.user_graph import GraphRun

        self._run.has_inputs.set()
        return GraphRun(self._run, node, slot, self._driver).results()

    def _call(self, node: Then, inputs: list[Any]) -> Any:
        is_users = is_users_function(node.fn)

        def call() -> Any:
            metrics.take()
            # After `submit`, this is not the thread that has the caller's settings.
            elsewhere = is_users and threading.get_ident() != self._run.caller
            own = settings.on_this_thread(self._driver.settings) if elsewhere else nullcontext()
            with single_threaded(), own:
                value = node.fn(*inputs)
                driver = self._run.environment() if is_users else self._driver
            return value, metrics.take(), driver

        try:
            value, noted, driver = self._run.call_on_callers_thread(call)
        except Exception as error:
            given = [x for value in inputs for x in (value if isinstance(value, list) else [value])]
            failures = [value for value in given if isinstance(value, Failure)]
            if not failures or self._run.cancelled:
                raise
            lead = f"{node.name!r} could not use a result with {len(failures)} failures ({error}). "
            raise item_error(f"Item {failures[0].index}", failures, lead) from failures[0].error
        if noted:
            self._run.emit(noted)
        if is_users:
            self._shared_values.moment += 1
            self._driver = driver
            self._run.backend.share_environment(driver)
        return value


def _seal(stage: Stage, shared_values: dict[str, SharedValue]) -> None:
    for what, shared_value in shared_values.items():
        try:
            shared_value.seal()
        except Exception as error:
            raise InputError(
                f"In {stage.name!r}, {what} cannot be sent to another process: {error}. "
                'Make such things in setup(), or use scheduler="threads".'
            ) from error
