"""A run's state on a `distributed` worker: its inputs, and messages waiting for the driver.

All of it is a cache. A worker that is new, or has forgotten, asks the driver again, so no input
can die with a worker.
"""

import os
import socket
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from shoal.cluster.scheduler_plugin import WORKER_KEY
from shoal.cluster.schedulers import running_worker
from shoal.cluster.time_limit import lease
from shoal.pipeline.isolation.pool import children
from shoal.pipeline.isolation.usage import Meter
from shoal.pipeline.serialize.shared_memory import Address, Parcel, nameless_file, write_at
from shoal.pipeline.serialize.shared_value import Box
from shoal.pipeline.worker.context import Site
from shoal.pipeline.worker.parts import Order
from shoal.pipeline.worker.run_units import Safeguards
from shoal.pipeline.worker.task import Outcome, Work, run_chunk

TOPIC = "shoal"
# A driver that was killed cannot say that its run is over.
_FORGET_SECONDS = 120


class Ticket(NamedTuple):
    """Stands in a task for a large input, with the processes known to hold it."""

    token: str
    addresses: tuple[Address, ...]


class WorkTicket(NamedTuple):
    run: str
    work: str
    recipe: Box | Ticket
    shared: dict[str, Box | Ticket]
    variables: Box | Ticket
    driver: Box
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


class Declined(NamedTuple):
    """A task's answer when its worker would expire first."""

    worker: str


class Outpost(Site):
    def __init__(self, run: str) -> None:
        super().__init__(seating=lease.seating)
        self.run, self.last_used, self.busy = run, time.monotonic(), 0
        self.boxes: dict[str, Box] = {}
        self.arriving: dict[str, Parcel] = {}
        self._work: tuple[str, Work] | None = None
        self._messages: deque[Any] = deque()
        self._rung = False

    def tell(self, message: Any) -> None:
        """Keep a message, and ring the driver to fetch it: the scheduler would store an event."""
        self._messages.append(message)
        if not self._rung and (worker := running_worker()):
            self._rung = True
            worker.log_event(TOPIC, {"run": self.run, "worker": worker.address})

    def check_in(self) -> bool:
        self.last_used = time.monotonic()
        return super().check_in()

    def take_messages(self) -> list[Any]:
        self._rung = False
        with _lock:
            return [self._messages.popleft() for _ in range(len(self._messages))]

    def find(self, ticket: Ticket) -> Box | None:
        if ticket.token not in self.boxes and (parcel := Parcel.find(*ticket)):
            self.boxes[ticket.token] = Box.from_parcel(parcel, ticket.token)
        return self.boxes.get(ticket.token)

    def work_for(self, ticket: WorkTicket, worker: str) -> Work | Missing | Unseen:
        """Return the stage's work, or what this machine lacks for it."""
        if self._work is None or self._work[0] != ticket.work:
            if unseen := [path for path in ticket.paths if not os.path.exists(path)]:
                return Unseen(socket.gethostname(), unseen[0])
            self.boxes = {token: box for token, box in self.boxes.items() if token in ticket.live}
            inputs = ticket.recipe, ticket.variables, *ticket.shared.values()
            wanted = [x for x in inputs if isinstance(x, Ticket)]
            if missing := [x.token for x in wanted if self.find(x) is None]:
                return Missing(worker, missing)
            shared = {name: self._box(value) for name, value in ticket.shared.items()}
            recipe, variables = self._box(ticket.recipe), self._box(ticket.variables)
            work = Work(recipe, shared, variables, ticket.driver.value(), ticket.safeguards)
            self._work = ticket.work, work
        return self._work[1]

    def _box(self, value: Box | Ticket) -> Box:
        return value if isinstance(value, Box) else self.boxes[value.token]

    def close(self) -> None:
        self.stop()
        if self._work:
            self._work[1].release()


_outposts: dict[str, Outpost] = {}
_lock = threading.RLock()
_meter = Meter()


def outpost(run: str) -> Outpost:
    with _lock:
        if run not in _outposts:
            _outposts[run] = Outpost(run)
            _forget_when_unused(run)
        found = _outposts[run]
        found.last_used = time.monotonic()
    if worker := running_worker():
        found.memory_limit = worker.memory_manager.memory_limit or found.memory_limit
        worker.metrics[WORKER_KEY] = _heartbeat
    return found


def _heartbeat(worker: Any) -> dict[str, Any]:
    """Return what Dask cannot see of this worker. It goes to the scheduler with Dask's figures."""
    cpu, memory = _meter.read(children.pids())
    running = {run: found.running() for run, found in list(_outposts.items())}
    return {"cpu": cpu, "memory": memory, "running": running}


def _forget_when_unused(run: str) -> None:
    with _lock:
        found = _outposts.get(run)
        if found and not found.busy and time.monotonic() - found.last_used > _FORGET_SECONDS:
            close(run)
        elif found:
            timer = threading.Timer(5, _forget_when_unused, [run])
            timer.daemon = True
            timer.start()


def run_remote_chunk(
    items: Any, ticket: WorkTicket, order: Order, isolate: bool
) -> Outcome | Missing | Unseen | Declined:
    here, worker = outpost(ticket.run), running_worker().address
    if not lease.time_left().allows(order.needs or 0):
        return Declined(worker)
    with _lock:
        work = here.work_for(ticket, worker)
        if not isinstance(work, Work):
            return work
        here.busy += 1
    try:
        outcome = run_chunk(work, order, items, here, isolate or here.seating.needs_children)
    finally:
        with _lock:
            here.busy -= 1
    if lease.revoked and not outcome.parts:
        return Declined(worker)
    outcome.worker, outcome.messages = worker, here.take_messages()
    return outcome


# The driver calls the rest with `Client.run`.


def look_for(run: str, ticket: Ticket) -> bool:
    with _lock:
        return outpost(run).find(ticket) is not None


def receive(run: str, token: str, offset: int, piece: bytes, size: int) -> Address | None:
    """Take one piece of a large input. After the last, say where this machine's copy is."""
    here = outpost(run)
    if offset == 0:
        here.arriving[token] = Parcel(nameless_file(token))
    write_at(here.arriving[token].descriptor, offset, piece)
    if os.fstat(here.arriving[token].descriptor).st_size < size:
        return None
    parcel = here.arriving.pop(token)
    with _lock:
        here.boxes[token] = Box.from_parcel(parcel, token)
    return parcel.address


def take_messages(run: str) -> Box:
    found = _outposts.get(run)
    return Box(found.take_messages() if found else [])


def stop(run: str) -> None:
    outpost(run).stop()


def close(run: str) -> None:
    with _lock:
        if found := _outposts.pop(run, None):
            found.close()
