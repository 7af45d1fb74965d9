"""Cutting a stage's pending units into chunks, and starting those while there is room."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from shoal.pipeline.driver.backends import check_paths
from shoal.pipeline.driver.chunk_inputs import ChunkInputs, Earlier
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.driver.context import RunContext
from shoal.pipeline.driver.options import CallRules
from shoal.pipeline.driver.pending import Chunk
from shoal.pipeline.driver.stage_input import StageInput
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.stored_units import StoredUnits
from shoal.pipeline.plan.units import Units
from shoal.pipeline.store.item_folders import UnitFolders
from shoal.pipeline.worker.copying.shared_inputs import WORK_PER_CHECK
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.output import Output
from shoal.pipeline.worker.parts import ChunkRequest
from shoal.pipeline.worker.run_records import RecordRules

# A worker must have this many times a chunk's expected time left.
_MARGIN = 1.25
# A reduction's chunks last long enough for the driver to get no more than this in a second.
_SUBTREE_BYTES = 100e6
# A stage that only reduces waits for this many results, since a chunk of one reduces nothing.
_WORTH_FOLDING = 8
# Each chunk that scatters is read in as many pieces as there are buckets, so they must be few.
_SCATTER_SECONDS = 1.0
_LONG_SECONDS = 1.0
# A large cluster waits a moment for the times of a few units, since single quick ones to every
# worker would keep the scheduler busy for seconds.
_PROBES, _PROBE_SECONDS = 32, 0.3
# Results that are awaited singly share a chunk only while each worker has so many more to come.
_PROMPT_CHUNKS = 8


class ChunkCutter:
    """Decides how many of the pending units go in the next chunk."""

    def __init__(
        self,
        run: RunContext,
        stage: Stage,
        stage_input: StageInput,
        sizer: ChunkSizer,
        singly: bool,
    ) -> None:
        self._run, self._backend, self._stage = run, run.backend, stage
        self._input, self._pending, self.sizer = stage_input, stage_input.pending, sizer
        self._place = run.slots.place(stage)
        self._limits = run.options.calls or CallRules()
        self._unit_limit = 1 if singly else self._limits.chunk_units or 1 << 30
        self._only_folds = stage.internal and stage.functions.combines
        self._chunks, self._probe_until = 0, time.monotonic() + _PROBE_SECONDS

    def chunk_seconds(self) -> float:
        least, so_far = self._backend.chunk_seconds, self.sizer.worked / self._backend.workers
        # A long stage can afford longer chunks, and so fewer tasks.
        seconds = max(least, min(so_far / 10, _LONG_SECONDS), WORK_PER_CHECK * self.sizer.overhead)
        seconds = max(seconds, _SCATTER_SECONDS) if self._stage.functions.scatter else seconds
        return max(
            seconds, min(self._backend.workers * self.sizer.subtree_bytes / _SUBTREE_BYTES, 60)
        )

    def units_wanted(self, room: float) -> int:
        """Return how many units should be waiting."""
        chunks = self._run.slots.free(self._place.group) + (
            not (self._limits.chunks_in_flight or self._limits.is_prompt)
        )
        to_sort = 64 * self._backend.workers if self._stage.cost is not None else 0
        return int(min(max(chunks * self._typical_units(), to_sort), room))

    def take(self, room: float, *, can_wait: bool) -> Sequence[int] | None:
        """Return the next chunk's positions, or None if it is better to wait for more units."""
        pending, workers, unseen = (
            self._pending,
            self._run.slots.at_once(self._stage.name, self._place),
            self._input.unseen(),
        )
        all_busy = self._run.slots.taken[self._place.group] >= workers
        if all_busy and self._input.drawing and pending.count < self._typical_units():
            return None
        if self._only_folds and can_wait and unseen and pending.count < _WORTH_FOLDING:
            return None
        is_probing = self.sizer.timed < _PROBES // 4 and time.monotonic() < self._probe_until
        if is_probing and self._chunks >= _PROBES:
            return None
        self._chunks += 1
        rest = pending.cost + unseen * pending.mean_cost
        least = max(self._backend.least_chunk_seconds, 2 * self.sizer.overhead)
        cost = self.sizer.most_cost(self.chunk_seconds(), rest / workers / 2, least)
        share = (pending.count + unseen) / workers + 0.999
        if all_busy:  # Nobody waits for a share, so it may be enough to be worth a task.
            share = max(share, self.sizer.most_cost(least, math.inf) / pending.mean_cost)
        units = min(self._most_units(), room, share)
        if self._only_folds:
            units, cost = max(units, _WORTH_FOLDING), max(cost, _WORTH_FOLDING)
        return pending.take(max(1, int(units)), cost, aligned=self._stage.functions.op is not None)

    def _most_units(self) -> int:
        most = min(self.sizer.most_units(), self._unit_limit)
        if not self._limits.is_prompt:
            return most
        waiting = self._pending.count + self._input.unseen()
        return max(1, min(most, int(waiting / (_PROMPT_CHUNKS * self._backend.workers))))

    def _typical_units(self) -> int:
        by_time = self.sizer.most_cost(self.chunk_seconds(), math.inf) / self._pending.mean_cost
        return max(1, int(min(self._most_units(), by_time)))


