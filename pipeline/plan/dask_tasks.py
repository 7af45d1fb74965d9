"""The tasks that run a stage's chunks in a graph that is built in advance."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from shoal.cluster.resources import Demand
from shoal.cluster.schedulers import running_worker
from shoal.pipeline.errors import Failure, failure_of, item_error, place_of
from shoal.pipeline.plan.buckets import bucket_of
from shoal.pipeline.plan.nodes import Stage
from shoal.pipeline.plan.results import Piece
from shoal.pipeline.plan.tiles import Grid, Region
from shoal.pipeline.plan.units import Units
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.serialize.shared_value import SharedValue, size_of
from shoal.pipeline.store.item_folders import UnitFolders
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.store.segments import NOWHERE
from shoal.pipeline.tracing import hooks
from shoal.pipeline.worker.context import (
    context_of_task,
    move_if_job_is_ending,
    move_unless_it_fits,
)
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.hash_ranges import hashes_in
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.output import Output, Stored
from shoal.pipeline.worker.parts import ChunkRequest, Outcome, Part
from shoal.pipeline.worker.run_records import RecordRules
from shoal.pipeline.worker.task import run_chunk
from shoal.pipeline.worker.verbs import DROPPED

_SHOWN_BYTES = 1 << 10


class StageInfo(NamedTuple):
    """What a chunk's task needs to know of its stage."""

    name: str
    unit: str
    needs_children: bool
    demand: Demand
    may_fail: bool
    folds: bool
    is_sliced: bool
    merges: bool
    #: Whether records may come of its units.
    has_origins: bool

    @classmethod
    def of(cls, stage: Stage, has_origins: bool) -> "StageInfo":
        functions = stage.functions
        return cls(
            stage.name,
            stage.unit,
            stage.needs_children,
            stage.demand,
            stage.may_fail,
            folds=functions.op is not None,
            is_sliced=functions.expands or functions.scatter is not None,
            merges=stage.merges is not None,
            has_origins=has_origins,
        )


class Origin(NamedTuple):
    """The position of the item behind a unit, and the first item behind that if it is small."""

    item: int
    source: Any


class Results(NamedTuple):
    """Those of some units. A task's result is a list of these, in a `SharedValue`."""

    positions: Sequence[int]
    #: A list, pickled or not, or a `Stored` with slices.
    values: Any
    #: Empty in a job without records or tiles.
    origins: Sequence[Origin]


def pieces_in(chunk: SharedValue) -> list[Piece]:
    return [Piece(positions, unpickled(own)) for positions, own, _ in chunk.value()]


