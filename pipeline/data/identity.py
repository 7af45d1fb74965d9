"""Digests by which a resumed writer knows its samples again."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from shoal.pipeline.graph.identity import Digester, Unidentifiable
from shoal.pipeline.graph.migrate import FirstDigester

_LARGE_BYTES = 1 << 14
_LONGEST_PATH = 4096


class _SampleDigester(Digester):
    def condensed(self, buffer: Any) -> Any:
        """Take two unrelated checksums, since a cryptographic hash would outlast the writing.

        A CRC alone is the same for all data that ends in its own CRC, and a sum ignores order.
        """
        if len(buffer) < _LARGE_BYTES:
            return buffer
        from google_crc32c import value as crc32c

        content = np.frombuffer(buffer, "u1")
        words, rest = np.split(content, [len(content) // 8 * 8])
        checks = len(content), crc32c(content), int(words.view("<u8").sum()), rest.tobytes()
        return ascii(checks).encode()


def digester_like(saved: str) -> Digester:
    """Return the digester that made a saved digest, which may be an earlier format's."""
    return FirstDigester() if len(saved) == 2 * FirstDigester.size else Digester()


def samples_digest(samples: Iterable[Any], like: str = "") -> str:
    """Digest samples by value, and the files that they name by size and modification time."""
    try:
        if isinstance(first := digester_like(like), FirstDigester):
            return first.samples(samples)
        names: list[Any] = []
        content = _SampleDigester(names.append).digest(list(samples))
        return Digester().digest((content, sorted(_states_of(names)))).hex()
    except (Unidentifiable, RecursionError):
        return os.urandom(Digester.size).hex()  # Never known again, so never wrongly taken as done.


def _states_of(names: list[Any]) -> Iterator[tuple[str, int, int]]:
    for name in set(map(os.fsdecode, names)):
        with suppress(OSError, ValueError):
            if len(name) < _LONGEST_PATH and stat.S_ISREG((status := os.stat(name)).st_mode):
                yield name, status.st_size, status.st_mtime_ns
