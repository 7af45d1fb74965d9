"""The jobs of one shape: submitting and cancelling them, and learning what became of them.

dask-jobqueue's own cluster does not ask the queue, so it neither replaces a lost job nor notices
one that died as it started.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shoal.cluster.allocation import Cause
from shoal.cluster.batch import diagnosis
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.batch.orphans import ClusterRecord
from shoal.cluster.batch.systems import cancel_all, listed_jobs
from shoal.cluster.batch.systems.base import ListedJob, Phase, Queue
from shoal.cluster.batch.systems.commands import QueueError

#: The queue is asked soon after a change, and ever less often while nothing changes.
_POLL_SECONDS = 1.0, 30.0
#: A listing may lag so long behind a submission, and a job's end behind its worker's.
_LAG_SECONDS = 5
#: A job that was told to end is given longer, since only the queue can say if it lacked memory.
WARNED_LAG_SECONDS = 60
_CANCEL_SECONDS = 20


@dataclass
class BatchJob:
    name: str
    entry: ListedJob
    submitted: float = field(default_factory=time.monotonic)
    started: float | None = None
    #: Its worker's address, once that has joined.
    worker: str | None = None
    #: When its worker left, or we gave the job up.
    left: float | None = None
    #: When the queue was first found not to list it.
    unlisted: float | None = None
    busy_at: float = 0.0
    cancelled: bool = False
    #: Whether its worker was told to end. Some systems do that to a job that lacks memory too.
    was_warned: bool = False
    #: The first that became known, since our own cancelling would hide it.
    cause: Cause | None = None

    @property
    def likely_cause(self) -> Cause:
        return self.cause or (Cause.UNEXPLAINED if self.was_warned else Cause.OWN)

    @property
    def has_outlived_its_worker(self) -> bool:
        lag = WARNED_LAG_SECONDS if self.was_warned and not self.cause else _LAG_SECONDS
        return self.entry.is_live and self.left is not None and self.left < time.monotonic() - lag


class Jobs:
    def __init__(
        self, spec: JobSpec, queue: Queue, folder: Path, logs: Path, make_job: Callable[[str], Any]
    ) -> None:
        self.spec, self.queue, self.logs, self._make_job = spec, queue, logs, make_job
        self._record = ClusterRecord(queue, folder)
        #: By name, those that the queue still has.
        self.current: dict[str, BatchJob] = {}
        self.past: deque[BatchJob] = deque(maxlen=200)
        self._submitted, self._closed = 0, False
        self._submitting = threading.Lock()
        self._next_poll, self._poll_seconds = 0.0, _POLL_SECONDS[0]

    @property
    def wanted(self) -> list[BatchJob]:
        return [job for job in self.current.values() if job.left is None]

    async def submit(self) -> BatchJob | None:
        def submit() -> str | None:
            with self._submitting:
                return None if self._closed else self.spec.submit(self._make_job(name))

        self._submitted += 1
        name = f"{self.queue.name}-{self._submitted}"
        if number := await asyncio.to_thread(submit):
            self.current[name] = BatchJob(name, ListedJob(number, Phase.WAITING, "PENDING"))
            self.look_soon()
        return self.current.get(name)

    async def cancel(self, jobs: list[BatchJob]) -> None:
        for job in jobs:
            job.cause = job.likely_cause if job.left else job.cause or Cause.IMPOSED
            job.cancelled, job.left = True, job.left or time.monotonic()
        if jobs:
            numbers = [job.entry.id for job in jobs]
            await asyncio.to_thread(self.spec.commands.cancel, self.queue, numbers)
            self.look_soon()

    # The end. These two are for another thread, and work while Python exits.

    def cancel_all(self) -> None:
        self._closed = True
        with self._submitting:
            if self._submitted:
                cancel_all(self.queue, [job.entry.id for job in list(self.current.values())])

    def wait_for_the_end(self) -> None:
        began = time.monotonic()
        while self._submitted:
            waited, listed = time.monotonic() - began, listed_jobs(self.queue).values()
            # A slow epilog is the site's affair, and is not waited out.
            is_ending = waited < _LAG_SECONDS and any(x.phase == Phase.ENDING for x in listed)
            if not (is_ending or any(entry.is_live for entry in listed)):
                break
            if waited > _CANCEL_SECONDS:
                raise QueueError("the queue still lists them.")
            time.sleep(0.3)
        self._submitted = 0
        self._record.remove()

    # Watching the queue.

    def look_soon(self) -> None:
        self._poll_seconds = _POLL_SECONDS[0]
        self._next_poll = min(self._next_poll, time.monotonic() + self._poll_seconds)

    async def poll_if_due(self, notice: Callable[[str], None]) -> list[BatchJob]:
        """Bring the jobs up to date, and return those that have just ended."""
        if time.monotonic() < self._next_poll:
            return []
        self._record.touch()
        self._poll_seconds = min(self._poll_seconds * 1.25, _POLL_SECONDS[1])
        self._next_poll = time.monotonic() + self._poll_seconds
        jobs = list(self.current.values())
        try:
            listed = await asyncio.to_thread(listed_jobs, self.queue) if jobs else {}
        except QueueError as error:  # A busy controller says nothing about our jobs.
            if self._poll_seconds > 3:
                notice(f"{self.spec.title} cannot be asked about the jobs: {error}")
            listed = {job.entry.id: job.entry for job in jobs}
        for job in jobs:
            if entry := listed.get(job.entry.id) or await self._unlisted(job):
                self._update(job, entry)
        # A job that has outlived its worker, as behind a cut link, only wastes the allocation.
        await self.cancel([job for job in jobs if job.has_outlived_its_worker])
        return [job for job in jobs if job.name not in self.current]

    async def _unlisted(self, job: BatchJob) -> ListedJob | None:
        age = time.monotonic() - job.submitted
        if (job.entry.phase == Phase.WAITING and age < _LAG_SECONDS) or (
            job.worker and not job.left
        ):
            return None
        if job.cause is None:
            look_up = self.spec.commands.look_up_ended
            with suppress(QueueError):  # Not every site keeps a history.
                if entry := await asyncio.to_thread(look_up, self.queue, job.entry.id):
                    return entry._replace(phase=Phase.ENDED)
                if self.spec.commands.history_lag and (entry := self._unrecorded(job)):
                    return entry
        return ListedJob(job.entry.id, Phase.ENDED, job.entry.state if job.entry.cause else "ENDED")

    def _unrecorded(self, job: BatchJob) -> ListedJob | None:
        """Wait for a slow history. A job with no record and no log was cancelled as it waited."""
        number, now = job.entry.id, time.monotonic()
        job.unlisted = job.unlisted or now
        never_ran = not job.started and diagnosis.log_of(number, self.logs) is None
        if (job.worker or never_ran) and now < job.unlisted + self.spec.commands.history_lag:
            self.look_soon()
            return ListedJob(number, Phase.ENDING, "ENDING")
        return ListedJob(number, Phase.ENDED, "ENDED", cause=Cause.IMPOSED) if never_ran else None

    def _update(self, job: BatchJob, entry: ListedJob) -> None:
        now = time.monotonic()
        if entry.phase != job.entry.phase:
            self.look_soon()
        job.entry = entry
        if entry.phase == Phase.RUNNING:
            job.started = job.started or now
        if not (job.cause or entry.is_live):
            logged = self.spec.commands.cause_in_log(diagnosis.log_of(entry.id, self.logs) or "")
            job.cause = logged if logged == Cause.OUT_OF_MEMORY else entry.cause or logged
        if job.left or not entry.is_live:
            is_requeued = job.worker and entry.phase == Phase.WAITING
            job.cause = job.cause or entry.cause or (Cause.IMPOSED if is_requeued else None)
        if entry.phase == Phase.ENDED:
            self.past.append(self.current.pop(job.name))
            job.left = job.left or now
