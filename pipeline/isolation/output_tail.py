"""The last of what a running item has printed."""

import struct
from typing import Any

from shoal.pipeline.isolation.protocol import UNFINISHED_LINE_BYTES, UNFINISHED_LINES

MOST_CHARACTERS = 2_000
_TEXT_BYTES = UNFINISHED_LINE_BYTES - 16
_LINE = struct.Struct(f"dq{_TEXT_BYTES}s")


class OutputTail:
    """Keeps the latest attempt's text. An attempt is known by the time at which it started."""

    def __init__(self) -> None:
        self._latest = 0.0, ""

    def add(self, started: float, text: str) -> None:
        # Text comes by several ways, so an earlier attempt's may come late.
        if self._latest[0] <= started < float("inf"):
            self._latest = started, (self.of(started) + text)[-MOST_CHARACTERS:]

    def of(self, started: float) -> str:
        latest, text = self._latest
        return text if latest == started else ""


def show_unfinished(marker: Any, kind: str, started: float, text: str) -> None:
    """Let the host see a line that a child holds back until it ends."""
    content = text[-_TEXT_BYTES:].encode(errors="replace")[-_TEXT_BYTES:]
    _LINE.pack_into(marker, UNFINISHED_LINES[kind], started, len(content), content)


def unfinished_of(marker: Any, started: float) -> str:
    lines = (_LINE.unpack_from(marker, offset) for offset in UNFINISHED_LINES.values())
    return "".join(x[:size].decode(errors="ignore") for of, size, x in lines if of == started)
