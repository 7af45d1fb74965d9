"""What a job would run, found without running any of it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from shoal.cluster.connect import current_workers
from shoal.pipeline.checkpoint.database import DATABASE
from shoal.pipeline.checkpoint.forecast import Forecast
from shoal.pipeline.checkpoint.index import Checkpoint
from shoal.pipeline.checkpoint.work import given_inputs
from shoal.pipeline.driver.options import Options
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.pipeline.plan import to_dask
from shoal.pipeline.plan.balance import balance
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.fuse import fuse
from shoal.pipeline.plan.nodes import Node, Stage, in_order
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.stored_units import Column, StoredUnits
from shoal.pipeline.plan.units import StreamedItems, Units
from shoal.pipeline.serialize.pickles import pickle_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.store import values


@dataclass(frozen=True)
class StagePlan:
    """One stage. A count is None where it hangs on a generator or on an earlier result.

    Attributes
    ----------
    name : str
    units : int or None
        Items, batches or partitions.
    chunks : int or None
        Tasks in the job's Dask graph. `compute` sizes its own chunks from measured times.
    imbalance : float or None
        The busiest worker's cost over the average one's, at best. 1 is perfect.
    shared_bytes : int
    saved : int or None
        Units that the checkpoint holds.
    notes : tuple of str
        With a checkpoint, what would run and why.
    """

    name: str
    units: int | None
    chunks: int | None
    imbalance: float | None
    shared_bytes: int
    saved: int | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        parts = ["units not yet known"]
        if self.units is not None:
            parts = [_counted(self.units, "unit")]
        if self.chunks is not None:
            parts += [_counted(self.chunks, "chunk"), f"imbalance {self.imbalance:.2f}"]
        parts += [f"{format_bytes(self.shared_bytes)} shared"]
        parts += [f"{self.saved:,} already saved"] if self.saved else []
        return "\n  ".join([f"{self.name}: {', '.join(parts)}", *self.notes])


@dataclass(frozen=True)
class Plan:
    """A job's stages in running order, with totals over those whose counts are known.

    Attributes
    ----------
    stages : tuple of StagePlan
    workers : int
    facts : dict
        What the workload knows of its own work, such as its number of pairs.
    """

    stages: tuple[StagePlan, ...]
    workers: int
    facts: Mapping[str, Any]

    @property
    def units(self) -> int:
        return sum(stage.units or 0 for stage in self.stages)

    @property
    def chunks(self) -> int:
        return sum(stage.chunks or 0 for stage in self.stages)

    @property
    def imbalance(self) -> float:
        return max((stage.imbalance or 1.0 for stage in self.stages), default=1.0)

    @property
    def shared_bytes(self) -> int:
        """The most that one stage shares."""
        return max((stage.shared_bytes for stage in self.stages), default=0)

    @property
    def saved(self) -> int:
        return sum(stage.saved or 0 for stage in self.stages)

    def __repr__(self) -> str:
        lines = [f"Plan for {_counted(self.workers, 'worker')}", *map(str, self.stages)]
        for name, value in self.facts.items():
            label = name.replace("_", " ")
            if not isinstance(value, list | tuple) and "\n" in str(value):
                value = str(value).splitlines()
            if not isinstance(value, list | tuple):
                lines.append(f"{label}: {value:,}" if type(value) is int else f"{label}: {value}")
            elif value:
                lines += [f"{label}:", *(f"  {member}" for member in value)]
        return "\n".join(lines)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def plan(last: Node, facts: Mapping[str, Any], checkpoint: str | os.PathLike[str] | None) -> Plan:
    workers, options = current_workers(), Options(checkpoint=checkpoint)
    with ExitStack() as cleanup:
        opened = None
        if checkpoint is not None and (checkpoint_folder(checkpoint) / DATABASE).exists():
            opened = cleanup.enter_context(closing(Checkpoint(checkpoint, drive=False)))
            opened.refuse_if_untrusted()
        nodes = in_order(fuse(last, options.fusing(opened)))
        stages = [node for node in nodes if isinstance(node, Stage) and not node.internal]
        forecast = Forecast(opened, stages) if opened else None
        counts: dict[Node, int | None] = {}
        plans = [_plan_stage(stage, counts, workers, forecast) for stage in stages]
    return Plan(tuple(plans), workers, dict(facts))


def _plan_stage(
    stage: Stage, counts: dict[Node, int | None], workers: int, forecast: Forecast | None
) -> StagePlan:
    source: Units | None = None
    if stage.streams:
        columns = [Column(counts.get(x)) if isinstance(x, Node) else x for x in stage.inputs]
        source = StoredUnits(columns, values.load)
    elif not stage.producers:
        source = units_of(stage, stage.inputs)
    units = source.expected if source else None
    counts[stage] = None if stage.functions.expands else units
    chunks = imbalance = None
    if source and units is not None and not isinstance(source, StreamedItems):
        chunks = units if isinstance(source, Blocks) else min(units, to_dask.chunk_count())
        can_price = not (stage.streams and callable(stage.cost))
        imbalance = _imbalance(
            units, source.costs(stage, range(units)) if can_price else None, workers
        )
    saved, notes = forecast.of(stage, source) if forecast and stage.saved else (0, [])
    shared_bytes = sum(map(_bytes_sent, given_inputs(stage).values()))
    return StagePlan(stage.name, units, chunks, imbalance, shared_bytes, saved, tuple(notes))


def _imbalance(units: int, costs: list[float] | None, workers: int) -> float:
    if not (costs and sum(costs)):
        return -(-units // workers) * workers / units if units else 1.0
    busiest = max(sum(costs[n] for n in group) for group in balance(costs, workers))
    return busiest * workers / sum(costs)


def _bytes_sent(value: Any) -> int:
    try:
        return pickle_of(value).nbytes
    except Exception:  # It can still be shared with threads.
        return size_of(value)
