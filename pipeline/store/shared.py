"""A shared input that a stage made, which each machine maps from where it is stored."""

import os

from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.serialize.shared_memory import SharedMemory, nameless_file, write_at
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store.segments import Receipt


class StoredValue(SharedValue):
    """Its receipt is for the start of a segment, which holds just this value."""

    is_large = True

    def __init__(self, receipt: Receipt) -> None:
        super().__init__()
        self.receipt = receipt

    def pickled(self) -> Pickled:
        with self._lock:
            self._pickled = self._pickled or self.memory().pickled()
            return self._pickled

    def memory(self) -> SharedMemory:
        with self._lock:
            self._memory = self._memory or memory_of(self.receipt, self.token)
            return self._memory

    def seal(self) -> None:
        """A segment never changes."""


def memory_of(receipt: Receipt, token: str) -> SharedMemory:
    content = receipt.read(mapped=True)
    if receipt.content is None and receipt.store.is_folder:
        return SharedMemory(os.open(receipt.store.path_of(receipt.segment), os.O_RDONLY))
    memory = SharedMemory(nameless_file(token))
    write_at(memory.descriptor, 0, content)
    return memory
