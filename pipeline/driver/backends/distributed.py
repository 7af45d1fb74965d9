"""The backend for a `distributed` client. Its waiting is done on the client's own event loop."""

import asyncio
import functools
import itertools
import os
import time
import warnings
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import TaskRef
from dask.typing import Key
from distributed import Client, KilledWorker
from distributed.comm import get_address_host

from shoal._errors import InputError
from shoal.cluster.scheduler_plugin import ask_plugin
from shoal.cluster.schedulers import ClientScheduler
from shoal.pipeline.driver.backends import upload_modules
from shoal.pipeline.driver.backends.base import Backend, Block, Inbox, WorkerLost, chunk_graph
from shoal.pipeline.driver.backends.deadlines import WorkerDeadlines
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.monitor.events import Notice, WorkerStatus
from shoal.pipeline.plan.from_dask import Graph, dict_task
from shoal.pipeline.serialize.shared_memory import Address
from shoal.pipeline.serialize.shared_value import SharedValue
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.store.shared import StoredValue
from shoal.pipeline.worker import cache, held_segments
from shoal.pipeline.worker.parts import ChunkRequest
from shoal.pipeline.worker.task import LoadedStage, Outcome

_PIECE_BYTES = 32 << 20
_LOOPBACK = "127.0.0.1", "::1", "localhost"
_CALL_SECONDS = 5
_NO_WORKERS_SECONDS = 10

_subscribed: "weakref.WeakSet[Client]" = weakref.WeakSet()
_backends: "weakref.WeakValueDictionary[str, ClientBackend]" = weakref.WeakValueDictionary()


def _on_notification(event: tuple[float, dict[str, str]]) -> None:
    _, notification = event
    if backend := _backends.get(notification["run"]):
        backend._start(backend._fetch_messages([notification["worker"]], delay=0.05))


def _fetch(result: Awaitable[Any]) -> asyncio.Future[Any]:
    """Start to fetch a result. To give up, release its futures, and never cancel this.

    A client merges its fetches into one, which once cancelled would fail all later ones.
    """
    fetch = asyncio.ensure_future(result)
    fetch.add_done_callback(lambda _: fetch.cancelled() or fetch.exception())  # Nobody may ask.
    return fetch


