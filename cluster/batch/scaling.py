"""Keeping as many jobs of one group as there is work for."""

import asyncio
import math
import time
from collections import deque
from typing import Any

from dask.utils import parse_timedelta

from shoal._config import setting
from shoal.cluster.allocation import Cause
from shoal.cluster.batch import diagnosis
from shoal.cluster.batch.jobs import BatchJob, Jobs
from shoal.cluster.batch.notices import Notices
from shoal.cluster.batch.systems.base import ListedJob, Phase
from shoal.cluster.batch.systems.commands import QueueError
from shoal.cluster.scheduler_plugin import ShoalPlugin

_FAILURES_BEFORE_GIVING_UP = 3
_SLOW_START_SECONDS = 120
_PING_SECONDS = 15
_IDLE_SECONDS = 2


class Scaler:
    def __init__(self, jobs: Jobs, scheduler: Any, notices: Notices) -> None:
        self.jobs, self.spec = jobs, jobs.spec
        self._scheduler, self._notices = scheduler, notices
        self._plugin: ShoalPlugin = scheduler.plugins[ShoalPlugin.name]
        #: Jobs in a row that gave no worker.
        self.failures = 0
        self._has_worked, self._next_submission = False, 0.0
        self._targets: deque[tuple[float, int]] = deque()
        self._idle_timeout = parse_timedelta(setting("idle-timeout"))
        self._tasks: set[asyncio.Task[Any]] = set()

    async def step(self, at_least: int, most: int, *, hands_over: bool) -> None:
        """With `hands_over`, a worker that only holds results may give them to others and go."""
        for job in await self.jobs.poll_if_due(self._notices.say):
            self._explain_end(job)
        target = self._target(at_least)
        await self._end_spare_jobs(target, hands_over)
        # Jobs on their way out still count against max_jobs.
        held = len(self.jobs.current if self.spec.adapts else self.jobs.wanted)
        lacking = min(target - len(self.jobs.wanted), most - held)
        for _ in range(min(lacking, 10) if time.monotonic() >= self._next_submission else 0):
            try:
                await self.submit()
            except QueueError as error:
                self._failed(str(error), was_refused=True)
                break

    async def submit(self) -> None:
        if job := await self.jobs.submit():
            for worker in self._scheduler.workers.values():  # It may have been quicker than we.
                if worker.name == job.name:
                    self.welcome(job, worker.address)

    def welcome(self, job: BatchJob, worker: str) -> None:
        job.worker, job.left, job.busy_at = worker, None, time.monotonic()
        job.entry = ListedJob(job.entry.id, Phase.RUNNING, "RUNNING")
        job.started, job.cause, job.was_warned = job.started or job.busy_at, None, False
        self._in_background(self._greet(job, worker))

    # How many.

    def _target(self, at_least: int) -> int:
        """Return the most jobs that were of use lately, since a new one would have to queue."""
        spec, now = self.spec, time.monotonic()
        if self._notices.error:
            return 0
        if not spec.adapts:
            return spec.most_jobs
        wants = [x for x in self._plugin.wants() if x.group == spec.group.name]
        share = sum(x.items / max(spec.group.room_for(x.demand), 1) for x in wants)
        self._targets.append((now, max(math.ceil(round(share, 6)), at_least)))
        while self._targets[0][0] < now - self._idle_timeout:
            self._targets.popleft()
        return min(max(count for _, count in self._targets), spec.most_jobs)

    async def _end_spare_jobs(self, target: int, hands_over: bool) -> None:
        now, jobs, workers = time.monotonic(), self.jobs.wanted, self._scheduler.workers
        for job in jobs:
            worker = workers.get(job.worker)
            if worker and (worker.processing or (worker.has_what and not hands_over)):
                job.busy_at = now
            elif job.started and not job.worker and now - job.started > _SLOW_START_SECONDS:
                self._notices.say(self._explained(job, "is running, but its worker has not joined"))
        idle = [x for x in jobs if x.worker in workers and now - x.busy_at > _IDLE_SECONDS]
        idle.sort(key=lambda job: job.started or 0)
        unjoined = [job for job in reversed(jobs) if job.worker is None]
        ending = [*unjoined, *idle][: max(0, len(jobs) - target)]
        # An idle job that is too old for the waiting chunks makes room for a new one.
        stranded = math.ceil(self._plugin.stranded(self.spec.group.name) / self.spec.slots)
        if not ending and len(jobs) >= target:
            old = [x for x in idle if self._plugin.time_left(workers[x.worker]).new_for <= 0]
            ending = old[: max(0, stranded - len(unjoined))]
        holders = [x for x in ending if x.worker and workers[x.worker].has_what]
        for job in holders:
            job.cause, job.busy_at = Cause.IMPOSED, now
            self._in_background(self._scheduler.retire_workers([job.worker], close_workers=True))
        await self.jobs.cancel([job for job in ending if job not in holders])

    # Jobs that go wrong.

    def _explain_end(self, job: BatchJob) -> None:
        entry = job.entry
        if job.cancelled and job.cause != Cause.OUT_OF_MEMORY:
            return
        if job.cause == Cause.OUT_OF_MEMORY and job.worker:
            advice = "" if self.spec.grows else " Ask for more with memory= or max_memory=."
            self._notices.say(f"Job {entry.id} ran out of memory.{advice}")
        elif job.worker is None and not (job.cause == Cause.IMPOSED and entry.state != "TIMEOUT"):
            self._failed(self._explained(job, f"ended before its worker joined ({entry.state})"))
        elif job.cause == Cause.OWN and entry.state == "FAILED":
            self._notices.say(self._explained(job, "failed"))

    def _explained(self, job: BatchJob, what: str) -> str:
        return diagnosis.explain(f"Job {job.entry.id} {what}.", job.entry.id, self.jobs.logs)

    async def _greet(self, job: BatchJob, worker: str) -> None:
        """Results are fetched from workers, so the way back must be open too."""
        try:
            await asyncio.wait_for(self._scheduler.rpc(worker).ping(), _PING_SECONDS)
        except (OSError, TimeoutError):
            if job.left is None:
                await self.jobs.cancel([job])
                self._failed(
                    f"The worker of job {job.entry.id} joined, but cannot be reached at {worker}. "
                    + diagnosis.network_remedy()
                )
        else:
            self._has_worked, self.failures = True, 0

    def _failed(self, message: str, was_refused: bool = False) -> None:
        """Hear of a job that gave no worker. One bad node must not end a run that has others."""
        self.failures += 1
        others = self.jobs.wanted
        self._next_submission = time.monotonic() + min(2**self.failures, 300)
        allowed = _FAILURES_BEFORE_GIVING_UP if self._has_worked or others else 1
        is_hopeless = self.failures >= allowed and not any(job.worker for job in others)
        # A limit on submissions says nothing against the jobs that were taken.
        if is_hopeless and not (others and was_refused):
            self._notices.give_up(message)
        elif self.failures == 1:
            self._notices.say(message)

    def _in_background(self, coroutine: Any) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
