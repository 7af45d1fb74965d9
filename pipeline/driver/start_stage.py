"""What a stage takes as it starts: its functions and inputs as they are, and its saved results."""

import math
from dataclasses import dataclass, field
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.checkpoint.work import shared_label
from shoal.pipeline.driver.chunk_inputs import ChunkInputs
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.expansion import ExpandedOutput
from shoal.pipeline.driver.options import CallRules
from shoal.pipeline.driver.resumption import Resumption
from shoal.pipeline.driver.shared_result import SharedResult
from shoal.pipeline.driver.shared_values import SharedValueCache
from shoal.pipeline.driver.stage_output import Readers, StageOutput
from shoal.pipeline.environment.module_globals import NO_VARIABLES, Collector
from shoal.pipeline.introspect.linked import linked
from shoal.pipeline.monitor.events import PlannedStage
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.lineage import Lineage
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.queued_units import QueuedItems
from shoal.pipeline.plan.results import Combiner
from shoal.pipeline.plan.stored_units import WholeResult
from shoal.pipeline.plan.units import Items, RowBatches, StreamedItems, Units
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store.shared import StoredValue
from shoal.pipeline.store.values import code_in
from shoal.pipeline.worker.copying.common_parts import refuse_keys
from shoal.pipeline.worker.copying.snapshots import as_it_is_now
from shoal.pipeline.worker.functions import Safeguards
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest
from shoal.pipeline.worker.run_records import RecordRules

#: A shared input that no step takes: the classes that the stored ones need.
_CODE = "the code of stored inputs"


@dataclass
class StageStart:
    run: RunContext
    stage: Stage
    planned: PlannedStage
    source: Units
    shared_values: SharedValueCache
    sizer: ChunkSizer
    #: Its shared inputs, with earlier nodes' results in their places.
    shared: dict[str, Any] = field(default_factory=dict)
    resumption: Resumption | None = None
    depth: int = 0

    @property
    def shared_results(self) -> list[SharedResult]:
        return [value for value in self.shared.values() if isinstance(value, SharedResult)]

    @property
    def _timeout(self) -> float | None:
        return None if self.stage.internal else self.run.options.timeout

    @property
    def _leaves(self) -> bool:
        """Whether its functions run in another process."""
        backend = self.run.backend
        must_leave = self._timeout or backend.remote or backend.always_isolates
        return backend.isolates and bool(must_leave or self.stage.needs_children)

    def request(self, number: int, readers: Readers) -> ChunkRequest:
        """Return what all the stage's chunks are asked alike."""
        run, stage, saved, output = self.run, self.stage, bool(self.resumption), None
        is_stored = readers.need_digests or stage.functions.expands or bool(stage.functions.scatter)
        if readers.columns:  # Records are, so that each reader has its own at little cost.
            is_stored |= self._leaves or bool(run.stores.chosen) or stage.gives == "records"
        if saved or is_stored:
            output = run.stores.output(saved=saved, has_readers=bool(readers.columns))._replace(
                digests=readers.need_digests,
                labels=saved and stage.unit == "item",
                is_shared=isinstance(self.source, WholeResult),
            )
        options = run.options
        tolerated = options.tolerated_failures_of(stage.may_fail)
        rules = RecordRules((), options.retries, options.first_delay, tolerated)
        return ChunkRequest(
            (),
            number,
            self.depth,
            timeout=self._timeout,
            stop_at_failure=tolerated < math.inf,
            pickle_results=run.backend.remote,
            output=output,
            notes_files=saved
            and not (isinstance(self.source, Blocks) or stage.unit == "partition"),
            children=(options.calls or CallRules()).children,
            records=rules if stage.functions.takes_records else None,
        )

    def output(
        self, readers: Readers, checkpoint: StageCheckpoint | None, lineage: Lineage
    ) -> StageOutput:
        """Return where the results go, having told their readers what to expect."""
        stage, source, functions = self.stage, self.source, self.stage.functions
        in_place = readers.want_whole and stage.gives == "batches" and not stage.has_gaps
        in_place &= not (functions.combines or functions.expands)
        rows = source.row_counts if in_place and isinstance(source, RowBatches) else ()
        arguments = self.run, readers, Combiner(stage, source.dim, rows), checkpoint, lineage
        output = (
            ExpandedOutput(*arguments, are_items=stage.gives != "records")
            if functions.expands
            else StageOutput(*arguments)
        )
        for column in readers.columns:
            column.expected, column.dim = output.count(source.expected), stage.next_dim(source.dim)
            column.lineage = output.lineage
            column.are_apart = stage.gives == "records" or bool(stage.merges)
        if readers.buffer:
            readers.buffer.dim = source.dim
        if isinstance(source, StreamedItems) and readers.columns:
            source.names = {}
        return output

    def open_checkpoint(self) -> StageCheckpoint | None:
        return self.resumption.begin(self.shared, self.source) if self.resumption else None

    def load(self) -> tuple[LoadedStage, ChunkInputs]:
        run, stage, source = self.run, self.stage, self.source
        safeguards = self._safeguards()
        values = {
            n: x.value() if isinstance(x, SharedResult) else x for n, x in self.shared.items()
        }
        stored = {name: x for name, x in values.items() if isinstance(x, StoredValue)}
        shared = {name: x for name, x in values.items() if name not in stored}
        if code := code_in(value.receipt for value in stored.values()):
            shared[_CODE] = tuple(code)
        if safeguards.copies:
            shared = linked(shared)
        if safeguards.own_draws and isinstance(source, Items):
            refuse_keys(source.items(range(min(source.length, 8))), [stage.functions, shared])
        if safeguards.copies and not self._leaves:
            shared = {name: as_it_is_now(value) for name, value in shared.items()}
        sent = self.shared_values.for_stage(shared, bool(run.options.calls))
        functions = SharedValue(stage.functions, maps=run.backend.maps)
        if isinstance(source, QueuedItems):
            sent = source.take_shared()
            shared = {name: shared_value.value() for name, shared_value in sent.items()}
            functions = SharedValue(stage.functions.taking(sent), maps=run.backend.maps)
        collector, variables = None, NO_VARIABLES
        if self._leaves:
            _seal(
                stage, {"the function": functions} | {shared_label(n): x for n, x in sent.items()}
            )
        if self._leaves and safeguards.follows_driver:
            collector = Collector(run.backend.maps)
            variables = collector.collect(stage.functions, shared)
        loaded = LoadedStage(
            functions, sent | stored, SharedValue(variables), run.driver, safeguards
        )
        return loaded, ChunkInputs(source, run.backend, collector, records=safeguards.records)

    def _safeguards(self) -> Safeguards:
        backend, rules = self.run.backend, self.run.options.calls
        safeguards = Safeguards.of(self.stage.functions, self.stage.releases_gil)
        safeguards = safeguards._replace(records=bool(self.resumption))
        if rules:
            safeguards = safeguards._replace(
                copies=backend.isolates, own_draws=False, nested=rules.nested
            )
        if isinstance(self.source, StreamedItems):
            self.source.safeguards = safeguards
            self.source.in_turn = bool(rules) and backend.window == 1 and not backend.isolates
        return safeguards


def _seal(stage: Stage, shared_values: dict[str, SharedValue]) -> None:
    for what, shared_value in shared_values.items():
        try:
            shared_value.seal()
        except Exception as error:
            raise InputError(
                f"In {stage.name!r}, {what} cannot be sent to another process: {error}. "
                'Make such things in setup(), or use scheduler="threads".'
            ) from error
