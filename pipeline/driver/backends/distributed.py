"""The backend for a `distributed` client, which goes on with the next scheduler if one is lost."""

import asyncio
import functools
import time
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.typing import Key
from distributed.comm import CommClosedError, get_address_host

from shoal._errors import InputError
from shoal.cluster.groups import Group, Wants
from shoal.cluster.resources import Resources
from shoal.cluster.scheduler_plugin import join_plugin
from shoal.cluster.schedulers import ClientScheduler
from shoal.cluster.sessions import HOW_TO_RESUME
from shoal.pipeline.driver.backends import held_keys, upload_modules
from shoal.pipeline.driver.backends.base import Backend, Inbox, SchedulerLost
from shoal.pipeline.driver.backends.link import SchedulerLink, fetching
from shoal.pipeline.driver.backends.remote_chunks import RemoteChunks
from shoal.pipeline.driver.backends.stage_refs import StageRefs
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.monitor.events import Notice, UnitsInspected, WorkerStatus
from shoal.pipeline.monitor.failures import FailureLog
from shoal.pipeline.plan.from_dask import Graph
from shoal.pipeline.store.segments import Receipt
from shoal.pipeline.worker import cache, held_segments
from shoal.pipeline.worker.inspection import Inspection
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Outcome

_LOOPBACK = "127.0.0.1", "::1", "localhost"
_NO_WORKERS_SECONDS = 10
# A run that finishes nothing on so many new schedulers in a row is likely to be what kills them.
_MOST_RESTARTS = 3

#: The streams of the sessions that hear of workers' messages.
_subscribed: "weakref.WeakSet[Any]" = weakref.WeakSet()
_backends: "weakref.WeakValueDictionary[str, ClientBackend]" = weakref.WeakValueDictionary()


def _on_notification(event: tuple[float, dict[str, str]]) -> None:
    _, notification = event
    if backend := _backends.get(notification["run"]):
        backend._link.start(backend._fetch_messages([notification["worker"]], delay=0.05))


