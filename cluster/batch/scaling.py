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
    """`everyone` has the scalers of all the cluster's groups, this one too."""

    def __init__(
        self, jobs: Jobs, scheduler: Any, notices: Notices, everyone: list["Scaler"]
    ) -> None:
        self.jobs, self.spec, self._everyone = jobs, jobs.spec, everyone
        #: Whether a job is no longer needed, but for the results that its worker has.
        self.only_holds_results = False
        self._scheduler, self._notices = scheduler, notices
        self._plugin: ShoalPlugin = scheduler.plugins[ShoalPlugin.name]
        #: Jobs in a row that gave no worker.
        self.failures = 0
        self._has_worked, self._is_submitting, self._next_submission = False, False, 0.0
        #: Whether it has work and no job, because larger jobs of other sizes fill max_jobs.
        self._lacks_room = False
        self._targets: deque[tuple[float, int]] = deque()
        self._idle_timeout = parse_timedelta(setting("idle-timeout"))
        self._tasks: set[asyncio.Task[Any]] = set()

    async def step(self, at_least: int, *, hands_over: bool) -> None:
        """With `hands_over`, a worker that only holds results may give them to others and go."""
        for job in await self.jobs.poll_if_due(self._notices.say):
            self._explain_end(job)
        target = self._target(at_least)
        await self._end_spare_jobs(target, hands_over)
        self._lacks_room = target > 0 and not self.jobs.wanted and self._is_full()
        for _ in range(10 if time.monotonic() >= self._next_submission else 0):
            if len(self.jobs.wanted) >= target or self._is_full():
                break
            try:
                self._is_submitting = True
                await self.submit()
            except QueueError as error:
                self._failed(str(error), was_refused=True)
                break
            finally:
                self._is_submitting = False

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

    def _is_full(self) -> bool:
        """Jobs on their way out count against max_jobs, and so do larger jobs of other sizes."""
        own = self.jobs.current if self.spec.adapts else self.jobs.wanted
        others = sum(len(x.jobs.current) + x._is_submitting for x in self._other_sizes())
        return len(own) + others >= self.spec.most_jobs

    def _other_sizes(self) -> list["Scaler"]:
        base = self.spec.group.base
        others = (x for x in self._everyone if x is not self and base is not None)
        return [x for x in others if x.spec.group.base == base]

    def _target(self, at_least: int) -> int:
        """Return the most jobs that were of use lately, since a new one would have to queue."""
        spec, now = self.spec, time.monotonic()
        if spec.group.name in self._notices.errors:
            return 0
        if not spec.adapts:
            return spec.most_jobs
        wants = [x for x in self._plugin.wants() if x.group == spec.group.name]
        share = sum(x.items / max(spec.group.room_for(x.demand), 1) for x in wants)
        if any(x._lacks_room for x in self._other_sizes()):
            self._targets.clear()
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
        present = [workers[job.worker] for job in jobs if job.worker in workers]
        is_holding = any(worker.has_what and not worker.processing for worker in present)
        self.only_holds_results = is_holding and len(jobs) > target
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
        self._next_submission = time.monotonic() + min(2**self.failures, 300)
        is_sound = any(x._has_worked or x.jobs.wanted for x in self._everyone)
        allowed = _FAILURES_BEFORE_GIVING_UP if is_sound else 1
        is_hopeless = self.failures >= allowed and not any(job.worker for job in self.jobs.wanted)
        # A limit on submissions says nothing against the jobs that were taken, and may pass.
        may_pass = any(x.jobs.wanted for x in self._everyone if x is self or x.spec.adapts)
        if is_hopeless and not (may_pass and was_refused):
            self._notices.give_up(self.spec.group.name, message)
        elif self.failures == 1:
            self._notices.say(message)

    def _in_background(self, coroutine: Any) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
