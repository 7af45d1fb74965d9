"""What the clusters that we start share: a scheduler in this process, and a private folder."""

import json
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security, SpecCluster
from distributed.core import Status

from shoal._config import setting
from shoal._errors import InputError
from shoal.cluster.dashboard.access import Guard
from shoal.cluster.dashboard.dask_servers import GuardedScheduler
from shoal.cluster.dashboard.runs import RunRegistry
from shoal.cluster.scheduler_plugin import ShoalPlugin
from shoal.cluster.scratch_folder import scratch_folder
from shoal.cluster.sessions import close_client
from shoal.cluster.tls import no_room_for_cluster

LOOPBACK = "127.0.0.1"


@dataclass
class Dashboard:
    """What a scheduler's successor takes over, so that the page keeps its address and its runs."""

    guard: Guard = field(default_factory=Guard)
    registry: RunRegistry = field(default_factory=RunRegistry)
    port: int | None = None


class HostedCluster(SpecCluster):
    """A scheduler in this process."""

    async def _close(self) -> None:
        stream = self._watch_worker_status_comm
        if stream and (stream.closed() or self.scheduler.status != Status.running):
            # SpecCluster would call a scheduler that has died, until its time ran out.
            self.shutdown_scheduler = False
            await self.scheduler.close()
        await super()._close()

    def _update_worker_status(self, op: str, msg: Any) -> None:
        # SpecCluster would close a worker that has been away for 15 s, in mid-restart.
        super(SpecCluster, self)._update_worker_status(op, msg)

    @property
    def dashboard_link(self) -> str:
        """Dask's own would name the scheduler's host, where the dashboard does not listen."""
        from distributed.utils import format_dashboard_link

        server: Any = self.scheduler.http_server
        host = server.address if server.address not in ("0.0.0.0", "::", "") else LOOPBACK
        return str(format_dashboard_link(host, server.port))


def host_cluster(
    workers: dict[Any, Any],
    security: Security | None,
    dashboard: Dashboard,
    dashboard_address: str | None,
    **options: Any,
) -> Any:
    """Start a scheduler with these options, and the workers of a `SpecCluster`."""
    address = _on_loopback_unless_said(str(dashboard_address or 0))
    if dashboard.port:
        address = f"{re.sub(':[0-9]+$', '', address)}:{dashboard.port}"
    options = {
        "port": 0,
        "protocol": "tls" if security else "tcp",
        "security": security,
        "dashboard": dashboard_address is not None,
        "dashboard_address": address,
        "guard": dashboard.guard,
        "plugins": [ShoalPlugin(dashboard.registry)],
        **options,
    }
    spec = {"cls": GuardedScheduler, "options": options}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")  # We print the real one.
            cluster: Any = HostedCluster(
                workers, spec, security=security, silence_logs=logging.ERROR, name="shoal"
            )
    except RuntimeError as error:
        cause = error.__cause__.__cause__ or error.__cause__ if error.__cause__ else error
        where = options.get("host") or options.get("interface")
        raise InputError(f"Cannot start a scheduler on {where}: {cause}") from error
    dashboard.port = cluster.scheduler.http_server.port
    return cluster


@contextmanager
def client_of(cluster: HostedCluster) -> Iterator[Client]:
    client = Client(cluster, set_as_default=False, direct_to_workers=True)
    # Dask holds each message back for up to 10 ms, which is longer than a quick stage takes.
    client.scheduler_comm.interval = 0.001
    try:
        yield client
    finally:
        close_client(client)


def _on_loopback_unless_said(address: str) -> str:
    """To Dask, a port alone means every interface."""
    port = address.removeprefix(":")
    return f"{LOOPBACK}:{port}" if port.isdigit() else address


@contextmanager
def cluster_folder(inside: str | Path | None = None) -> Iterator[Path]:
    """Yield a private folder for a cluster's keys and its workers' files."""
    with ExitStack() as cleanup:
        try:
            folder = cleanup.enter_context(scratch_folder(inside))
        except OSError as error:
            raise no_room_for_cluster(inside or "the temporary folder", error) from None
        yield folder


def workers_config() -> dict[str, Any]:
    """Return the settings that workers should share, without live objects such as schedulers."""
    settings = {name: dask.config.get(name, {}) for name in ("distributed", "array", "dataframe")}
    settings["shoal"] = {name: setting(name) for name in ("compile-notice", "dashboard-token")}
    settings = json.loads(json.dumps(settings, default=lambda _: None))
    # Dask's profiler wakes every 10 ms, and cannot see users' code in child processes.
    return dask.config.merge(settings, {"distributed": {"worker": {"profile": {"enabled": False}}}})
