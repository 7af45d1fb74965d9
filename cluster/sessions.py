"""A client's time with one scheduler, and what follows when that is over."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client

HOW_TO_RESUME = "A rerun with the same checkpoint resumes from what was saved."
# Dask's client would try for 30 s, but a scheduler that lives answers at once.
_RECONNECT_SECONDS = 3
_CLOSING_SECONDS = 30
_START_ATTEMPTS = 3


class Session:
    """When it is lost, the scheduler has forgotten the client's tasks, data and subscriptions."""

    def __init__(self, client: "Client", scheduler: Any = None) -> None:
        self.client: Any = client
        #: A client that connects again has another.
        self.stream: Any = client.scheduler_comm
        self.address: str = getattr(client.scheduler, "address", "")
        #: The `Scheduler`, if it is in this process.
        self._scheduler = scheduler

    @property
    def is_lost(self) -> bool:
        client, stream = self.client, self.stream
        is_connected = client.status == "running" and client.scheduler_comm is stream
        return not is_connected or stream.closed() or self._scheduler_has_closed

    def next(self) -> "Session | None":
        """Return the session that follows this lost one, if the client connects again soon."""
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while self.client.status in ("running", "connecting") and not self._scheduler_has_closed:
            if not (session := Session(self.client, self._scheduler)).is_lost:
                return session
            if time.monotonic() > deadline:
                break
            time.sleep(0.02)
        return None

    @property
    def _scheduler_has_closed(self) -> bool:
        return bool(self._scheduler and self._scheduler.status.name != "running")


class Sessions:
    """Those with a scheduler that is someone else's to start again."""

    def __init__(self, first: Session) -> None:
        self._session, self._lock = first, threading.Lock()

    @property
    def client(self) -> "Client":
        return self._session.client

    def current(self) -> Session:
        """Return a session that is not lost, or raise `ConnectionError`."""
        if self._session.is_lost:
            with self._lock:  # Several runs may have noticed.
                if self._session.is_lost:
                    self._session = self._session.next() or self._replace()
        return self._session

    def _replace(self) -> Session:
        if self.client.status in ("running", "connecting"):
            raise ConnectionError(
                f"The scheduler at {self._session.address} has gone, and this process did not "
                f"start it. Start it again, and connect again. {HOW_TO_RESUME}"
            )
        raise _closed()


class Supervisor(Sessions):
    """Those with a cluster of our own, which is started again when it is next needed.

    Not at once, since a scheduler may have closed for being idle.
    """

    def __init__(
        self, start: Callable[[], AbstractContextManager["Client"]], as_default: bool
    ) -> None:
        self._start, self._as_default = start, as_default
        self._cluster, self._is_closed = ExitStack(), False
        super().__init__(self._open())

    @property
    def client(self) -> "Client":
        return (self._session if self._is_closed else self.current()).client

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            self._cluster.close()

    def _replace(self) -> Session:
        # Another thread is in `client.shutdown()`, which needs the event loop that we would stop.
        deadline = time.monotonic() + _CLOSING_SECONDS
        while self._session.client.status == "closing" and time.monotonic() < deadline:
            time.sleep(0.02)
        for _ in range(_START_ATTEMPTS):  # What killed it may kill a worker as that starts.
            if self._is_closed:
                raise _closed()
            self._cluster.close()
            try:
                return self._open()
            except Exception as error:
                problem = error
        raise ConnectionError(
            f"The scheduler has died, and no new one could be started. {problem} {HOW_TO_RESUME}"
        ) from problem

    def _open(self) -> Session:
        from distributed.client import _set_global_client

        client: Any = self._cluster.enter_context(self._start())
        if self._as_default:
            # With `set_as_default`, a client that dies would take us out of Dask's configuration.
            _set_global_client(client)
        return Session(client, client.cluster.scheduler)


def close_client(client: "Client") -> None:
    """Close a client, without the traceback that it logs if it is trying to connect again."""
    from shoal.cluster.dask_logs import quietened

    try:
        with quietened("distributed.client"):
            client.close()
    finally:
        client._loop_runner.stop()  # One that has closed by itself would keep the loop's thread.


def _closed() -> ConnectionError:
    return ConnectionError(
        f"The connection to the scheduler was closed during the run. {HOW_TO_RESUME}"
    )
