"""Keeping a cluster's batch jobs: submitting, watching, replacing and ending them.

It lives on the scheduler's event loop. dask-jobqueue's own cluster does not ask the queue what
became of a job, so it neither replaces a lost one nor notices one that died as it started.
"""

import asyncio
import math
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dask.utils import parse_timedelta
from distributed.diagnostics.plugin import SchedulerPlugin

from shoal._config import setting
from shoal.cluster.batch import diagnosis
from shoal.cluster.batch.job_spec import JobSpec
from shoal.cluster.batch.orphans import ClusterRecord
from shoal.cluster.batch.systems import ENDED, RUNNING, WAITING, ListedJob, Queue, QueueError
from shoal.cluster.batch.worker import WARNING_KEY
from shoal.cluster.scheduler_plugin import ShoalPlugin

_TICK_SECONDS = 0.25
#: The queue is asked soon after a change, and ever less often while nothing changes.
_POLL_SECONDS = 1.0, 30.0
_FAILURES_BEFORE_GIVING_UP = 3
_SLOW_START_SECONDS = 120
_PING_SECONDS = 15
#: Ends that the queue or a person chose.
_IMPOSED = ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "DEADLINE", "Removed")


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
    busy_at: float = 0.0
    cancelled: bool = False
    excused: bool = False


