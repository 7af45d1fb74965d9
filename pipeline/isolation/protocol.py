"""What a host thread and its child process say to each other, and the socket that carries it."""

import os
import pickle
import socket
import struct
import threading
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any, NamedTuple, Protocol

from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.environment.modules import Location
from shoal.pipeline.serialize.exceptions import Fault
from shoal.pipeline.serialize.pickles import Pickled, pickle_of

# The marker is a few numbers in memory that both can see, so that a crash cannot lose them.
# RECORD counts from 1 within the current partition, and is otherwise 0.
# THREAD_STATE is the address from which the host reads a child's stack.
CURRENT, STARTED, STOP, RECORD, THREAD_STATE = range(5)
# After the numbers come the line that each stream has begun, and then the child's crash report.
UNFINISHED_LINE_BYTES = 2_016
UNFINISHED_LINES = {"stdout": 64, "stderr": 64 + UNFINISHED_LINE_BYTES}
MARKER_BYTES = 64 + 2 * UNFINISHED_LINE_BYTES
#: Values of CURRENT other than an item's offset.
LOADING, BETWEEN_ITEMS = -2, -1

ProgressMarker = MutableSequence[float]
#: A marker's CURRENT and STARTED, which together tell one attempt from any other.
Place = tuple[int, float]


def place_of(marker: ProgressMarker) -> Place:
    return int(marker[CURRENT]), marker[STARTED]


def overdue(timeout: float) -> str:
    return f"still running after the timeout of {timeout:g} s"


class Program(Protocol):
    """Users' code, ready to run items."""

    def run(
        self, request: Any, items: Any, marker: ProgressMarker, emit: Callable[[Any], None]
    ) -> Any: ...


class Load(NamedTuple):
    """How to make a program: `start(functions, shared, safeguards)`."""

    start: Callable[..., Program]
    #: Each value is pickled, or is the position of its shared memory among the descriptors sent.
    functions: Pickled | int
    variables: Pickled | int
    shared: dict[str, Pickled | int]
    driver: DriverEnvironment
    #: None if they are as the child was last told.
    modules: dict[str, Location] | None
    environment: dict[str, str]
    safeguards: Any


class Command(NamedTuple):
    program: str
    load: Load | None
    request: Any
    items: Pickled


class Forget(NamedTuple):
    programs: list[str]


class CapturedOutput(NamedTuple):
    """Something that an item printed, logged or warned."""

    kind: str  # "stdout", "stderr", "log" or "warning"
    text: str
    offset: int
    started: float
    details: Any = None


class Finished(NamedTuple):
    """Ends the reply to a request. A fault is the program's own, and no item's."""

    fault: Fault | None = None
    loading: bool = False
    #: What the program returned.
    result: Any = None


class Channel:
    """Messages over a Unix socket, with large buffers unpickled in place, and descriptors."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._sending = threading.RLock()

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        stream, *buffers = segments = pickle_of(message, pickle.dumps).segments
        sizes = [segment.nbytes for segment in segments]
        header = struct.pack(f"<II{len(sizes)}Q", len(sizes), len(descriptors), *sizes)
        with self._sending:
            self.socket.sendall(header + stream)
            for buffer in buffers:
                self.socket.sendall(buffer)
            for descriptor in descriptors:
                socket.send_fds(self.socket, [b"."], [descriptor])

    def receive(self) -> tuple[Any, list[int]]:
        """Return the next message and its descriptors, or raise EOFError."""
        segment_count, descriptor_count = struct.unpack("<II", self._read(8))
        sizes = struct.unpack(f"<{segment_count}Q", self._read(8 * segment_count))
        stream, *buffers = [self._read(size) for size in sizes]
        descriptors = []
        for _ in range(descriptor_count):
            descriptors += socket.recv_fds(self.socket, 1, 1)[1]
            os.set_inheritable(descriptors[-1], False)
        return pickle.loads(stream, buffers=buffers), descriptors

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        missing = memoryview(content)
        while missing:
            count = self.socket.recv_into(missing)
            if not count:
                raise EOFError
            missing = missing[count:]
        return content