def run_share(
    loaded: LoadedStage, info: StageInfo, source: Units, number: int, count: int
) -> SharedValue:
    length = source.length or 0
    positions = range(length * number // count, length * (number + 1) // count)
    items = SharedValue(source.items(positions) if positions else [])
    return run(loaded, info, positions, items, *tiles_at(source, positions))


def tiles_at(source: Units, positions: Sequence[int]) -> list[list[Origin]]:
    """Return, as a task's last argument, the origins by which failures name these tiles."""
    is_tiled = isinstance(source.dim, Grid)
    return [[Origin(n, source.source_of(n)) for n in positions]] if is_tiled else []


def run_following(loaded: LoadedStage, info: StageInfo, chunk: SharedValue) -> SharedValue:
    """Run the units of one of the earlier stage's chunks."""
    results = chunk.value()
    positions = [position for each in results for position in each.positions]
    items = [value for each in results for value in unpickled(each.values)]
    origins = [origin for each in results for origin in each.origins]
    return run(loaded, info, positions, SharedValue(items), origins)


def run_block(
    loaded: LoadedStage, info: StageInfo, position: int, block: Any, *origins: Any
) -> SharedValue:
    return run(loaded, info, [position], SharedValue([block]), *origins)


def share_of_bucket(shuffle: SharedValue, bucket: int, count: int, chunk: SharedValue) -> Any:
    """Return one chunk's receipts for a bucket, with the position of each part."""
    hashes = hashes_in(bucket, count)
    parts = [(x.positions[0], (x.values.receipt, x.values.slices)) for x in chunk.value()]
    return SharedValue(
        [(n, bucket_of([x], hashes, shuffle.value()).columns[0]) for n, x in parts if x[1]]
    )


def run_bucket(
    loaded: LoadedStage, info: StageInfo, shuffle: SharedValue, bucket: int, shares: list[Any]
) -> SharedValue:
    parts = sorted((part for share in shares for part in share.value()), key=itemgetter(0))
    excerpts: list[Any] = [excerpt for _, own in parts for excerpt in own]
    items = StoredItems([excerpts], select=shuffle.value().select)
    return run(loaded, info, [bucket], SharedValue(items), [Origin(-1, None)])


def run(
    loaded: LoadedStage,
    info: StageInfo,
    positions: Sequence[int],
    items: SharedValue,
    origins: Sequence[Origin] | None = None,
) -> SharedValue:
    """Run a chunk where this task's scheduler runs users' code, and raise if a unit fails."""
    if not positions:
        return SharedValue([])
    if origins is None:
        origins = _origins_of(positions, items.value()) if info.has_origins else ()
    context, isolate = context_of_task()
    move_unless_it_fits(info.name, info.demand, context)
    rules = RecordRules([x.item for x in origins], tolerated=math.inf if info.may_fail else 0)
    request = ChunkRequest(
        positions,
        stop_at_failure=not info.may_fail,
        pickle_results=running_worker() is not None,
        output=Output(NOWHERE, 0) if info.is_sliced else None,
        demand=info.demand,
        records=rules,
        folders=UnitFolders("", None),
    )
    if isolate and (context.resources.needs_children or info.needs_children):
        outcome = run_chunk(loaded, request, items.pickled(), context, True)
    else:
        outcome = run_chunk(loaded, request, items.value(), context, False)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if log := hooks.current():  # The job is a part of a graph that has a checkpoint.
        for accesses in filter(None, (part.accesses for part in outcome.parts)):
            for states in (accesses.stage, *accesses.units.values()):
                log.include(states)
    if failure := _first_failure(info, outcome, positions, items, origins):
        raise item_error(place_of(failure[0], info.unit, failure[1]), [failure[0]])
    if sum(len(part.offsets) for part in outcome.parts) < len(positions):
        move_if_job_is_ending()
        raise RuntimeError(f"A chunk of {info.name!r} was cancelled.")
    parts = sorted(outcome.parts, key=lambda part: part.offsets.start)
    return SharedValue([_results_in(part, positions, origins) for part in parts])


def _results_in(part: Part, positions: Sequence[int], origins: Sequence[Origin]) -> Results:
    own = slice(part.offsets.start, part.offsets.stop)
    return Results(positions[own], [DROPPED] if part.fault else part.values, origins[own])


def _first_failure(
    info: StageInfo,
    outcome: Outcome,
    positions: Sequence[int],
    items: SharedValue,
    origins: Sequence[Origin],
) -> tuple[Failure, str] | None:
    """Return one that is not dropped, with the name of its map. Raise a fault of no unit's."""
    for part in () if info.may_fail else outcome.parts:
        for offset, record in part.record_faults:
            return record.failure(origins[offset].source), info.name
    failed = None if info.may_fail else next((part for part in outcome.parts if part.fault), None)
    if not (fault := failed.fault if failed else outcome.fault):
        return None
    if info.merges or not (failed or outcome.in_setup):
        raise fault.error
    offset = failed.offsets.start if failed else 0
    tile = origins[offset].source if origins and type(origins[offset].source) is Region else None
    failure = failure_of(positions[offset], items.value()[offset], fault, source=tile)
    return failure, fault.step[0] if fault.step else info.name


def _origins_of(positions: Sequence[int], items: Any) -> list[Origin]:
    sources = (copy_of(item) if size_of(item) < _SHOWN_BYTES else None for item in items)
    return list(map(Origin, positions, sources))


def counts_in(chunk: SharedValue) -> dict[int, int]:
    """Return how many units each of a chunk's own has given. One that has failed gives one."""
    counts: dict[int, int] = {}
    for positions, own, _ in chunk.value():
        units = own.slices.units if isinstance(own, Stored) and own.slices is not None else [own]
        counts.update(zip(positions, map(len, units), strict=True))
    return counts


def starts_of(counts: list[dict[int, int]]) -> SharedValue:
    ordered = sorted(pair for each in counts for pair in each.items())
    return SharedValue(list(accumulate(map(itemgetter(1), ordered), initial=0)))


def expanded(chunk: SharedValue, starts: SharedValue) -> SharedValue:
    """Return the units that a chunk's own have given, at their positions."""
    results = []
    for positions, own, origins in chunk.value():
        slices = own.slices if isinstance(own, Stored) else None
        units = [own] if slices is None else slices.load(own.receipt)
        for position, given, origin in zip(positions, units, origins, strict=True):
            places = range(*starts.value()[position : position + 2])
            # A group is an item of its own.
            behind = [origin if origin.item >= 0 else Origin(n, None) for n in places]
            results += [Results(places, given, behind)] if places else []
    return SharedValue(results)
