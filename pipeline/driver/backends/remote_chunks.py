"""Seeing chunks through on a cluster's workers, during one session with its scheduler."""

import asyncio
import itertools
import os
from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any

from dask.task_spec import TaskRef
from distributed import KilledWorker

from shoal.cluster.allocation import Cause
from shoal.cluster.scheduler_plugin import ask_plugin
from shoal.pipeline.driver.backends import held_keys
from shoal.pipeline.driver.backends.base import Block, WorkerLost, chunk_graph
from shoal.pipeline.driver.backends.link import SchedulerLink, fetching
from shoal.pipeline.driver.backends.room import Rooms
from shoal.pipeline.driver.backends.stage_refs import StageRefs
from shoal.pipeline.plan.from_dask import dict_task
from shoal.pipeline.serialize.pickles import Pickled
from shoal.pipeline.store.items import StoredItems
from shoal.pipeline.store.segments import Damaged, Receipt
from shoal.pipeline.worker import by_memory, cache, held_segments
from shoal.pipeline.worker.loaded_stage import LoadedStage
from shoal.pipeline.worker.parts import ChunkRequest, Outcome

_PIECE_BYTES = 32 << 20


class RemoteChunks:
    def __init__(self, link: SchedulerLink, refs: StageRefs, *, may_be_here: bool) -> None:
        self._link, self._client, self._run, self._refs = link, link.client, link.run, refs
        self.rooms = Rooms()
        #: The segments that Dask has.
        self.held: set[str] = set()
        #: Whether any unit has been finished.
        self.has_progressed = False
        self._sending = asyncio.Lock()
        #: None once a worker is known not to share this machine's memory.
        self._probe = by_memory.Parcel.of(Pickled(b"")) if may_be_here else None

    async def see_through(
        self,
        key: Any,
        loaded: LoadedStage,
        ref: cache.StageRef,
        request: ChunkRequest,
        items: Any,
        isolate: bool,
    ) -> Outcome:
        if request.after and (cause := await self._cause_of_end([request.after])) != Cause.IMPOSED:
            raise WorkerLost(cause)
        if not request.is_alone:
            return await self._until_taken(key, loaded, ref, request, items, isolate)
        while not await ask_plugin(self._client, "take_turn", run=self._run):
            await asyncio.sleep(0.25)
        try:
            return await self._until_taken(key, loaded, ref, request, items, isolate)
        finally:
            await ask_plugin(self._client, "end_turn", run=self._run)

    async def _until_taken(
        self,
        key: Any,
        loaded: LoadedStage,
        ref: cache.StageRef,
        request: ChunkRequest,
        items: Any,
        isolate: bool,
    ) -> Outcome:
        """Run a chunk again as often as it lands on a worker that cannot take it yet."""
        if isinstance(items, Block):
            await held_keys.restore(self._link, items.inputs)
        for attempt in itertools.count():
            # A key still held would give its old answer.
            name = (*key, attempt) if attempt else key
            receipts = items.receipts() if isinstance(items, StoredItems) else ()
            async with self.rooms.placing(request) as workers:
                run: Any = cache.run_remote_chunk
                arguments: Any = items, self._refs.with_latest(ref, loaded), request, isolate
                if self._probe:
                    run = by_memory.run_chunk
                    arguments = by_memory.packed(items), self._probe, *arguments[1:]
                answer = await self._run_task(name, run, receipts, arguments, workers, request)
            if isinstance(answer, Outcome):
                self.held.update(filter(None, [answer.held]))
                self.has_progressed |= bool(answer.parts)
                break
            if isinstance(answer, by_memory.Unreachable):
                self._probe = None
            elif isinstance(answer, cache.Declined):
                self.rooms[request.group].deadlines.declined(answer.worker)
            elif isinstance(answer, cache.Unseen):
                self._refs.refuse_or_forget(answer, loaded)
            elif isinstance(answer, cache.NoStore):
                items = await asyncio.to_thread(items.with_receipts, self._unless_held)
            elif isinstance(answer, cache.Missing):
                async with self._sending:
                    for token in answer.tokens:
                        await self._send(token, answer.worker)
        return answer

    def _unless_held(self, receipt: Receipt) -> Receipt:
        return receipt if receipt.segment in self.held else receipt.with_content()

    async def _run_task(
        self,
        key: Any,
        function: Any,
        receipts: Iterable[Receipt],
        arguments: tuple[Any, ...],
        workers: list[str] | None,
        request: ChunkRequest = ChunkRequest(()),  # noqa: B008
    ) -> Any:
        """Run a task with the receipts' segments that Dask has. None says that some are gone."""
        held = self.held.intersection(receipt.segment for receipt in receipts)
        keys = {name: held_segments.key_of(self._run, name) for name in held}
        segments: Any = dict_task({name: TaskRef(x) for name, x in keys.items()}) if keys else {}
        graph = chunk_graph(key, function, segments, *arguments)
        future = await self._link.futures(graph, key, workers, request.depth)
        try:
            answer = await self._answer(future, workers, arguments[0], request.is_alone)
        except WorkerLost:
            if not keys or self._link.session.is_lost:
                raise
            holders = await self._client.scheduler.who_has(keys=list(keys.values()))
            if not (gone := {name for name, x in keys.items() if not holders.get(x)}):
                raise
            self.held -= gone
            return None
        if isinstance(answer, Damaged):
            raise answer
        return answer

    async def _answer(
        self, future: Any, workers: list[str] | None, items: Any, is_alone: bool
    ) -> Any:
        waiting, task = fetching(future), {"key": future.key, "is_alone": is_alone}
        try:
            # Dask would keep a task for ever when the workers that it is bound to have gone.
            while workers and not (await asyncio.wait([waiting], timeout=1))[0]:
                if self.rooms.present.isdisjoint(workers):
                    raise WorkerLost(await self._cause_of_end(workers, **task))
            return by_memory.unpacked(await asyncio.shield(waiting))
        except KilledWorker as error:
            cause = await self._cause_of_end([error.last_worker.address], **task)
            raise WorkerLost(cause) from error
        except CancelledError as error:
            if isinstance(items, Block):
                raise  # The user's own data has gone.
            raise WorkerLost(Cause.OWN) from error
        finally:
            future.release()

    async def _cause_of_end(self, workers: list[str], **task: Any) -> Cause:
        """A task is excused only if all the workers that it may have run on were made to go."""
        asked = (
            ask_plugin(self._client, "cause_of_end", worker=x, run=self._run, **task)
            for x in workers
        )
        causes = map(Cause, await asyncio.gather(*asked))
        return next((cause for cause in causes if cause != Cause.IMPOSED), Cause.IMPOSED)

    async def _send(self, token: str, worker: str) -> None:
        """Get a large input to a worker, unless another process on its machine has it by now."""
        large, holders = self._refs.large[token], self._refs.holders[token]
        ref = self._refs.travelling(large)
        if (await self._link.call(cache.look_for, ref, workers=[worker])).get(worker, True):
            return
        if ref.receipt:
            key, arguments = f"shared_input-{os.urandom(8).hex()}", (self._run, ref)
            found = await self._run_task(
                key, cache.take_stored_input, [ref.receipt], arguments, [worker]
            )
            if found:
                holders.append(found)
                return
        content = large.memory().view()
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
        holders.append(answers[worker])
