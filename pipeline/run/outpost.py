"""A run's state on a `distributed` worker: its inputs, and messages waiting for the driver.

All of it is a cache. A worker that is new, or has forgotten, asks the driver again, so no input
can die with a worker.
"""

import os
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from shoal.cluster.schedulers import running_worker
from shoal.pipeline.graph.box import Box
from shoal.pipeline.graph.execute import Order
from shoal.pipeline.graph.work import Outcome, Site, Work, run_chunk
from shoal.pipeline.isolation.parcel import Address, Parcel, nameless_file, write_at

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
    driver: Box
    #: The large inputs that the run may still use.
    live: frozenset[str]


class Missing(NamedTuple):
    """A task's answer when its worker lacks large inputs."""

    worker: str
    tokens: list[str]


class Outpost(Site):
    def __init__(self, run: str) -> None:
        super().__init__()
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

    def work_for(self, ticket: WorkTicket) -> Work | list[str]:
        """Return the stage's work, or the tokens of the inputs that this machine lacks."""
        if self._work is None or self._work[0] != ticket.work:
            self.boxes = {token: box for token, box in self.boxes.items() if token in ticket.live}
            wanted = [x for x in (ticket.recipe, *ticket.shared.values()) if isinstance(x, Ticket)]
            if missing := [x.token for x in wanted if self.find(x) is None]:
                return missing
            shared = {name: self._box(value) for name, value in ticket.shared.items()}
            self._work = ticket.work, Work(self._box(ticket.recipe), shared, ticket.driver.value())
        return self._work[1]

    def _box(self, value: Box | Ticket) -> Box:
        return value if isinstance(value, Box) else self.boxes[value.token]

    def close(self) -> None:
        self.stop()
        if self._work:
            self._work[1].release()


_outposts: dict[str, Outpost] = {}
_lock = threading.RLock()


def outpost(run: str) -> Outpost:
    with _lock:
        if run not in _outposts:
            _outposts[run] = Outpost(run)
            _forget_when_unused(run)
        found = _outposts[run]
        found.last_used = time.monotonic()
    if worker := running_worker():
        found.memory_limit = worker.memory_manager.memory_limit or found.memory_limit
    return found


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
) -> Outcome | Missing:
    here, worker = outpost(ticket.run), running_worker().address
    with _lock:
        work = here.work_for(ticket)
        if isinstance(work, list):
            return Missing(worker, work)
        here.busy += 1
    try:
        outcome = run_chunk(work, order, items, here, isolate)
    finally:
        with _lock:
            here.busy -= 1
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
