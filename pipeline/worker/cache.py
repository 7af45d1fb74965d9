"""A run's state on a `distributed` worker: its inputs, and messages waiting for the driver.

All of it is a cache. A worker that is new, or has forgotten, asks the driver again, so no input
can die with a worker.
"""

import functools
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

from shoal.cluster.allocation import allocation
from shoal.cluster.scheduler_plugin import WORKER_KEY
from shoal.cluster.schedulers import running_worker
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.usage import Meter
from shoal.pipeline.serialize.shared_memory import Address, SharedMemory, nameless_file, write_at
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.store.shared import memory_of
from shoal.pipeline.worker import held_segments
from shoal.pipeline.worker.context import TaskContext
from shoal.pipeline.worker.functions import Safeguards
from shoal.pipeline.worker.inspection import Inspection
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Outcome
from shoal.pipeline.worker.task import run_chunk, with_segment

TOPIC = "shoal"
# A driver that was killed cannot say that its run is over.
_FORGET_SECONDS = 120
_SWEEP_SECONDS = 5


class InputRef(NamedTuple):
    """Stands in a task for a large input, with the processes known to hold it."""

    token: str
    addresses: tuple[Address, ...]
    #: Where it is stored, if a stage made it.
    receipt: Receipt | None = None


class StageRef(NamedTuple):
    run: str
    #: The driver's client, which owns the segments that workers give to Dask.
    client: str
    #: The stage's number, and those of all that are running. Later ones are higher.
    number: int
    running: frozenset[int]
    functions: SharedValue | InputRef
    shared: dict[str, SharedValue | InputRef]
    variables: SharedValue | InputRef
    driver: SharedValue
    safeguards: Safeguards
    #: The large inputs that the run may still use.
    live: frozenset[str]
    #: Files that the stage's inputs name.
    paths: tuple[str, ...]


class Missing(NamedTuple):
    """A task's answer when its worker lacks large inputs."""

    worker: str
    tokens: list[str]


class Unseen(NamedTuple):
    """A task's answer when its worker cannot see a file."""

    machine: str
    path: str


class NoStore(NamedTuple):
    """A task's answer when its worker cannot see the store that has its items."""


class Declined(NamedTuple):
    """A task's answer when its worker would expire first."""

    worker: str


class WorkerCache(TaskContext):
    def __init__(self, run: str) -> None:
        super().__init__()
        self.run, self.last_used, self.busy = run, time.monotonic(), 0
        self.shared_values: dict[str, SharedValue] = {}
        self.arriving: dict[str, SharedMemory] = {}
        self._loaded: dict[int, LoadedStage] = {}
        self._messages: deque[Any] = deque()
        self._notified = False

    def tell(self, message: Any) -> None:
        """Keep a message, and tell the driver to fetch it: the scheduler would store an event."""
        self._messages.append(message)
        if not self._notified and (worker := running_worker()):
            self._notified = True
            worker.log_event(TOPIC, {"run": self.run, "worker": worker.address})

    def check_in(self) -> bool:
        self.last_used = time.monotonic()
        return super().check_in()

    def take_messages(self) -> list[Any]:
        self._notified = False
        with _lock:
            return [self._messages.popleft() for _ in range(len(self._messages))]

    def find(self, ref: InputRef) -> SharedValue | None:
        token, addresses, receipt = ref
        if token not in self.shared_values and (memory := SharedMemory.find(token, addresses)):
            self.keep(token, memory)
        elif token not in self.shared_values and receipt and _can_map(receipt):
            self.keep(token, memory_of(receipt, token))
        return self.shared_values.get(token)

    def keep(self, token: str, memory: SharedMemory) -> Address:
        with _lock:
            self.shared_values[token] = SharedValue.from_memory(memory, token)
        return memory.address

    def stage_for(self, ref: StageRef, worker: str) -> LoadedStage | Missing | Unseen:
        """Return the stage's work, or what this machine lacks for it."""
        if ref.number not in self._loaded:
            if unseen := [path for path in ref.paths if not os.path.exists(path)]:
                return Unseen(socket.gethostname(), unseen[0])
            self._forget_all_but(ref)
            inputs = ref.functions, ref.variables, *ref.shared.values()
            wanted = [x for x in inputs if isinstance(x, InputRef)]
            if missing := [x.token for x in wanted if self.find(x) is None]:
                return Missing(worker, missing)
            shared = {name: self._shared_value(value) for name, value in ref.shared.items()}
            functions = self._shared_value(ref.functions)
            variables = self._shared_value(ref.variables)
            loaded = LoadedStage(functions, shared, variables, ref.driver.value(), ref.safeguards)
            self._loaded[ref.number] = loaded
        return self._loaded[ref.number]

    def _forget_all_but(self, ref: StageRef) -> None:
        """A chunk that has waited knows nothing of the stages that started after it."""
        if max(ref.running) >= max(self._loaded, default=0):
            self._loaded = {n: x for n, x in self._loaded.items() if n in ref.running}
            self.shared_values = {k: x for k, x in self.shared_values.items() if k in ref.live}

    def _shared_value(self, value: SharedValue | InputRef) -> SharedValue:
        return value if isinstance(value, SharedValue) else self.shared_values[value.token]

    def close(self) -> None:
        self.stop()
        for loaded in self._loaded.values():
            loaded.release()


