"""The Python stacks of a child, read from its memory while it runs.

The child takes no part, so it cannot be woken or crashed, and may be holding the GIL.

A signal would wake native calls, a thread in the child would need the GIL, and `faulthandler`'s
timer walks frames that are changing. This needs Linux, and a Yama `ptrace_scope` below 2.
"""

import os
import struct
import sys
from contextlib import suppress
from types import CodeType
from typing import NamedTuple

from shoal.pipeline.isolation.interpreter_layout import (
    FRAME_WORDS,
    HEAD,
    UNTAGGED,
    WORD,
    Layout,
    layout,
)

MOST_FRAMES = 2_000
_MOST_THREADS = 32
_MOST_BYTES = 1 << 20
_TRIES = 8
_ENCODINGS = {1: "latin-1", 2: "utf-16", 4: "utf-32"}
_TEMPLATE = compile("0", "", "eval")
# A string's characters follow its header, which is shorter if they are all ASCII.
_ASCII_HEADER, _WIDE_HEADER = sys.getsizeof("") - 1, sys.getsizeof(chr(233) * 2) - 3
#: What comes of following a pointer to memory that has since been freed or used again.
_TORN = OSError, OverflowError, ValueError, KeyError, struct.error


class Frame(NamedTuple):
    filename: str
    line: int
    name: str


class _Call(NamedTuple):
    """The addresses of a frame, its code and its current instruction."""

    frame: int
    code: int
    instruction: int


def stacks_of(pid: int, main_thread: int) -> list[list[Frame]]:
    """Return each thread's frames, outermost first, from the main thread's `PyThreadState` on.

    There are none if the system does not let us look.
    """
    with suppress(OSError):
        if main_thread and (found := layout()):
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                reader = _Reader(memory.fileno(), found)
                others = [reader.stack(thread) for thread in reader.threads_after(main_thread)]
                return [reader.stack(main_thread, root="<module>"), *others]
    return []


class _Reader:
    def __init__(self, memory: int, layout: Layout) -> None:
        self._memory, self._layout = memory, layout
        self._type_names: dict[int, bytes] = {}

    def threads_after(self, thread: int) -> list[int]:
        """A thread's state starts with a pointer to that of the next newer one."""
        found: list[int] = []
        with suppress(*_TORN):
            while len(found) < _MOST_THREADS and (thread := self._word(thread)):
                found.append(thread)
        return list(dict.fromkeys(found))

    def stack(self, thread: int, root: str = "") -> list[Frame]:
        """`root` names the outermost frame: a generator that yields cuts the chain short of it."""
        frames: list[Frame] = []
        for _ in range(_TRIES):
            with suppress(*_TORN):
                calls = _unchanged(self._calls(thread), self._calls(thread))
                places = {call[1:] for call in calls}
                known = {place: self._frame(*place) for place in places}
                frames = [frame for call in calls if (frame := known[call[1:]])]
                if frames and root in ("", frames[0].name):
                    break
        return frames

    def _calls(self, thread: int) -> list[_Call]:
        at, address = self._layout, thread
        for offset in at.to_frame:
            address = self._word(address + offset)
        calls: dict[int, _Call] = {}
        while address and len(calls) < MOST_FRAMES:
            if address in calls:
                raise ValueError("the frames go in a circle")
            words = struct.unpack(f"{FRAME_WORDS}P", self._read(address, FRAME_WORDS * WORD))
            calls[address] = _Call(address, words[at.code] & UNTAGGED, words[at.instruction])
            address = words[at.previous]
        return list(reversed(calls.values()))

    def _frame(self, code: int, instruction: int) -> Frame | None:
        """Return None for the frames that the interpreter makes for itself, which have no line."""
        if not (code and self._is_a(code, b"code")):
            return None
        at, content = self._layout, self._read(code, CodeType.__basicsize__)
        filename, name, table = (
            struct.unpack_from("P", content, x)[0] for x in (at.filename, at.name, at.line_table)
        )
        (first_line,) = struct.unpack_from("i", content, at.first_line)
        lines = _TEMPLATE.replace(co_linetable=self._bytes(table), co_firstlineno=first_line)
        offset = max(instruction - code - CodeType.__basicsize__, 0)
        line = next((n for start, end, n in lines.co_lines() if start <= offset < end), None)
        return Frame(self._str(filename), line, self._str(name)) if line else None

    def _bytes(self, address: int) -> bytes:
        return self._read(address + bytes.__basicsize__ - 1, self._length(address, b"bytes"))

    def _str(self, address: int) -> str:
        length, state = self._length(address, b"str"), self._read(address + HEAD + 2 * WORD, 1)[0]
        width, is_ascii = state >> 2 & 7, state >> 6 & 1
        start = address + (_ASCII_HEADER if is_ascii else _WIDE_HEADER)
        text = self._read(start, length * width).decode(_ENCODINGS[width], "replace")
        return text.replace("\0", "")  # It may have been freed, and no path can hold these.

    def _length(self, address: int, kind: bytes) -> int:
        if not self._is_a(address, kind) or (length := self._word(address + HEAD)) > _MOST_BYTES:
            raise ValueError("the object is gone")
        return length

    def _is_a(self, address: int, name: bytes) -> bool:
        if (kind := self._word(address + HEAD - WORD)) not in self._type_names:
            self._type_names[kind] = self._read(self._word(kind + HEAD + WORD), 8)
        return self._type_names[kind].startswith(name + b"\0")

    def _word(self, address: int) -> int:
        return int(struct.unpack("P", self._read(address, WORD))[0])

    def _read(self, address: int, size: int) -> bytes:
        if len(content := os.pread(self._memory, size, address)) < size:
            raise OSError("the memory is gone")
        return content


def _unchanged(first: list[_Call], second: list[_Call]) -> list[_Call]:
    """Return the outer calls that two readings agree on. The rest came and went as we read."""
    calls = []
    for one, other in zip(first, second, strict=False):
        if one[:2] == other[:2]:
            calls.append(other)
        if one != other:
            break
    return calls