class ClientBackend(Backend):
    isolates = remote = True

    def __init__(self, scheduler: ClientScheduler, inbox: Inbox, run: str) -> None:
        self._sessions, self._limit = scheduler.sessions, scheduler.workers
        #: None until the scheduler has answered.
        self._groups: list[Group] | None = None
        self._inbox, self._run, self._refs = inbox, run, StageRefs(run)
        self._environment: DriverEnvironment | None = None
        self._restarts, self._may_have_tasks = 0, False
        self._begin_session()
        self.elsewhere = not scheduler.on_this_machine
        self.maps = "by file" if self.may_be_here else "read-only"
        self._fit_window(0)
        _backends[run] = self

    def _begin_session(self) -> None:
        self._link = link = SchedulerLink(self._sessions.current(), self._run)
        self.may_be_here = get_address_host(link.session.address) in _LOOPBACK
        self._chunks = RemoteChunks(link, self._refs, may_be_here=self.may_be_here)
        self._fetches: set[asyncio.Future[Any]] = set()
        self._asked: dict[str, Future[Any]] = {}
        self._publishing = asyncio.Lock()
        self._refreshed, self._had_workers, self._heard = 0.0, time.monotonic(), -1

        async def subscribe() -> None:
            await join_plugin(link.client)
            link.client.subscribe_topic(cache.TOPIC, _on_notification)

        if link.session.stream not in _subscribed:
            with suppress(SchedulerLost):
                link.result(subscribe())
                _subscribed.add(link.session.stream)

    def _live_link(self) -> SchedulerLink:
        """Go on to the next session if this one is lost. Only work that needs one asks."""
        if self._link.give_up_if_lost():
            self._restarts = 1 if self._chunks.has_progressed else self._restarts + 1
            if self._restarts > _MOST_RESTARTS:
                raise ConnectionError(
                    f"The scheduler was lost {self._restarts} times with no work finished in "
                    f"between, so this job may be the cause. {HOW_TO_RESUME}"
                )
            lost = self._link.client
            self._begin_session()
            text = "The scheduler died. The run goes on with a new one."
            if self._link.client is lost:
                text = "The connection to the scheduler broke. The run goes on with a new one."
            self._inbox.put(Notice(text))
            if self._environment:
                self.share_environment(self._environment)
        return self._link

    def made_progress(self) -> None:
        self._chunks.has_progressed = True

    def resources(self, group: str) -> list[tuple[int, Resources]]:
        self._look_once()
        return list(self._chunks.rooms[group].workers.values())

    def groups(self) -> list[Group]:
        if self.elsewhere:  # A cluster that we have joined may be a batch cluster too.
            self._look_once()
        return self._groups or []

    def _look_once(self) -> None:
        while self._groups is None:
            self._live_link()
            self._refreshed = 0.0
            if self.refresh(list) is None:
                time.sleep(0.1)
            self._refreshed = 0.0  # The loop has yet to hear of the workers.

    def refresh(self, wants: Callable[[], list[Wants]]) -> WorkerStatus | None:
        now, link, rooms = time.monotonic(), self._link, self._chunks.rooms
        if link.give_up_if_lost() or now - self._refreshed < 1:
            return None
        self._refreshed, used, wanted = now, Counter[str](), []
        for items, demand, group in wants():
            wanted.append(
                (min(items, (self._limit or 1 << 30) - used[group]), tuple(demand), group)
            )
            used[group] += wanted[-1][0]
        stranded = rooms.stranded()
        try:
            answer = link.result(
                link.ask(
                    "check_in", run=self._run, wants=wanted, stranded=stranded, heard=self._heard
                )
            )
        except (SchedulerLost, CommClosedError):
            return None
        self._groups = list(map(Group.received, answer["groups"]))
        rooms.update(answer["workers"], self._groups)
        self._fit_window(rooms.slots)
        if queue := answer["queue"]:
            self._heard = queue["heard"]
            for text in queue["notices"]:
                self._inbox.put(Notice(text))
            if queue["error"]:
                raise InputError(queue["error"])
        elif rooms.slots:
            self._had_workers = now
        elif now - self._had_workers > _NO_WORKERS_SECONDS:
            self._had_workers = float("inf")
            self._inbox.put(Notice("The cluster has no workers. Waiting for one to join."))
        slots = min(rooms.slots, self.workers)
        free = rooms.slots - sum(min(x["taken"], x["slots"]) for x in answer["workers"])
        return WorkerStatus(slots, answer["workers"], queue, slots - max(0, min(slots, free)))

    def inspect(self, worker: str, units: list[tuple[int, int]]) -> None:
        async def ask() -> None:
            for found in (await self._link.call(cache.inspect, units, workers=[worker])).values():
                self._inbox.put(UnitsInspected([Inspection(*x) for x in found]))

        # A worker whose item holds the GIL may not answer for long.
        self._asked = {name: x for name, x in self._asked.items() if not x.done()}
        if worker not in self._asked:
            self._asked[worker] = self._link.start(ask())

    def _fit_window(self, threads: int) -> None:
        self.workers = max(1, min(threads, self._limit or threads))
        every = self._chunks.rooms.threads
        self.threads = max(self.workers, self.workers * every // max(threads, 1))
        # A second chunk for each thread hides the round trip, unless that would break the limit.
        self.window = self.workers if self.workers < threads else 2 * self.workers
        if self._limit and threads < self._limit:
            self.window = min(self.window, self._limit)  # More workers may join at any moment.
        # A chunk costs the driver and the scheduler about 10 ms, so they get about 40 a second.
        self.chunk_seconds = min(max(0.3, 0.025 * self.workers), 5.0)
        self.least_chunk_seconds = self.chunk_seconds / 4

    def share_environment(self, driver: DriverEnvironment) -> None:
        self._environment = driver
        with suppress(SchedulerLost):  # The next one gets it.
            upload_modules.ship(self._link, driver, unimported_too=self.elsewhere)

    def expect_paths(self, loaded: LoadedStage, paths: list[str]) -> None:
        self._refs.paths[loaded] = paths

    def publish(self, summary: dict[str, Any], details: str, failures: FailureLog) -> None:
        """Show the run on the scheduler's page. Only its end is waited for."""
        link, turn = self._link, self._publishing

        async def send() -> None:
            held = await link.ask("publish", summary=summary, details=details)
            if held in (None, len(failures)) or (turn.locked() and summary["state"] == "running"):
                return
            async with turn:  # An empty batch asks how many the scheduler has by now.
                batch = {"start": -1, "stop": -1, "batch": ""}
                while (held := await link.ask("add_failures", run=self._run, **batch)) is not None:
                    if held >= len(failures):
                        return
                    batch = failures.sent_from(held)

        (link.start if summary["state"] == "running" else link.wait_briefly)(send())

    def submit(
        self, key: Key, loaded: LoadedStage, request: ChunkRequest, items: Any, isolate: bool
    ) -> Future[Outcome]:
        link = self._live_link()
        ref = self._refs.of(loaded, link.client.id)
        return link.start(self._chunks.see_through(key, loaded, ref, request, items, isolate))

    def release(self, loaded: LoadedStage) -> None:
        self._refs.stages.pop(loaded, None)

    def holds(self, segment: str) -> bool:
        return segment in self._chunks.held

    def fetch_segment(self, segment: str, receipt: Receipt | None = None) -> bytes:
        key, link, held = held_segments.key_of(self._run, segment), self._link, self._chunks.held

        async def fetch() -> Any:
            return await link.client.scheduler.gather(keys=[key])

        with suppress(SchedulerLost, CommClosedError):
            if key in (found := link.result(fetch()).get("data", {})):
                return bytes(found[key])
        held.discard(segment)
        raise (receipt or Receipt(0, 0)).damaged("it was lost with its worker")

    def drop_segment(self, segment: str) -> None:
        self._chunks.held.discard(segment)
        link = self._link
        link.start(link.ask("release", keys=[held_segments.key_of(self._run, segment)]))

    def hold(self, graph: Graph, keys: list[Key], held: dict[Key, Any]) -> list[Any]:
        link, recipe = self._live_link(), held_keys.Recipe(graph, [x.recipe for x in held.values()])
        wanted = [held_keys.HeldKey(key, recipe) for key in keys]
        with suppress(SchedulerLost):  # The first chunk to read them restores them.
            link.result(held_keys.restore(link, held))
            link.result(held_keys.hold(link, wanted, graph))
        return wanted

    def compute(self, graph: Graph, keys: list[Key], annotations: dict[str, Any]) -> Future[Any]:
        link, self._may_have_tasks = self._live_link(), True

        async def results() -> Any:
            by_key = {name: values.get for name, values in annotations.items()}
            whole = HighLevelGraph(
                {self._run: MaterializedLayer(graph, by_key)}, {self._run: set()}
            )
            futures = await link.futures(whole if annotations else graph, keys)
            try:
                return await asyncio.shield(fetching(link.client.gather(futures)))
            finally:
                for future in futures:
                    future.release()

        return link.start(results())

    def context(self) -> Any:
        return functools.partial(cache.cache_of, self._run)

    def stop(self) -> None:
        self._may_have_tasks = True
        if not self._link.give_up_if_lost():
            self._link.wait_briefly(self._link.call(cache.stop))

    def collect_messages(self) -> None:
        self._link.wait_briefly(self._fetch_messages(None))

    def close(self) -> None:
        link = self._link
        link.start(link.ask("check_out", run=self._run))
        if self._may_have_tasks or self._fetches:
            self.collect_messages()
            link.wait_briefly(link.call(cache.close))
        elif link.is_used:  # Every chunk has ended, and brought its messages.
            link.start(link.call(cache.close))
        self._chunks.held.clear()
        self._refs.stages.clear()

    async def _fetch_messages(self, workers: list[str] | None, delay: float = 0) -> None:
        link, fetches = self._link, self._fetches
        await asyncio.sleep(delay)  # A chunk that ends meanwhile brings its own.
        fetch = asyncio.ensure_future(link.call(cache.take_messages, workers=workers))
        fetches.add(fetch)
        try:
            for shared_value in (await fetch).values():
                for message in shared_value.value():
                    self._inbox.put(message)
        finally:
            fetches.discard(fetch)
        if workers is None and fetches:  # What they took is no longer with the workers.
            await asyncio.wait(fetches)
