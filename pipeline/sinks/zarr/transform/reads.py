"""The files and variables that a store's transforms read, which a resume must find unchanged."""

import base64
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shoal.pipeline.sinks.zarr.lock import OutputLocation
from shoal.pipeline.sinks.zarr.transform.rows import Step
from shoal.pipeline.tracing import hooks, states
from shoal.pipeline.tracing.named_files import Named
from shoal.pipeline.tracing.states import LOG, OUTPUT, VARIABLE, States, split
from shoal.pipeline.tracing.tracer import Tracer

#: For the latest run, by its token: a later block depends on what an earlier one has cached.
_tracers: dict[str, tuple[Tracer, list[str]]] = {}


@contextmanager
def tracing(
    steps: Sequence[Step], location: OutputLocation, samples: Any, reads: States
) -> Iterator[None]:
    """Add to `reads` what the transforms touch in this block, but for the store itself."""
    tracer, named = _tracer_for(steps, location.token)
    with tracer.chunk() as chunk:
        log = hooks.current()
        assert log
        for path in named:
            log.hand_over(path)
        yield
        chunk.end_unit(0, samples)
        stage, units, _ = chunk.take(range(1))
    ours = (f"{location.folder.url}/", f"{location.target.url}/")
    for name, state in (stage | units.get(0, {})).items():
        kind, subject = split(name)
        if kind == VARIABLE:
            reads[name] = states.state_now(name, os.environ)
        elif kind != LOG and not f"{os.path.realpath(subject)}/".startswith(ours):
            reads.setdefault(name, state)


@contextmanager
def hidden_from_checkpoint() -> Iterator[None]:
    """A store checks its own reads, and its working files will be gone once it is finished."""
    try:
        yield
    finally:
        if log := hooks.current():
            log.take()


def are_unchanged(reads: States) -> bool:
    """Tell whether all that was read is unchanged, and all that was written is there."""
    return all(
        states.state_now(name, os.environ) is not None
        if split(name)[0] == OUTPUT
        else states.state_now(name, os.environ) == state
        for name, state in reads.items()
    )


def summary_of(records: Iterable[States]) -> dict[str, str]:
    """Condense the blocks' reads for a finished store, without those of a worker's own disk."""
    reads = {name: state for record in records for name, state in record.items()}
    inputs = [name for name in sorted(reads) if split(name)[0] != OUTPUT]
    names = [
        name
        for name in inputs
        if reads[name] is None or states.state_now(name, os.environ) is not None
    ]
    packed = base64.b64encode(zlib.compress(json.dumps(names).encode())).decode()
    return {"names": packed, "states": _digest(reads[x] for x in names)} if names else {}


def is_summary_current(summary: dict[str, str]) -> bool:
    if not summary:
        return True
    names = json.loads(zlib.decompress(base64.b64decode(summary["names"])))
    return _digest(states.state_now(name, os.environ) for name in names) == summary["states"]


def _tracer_for(steps: Sequence[Step], token: str) -> tuple[Tracer, list[str]]:
    if (found := _tracers.get(token)) is None:
        # Native code may read a named file untraced. A folder's other files may be outputs.
        named = Named([(step.fn, step.keywords) for step in steps]).paths
        found = Tracer([step.fn for step in steps]), list(filter(os.path.isfile, named))
        _tracers.clear()
        _tracers[token] = found
    return found


def _digest(found: Iterable[Any]) -> str:
    return states.digest(map(json.dumps, found))
