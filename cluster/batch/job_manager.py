"""A batch cluster's jobs, as its scheduler and its runs see them. It lives on the event loop."""

import asyncio
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from shoal.cluster.allocation import Cause
from shoal.cluster.batch.bound_tasks import BoundTasks
from shoal.cluster.batch.jobs import WARNED_LAG_SECONDS, BatchJob, Jobs
from shoal.cluster.batch.notices import Notices
from shoal.cluster.batch.scaling import Scaler
from shoal.cluster.batch.systems.base import Phase
from shoal.cluster.batch.systems.commands import QueueError
from shoal.cluster.batch.worker import LEAVING_TOPIC, WARNING_KEY
from shoal.cluster.groups import group_for
from shoal.cluster.resources import Demand
from shoal.cluster.scheduler_plugin import ShoalPlugin

_TICK_SECONDS = 0.25
#: How long the queue is given to say why a job has ended.
_VERDICT_SECONDS = 15


class JobManager(SchedulerPlugin):
    name = "shoal-jobs"

    def __init__(self, jobs: list[Jobs]) -> None:
        self.jobs, self.groups = jobs, [own.spec.group for own in jobs]
        self._closed = False

    async def launch(self, scheduler: Any) -> None:
        """Submit the first jobs if any are wanted, so that a refusal is raised, and go on alone."""
        self._scheduler = scheduler
        self._plugin: ShoalPlugin = scheduler.plugins[ShoalPlugin.name]
        self.bound_tasks = BoundTasks(scheduler)
        self._notices = Notices(lambda: self._plugin.has_runs)
        self._scalers: list[Scaler] = []
        self._scalers += [Scaler(x, scheduler, self._notices, self._scalers) for x in self.jobs]
        default = group_for(Demand(), self.groups)
        #: It runs the steps that ask for nothing, and the tasks that are not ours.
        self._default = next(x for x in self._scalers if x.spec.group is default)
        self._plugin.job_manager = self
        scheduler.add_plugin(self)
        for scaler in self._scalers:
            if not scaler.spec.adapts:
                await scaler.submit()
        self._keeping = [asyncio.create_task(self._keep(scaler)) for scaler in self._scalers]

    def shut_down(self) -> None:
        """Cancel every job. This is for another thread, and works while Python exits."""
        self._closed, problems = True, []
        for end in (Jobs.cancel_all, Jobs.wait_for_the_end):
            for jobs in self.jobs:
                try:
                    end(jobs)
                except QueueError as error:
                    problems.append(error)
        if problems:
            print(f"Jobs may be left: {problems[0]}\nRun `shoal cluster clean`.", file=sys.stderr)

    # What the scheduler calls.

    async def before_close(self) -> None:
        """Jobs would otherwise wait in the queue, and be replaced, for a scheduler that is gone."""
        if not self._closed:
            self._closed = True
            threading.Thread(target=self.shut_down, daemon=True).start()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = scheduler.workers[worker]
        for scaler in self._scalers:
            if job := scaler.jobs.current.get(state.name):
                scaler.welcome(job, worker)
        self.bound_tasks.follow_workers()
        if warning := state.extra.get(WARNING_KEY):
            self._notices.say(f"Results may differ from this machine's. {warning}")

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        for jobs, job in self._jobs_of(worker):
            job.left = job.left or time.monotonic()
            jobs.look_soon()

    def log_event(self, topic: str, msg: Any) -> None:
        for _, job in self._jobs_of(msg["worker"]) if topic == LEAVING_TOPIC else ():
            job.was_warned = True
            job.cause = job.cause or (Cause.IMPOSED if msg["expired"] else None)

    # What runs call.

    def try_again(self) -> None:
        """Hear that a new run has begun, perhaps after the user has mended what was wrong."""
        groups = self._notices.clear_errors()
        for scaler in self._scalers:
            if scaler.spec.group.name in groups:
                scaler.failures = 0

    async def cause_of_end(self, worker: str) -> Cause:
        began = time.monotonic()
        for jobs, job in list(self._jobs_of(worker)):
            while not job.cause and job.name in jobs.current:
                patience = WARNED_LAG_SECONDS if job.was_warned else _VERDICT_SECONDS
                if time.monotonic() - began > patience:
                    break
                await asyncio.sleep(_TICK_SECONDS)
            return job.likely_cause
        return Cause.OWN

    def describe(self, heard: int, wanted: set[str]) -> dict[str, Any]:
        """Return the jobs as a run shows them, and the news for one that wants these groups."""
        listed = [
            self._describe(job, jobs.spec.group.name)
            for jobs in self.jobs
            for job in (*jobs.current.values(), *list(jobs.past)[-10:])
        ]
        # Advice on what to ask for next time is for one shape of job.
        spec, names = self._default.spec, ("cores", "memory", "walltime", "slots")
        is_alone = all(x["group"] == spec.group.name for x in listed)
        asked = {name: getattr(spec, name) for name in names} if is_alone else None
        news = self._notices.news(heard, wanted or {spec.group.name})
        return {"jobs": listed, "asked": asked, "note": self._note(), **news}

    def _describe(self, job: BatchJob, group: str) -> dict[str, Any]:
        worker, entry = self._scheduler.workers.get(job.worker), job.entry
        return {
            "id": entry.id,
            "phase": entry.phase.value,
            "state": entry.state,
            "reason": entry.reason,
            "group": group,
            "worker": job.name,
            "waited": (job.started or job.left or time.monotonic()) - job.submitted,
            "seconds_left": worker and self._plugin.time_left(worker).seconds,
        }

    def _note(self) -> str:
        unjoined = [job.entry for jobs in self.jobs for job in jobs.wanted if job.worker is None]
        waiting = [entry for entry in unjoined if entry.phase == Phase.WAITING]
        count = len(waiting) or len(unjoined)
        jobs = f"{count} job{'s' * (count != 1)}"
        if not waiting:
            return f"{jobs} starting" if count else ""
        reasons = Counter(entry.reason for entry in waiting if entry.reason).most_common(2)
        why = f" ({'; '.join(reason for reason, _ in reasons)})" if reasons else ""
        return f"{jobs} waiting in the queue{why}"

    def _jobs_of(self, worker: str) -> Iterator[tuple[Jobs, BatchJob]]:
        for jobs in self.jobs:
            for job in (*jobs.current.values(), *reversed(jobs.past)):
                if job.worker == worker:
                    yield jobs, job

    # Sharing out the work.

    async def _keep(self, scaler: Scaler) -> None:
        is_default, group = scaler is self._default, scaler.spec.group.name
        while not self._closed:
            try:
                has_peer = not is_default and any(x.worker for x in self._default.jobs.wanted)
                await scaler.step(
                    self._least_default_jobs() if is_default else 0, hands_over=has_peer
                )
            except Exception as error:
                if not self._closed:
                    self._notices.give_up(group, f"The jobs can no longer be kept: {error!r}")
            await asyncio.sleep(_TICK_SECONDS)

    def _least_default_jobs(self) -> int:
        """One is needed to take the results that keep another group's job from ending."""
        is_needed = any(x.only_holds_results for x in self._scalers if x is not self._default)
        return max(self._for_other_tasks(), is_needed)

    def _for_other_tasks(self) -> int:
        """Return the jobs that Dask wants, unless all its tasks are bound to a group's workers."""
        tasks = self._scheduler.tasks.values()
        if len(self.groups) > 1:
            tasks = (x for x in tasks if not x.worker_restrictions and x.state != "memory")
        return int(self._plugin.dasks_target()) if any(True for _ in tasks) else 0
