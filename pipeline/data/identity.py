"""Digests by which a resumed writer knows its function and its samples again."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from shoal.pipeline.graph.identity import Digester, Unidentifiable, fingerprint

__all__ = ["digest", "fingerprint", "samples_digest"]

_LARGE_BYTES = 1 << 14


def digest(value: Any) -> str:
    return Digester().digest(value).hex()


def samples_digest(samples: Iterable[Any]) -> str:
    """Digest samples by value, and the files that they name by size and modification time."""
    try:
        return digest([_summary(sample, 2) for sample in samples])
    except (Unidentifiable, RecursionError):
        return os.urandom(16).hex()  # Never known again, so never wrongly taken as done.


def _summary(value: Any, depth: int) -> Any:
    if isinstance(value, np.ndarray) and value.nbytes >= _LARGE_BYTES and value.dtype != object:
        from google_crc32c import value as crc32c

        # Ten times as fast as a cryptographic hash, which would take longer than the writing.
        return str(value.dtype), value.shape, crc32c(value.tobytes())
    if isinstance(value, os.PathLike) or (isinstance(value, str) and len(value) < 4096):
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(value)).st_mode):
                return value, status.st_size, status.st_mtime_ns
    if depth and isinstance(value, Mapping):
        return {key: _summary(inner, depth - 1) for key, inner in value.items()}
    if depth and isinstance(value, tuple | list) and len(value) <= 16:
        return [_summary(inner, depth - 1) for inner in value]
    return value
