"""How a checkpoint knows a queued call again: by its function and all its arguments."""

from collections.abc import Sequence
from typing import Any

from shoal.pipeline.calls.request import Arguments, Calls
from shoal.pipeline.calls.sharing import Shared, is_large
from shoal.pipeline.checkpoint.unit_identity import KeyDigester
from shoal.pipeline.digest.digester import Fingerprint
from shoal.pipeline.digest.forms import Unidentifiable
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.serialize.shared_value import LARGE_BYTES


class CallKeys:
    """A key is the same whichever values happen to be shared. `versions` gains the libraries'."""

    def __init__(self, versions: Fingerprint) -> None:
        self._versions = versions
        self._digester, self._moment = KeyDigester(), 0
        #: By id, the last call's large values that were not shared, with their digests.
        self._latest: dict[int, tuple[Any, bytes]] = {}

    def keys(
        self, calls: Calls, rows: Sequence[Arguments], shared: list[dict[int, Shared]], now: int
    ) -> list[bytes]:
        if calls.are_unattended or calls.moment > self._moment:  # Forget what may have changed.
            self._digester, self._moment, self._latest = KeyDigester(), now, {}
        keys = [self._key(calls, *pair) for pair in zip(rows, shared, strict=True)]
        self._versions |= self._digester.versions
        if calls.are_unattended:
            self._latest = {}
        return keys

    def _key(self, calls: Calls, args: Arguments, shared: dict[int, Shared]) -> bytes:
        before, self._latest = self._latest, {}
        try:
            digests = [self._digest(value, shared, before) for value in calls.identity(args)]
        except (Unidentifiable, RecursionError) as error:
            what = calls.label(args)
            raise CheckpointError(f"A checkpoint could not know {what} again: {error}.") from None
        key = self._digester.digest(b"".join(digests))
        mark = calls.distinguished(key)
        return self._digester.digest((key, mark)) if mark else key

    def _digest(
        self, value: Any, shared: dict[int, Shared], before: dict[int, tuple[Any, bytes]]
    ) -> bytes:
        if known := shared.get(id(value)):
            known.digest = known.digest or self._digester.digest(value)
            return known.digest
        digest = before[id(value)][1] if id(value) in before else self._digester.digest(value)
        if is_large(value, 4 * LARGE_BYTES):
            self._latest[id(value)] = value, digest
        return digest
