"""A chunk's large items and results between a driver and a worker that share a machine.

Dask carries only their addresses. Its sockets would copy and encrypt items twice, on their way
through the scheduler, which takes as long as many kernels do.
"""

import os
from typing import Any, NamedTuple

from shoal.pipeline.serialize.pickles import Pickled, pickle_of
from shoal.pipeline.serialize.shared_memory import Address, SharedMemory
from shoal.pipeline.serialize.shared_value import LARGE_BYTES
from shoal.pipeline.worker import cache
from shoal.pipeline.worker.parts import Outcome


class Parcel:
    """A pickled value in shared memory, which lasts while its sender keeps this object."""

    def __init__(self, token: str, address: Address, memory: SharedMemory | None = None) -> None:
        self._token, self._address, self._memory = token, address, memory

    @classmethod
    def of(cls, pickled: Pickled) -> "Parcel":
        token = os.urandom(12).hex()
        memory = SharedMemory.of(pickled, token)
        return cls(token, memory.address, memory)

    def open(self) -> Pickled | None:
        """Return None if the sender has gone, or is another machine's or user's."""
        memory = SharedMemory.find(self._token, [self._address])
        return None if memory is None else memory.pickled()

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._token, self._address)


class Unreachable(NamedTuple):
    """A task's answer when its worker cannot open the driver's memory."""


def packed(items: Any) -> Any:
    is_large = isinstance(items, Pickled) and items.nbytes >= LARGE_BYTES
    return Parcel.of(items) if is_large else items


def run_chunk(segments: dict[str, bytes], items: Any, probe: Parcel, *arguments: Any) -> Any:
    """Do as `cache.run_remote_chunk`. `probe` is any parcel of the driver's."""
    if isinstance(items, Parcel) and (items := items.open()) is None:
        return Unreachable()
    answer = cache.run_remote_chunk(segments, items, *arguments)
    is_large = (
        isinstance(answer, Outcome) and sum(x.held_bytes for x in answer.parts) >= LARGE_BYTES
    )
    # Dask keeps a task's result until the driver releases it.
    return Parcel.of(pickle_of(answer)) if is_large and probe.open() else answer


def unpacked(answer: Any) -> Any:
    """The buffers are copied, since each map that a result kept would hold a descriptor."""
    if not isinstance(answer, Parcel):
        return answer
    pickled = answer.open()
    return Unreachable() if pickled is None else pickled.load()