def _can_map(receipt: Receipt) -> bool:
    return receipt.store.is_folder and receipt.store.is_visible()


_caches: dict[str, WorkerCache] = {}
_lock = threading.RLock()
_meter = Meter()


def cache_of(run: str) -> WorkerCache:
    with _lock:
        if run not in _caches:
            _caches[run] = WorkerCache(run)
            _start_sweeping()
        found = _caches[run]
        found.last_used = time.monotonic()
    if worker := running_worker():
        found.resources = allocation.resources_of(worker)
        worker.metrics[WORKER_KEY] = _heartbeat
    return found


def _heartbeat(worker: Any) -> dict[str, Any]:
    """Return what Dask cannot see of this worker. It goes to the scheduler with Dask's figures."""
    cpu, memory = _meter.read(children.pids())
    running = {run: found.running() for run, found in list(_caches.items())}
    return {"cpu": cpu, "memory": memory, "running": running}


@functools.cache
def _start_sweeping() -> None:
    threading.Thread(target=_sweep, daemon=True).start()


def _sweep() -> None:
    while True:
        time.sleep(_SWEEP_SECONDS)
        _forget_unused()  # Apart, so that no variable holds a cache during the sleep.


def _forget_unused() -> None:
    with _lock:
        for run, found in list(_caches.items()):
            if not found.busy and time.monotonic() - found.last_used > _FORGET_SECONDS:
                close(run)


Answer = Outcome | Missing | Unseen | NoStore | Declined | Damaged


def run_remote_chunk(
    segments: dict[str, bytes], items: Any, ref: StageRef, request: ChunkRequest, isolate: bool
) -> Answer:
    """`segments` are those of the items' that Dask has brought here."""
    here, worker = cache_of(ref.run), running_worker().address
    if not allocation.time_left().allows(request.needs or 0):
        return Declined(worker)
    if isinstance(items, StoredItems):
        items = items.with_receipts(lambda receipt: _from(segments, receipt))
        if not all(x.content is not None or x.store.is_visible() for x in items.receipts()):
            return NoStore()
    try:
        with _lock:
            loaded = here.stage_for(ref, worker)
            if not isinstance(loaded, LoadedStage):
                return loaded
            here.busy += 1
        try:
            outcome = run_chunk(
                loaded, request, items, here, isolate or here.resources.needs_children
            )
        finally:
            with _lock:
                here.busy -= 1
    except Damaged as error:  # As a value, since Dask would log an exception.
        return error
    if allocation.revoked and not (outcome.parts or outcome.revoked):  # It never began.
        return Declined(worker)
    _hold_unstored(outcome, request, ref)
    outcome.worker, outcome.messages = worker, here.take_messages()
    return outcome


def _from(segments: dict[str, bytes], receipt: Receipt) -> Receipt:
    is_here = receipt.segment in segments
    return receipt.with_content(memoryview(segments[receipt.segment])) if is_here else receipt


def _hold_unstored(outcome: Outcome, request: ChunkRequest, ref: StageRef) -> None:
    output = request.output
    if output and output.has_readers and not (output.writes and output.store.is_visible()):

        def hold(name: str, content: bytes) -> None:
            held_segments.give_to_dask(held_segments.key_of(ref.run, name), content, ref.client)
            outcome.held = name

        outcome.parts = with_segment(outcome.parts, output, hold)


def take_stored_input(
    segments: dict[str, bytes], run: str, ref: InputRef
) -> Address | Damaged | None:
    """Bring a shared input to this machine from its store, or from Dask. None if neither has it."""
    assert ref.receipt
    receipt = _from(segments, ref.receipt)
    if receipt.content is None and not receipt.store.is_visible():
        return None
    try:
        return cache_of(run).keep(ref.token, memory_of(receipt, ref.token))
    except Damaged as error:
        return error


# The driver calls the rest with `Client.run`.


def look_for(run: str, ref: InputRef) -> bool:
    with _lock:
        return cache_of(run).find(ref) is not None


def receive(run: str, token: str, offset: int, piece: bytes, size: int) -> Address | None:
    """Take one piece of a large input. After the last, say where this machine's copy is."""
    here = cache_of(run)
    if offset == 0:
        here.arriving[token] = SharedMemory(nameless_file(token))
    write_at(here.arriving[token].descriptor, offset, piece)
    if os.fstat(here.arriving[token].descriptor).st_size < size:
        return None
    return here.keep(token, here.arriving.pop(token))


def take_messages(run: str) -> SharedValue:
    found = _caches.get(run)
    return SharedValue(found.take_messages() if found else [])


def inspect(run: str, units: Collection[tuple[int, int]]) -> list[Inspection]:
    found = _caches.get(run)
    return found.inspect(units) if found else []


def stop(run: str) -> None:
    cache_of(run).stop()


def close(run: str) -> None:
    with _lock:
        if found := _caches.pop(run, None):
            found.close()
