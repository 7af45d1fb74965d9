"""Our addresses on a Dask scheduler's web server."""

from typing import Any

from tornado.web import RequestHandler

from shoal.cluster.dashboard.runs import ROUTE, RunRegistry


class _Handler(RequestHandler):
    SUPPORTED_METHODS = ("GET",)

    def initialize(self, registry: RunRegistry) -> None:
        self._registry = registry

    def get(self, tail: str) -> None:
        response = self._registry.respond(self.request.path)
        self.set_status(response.status)
        for name, value in response.headers.items():
            self.set_header(name, value)
        self.write(response.body)


def add_routes(application: Any, registry: RunRegistry) -> None:
    application.add_handlers(".*", [(ROUTE, _Handler, {"registry": registry})])
