"""Marks that a child puts in its stdout and stderr, between one item's output and the next's.

Native code writes straight to those pipes, and the next item may start before the host reads them.
"""

import fcntl
import math
import os
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress

from shoal.pipeline.isolation.protocol import Place, ProgressMarker, place_of

#: A fence is written at once, so a read that can take all of a pipe never cuts one.
PIPE_BYTES = 1 << 20
_SIGN = b"\0\xffshoal fence\xff\0"
_PLACES = struct.Struct("qdqd")
# Looking takes two system calls. After so many silent units, it is not done after the quickest.
_SILENT_UNITS, _QUICK_SECONDS = 32, 0.0002
_EMPTY = bytes(4)


class _Fences:
    def __init__(self) -> None:
        self._marker: ProgressMarker | None = None
        self._pipes: list[int] = []
        self._silent = 0

    def start(self, marker: ProgressMarker) -> None:
        """Call this in a child before any item, which may point 1 and 2 elsewhere."""
        self._marker, self._pipes = marker, [os.dup(1), os.dup(2)]

    def stop(self) -> None:
        while self._pipes:
            os.close(self._pipes.pop())

    def expect_output(self) -> None:
        self._silent = 0

    def put(self, marker: ProgressMarker, offset: int, started: float) -> float:
        """Fence off unread output before the marker moves on to this place.

        Return the seconds that the unit must take for the next call to be worth its cost.
        """
        if marker is not self._marker:
            return math.inf
        self._silent += 1
        for pipe in self._pipes:
            with suppress(OSError):
                if fcntl.ioctl(pipe, termios.FIONREAD, _EMPTY) != _EMPTY:
                    self._silent = 0
                    os.write(pipe, _SIGN + _PLACES.pack(*place_of(marker), offset, started))
        return 0.0 if self._silent < _SILENT_UNITS else _QUICK_SECONDS


def split_at_fences(content: bytes, place: Place) -> Iterator[tuple[bytes, Place]]:
    """Yield each piece with where it was written. `place` is the marker's just before the read."""
    start = 0
    while 0 <= (end := content.find(_SIGN, start)) <= len(content) - len(_SIGN) - _PLACES.size:
        places = _PLACES.unpack_from(content, end + len(_SIGN))
        if start < end:
            yield content[start:end], places[:2]
        start, place = end + len(_SIGN) + _PLACES.size, places[2:]
    if start < len(content):
        yield content[start:], place


fences = _Fences()
