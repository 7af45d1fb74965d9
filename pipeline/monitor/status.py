"""Finding runs from another process: in a checkpoint, on a page, or through a scheduler."""

import json
import os
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from shoal._errors import InputError
from shoal.cluster import scheduler_file
from shoal.cluster.dashboard.access import REFUSAL
from shoal.cluster.dashboard.address import page_beside
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.pipeline.monitor.recorder import Snapshot
from shoal.pipeline.monitor.status_file import read_status

_SECONDS = 10
#: Returns what is at one of the page's addresses, or nothing if there is no such thing.
Get = Callable[[str], bytes]


def runs_at(where: str, *, with_failures: bool = False) -> list[Snapshot]:
    """Return the runs that are going, or else the last that ended. The latest comes last.

    `with_failures` adds each one's `failure_log`.
    """
    latest = partial(_latest, with_failures=with_failures)
    if where.startswith(("file:/", "~")):
        where = str(checkpoint_folder(where))
    if os.path.isdir(where):
        return [read_status(where, with_failures=with_failures)]
    if os.path.isfile(where):
        with _through_scheduler(where, scheduler_file.read(where)[0]) as get:
            return latest(get)
    if where.startswith(("tcp://", "tls://")):
        with _through_scheduler(where, {"address": where}) as get:
            return latest(get)
    if ":" not in where:
        raise InputError(f"There is no checkpoint folder or scheduler file at {where}.")
    url = where if "://" in where else f"http://{where}"
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError(
            f"{where} is not a dashboard's or a scheduler's address, and no checkpoint is a URL."
        )
    url, mark, query = url.partition("#")[0].partition("?")
    page = page_beside(url.removesuffix("/").removesuffix("/shoal"))
    return latest(lambda tail: _fetch(f"{page}/{tail}{mark}{query}"))


def _latest(get: Get, with_failures: bool) -> list[Snapshot]:
    answer = get("runs.json")
    try:
        listed = json.loads(answer or "[]")
    except ValueError:
        raise InputError("Something other than shoal's dashboard answers there.") from None
    chosen = [run for run in listed if run["state"] == "running"] or listed[-1:]
    runs = [run | json.loads(get(f"runs/{run['id']}.json") or "{}") for run in chosen]
    for run in runs if with_failures else ():
        offset, run["failure_log"] = 0, []
        while lines := get(f"runs/{run['id']}/failures/{offset}.jsonl"):
            run["failure_log"] += map(json.loads, lines.splitlines())
            offset += len(lines)
    return runs


def _fetch(url: str) -> bytes:
    # A site's web proxy cannot reach a login node's loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=_SECONDS) as response:
            return bytes(response.read())
    except Exception as error:
        if isinstance(error, urllib.error.HTTPError) and error.code == 404:
            return b""
        if isinstance(error, urllib.error.HTTPError) and error.code == 403:
            raise InputError(REFUSAL.strip()) from None
        raise InputError(
            f"No dashboard answers at {url} ({error}). For a scheduler's address, put tcp:// in "
            "front. For a run that has ended, give its checkpoint."
        ) from error


@contextmanager
def _through_scheduler(where: str, options: dict[str, Any]) -> Iterator[Get]:
    from shoal.cluster.targets import open_client

    with open_client(where, {"timeout": _SECONDS, "set_as_default": False, **options}) as client:
        yield partial(client.run_on_scheduler, _respond)


def _respond(tail: str, dask_scheduler: Any) -> bytes:
    plugin = dask_scheduler.plugins.get("shoal")
    response = plugin and plugin.registry.respond(f"/shoal/{tail}")
    return bytes(response.body) if response and response.status == 200 else b""