class ChunkStarter:
    """Turns positions into a Dask task."""

    def __init__(
        self,
        run: RunContext,
        stage: Stage,
        source: Units,
        load: Callable[[], tuple[LoadedStage, ChunkInputs]],
        request: ChunkRequest,
    ) -> None:
        self._run, self._stage, self._source, self._load = run, stage, source, load
        #: What all its chunks' requests have in common.
        self._request = request
        self._numbers = itertools.count()
        self.loaded, self.inputs = load()
        self._paths: list[str] | None = None if run.backend.elsewhere else []

    @property
    def output(self) -> Output | None:
        return self._request.output

    def load_again(self) -> None:
        """Take a shared input that has been made anew."""
        self._run.backend.release(self.loaded)
        self.loaded, _ = self._load()

    def start(
        self, chunk: Chunk, earlier: Earlier, folders: UnitFolders, seconds: float, expected: float
    ) -> tuple[Any, int]:
        """Return the chunk's future and the bytes of its units, or raise `Unsendable`."""
        stage, backend = self._stage, self._run.backend
        # After a loss even a kernel goes to a child, where a crash names its unit.
        must_isolate = (
            self._request.timeout or chunk.losses or chunk.memory or backend.always_isolates
        )
        isolate = backend.isolates and bool(must_isolate or stage.needs_children)
        if self._paths is None:
            self._paths = check_paths.named_by(self._source, chunk.positions, self.loaded)
            backend.expect_paths(self.loaded, self._paths)
        items, nbytes = self.inputs.of(chunk.positions, earlier, leave=isolate or backend.remote)
        group, demand = self._run.slots.place(stage, chunk.memory)
        request = self._request._replace(
            group=group,
            demand=demand,
            after=chunk.after,
            is_suspect=chunk.losses > 0,
            is_alone=chunk.runs_alone,
            folders=folders,
            positions=chunk.positions,
            budget=min(4 * seconds, max(0.5, 1.5 * seconds)),
            needs=max(_MARGIN * expected, chunk.needs),
            variables=self.inputs.variables,
            records=self._rules_for(chunk),
            units=self.expected_units(),
        )
        key = (f"{stage.key_prefix()}{self._run.id}{self._request.stage}", next(self._numbers))
        return backend.submit(key, self.loaded, request, items, isolate), nbytes

    def expected_units(self) -> float | None:
        source = self._source
        if source.expected is None and isinstance(source, StoredUnits):
            return source.columns[0].lineage.estimate()
        return source.expected

    def _rules_for(self, chunk: Chunk) -> RecordRules | None:
        rules, source = self._request.records, self._source
        if not (rules and isinstance(source, StoredUnits)):
            return None
        items = list(map(source.columns[0].lineage.item_behind, chunk.positions))
        may_grow = bool(self._run.slots.more_memory(self._stage, chunk.memory))
        return rules._replace(items=items, checks_results=chunk.checks_results, may_grow=may_grow)
