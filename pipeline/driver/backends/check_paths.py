"""Finding the files that a stage's inputs name, so that a worker can say if it cannot see them."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from shoal._config import setting
from shoal.pipeline.plan.units import Items, Units
from shoal.pipeline.worker.loaded_stage import LoadedStage

_SAMPLE = 32


def named_by(source: Units, first_chunk: Sequence[int], loaded: LoadedStage) -> list[str]:
    """Return a path for each folder that shared inputs, or a sample of the units, point into."""
    if not setting("check-paths"):
        return []
    positions = {first_chunk[0]}
    if isinstance(source, Items):
        positions |= {n * (source.length - 1) // (_SAMPLE - 1) for n in range(_SAMPLE)}
    shared = [x.value() for x in loaded.shared.values() if x.is_open]
    values = [*map(source.label, sorted(positions)), *shared]
    found = {os.path.dirname(path): path for value in values for path in _paths_in(value, 3)}
    return list(found.values())[-_SAMPLE:]


def _paths_in(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        # A bare word is more likely a label that a folder happens to share.
        is_path = isinstance(text, str) and (value is not text or "/" in text or "." in text)
        if is_path and len(text) < 4096 and os.path.exists(text):
            yield os.path.abspath(text)
    elif depth and (isinstance(value, list | tuple | dict) or dataclasses.is_dataclass(value)):
        fields = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", {})
        for inner in islice(fields.values() if isinstance(fields, dict) else fields, 8):
            yield from _paths_in(inner, depth - 1)
