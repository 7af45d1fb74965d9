"""Our addresses on a Dask scheduler's web server."""

import asyncio
from typing import Any

from tornado.web import RequestHandler

from shoal.cluster.dashboard.runs import ROUTE, WAITS, RunRegistry


class _Handler(RequestHandler):
    SUPPORTED_METHODS = ("GET",)

    def initialize(self, registry: RunRegistry) -> None:
        self._registry = registry

    async def get(self, *parts: str) -> None:
        waits, path = iter(WAITS), self.request.path
        while (response := self._registry.respond(path)).status == 202 and (wait := next(waits, 0)):
            await asyncio.sleep(wait)
        self.set_status(response.status)
        for name, value in response.headers.items():
            self.set_header(name, value)
        self.write(response.body)


def add_routes(application: Any, registry: RunRegistry) -> None:
    application.add_handlers(".*", [(ROUTE, _Handler, {"registry": registry})])
