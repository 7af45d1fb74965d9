"""A large value in a file with no name, which every process of a machine maps.

Having no name, the file cannot outlive the processes that hold it, however they end.
"""

import mmap
import os
import struct
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from shoal.pipeline.serialize.pickles import Pickled

ALIGNMENT = 64
_COMPARED_BYTES = 1 << 16


def nameless_file(label: str) -> int:
    """Return the descriptor of an empty file, in memory where the system offers that."""
    if hasattr(os, "memfd_create"):
        with suppress(OSError):
            return os.memfd_create(f"shoal-{label}")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def write_at(descriptor: int, offset: int, content: bytes | bytearray | memoryview) -> None:
    view = memoryview(content)
    while view:
        written = os.pwrite(descriptor, view, offset)
        view, offset = view[written:], offset + written


def layout(sizes: Sequence[int]) -> tuple[bytes, list[int]]:
    """Return the header for segments of these sizes, and the offset of each."""
    header = struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)
    offsets, end = [], len(header)
    for size in sizes:
        offsets.append(end + -end % ALIGNMENT)
        end = offsets[-1] + size
    return header, offsets


def framed(pickled: Pickled) -> list[bytes | memoryview]:
    """Return the pieces that, joined, are a pickled value as one run of bytes."""
    header, offsets = layout([segment.nbytes for segment in pickled.segments])
    pieces: list[bytes | memoryview] = [header]
    end = len(header)
    for offset, segment in zip(offsets, pickled.segments, strict=True):
        pieces += [bytes(offset - end), segment]
        end = offset + segment.nbytes
    return pieces


def unframed(content: memoryview) -> Pickled:
    (count,) = struct.unpack_from("<Q", content)
    sizes = struct.unpack_from(f"<{count}Q", content, 8)
    spans = zip(layout(sizes)[1], sizes, strict=True)
    return Pickled(*(content[offset : offset + size] for offset, size in spans))


class Address(NamedTuple):
    """Where another process of the same machine and user can open this memory, on Linux."""

    pid: int
    descriptor: int


class SharedMemory:
    """Owns the descriptor of a framed value, and closes it when collected."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def of(cls, pickled: Pickled, token: str) -> "SharedMemory":
        memory, offset = cls(nameless_file(token)), 0
        for piece in framed(pickled):
            write_at(memory.descriptor, offset, piece)
            offset += len(piece)
        return memory

    @classmethod
    def find(cls, token: str, addresses: Sequence[Address]) -> "SharedMemory | None":
        """Open memory that a process on this machine holds. Other addresses are passed over."""
        name = f"/memfd:shoal-{token}"
        for pid, descriptor in addresses:
            link = f"/proc/{pid}/fd/{descriptor}"
            with suppress(OSError):
                if os.readlink(link).startswith(name):
                    memory = cls(os.open(link, os.O_RDONLY | os.O_NONBLOCK))
                    # The holder may have reused the number between the two calls.
                    if os.readlink(f"/proc/self/fd/{memory.descriptor}").startswith(name):
                        return memory
        return None

    @property
    def address(self) -> Address:
        return Address(os.getpid(), self.descriptor)

    def holds(self, pickled: Pickled) -> bool:
        """Compare by reading, since pages that were mapped would count as this process's own."""
        offset = 0
        for piece in framed(pickled):
            for start in range(0, len(piece), _COMPARED_BYTES):
                some = bytes(piece[start : start + _COMPARED_BYTES])
                if some != os.pread(self.descriptor, len(some), offset + start):
                    return False
            offset += len(piece)
        return True

    def view(self) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))

    def pickled(self) -> Pickled:
        return unframed(self.view())