class ClientBackend(Backend):
    isolates = remote = True

    def __init__(self, scheduler: ClientScheduler, inbox: Inbox, run: str) -> None:
        self._client: Any = scheduler.client
        self._limit, self._inbox, self._run = scheduler.workers, inbox, run
        self._large: weakref.WeakValueDictionary[str, SharedValue] = weakref.WeakValueDictionary()
        self._holders: dict[str, list[Address]] = defaultdict(list)
        #: Each running stage's number, and the driver's state as it travels.
        self._stages: dict[LoadedStage, tuple[int, SharedValue]] = {}
        self._stage_numbers = itertools.count()
        self._held: set[str] = set()
        self._sending = asyncio.Lock()
        self._fetches: set[asyncio.Future[Any]] = set()
        self._priorities = itertools.count(0, -1)
        self._refreshed, self._had_workers = 0.0, time.monotonic()
        self._used = False
        self._deadlines, self._heard = WorkerDeadlines(), -1
        self._paths: weakref.WeakKeyDictionary[LoadedStage, list[str]] = weakref.WeakKeyDictionary()
        self.elsewhere = not scheduler.on_this_machine
        self.may_be_here = get_address_host(self._client.scheduler.address) in _LOOPBACK
        self.maps = "by file" if self.may_be_here else "read-only"
        self._fit_window(0)
        _backends[run] = self
        if self._client not in _subscribed:
            _subscribed.add(self._client)
            self._client.subscribe_topic(cache.TOPIC, _on_notification)

    def refresh(self, slots_wanted: Callable[[], int]) -> WorkerStatus | None:
        now = time.monotonic()
        if now - self._refreshed < 1:
            return None
        demand = min(slots_wanted(), self._limit or 1 << 30), self._deadlines.stranded
        self._refreshed = now
        me = {"run": self._run, "client": self._client.id}
        answer = self._ask("check_in", **me, demand=demand, heard=self._heard).result()
        self._deadlines.update(answer["workers"])
        self._fit_window(self._deadlines.slots)
        if queue := answer["queue"]:
            self._heard = queue["heard"]
            for text in queue["notices"]:
                self._inbox.put(Notice(text))
            if queue["error"]:
                raise InputError(queue["error"])
        elif self._deadlines.slots:
            self._had_workers = now
        elif now - self._had_workers > _NO_WORKERS_SECONDS:
            self._had_workers = float("inf")
            self._inbox.put(Notice("The cluster has no workers. Waiting for one to join."))
        return WorkerStatus(min(self._deadlines.slots, self.workers), answer["workers"], queue)

    def _fit_window(self, threads: int) -> None:
        self.workers = max(1, min(threads, self._limit or threads))
        # A second chunk for each thread hides the round trip, unless that would break the limit.
        self.window = self.workers if self.workers < threads else 2 * self.workers
        if self._limit and threads < self._limit:
            self.window = min(self.window, self._limit)  # More workers may join at any moment.
        # A chunk costs the driver and the scheduler about 10 ms, so they get under 70 a second.
        self.chunk_seconds = min(max(0.3, 0.015 * self.workers), 5.0)
        self.least_chunk_seconds = self.chunk_seconds / 4

    def share_environment(self, driver: DriverEnvironment) -> None:
        upload_modules.ship(self._client, driver, unimported_too=self.elsewhere)

    def expect_paths(self, loaded: LoadedStage, paths: list[str]) -> None:
        self._paths[loaded] = paths

    def publish(self, summary: dict[str, Any], details: str) -> None:
        """Show the run on the scheduler's page. Only its end is waited for."""
        with suppress(OSError, RuntimeError, CancelledError):
            sent = self._ask("publish", client=self._client.id, summary=summary, details=details)
            if summary["state"] != "running":
                sent.result(_CALL_SECONDS)

    def submit(
        self, key: Key, loaded: LoadedStage, request: ChunkRequest, items: Any, isolate: bool
    ) -> Future[Outcome]:
        for shared_value in loaded.shared_values:
            if shared_value.is_large and shared_value.token not in self._large:
                if not isinstance(shared_value, StoredValue):
                    self._holders[shared_value.token].append(shared_value.memory().address)
                self._large[shared_value.token] = shared_value
        if loaded not in self._stages:
            self._stages[loaded] = next(self._stage_numbers), SharedValue(loaded.driver)
        return self._start(
            self._see_through(key, loaded, self._ref(loaded), request, items, isolate)
        )

    def release(self, loaded: LoadedStage) -> None:
        self._stages.pop(loaded, None)

    def holds(self, segment: str) -> bool:
        return segment in self._held

    def fetch_segment(self, segment: str, receipt: Receipt | None = None) -> bytes:
        key = held_segments.key_of(self._run, segment)

        async def fetch() -> Any:
            return await self._client.scheduler.gather(keys=[key])

        if key not in (found := self._start(fetch()).result().get("data", {})):
            self._held.discard(segment)
            raise (receipt or Receipt(0, 0)).damaged("it was lost with its worker")
        return bytes(found[key])

    def drop_segment(self, segment: str) -> None:
        self._held.discard(segment)
        self._ask(
            "release", client=self._client.id, keys=[held_segments.key_of(self._run, segment)]
        )

    def hold(self, graph: Graph, keys: list[Key], held: dict[Key, Any]) -> list[Any]:
        return self._start(self._futures(graph, keys)).result()

    def compute(self, graph: Graph, keys: list[Key], annotations: dict[str, Any]) -> Future[Any]:
        async def results() -> Any:
            by_key = {name: values.get for name, values in annotations.items()}
            whole = HighLevelGraph(
                {self._run: MaterializedLayer(graph, by_key)}, {self._run: set()}
            )
            futures = await self._futures(whole if annotations else graph, keys)
            try:
                return await asyncio.shield(_fetch(self._client.gather(futures)))
            finally:
                for future in futures:
                    future.release()

        return self._start(results())

    def context(self) -> Any:
        return functools.partial(cache.cache_of, self._run)

    def stop(self) -> None:
        self._wait_briefly(self._call(cache.stop))

    def collect_messages(self) -> None:
        self._wait_briefly(self._fetch_messages(None))

    def close(self) -> None:
        with suppress(OSError, RuntimeError):
            self._ask("check_out", run=self._run, client=self._client.id)
        if self._used:
            self.collect_messages()
            self._wait_briefly(self._call(cache.close))
        self._held.clear()
        self._stages.clear()

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        if self._client.status != "running":
            coroutine.close()
            raise ConnectionError("The connection to the scheduler was closed during the run.")
        return asyncio.run_coroutine_threadsafe(coroutine, self._client.loop.asyncio_loop)

    def _wait_briefly(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """Tidy up as far as the cluster lets us: workers forget a run by themselves in the end."""
        with suppress(OSError, RuntimeError, CancelledError):
            self._start(coroutine).result(_CALL_SECONDS)

    async def _call(self, function: Any, *arguments: Any, workers: list[str] | None = None) -> Any:
        """Call a function of `cache` on workers. Those that have died give no answer."""
        return await self._client.run(
            function, self._run, *arguments, workers=workers, on_error="ignore"
        )

    def _ask(self, method: str, **arguments: Any) -> Future[Any]:
        return self._start(ask_plugin(self._client, method, **arguments))

    async def _futures(self, graph: Any, keys: Any, workers: list[str] | None = None) -> Any:
        self._used = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # One item may be large.
            priority = next(self._priorities)
            return self._client.get(graph, keys, sync=False, priority=priority, workers=workers)

    async def _see_through(
        self,
        key: Any,
        loaded: LoadedStage,
        ref: cache.StageRef,
        request: ChunkRequest,
        items: Any,
        isolate: bool,
    ) -> Outcome:
        """Run a chunk, and again as often as it lands on a worker that cannot take it yet."""
        for attempt in itertools.count():
            workers = await self._deadlines.place(request.needs or 0)
            name = (
                (*key, attempt) if attempt else key
            )  # A key still held would give its old answer.
            receipts = items.receipts() if isinstance(items, StoredItems) else ()
            arguments = items, self._with_latest(ref, loaded), request, isolate
            answer = await self._run_task(
                name, cache.run_remote_chunk, receipts, arguments, workers
            )
            if isinstance(answer, Outcome):
                self._held.update(filter(None, [answer.held]))
                break
            if isinstance(answer, cache.Declined):
                self._deadlines.declined(answer.worker)
            elif isinstance(answer, cache.Unseen):
                self._refuse_or_forget(answer, loaded)
            elif isinstance(answer, cache.NoStore):
                items = await asyncio.to_thread(items.with_receipts, self._unless_held)
            elif isinstance(answer, cache.Missing):
                async with self._sending:
                    for token in answer.tokens:
                        await self._send(token, answer.worker)
        return answer

    def _unless_held(self, receipt: Receipt) -> Receipt:
        return receipt if receipt.segment in self._held else receipt.with_content()

    async def _run_task(
        self,
        key: Any,
        function: Any,
        receipts: Iterable[Receipt],
        arguments: tuple[Any, ...],
        workers: list[str] | None,
    ) -> Any:
        """Run a task with the receipts' segments that Dask has. None says that some are gone."""
        held = self._held.intersection(receipt.segment for receipt in receipts)
        keys = {name: held_segments.key_of(self._run, name) for name in held}
        segments: Any = dict_task({name: TaskRef(x) for name, x in keys.items()}) if keys else {}
        future = await self._futures(chunk_graph(key, function, segments, *arguments), key, workers)
        try:
            answer = await self._answer(future, workers, arguments[0])
        except WorkerLost:
            holders = await self._client.scheduler.who_has(keys=list(keys.values())) if keys else {}
            if not (gone := {name for name, x in keys.items() if not holders.get(x)}):
                raise
            self._held -= gone
            return None
        if isinstance(answer, Damaged):
            raise answer
        return answer

    async def _answer(self, future: Any, workers: list[str] | None, items: Any) -> Any:
        waiting = _fetch(future)
        try:
            # Dask would keep a task for ever when the workers that it is bound to have gone.
            while workers and not (await asyncio.wait([waiting], timeout=1))[0]:
                if not self._deadlines.has_any(workers):
                    raise WorkerLost(excused=True)
            return await asyncio.shield(waiting)
        except KilledWorker as error:
            excused = await ask_plugin(self._client, "excuses", worker=error.last_worker.address)
            raise WorkerLost(excused) from error
        except CancelledError as error:
            if isinstance(items, Block) and self._client.status == "running":
                raise  # The user's own data has gone.
            raise WorkerLost(excused=False) from error
        finally:
            future.release()

    def _refuse_or_forget(self, unseen: cache.Unseen, loaded: LoadedStage) -> None:
        if os.path.exists(unseen.path):
            raise InputError(
                f"The worker on {unseen.machine} cannot see {unseen.path}. Put the files on a file "
                "system that the workers share, or pass their contents as the items. If the "
                "function does not open them, set shoal.check-paths to false."
            )
        self._paths[loaded] = [
            x for x in self._paths[loaded] if x != unseen.path
        ]  # An item moved it.

    def _travelling(self, value: SharedValue) -> Any:
        if not value.is_large:
            return value
        receipt = value.receipt if isinstance(value, StoredValue) else None
        return cache.InputRef(value.token, tuple(self._holders[value.token]), receipt)

    def _ref(self, loaded: LoadedStage) -> cache.StageRef:
        number, driver = self._stages[loaded]
        running = frozenset(number for number, _ in self._stages.values())
        ours = self._run, self._client.id, number, running
        inputs = loaded.functions, loaded.shared, loaded.variables, driver
        return cache.StageRef(*ours, *inputs, loaded.safeguards, frozenset(self._large), ())  # type: ignore[arg-type]

    def _with_latest(self, ref: cache.StageRef, loaded: LoadedStage) -> cache.StageRef:
        """Say where the large inputs are by now."""
        return ref._replace(
            functions=self._travelling(loaded.functions),
            shared={name: self._travelling(value) for name, value in loaded.shared.items()},
            variables=self._travelling(loaded.variables),
            paths=tuple(self._paths.get(loaded, ())),
        )

    async def _send(self, token: str, worker: str) -> None:
        """Get a large input to a worker, unless another process on its machine has it by now."""
        ref = self._travelling(self._large[token])
        if (await self._call(cache.look_for, ref, workers=[worker])).get(worker, True):
            return
        if ref.receipt:
            key, arguments = f"shared_input-{os.urandom(8).hex()}", (self._run, ref)
            found = await self._run_task(
                key, cache.take_stored_input, [ref.receipt], arguments, [worker]
            )
            if found:
                self._holders[token].append(found)
                return
        content = self._large[token].memory().view()
        for offset in range(0, len(content), _PIECE_BYTES):
            piece = bytes(content[offset : offset + _PIECE_BYTES])
            try:
                answers = await self._client.run(
                    cache.receive, self._run, token, offset, piece, len(content), workers=[worker]
                )
            except OSError:
                if worker in await self._client.nthreads():
                    raise
                return
        self._holders[token].append(answers[worker])

    async def _fetch_messages(self, workers: list[str] | None, delay: float = 0) -> None:
        await asyncio.sleep(delay)  # A chunk that ends meanwhile brings its own.
        fetch = asyncio.ensure_future(self._call(cache.take_messages, workers=workers))
        self._fetches.add(fetch)
        try:
            for shared_value in (await fetch).values():
                for message in shared_value.value():
                    self._inbox.put(message)
        finally:
            self._fetches.discard(fetch)
        if workers is None and self._fetches:  # What they took is no longer with the workers.
            await asyncio.wait(self._fetches)
