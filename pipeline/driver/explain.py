"""What a job would run, found without running any of it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes

from shoal.cluster.connect import current_workers
from shoal.pipeline.checkpoint.index import DATABASE, Checkpoint
from shoal.pipeline.checkpoint.reads.declared import fingerprint_of
from shoal.pipeline.checkpoint.reads.stage import StageReads
from shoal.pipeline.checkpoint.stage import StageCheckpoint
from shoal.pipeline.checkpoint.staleness import Claim
from shoal.pipeline.driver.loop import slots
from shoal.pipeline.driver.stage_input import expected_units
from shoal.pipeline.driver.start_stage import given_inputs
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.pipeline.plan import to_dask
from shoal.pipeline.plan.balance import balance
from shoal.pipeline.plan.dask_blocks import Blocks
from shoal.pipeline.plan.nodes import Node, Stage, in_order
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.units import StreamedItems, Units
from shoal.pipeline.serialize.pickles import pickle_of
from shoal.pipeline.serialize.shared_value import size_of
from shoal.pipeline.tracing import states


@dataclass(frozen=True)
class StagePlan:
    """One stage. A count is None where it hangs on a generator or on an earlier stage.

    Attributes
    ----------
    name : str
    units : int or None
        Items or batches.
    chunks : int or None
        Tasks in the job's Dask graph. `compute` sizes its own chunks from measured times.
    imbalance : float or None
        The busiest worker's cost over the average one's, at best. 1 is perfect.
    shared_bytes : int
    saved : int or None
        Units that the checkpoint holds.
    notes : tuple of str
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
    workers = current_workers()
    with ExitStack() as cleanup:
        opened = None
        if checkpoint is not None and (checkpoint_folder(checkpoint) / DATABASE).exists():
            opened = cleanup.enter_context(closing(Checkpoint(checkpoint, drive=False)))
            opened.refuse_if_untrusted()
        stages = [
            _plan_stage(node, workers, opened if node.saved else None, slot)
            for node, slot in slots(list(in_order(last))).items()
            if isinstance(node, Stage)
        ]
    return Plan(tuple(stages), workers, dict(facts))


def _plan_stage(stage: Stage, workers: int, checkpoint: Checkpoint | None, slot: str) -> StagePlan:
    shared_bytes = sum(map(_bytes_sent, given_inputs(stage).values()))
    unknown = None if checkpoint else 0
    if any(isinstance(value, Node) for value in stage.inputs):
        return StagePlan(stage.name, None, None, None, shared_bytes, unknown, ())
    source = units_of(stage, stage.inputs)
    if isinstance(source, StreamedItems):
        return StagePlan(stage.name, source.expected, None, None, shared_bytes, unknown, ())
    units = expected_units(source)
    chunks = units if isinstance(source, Blocks) else min(units, to_dask.chunk_count())
    costs = source.costs(stage, range(units))
    if costs and sum(costs):
        busiest = max(sum(costs[n] for n in group) for group in balance(costs, workers))
        imbalance = busiest * workers / sum(costs)
    else:
        imbalance = -(-units // workers) * workers / units if units else 1.0
    saved, notes = _saved(stage, source, checkpoint, slot) if checkpoint else (0, [])
    return StagePlan(stage.name, units, chunks, imbalance, shared_bytes, saved, tuple(notes))


def _saved(stage: Stage, source: Units, checkpoint: Checkpoint, slot: str) -> tuple[int, list[str]]:
    claim = Claim.of_stage(checkpoint, slot, stage, given_inputs(stage))
    reads = StageReads(claim, fingerprint_of(stage.declared) if stage.declared else None, [])
    claim.differences += [*reads.changed_inputs(), *map(states.describe, reads.changed())]
    units, notes = StageCheckpoint(claim, reads, stage, source), []
    saved = 0 if claim.differences else len(units.find(range(source.length or 0)))
    if claim.differences:  # The units themselves may have named a library.
        return 0, [f"The checkpoint is stale. These differ: {'; '.join(claim.differences[:6])}."]
    if units.outdated:
        notes.append(units.why_outdated())
    if units.moved:
        notes.append(
            f"{units.moved:,} saved items have moved and will run again, because their seeds "
            "follow their positions. Give `key` to tie seeds to the items."
        )
    if saved and stage.upstream():
        notes.append("The saved results hold if the earlier stages give the same as before.")
    return saved, notes


def _bytes_sent(value: Any) -> int:
    try:
        return pickle_of(value).nbytes
    except Exception:  # It can still be shared with threads.
        return size_of(value)