class JobManager(SchedulerPlugin):
    name = "shoal-jobs"

    def __init__(
        self, request: JobSpec, queue: Queue, logs: Path, make_job: Callable[[str], Any]
    ) -> None:
        self._request, self.queue, self._logs, self._make_job = request, queue, logs, make_job
        self._record = ClusterRecord(queue)
        self._idle_seconds = parse_timedelta(setting("idle-timeout"))
        self._jobs: dict[str, BatchJob] = {}
        self._past: deque[BatchJob] = deque(maxlen=200)
        self._submitted = self._failures = 0
        self._has_worked = self._closed = False
        self._submitting = threading.Lock()
        self._targets: deque[tuple[float, int]] = deque()
        self._notices: list[str] = []
        self._told = 0
        self._error: str | None = None
        self._error_was_heard = False
        self._next_poll = self._next_submission = 0.0
        self._poll_seconds = _POLL_SECONDS[0]
        self._tasks: set[asyncio.Task[None]] = set()

    async def launch(self, scheduler: Any) -> None:
        """Submit the first job if one is wanted, so that a refusal is raised, and go on alone."""
        self._scheduler = scheduler
        self._plugin: ShoalPlugin = scheduler.plugins[ShoalPlugin.name]
        self._plugin.job_manager = self
        scheduler.add_plugin(self)
        if not self._request.adapts:
            await self._submit()
        self._in_background(self._keep())

    def shut_down(self) -> None:
        """Cancel every job. This is for another thread, and works while Python exits."""
        self._closed = True
        with self._submitting:
            known = [job.entry.id for job in list(self._jobs.values())]
            try:
                if self._submitted:
                    self.queue.cancel_all(known)
                    self._wait_for_jobs_to_end()
                    self._submitted = 0
                self._record.remove()
            except QueueError as error:
                print(f"Jobs may be left: {error}\nRun `shoal cluster clean`.", file=sys.stderr)

    def _wait_for_jobs_to_end(self) -> None:
        deadline = time.monotonic() + 10
        while any(entry.phase != ENDED for entry in self.queue.jobs().values()):
            if time.monotonic() > deadline:
                raise QueueError("the queue still lists them.")
            time.sleep(0.3)

    # What the scheduler and its clients call.

    async def before_close(self) -> None:
        """Jobs would otherwise wait in the queue, and be replaced, for a scheduler that is gone."""
        if not self._closed:
            self._closed = True
            threading.Thread(target=self.shut_down, daemon=True).start()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = scheduler.workers[worker]
        if job := self._jobs.get(state.name):
            job.worker, job.left, job.busy_at = worker, None, time.monotonic()
            job.entry = ListedJob(job.entry.id, RUNNING, "RUNNING")
            job.started = job.started or job.busy_at
            self._in_background(self._greet(job, worker))
            if warning := state.extra.get(WARNING_KEY):
                self._notice(f"Results may differ from this machine's. {warning}")

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        for job in self._jobs.values():
            if job.worker == worker:
                job.left = time.monotonic()
                self._look_soon()

    def try_again(self) -> None:
        """Hear that a new run has begun, perhaps after the user has mended what was wrong."""
        if self._error_was_heard:
            self._error, self._error_was_heard, self._failures = None, False, 0

    async def was_ended(self, worker: str) -> bool:
        job = next((x for x in (*self._jobs.values(), *self._past) if x.worker == worker), None)
        deadline = time.monotonic() + 15
        while job and not job.excused and job.name in self._jobs and time.monotonic() < deadline:
            await asyncio.sleep(_TICK_SECONDS)
        return bool(job and job.excused)

    def describe(self, heard: int) -> dict[str, Any]:
        """Return the jobs as a run shows them. `heard` counts its notices, and is -1 at first."""
        request, now, workers = self._request, time.monotonic(), self._scheduler.workers
        notices = self._notices[self._told if heard < 0 else heard :]
        self._told, self._error_was_heard = len(self._notices), self._error is not None
        jobs = [
            {
                **job.entry._asdict(),
                "worker": job.name,
                "waited": (job.started or job.left or now) - job.submitted,
                "seconds_left": self._plugin.time_left(workers[job.worker]).seconds
                if job.worker in workers
                else None,
            }
            for job in (*self._jobs.values(), *list(self._past)[-10:])
        ]
        asked = {name: getattr(request, name) for name in ("cores", "memory", "walltime", "slots")}
        return {
            "jobs": jobs,
            "asked": asked,
            "note": self._note(),
            "notices": notices,
            "heard": len(self._notices),
            "error": self._error,
        }

    def _note(self) -> str:
        unjoined = [job.entry for job in self._wanted_jobs() if job.worker is None]
        waiting = [entry for entry in unjoined if entry.phase == WAITING]
        count = len(waiting) or len(unjoined)
        jobs = f"{count} job{'s' * (count != 1)}"
        if not waiting:
            return f"{jobs} starting" if count else ""
        reasons = Counter(entry.reason for entry in waiting if entry.reason).most_common(2)
        why = f" ({'; '.join(reason for reason, _ in reasons)})" if reasons else ""
        return f"{jobs} waiting in the queue{why}"

    # Keeping the right number.

    async def _keep(self) -> None:
        while not self._closed:
            try:
                if time.monotonic() >= self._next_poll:
                    await self._poll()
                await self._scale()
            except Exception as error:
                if not self._closed:
                    self._give_up(f"The jobs can no longer be kept: {error!r}")
            await asyncio.sleep(_TICK_SECONDS)

    def _wanted_jobs(self) -> list[BatchJob]:
        return [job for job in self._jobs.values() if job.left is None]

    def _target(self) -> int:
        """Return the most jobs that were of use lately, since a new one would have to queue."""
        request, now = self._request, time.monotonic()
        if self._error:
            return 0
        if not request.adapts:
            return request.most_jobs
        wanted = math.ceil(self._plugin.demand().slots / request.slots)
        if self._scheduler.tasks:
            wanted = max(wanted, self._scheduler.adaptive_target())
        self._targets.append((now, wanted))
        while self._targets[0][0] < now - self._idle_seconds:
            self._targets.popleft()
        return min(max(count for _, count in self._targets), request.most_jobs)

    async def _scale(self) -> None:
        now, target, jobs = time.monotonic(), self._target(), self._wanted_jobs()
        idle = []
        for job in jobs:
            if worker := self._scheduler.workers.get(job.worker):
                job.busy_at = now if worker.processing or worker.has_what else job.busy_at
                idle += [job] * (now - job.busy_at > 2)
        idle.sort(key=lambda job: job.started or 0)
        unjoined = [job for job in reversed(jobs) if job.worker is None]
        ending = [*unjoined, *idle][: max(0, len(jobs) - target)]
        # An idle job that is too old for the waiting chunks makes room for a new one.
        stranded = math.ceil(self._plugin.demand().stranded / self._request.slots)
        if not ending and len(jobs) >= target:
            old = [job for job in idle if not self._is_new(job)]
            ending = old[: max(0, stranded - len(unjoined))]
        await self._end(ending)
        # Jobs on their way out still count against max_jobs.
        held = len(self._jobs if self._request.adapts else self._wanted_jobs())
        lacking = min(target - len(self._wanted_jobs()), self._request.most_jobs - held)
        for _ in range(min(lacking, 10) if now >= self._next_submission else 0):
            try:
                await self._submit()
            except QueueError as error:
                self._failed(str(error), was_refused=True)
                break

    def _is_new(self, job: BatchJob) -> bool:
        return self._plugin.time_left(self._scheduler.workers[job.worker]).new_for > 0

    async def _submit(self) -> None:
        def submit() -> str | None:
            with self._submitting:
                return None if self._closed else self._request.submit(self._make_job(name))

        self._submitted += 1
        name = f"{self.queue.name}-{self._submitted}"
        if number := await asyncio.to_thread(submit):
            self._jobs[name] = BatchJob(name, ListedJob(number, WAITING, "PENDING"))
            self._look_soon()
            for worker in self._scheduler.workers.values():  # It may have been quicker than we.
                if worker.name == name:
                    self.add_worker(self._scheduler, worker.address)

    async def _end(self, jobs: list[BatchJob]) -> None:
        for job in jobs:
            job.cancelled = job.excused = True
            job.left = job.left or time.monotonic()
        if jobs:
            await asyncio.to_thread(self.queue.cancel, [job.entry.id for job in jobs])
            self._look_soon()

    # Watching the queue.

    def _look_soon(self) -> None:
        self._poll_seconds = _POLL_SECONDS[0]
        self._next_poll = min(self._next_poll, time.monotonic() + self._poll_seconds)

    async def _poll(self) -> None:
        self._record.touch()
        self._poll_seconds = min(self._poll_seconds * 1.25, _POLL_SECONDS[1])
        self._next_poll = time.monotonic() + self._poll_seconds
        try:
            listed = await asyncio.to_thread(self.queue.jobs) if self._jobs else {}
        except QueueError as error:  # A busy controller says nothing about our jobs.
            if self._poll_seconds > 3:
                self._notice(f"{self._request.title} cannot be asked about the jobs: {error}")
            listed = {job.entry.id: job.entry for job in self._jobs.values()}
        for job in list(self._jobs.values()):
            self._update(job, listed.get(job.entry.id))
        now = time.monotonic()
        # A job that has outlived its worker, as behind a cut link, only wastes the allocation.
        await self._end([x for x in self._jobs.values() if x.left and now - x.left > 5])

    def _update(self, job: BatchJob, entry: ListedJob | None) -> None:
        now = time.monotonic()
        if entry is None:
            is_new = job.entry.phase == WAITING and now - job.submitted < 5  # Listings can lag.
            if is_new or (job.worker and not job.left):
                return
            entry = ListedJob(job.entry.id, ENDED, "ENDED")
        if entry.phase != job.entry.phase:
            self._look_soon()
        job.entry = entry
        if entry.phase == RUNNING:
            job.started = job.started or now
            if job.worker is None and now - job.started > _SLOW_START_SECONDS:
                headline = f"Job {entry.id} is running, but its worker has not joined."
                self._notice(diagnosis.explain(headline, entry.id, self._logs))
        elif entry.phase == ENDED:
            self._past.append(self._jobs.pop(job.name))
            job.left = job.left or now
            job.excused |= entry.state.startswith(_IMPOSED)
            if job.worker is None and not (job.cancelled or entry.state.startswith("CANCELLED")):
                headline = f"Job {entry.id} ended before its worker joined ({entry.state})."
                self._failed(diagnosis.explain(headline, entry.id, self._logs))
            elif entry.state == "OUT_OF_MEMORY":
                self._notice(f"Job {entry.id} ran out of memory. Ask for more with memory=.")
            elif entry.state == "FAILED" and not job.cancelled:
                self._notice(diagnosis.explain(f"Job {entry.id} failed.", entry.id, self._logs))

    async def _greet(self, job: BatchJob, worker: str) -> None:
        """Results are fetched from workers, so the way back must be open too."""
        try:
            await asyncio.wait_for(self._scheduler.rpc(worker).ping(), _PING_SECONDS)
        except (OSError, TimeoutError):
            if job.left is None:
                await self._end([job])
                self._failed(
                    f"The worker of job {job.entry.id} joined, but cannot be reached at {worker}. "
                    + diagnosis.network_remedy()
                )
        else:
            self._has_worked, self._failures = True, 0

    def _failed(self, message: str, was_refused: bool = False) -> None:
        """Hear of a job that gave no worker. One bad node must not end a run that has others."""
        self._failures += 1
        others = self._wanted_jobs()
        self._next_submission = time.monotonic() + min(2**self._failures, 300)
        allowed = _FAILURES_BEFORE_GIVING_UP if self._has_worked or others else 1
        is_hopeless = self._failures >= allowed and not any(job.worker for job in others)
        # A limit on submissions says nothing against the jobs that were taken.
        if is_hopeless and not (others and was_refused):
            self._give_up(message)
        elif self._failures == 1:
            self._notice(message)

    def _give_up(self, message: str) -> None:
        if self._error is None:
            self._error = message
            if not self._plugin.has_runs:
                print(message, file=sys.stderr, flush=True)

    def _notice(self, message: str) -> None:
        if message not in self._notices:
            self._notices.append(message)
            if not self._plugin.has_runs:  # Otherwise each run says it to its own user.
                self._told = len(self._notices)
                print(message, file=sys.stderr, flush=True)

    def _in_background(self, coroutine: Any) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
