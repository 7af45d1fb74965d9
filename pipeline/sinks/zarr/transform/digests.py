"""Digests by which a resumed writer knows its samples again."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from shoal.pipeline.digest.digester import Digester
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.digest.frozen import FrozenDigester
from shoal.pipeline.tracing.named_files import Named
from shoal.pipeline.tracing.states import FILE, state_of

_LARGE_BYTES = 1 << 14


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
    return FrozenDigester() if len(saved) == 2 * FrozenDigester.size else Digester()


def samples_digest(samples: Iterable[Any], like: str = "") -> str:
    """Digest samples by value, and the files that they name by size and modification time."""
    try:
        if isinstance(first := digester_like(like), FrozenDigester):
            return first.samples(samples)
        listed = list(samples)
        words = {x for x in listed if isinstance(x, str) and os.path.isfile(x)}
        files = [(path, state_of(FILE, path)) for path in sorted(Named(listed).paths | words)]
        return Digester().digest((_SampleDigester().digest(listed), files)).hex()
    except (Unidentifiable, RecursionError):
        return os.urandom(Digester.size).hex()  # Never known again, so never wrongly taken as done.
