"""The guard in front of the web servers of Dask's schedulers and workers."""

import os
import re
from importlib import import_module
from typing import Any

import distributed
from tornado.httputil import HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RequestHandler

from shoal.cluster.dashboard.access import REFUSAL, Guard, without_token


def protect(server: Any, guard: Guard, paths: str = ".*") -> Guard:
    """Guard some of a Tornado server's paths, unless it has a guard. Return the one that it has."""
    if not isinstance(server.request_callback, _Gate):
        server.request_callback = _Gate(server.request_callback, guard, paths)
    return server.request_callback.guard


def link_back(scheduler: Any) -> None:
    """Put our page in the menu of Dask's, if the scheduler serves those."""
    if any("Bokeh" in type(x).__name__ for x in scheduler.http_application.applications):
        from distributed.dashboard.scheduler import template_variables

        pages = template_variables(scheduler)["pages"]
        pages[:] = dict.fromkeys(["shoal", *pages])


class _Guarded:
    """Has its guard before the event loop can take a first request."""

    http_server: Any

    def __init__(self, *arguments: Any, guard: Guard | None = None, **options: Any) -> None:
        self._guard = guard or Guard()
        super().__init__(*arguments, **options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        super().start_http_server(*arguments, **options)  # type: ignore[misc]
        protect(self.http_server, self._guard)


class GuardedScheduler(_Guarded, distributed.Scheduler):
    """Dask's, with private pages. Those that need Bokeh, a slow import, wait for a first reader."""

    def __init__(self, *arguments: Any, dashboard: bool, **options: Any) -> None:
        super().__init__(*arguments, dashboard=False, **options)
        if dashboard:
            self.http_application.add_application(_PagesOnDemand(self))


class GuardedWorker(_Guarded, distributed.Worker):
    """Dask's, with private pages."""


class _PagesOnDemand(Application):
    """Gets the first request that no other page answers, and gives its place to Dask's pages."""

    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self._scheduler = scheduler

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        scheduler, application = self._scheduler, self._scheduler.http_application
        _import_bokeh()
        from distributed.dashboard.scheduler import connect

        application.applications.remove(self)
        connect(application, scheduler.http_server, scheduler)
        link_back(scheduler)
        return application.find_handler(request, **options)


def _import_bokeh() -> None:
    """Bokeh's import fails if no home folder can be named, as for a container's unlisted user."""
    if os.path.expanduser("~") == "~":
        os.environ["HOME"] = os.devnull
        try:
            import_module("bokeh")
        finally:
            del os.environ["HOME"]


class _Gate(Router):
    def __init__(self, application: Application, guard: Guard, paths: str) -> None:
        self._application, self.guard, self._paths = application, guard, paths

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        connection: Any = request.connection
        uri, request.path = request.uri or "", without_token(request.path)
        request.uri = without_token(uri)
        if re.fullmatch(self._paths, request.path):
            socket = connection.stream.socket  # None if the reader has already hung up.
            if not (granted := socket and self.guard.admit(socket, uri, request.headers)):
                return self._application.get_handler_delegate(request, _Refusal)
            _add_to_answer(connection, granted)
        return self._application.find_handler(request, **options)


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(REFUSAL)

    def _log(self) -> None:
        """A stranger must not be able to write across the progress bar."""


def _add_to_answer(connection: Any, added: dict[str, str]) -> None:
    """Add headers, whichever of Dask's and Bokeh's applications answers."""
    write = connection.write_headers

    def write_headers(start_line: Any, headers: Any, chunk: bytes | None = None) -> Any:
        for name, value in added.items():
            headers.add(name, value)
        return write(start_line, headers, chunk)

    connection.write_headers = write_headers
