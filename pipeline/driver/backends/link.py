"""One run's calls to a scheduler during one session. Their waiting is done on the client's loop."""

import asyncio
import itertools
import warnings
from collections.abc import Awaitable, Coroutine
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import suppress
from functools import partial
from typing import Any

from shoal.cluster.scheduler_plugin import ask_plugin
from shoal.cluster.sessions import Session
from shoal.pipeline.driver.backends.base import SchedulerLost

_LOOK_SECONDS = 0.1
_BRIEF_SECONDS = 5


class SchedulerLink:
    def __init__(self, session: Session, run: str) -> None:
        self.session, self.client, self.run = session, session.client, run
        #: Whether any task has been submitted.
        self.is_used = False
        self._unanswered: set[Future[Any]] = set()
        self._priorities = itertools.count(0, -1)

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        """Start a call. If the scheduler's loss cuts it off, it fails with `SchedulerLost`."""
        answer: Future[Any] = Future()
        running = None
        if not self.session.is_lost:
            with suppress(RuntimeError):  # The event loop has just been stopped.
                running = asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        if running is None:
            coroutine.close()
            answer.set_exception(SchedulerLost())
            return answer
        self._unanswered.add(answer)
        answer.add_done_callback(self._unanswered.discard)
        answer.add_done_callback(lambda _: running.cancel())
        running.add_done_callback(partial(self._pass_on, answer))
        return answer

    def give_up_if_lost(self) -> bool:
        """Fail the calls that would otherwise wait for Dask's timeouts, or for ever."""
        if not self.session.is_lost:
            return False
        for answer in self._unanswered.copy():
            with suppress(InvalidStateError):
                answer.set_exception(SchedulerLost())
        return True

    def result(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        answer = self.start(coroutine)
        while not answer.done() and not self.give_up_if_lost():
            wait([answer], _LOOK_SECONDS)
        return answer.result()

    def wait_briefly(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """Tidy up as far as the cluster lets us: workers forget a run by themselves in the end."""
        with suppress(OSError, RuntimeError, CancelledError, SchedulerLost):
            self.start(coroutine).result(_BRIEF_SECONDS)

    async def ask(self, method: str, **arguments: Any) -> Any:
        """Call a method of the scheduler's plugin for this client."""
        return await ask_plugin(self.client, method, client=self.client.id, **arguments)

    async def call(self, function: Any, *arguments: Any, workers: list[str] | None = None) -> Any:
        """Call a function of `cache` on workers. Those that have died give no answer."""
        return await self.client.run(
            function, self.run, *arguments, workers=workers, on_error="ignore"
        )

    async def futures(
        self, graph: Any, keys: Any, workers: list[str] | None = None, depth: int = 0
    ) -> Any:
        """Tasks of a greater `depth` start first, and otherwise those that were sent first."""
        if self.session.is_lost:  # The client would keep the graph for its next session.
            raise SchedulerLost
        self.is_used = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # One item may be large.
            priority = (depth << 32) + next(self._priorities)
            return self.client.get(graph, keys, sync=False, priority=priority, workers=workers)

    def _pass_on(self, answer: Future[Any], running: Future[Any]) -> None:
        with suppress(InvalidStateError):  # Nobody waits for it any more.
            if not running.cancelled() and running.exception() is None:
                answer.set_result(running.result())
            elif self.session.is_lost:
                answer.set_exception(SchedulerLost())
            elif running.cancelled():
                answer.cancel()
            else:
                answer.set_exception(running.exception())


def fetching(result: Awaitable[Any]) -> asyncio.Future[Any]:
    """Start to fetch a result. To give up, release its futures, and never cancel this.

    A client merges its fetches into one, which once cancelled would fail all later ones.
    """
    fetch = asyncio.ensure_future(result)
    fetch.add_done_callback(lambda _: fetch.cancelled() or fetch.exception())  # Nobody may ask.
    return fetch
