"""Our plugin on a Dask scheduler. Runs tell it what they need, and learn what the cluster has.

Dask's public way to ask a scheduler, `run_on_scheduler`, logs every call and cannot answer
`adapt()`. So the plugin uses the table of handlers, which only this module knows of.
"""

import asyncio
import math
import time
import weakref
from functools import partial
from typing import Any, NamedTuple

from distributed import Client
from distributed.diagnostics.plugin import SchedulerPlugin
from distributed.system import MEMORY_LIMIT

from shoal._errors import InputError
from shoal.cluster.allocation import Cause, TimeLeft
from shoal.cluster.dashboard.access import Guard, Invitation
from shoal.cluster.dashboard.dask_servers import link_back, protect
from shoal.cluster.dashboard.routes import add_routes
from shoal.cluster.dashboard.runs import ROUTE, RunRegistry
from shoal.cluster.dask_logs import SEGMENT_PREFIX
from shoal.cluster.groups import Wants, group_for
from shoal.cluster.lost_workers import LostWorkers
from shoal.cluster.resources import Demand, Resources

#: The key of our figures in a worker's heartbeat, and in what it says as it joins.
WORKER_KEY = "shoal"
#: That of its `Resources`, if it is one of ours.
RESOURCES_KEY = "shoal_resources"
GROUP_KEY = "shoal_group"

#: By a client's stream, since one that connects again may have found another scheduler.
_installed: "weakref.WeakKeyDictionary[Any, Invitation]" = weakref.WeakKeyDictionary()


class _CheckIn(NamedTuple):
    client: str
    wants: list[Wants]
    #: By group, the chunks that wait because every worker would expire first.
    stranded: dict[str, int]


def segment_prefix(run: str) -> str:
    """Begin the keys of the results that a run's workers give to Dask."""
    return f"{SEGMENT_PREFIX}{run}-"


class ShoalPlugin(SchedulerPlugin):
    name = "shoal"
    idempotent = True

    def __init__(self, registry: RunRegistry | None = None) -> None:
        self.registry, self._guard = registry or RunRegistry(), Guard()
        #: Whatever keeps batch jobs for this scheduler, if we started it.
        self.job_manager: Any = None
        self._runs: dict[str, _CheckIn] = {}
        self._lost = LostWorkers()
        self._joined: dict[str, float] = {}

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        names = ["check_in", "check_out", "release", "publish", "add_failures", "invitation"]
        names += ["cause_of_end", "take_turn", "end_turn"]
        scheduler.handlers.update({f"shoal_{name}": getattr(self, name) for name in names})
        # `adapt()` asks through the handler, but Dask Gateway and the HTTP API call the method.
        self.dasks_target = partial(type(scheduler).adaptive_target, scheduler)
        scheduler.handlers["adaptive_target"] = scheduler.adaptive_target = self.adaptive_target
        # On a scheduler that the user started, Dask's own pages are the user's affair.
        self._guard = protect(scheduler.http_server, self._guard, ROUTE)
        add_routes(scheduler.http_application, self.registry)
        link_back(scheduler)

    async def before_close(self) -> None:
        for pause in self.registry.linger():
            await asyncio.sleep(pause)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._joined[worker] = time.monotonic()

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._joined.pop(worker, None)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == "all" and isinstance(msg, dict) and msg.get("action") == "remove-worker":
            self._lost.hear(msg)

    def remove_client(self, scheduler: Any, client: str) -> None:
        self._runs = {run: x for run, x in self._runs.items() if x.client != client}
        self.registry.abandon(client)

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    def wants(self) -> list[Wants]:
        bound = self.job_manager.bound_tasks.wants() if self.job_manager else []
        return [*bound, *(wants for run in self._runs.values() for wants in run.wants)]

    def stranded(self, group: str) -> int:
        return sum(run.stranded.get(group, 0) for run in self._runs.values())

    def time_left(self, worker: Any) -> TimeLeft:
        at_joining = TimeLeft(*worker.extra.get(WORKER_KEY, ()))
        now = time.monotonic()
        return at_joining.after(now - self._joined.get(worker.address, now))

    # What clients call.

    def check_in(
        self, run: str, client: str, wants: list[Any], stranded: dict[str, int], heard: int
    ) -> Any:
        if self.job_manager and run not in self._runs:
            self.job_manager.try_again()
        if client in self._scheduler.clients:
            received = [Wants(items, Demand(*demand), group) for items, demand, group in wants]
            self._runs[run] = _CheckIn(client, received, stranded)
        groups = self.job_manager.groups if self.job_manager else []
        return {
            "groups": [tuple(x._replace(resources=tuple(x.resources))) for x in groups],
            "workers": [self._describe(worker, run) for worker in self._scheduler.workers.values()],
            "queue": self.job_manager
            and self.job_manager.describe(heard, {x[2] for x in wants if x[0]}),
        }

    def check_out(self, run: str, client: str) -> None:
        self._runs.pop(run, None)
        if state := self._scheduler.clients.get(client):
            keys = (task.key for task in state.wants_what)
            self.release(client, [x for x in keys if str(x).startswith(segment_prefix(run))])

    def release(self, client: str, keys: list[str]) -> None:
        if keys and client in self._scheduler.clients:
            self._scheduler.client_releases_keys(keys, client)

    def publish(self, client: str, summary: dict[str, Any], details: str) -> int | None:
        return self.registry.publish(summary, details, client)

    def add_failures(self, client: str, run: str, start: int, stop: int, batch: str) -> int | None:
        return self.registry.add_failures(run, start, stop, batch)

    def invitation(self) -> dict[str, Any]:
        """A client can run any code here, so the token gives it nothing more."""
        return self._guard.invitation()._asdict()

    async def cause_of_end(
        self, worker: str, run: str, key: Any = None, is_alone: bool = False
    ) -> str:
        """Return the `Cause` for which a worker has gone. Without a queue to ask, its own."""
        other_runs = self._runs.keys() - {run} if is_alone else ()
        cause = await self.job_manager.cause_of_end(worker) if self.job_manager else Cause.OWN
        return str(cause if key is None else self._lost.as_for(key, worker, cause, other_runs))

    def take_turn(self, run: str) -> bool:
        return self._lost.take_turn(run, self._runs)

    def end_turn(self, run: str) -> None:
        self._lost.end_turn(run)

    def adaptive_target(self, target_duration: float | None = None) -> int:
        """Answer a cluster's `adapt()` with the workers for all the work that is left."""
        workers, wants = self._scheduler.workers.values(), self.wants()
        shapes = {(worker.nthreads, _resources_of(worker)) for worker in workers}
        share = 0.0
        for items, demand, _ in wants:
            room = max((min(n, own.room_for(demand)) for n, own in shapes), default=0)
            share += items / (room or math.inf)
        ours = max(math.ceil(round(share, 6)), any(x.items for x in wants))
        return int(max(self.dasks_target(target_duration), ours))

    def _describe(self, worker: Any, run: str) -> dict[str, Any]:
        ours, resources = worker.metrics.get(WORKER_KEY) or {}, _resources_of(worker)
        return {
            "name": str(worker.name),
            "address": worker.address,
            "group": worker.extra.get(GROUP_KEY, ""),
            "slots": min(worker.nthreads, resources.room_for(Demand())),
            "threads": worker.nthreads,
            "resources": tuple(resources),
            "status": worker.status.name,
            "cpu": worker.metrics.get("cpu", 0) / 100 + ours.get("cpu", 0),
            "memory": worker.metrics.get("memory", 0) + ours.get("memory", 0),
            "memory_limit": worker.memory_limit or 0,
            "running": ours.get("running", {}).get(run, ()),
            "taken": sum(run not in str(task.key) for task in worker.executing),
            "time_left": tuple(self.time_left(worker)),
        }


