"""The task that runs a chunk: on its own thread, or in a child whose death it survives."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shoal.cluster.allocation import allocation
from shoal.cluster.connect import on_processes_closed
from shoal.pipeline.isolation import nesting
from shoal.pipeline.isolation.grants import grants
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import unpickled
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.store.segments import Receipt, packed
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.context import TaskContext
from shoal.pipeline.worker.isolated import IsolatedChunk
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.output import Output, Stored
from shoal.pipeline.worker.parts import ChunkRequest, Outcome, Part
from shoal.pipeline.worker.slot import Slot, new_marker

on_processes_closed.append(children.end_idle)


def run_chunk(
    loaded: LoadedStage, request: ChunkRequest, items: Any, context: TaskContext, isolate: bool
) -> Outcome:
    """Run a chunk's units, pickled or not. Failures come back as values."""
    with context.occupied_by(request) as slot:
        return _run_in_slot(loaded, request, items, context, slot, isolate)


def _run_in_slot(
    loaded: LoadedStage,
    request: ChunkRequest,
    items: Any,
    context: TaskContext,
    slot: Slot,
    isolate: bool,
) -> Outcome:
    resources = context.resources._replace(has_children=isolate)
    with grants.holding(request.demand, resources, context.check_in) as grant:
        outcome = Outcome()
        if grant and not context.check_in():
            if isinstance(items, StoredItems):  # A child reads only from folders.
                items = items.with_receipts(lambda x: x if x.store.is_folder else x.with_content())
            if isolate:
                IsolatedChunk(loaded, request, items, context, slot, grant, outcome).run()
            else:
                _run_here(loaded, request, items, context, slot, outcome)
            outcome.revoked = allocation.revoked
    has_failed = outcome.fault or outcome.interrupted or any(x.fault for x in outcome.parts)
    if has_failed and allocation.was_revoked_just_now():
        outcome.parts = [part for part in outcome.parts if not part.fault]
        outcome.fault, outcome.in_setup, outcome.interrupted = None, False, False
        outcome.revoked = True
    output = request.output
    if output and output.writes and not output.store.is_folder and output.store.is_visible():
        with suppress(Exception):  # The driver will try for itself, and can say what is wrong.
            outcome.parts = with_segment(outcome.parts, output, output.store.write)
    outcome.seconds = time.monotonic() - outcome.began
    return outcome


def with_segment(
    parts: list[Part], output: Output, keep: Callable[[str, bytes], None]
) -> list[Part]:
    """Move the larger results that ride in receipts to a new segment, and have that kept."""
    stored = {n: part.values for n, part in enumerate(parts) if isinstance(part.values, Stored)}
    given: list[Receipt] = [values.receipt for values in stored.values()]
    receipts, name, content = packed(given, output.store, output.least_bytes)
    if not content:
        return parts
    keep(name, content)
    parts = list(parts)
    for (n, values), receipt in zip(stored.items(), receipts, strict=True):
        parts[n] = parts[n]._replace(values=values._replace(receipt=receipt))
    return parts


def _run_here(
    loaded: LoadedStage,
    request: ChunkRequest,
    items: Any,
    context: TaskContext,
    slot: Slot,
    outcome: Outcome,
) -> None:
    runner, marker = None, new_marker()
    try:
        with (
            nesting.running_items(),
            context.showing(slot, marker),
            loaded.on_this_thread(),
        ):
            with single_threaded():
                runner = loaded.runner()
            items = unpickled(items)
            with single_threaded():  # Again, for the libraries that setup() has just loaded.
                outcome.step_seconds = runner.run(request, items, marker, outcome.parts.extend)
    except KeyboardInterrupt:
        outcome.interrupted = True
    except BaseException as error:
        outcome.fault, outcome.in_setup = Fault.caught(error), runner is None
