"""Where this build of CPython keeps its frames' fields, found by looking at our own.

A child runs the same executable, so this needs no table of versions.
"""

import functools
import os
import struct
import sys
from contextlib import suppress
from types import CodeType, FrameType
from typing import NamedTuple

WORD = struct.calcsize("P")
#: The size of `PyObject`. An object's own fields follow.
HEAD = object.__basicsize__
#: From 3.14, the low bits of a frame's pointer to its code are flags.
UNTAGGED = ~3
FRAME_WORDS = 10
_THREAD_WORDS = 24


class Layout(NamedTuple):
    #: The offsets of the pointers that lead from a `PyThreadState` to its innermost frame.
    to_frame: tuple[int, ...]
    #: Which words of a `_PyInterpreterFrame` these are.
    code: int
    previous: int
    instruction: int
    #: Offsets in a `PyCodeObject`.
    filename: int
    name: int
    line_table: int
    first_line: int


def thread_state() -> int:
    """Return the address of this thread's `PyThreadState`, or 0."""
    try:
        import ctypes

        return int(ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))())
    except (ImportError, AttributeError):
        return 0


@functools.cache
def layout() -> Layout | None:
    """Return None if a field is not to be found."""
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        try:
            return _measure(memory.fileno(), sys._getframe())
        except (OSError, ValueError, StopIteration):
            return None


def _measure(memory: int, caller: FrameType) -> Layout:
    def words(address: int, count: int) -> list[int]:
        return memoryview(os.pread(memory, count * WORD, address)).cast("P").tolist()

    # A frame object starts with `f_back` and `f_frame`.
    inner, outer = (words(id(frame) + HEAD, 2)[1] for frame in (sys._getframe(), caller))
    fields = words(outer, FRAME_WORDS)
    probe = compile("0", "file", "eval").replace(co_name="name", co_firstlineno=0x1234567)
    content = os.pread(memory, CodeType.__basicsize__, id(probe))
    pointers = probe.co_filename, probe.co_name, probe.co_linetable
    filename, name, line_table = (content.index(struct.pack("P", id(x))) for x in pointers)

    # These reads are not in `words`, whose own frame would then be the innermost.
    wanted, state = struct.pack("P", inner), thread_state()
    paths: list[tuple[int, ...]] = [(os.pread(memory, _THREAD_WORDS * WORD, state).find(wanted),)]
    for number, word in enumerate(words(state, _THREAD_WORDS)):
        with suppress(OSError, OverflowError):  # Up to 3.12, a `_PyCFrame` lies between.
            paths.append((number * WORD, os.pread(memory, 2 * WORD, word).find(wanted)))
    return Layout(
        next(path for path in paths if path[-1] >= 0),
        [word & UNTAGGED for word in fields].index(id(caller.f_code)),
        words(inner, FRAME_WORDS).index(outer),
        fields.index(id(caller.f_code) + CodeType.__basicsize__ + caller.f_lasti),
        filename,
        name,
        line_table,
        content.index(struct.pack("i", probe.co_firstlineno)),
    )