def _resources_of(worker: Any) -> Resources:
    """A worker with no limit on its memory is taken to have the scheduler's machine's."""
    ours = worker.extra.get(RESOURCES_KEY)
    own = Resources(*ours) if ours else Resources.declared(worker.nthreads, worker.resources)
    return own._replace(memory=own.memory or worker.memory_limit or MEMORY_LIMIT)


def _job_manager_of(scheduler: Any) -> Any:
    return getattr(scheduler.plugins.get(ShoalPlugin.name), "job_manager", None)


def were_gpus_given(dask_scheduler: Any) -> bool:
    """Our own workers also list the GPUs that they merely found on their machine."""
    if job_manager := _job_manager_of(dask_scheduler):
        return any(group.resources.gpus_per_item for group in job_manager.groups)
    found = ((RESOURCES_KEY in x.extra, _resources_of(x)) for x in dask_scheduler.workers.values())
    return any(own.gpus_per_item if is_ours else own.gpu_ids for is_ours, own in found)


def bind_to_fitting_workers(key: Any, demand: Demand, dask_scheduler: Any) -> list[Resources]:
    """Keep a task to the workers that can meet its demand. If none can, return what they have."""
    if job_manager := _job_manager_of(dask_scheduler):
        if group := group_for(demand, job_manager.groups):
            job_manager.bound_tasks.add(key, Wants(1, demand, group.name))
        return [] if group else [group.resources for group in job_manager.groups]
    workers = {name: _resources_of(worker) for name, worker in dask_scheduler.workers.items()}
    if fitting := [name for name, resources in workers.items() if resources.room_for(demand)]:
        dask_scheduler.set_restrictions({key: fitting})
    return [] if fitting else list(workers.values())


async def ask_plugin(client: Any, method: str, /, **arguments: Any) -> Any:
    """Call one of the plugin's methods, on the client's event loop."""
    return await getattr(client.scheduler, f"shoal_{method}")(**arguments)


def install_plugin(client: Client) -> Invitation:
    """Put the plugin on a client's scheduler, unless it is there. Return the way to its page."""
    return _installed.get(client.scheduler_comm) or client.sync(join_plugin, client)


async def join_plugin(client: Any) -> Invitation:
    """Do what `install_plugin` does, on the client's event loop."""
    if (stream := client.scheduler_comm) not in _installed:
        try:
            await client.register_plugin(ShoalPlugin())
        except ImportError as error:
            raise InputError(
                f"The scheduler cannot load shoal ({error}). Start it and its workers from an "
                "environment with the same version of shoal as this one."
            ) from error
        _installed[stream] = Invitation(**await ask_plugin(client, "invitation"))
    return _installed[stream]
