"""Finding runs from another process: in a checkpoint, on a page, or through a scheduler."""

import json
import os
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from shoal._errors import InputError
from shoal.cluster import scheduler_file
from shoal.cluster.dashboard.access import REFUSAL
from shoal.cluster.dashboard.address import page_beside
from shoal.pipeline.io.folders import checkpoint_folder
from shoal.pipeline.monitor.publish import read_status
from shoal.pipeline.monitor.recorder import Snapshot

_SECONDS = 10


def runs_at(where: str) -> list[Snapshot]:
    """Return the runs that are going, or else the last that ended. The latest comes last."""
    if where.startswith(("file:/", "~")):
        where = str(checkpoint_folder(where))
    if os.path.isdir(where):
        return [read_status(where)]
    if os.path.isfile(where):
        return _from_scheduler(where, scheduler_file.read(where)[0])
    if where.startswith(("tcp://", "tls://")):
        return _from_scheduler(where, {"address": where})
    if ":" not in where:
        raise InputError(f"There is no checkpoint folder or scheduler file at {where}.")
    url = where if "://" in where else f"http://{where}"
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError(
            f"{where} is not a dashboard's or a scheduler's address, and no checkpoint is a URL."
        )
    url, mark, query = url.partition("#")[0].partition("?")
    page = page_beside(url.removesuffix("/").removesuffix("/shoal"))
    return _latest(lambda tail: _fetch(f"{page}/{tail}{mark}{query}"))


def _latest(get: Any) -> list[Snapshot]:
    listed = get("runs.json") or []
    chosen = [run for run in listed if run["state"] == "running"] or listed[-1:]
    return [get(f"runs/{run['id']}.json") or run for run in chosen]


def _fetch(url: str) -> Any:
    # A site's web proxy cannot reach a login node's loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=_SECONDS) as response:
            return json.load(response)
    except Exception as error:
        if isinstance(error, urllib.error.HTTPError) and error.code == 404:
            return None
        if isinstance(error, urllib.error.HTTPError) and error.code == 403:
            raise InputError(REFUSAL.strip()) from None
        raise InputError(
            f"No dashboard answers at {url} ({error}). For a scheduler's address, put tcp:// in "
            "front. For a run that has ended, give its checkpoint."
        ) from error


def _from_scheduler(where: str, options: dict[str, Any]) -> list[Snapshot]:
    from shoal.cluster.targets import open_client

    with open_client(where, {"timeout": _SECONDS, "set_as_default": False, **options}) as client:

        def get(tail: str) -> Any:
            text = client.run_on_scheduler(_respond, tail)
            return text and json.loads(text)

        return _latest(get)


def _respond(tail: str, dask_scheduler: Any) -> bytes | None:
    plugin = dask_scheduler.plugins.get("shoal")
    response = plugin and plugin.registry.respond(f"/shoal/{tail}")
    return bytes(response.body) if response and response.status == 200 else None
