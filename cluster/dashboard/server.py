"""The page alone, for schedulers that have no web server. It needs only Python's own."""

import atexit
import errno
import functools
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from shoal._config import setting
from shoal._errors import InputError
from shoal.cluster.dashboard.access import REFUSAL, Guard, without_token
from shoal.cluster.dashboard.address import announce, through_hub
from shoal.cluster.dashboard.runs import WAITS, Response, RunRegistry


class _Handler(BaseHTTPRequestHandler):
    server: Any
    timeout = 30

    def do_GET(self) -> None:
        path = without_token(urlsplit(self.path).path)
        granted = self.server.guard.admit(self.connection, self.path, self.headers)
        if not granted:
            response = Response(403, {"Content-Type": "text/plain"}, REFUSAL.encode())
        elif path == "/":
            response = Response(302, {"Location": "shoal"}, b"")
        else:
            waits, registry = iter(WAITS), self.server.registry
            while (response := registry.respond(path)).status == 202 and (wait := next(waits, 0)):
                time.sleep(wait)
        self.send_response(response.status)
        headers = {**response.headers, **(granted or {}), "Content-Length": str(len(response.body))}
        # Tells the page that Dask's own are not beside it.
        for name, value in {**headers, "X-Shoal-Alone": "1"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests are of no interest to the user."""


class _Server(socketserver.ThreadingTCPServer):
    # Not HTTPServer, which looks up the machine's name as it starts.
    allow_reuse_address = daemon_threads = True
    registry: RunRegistry
    guard: Guard

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up must not write across the progress bar."""


class PageServer:
    def __init__(self, address: str | int | None) -> None:
        host, _, port = str(address or 0).rpartition(":")
        host, guard = host or "127.0.0.1", Guard()
        try:
            self._server = _listen(host, int(port))
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"Cannot serve the dashboard at {address}: {error}") from error
        self.registry = self._server.registry = RunRegistry()
        self._server.guard, self.invitation = guard, guard.invitation()
        page = through_hub(f"http://{host}:{self._server.server_address[1]}/shoal")
        self.url = self.invitation.for_us(page)
        threading.Thread(target=self._server.serve_forever, args=(0.2,), daemon=True).start()

    def linger(self) -> None:
        for pause in self.registry.linger():
            time.sleep(pause)

    def close(self) -> None:
        self.linger()
        self._server.shutdown()
        self._server.server_close()


def _listen(host: str, port: int) -> _Server:
    try:
        return _Server((host, port), _Handler)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
    return _Server((host, 0), _Handler)


@functools.cache
def server_of_this_process() -> PageServer:
    """Return the server for runs that ask for a page themselves. It lasts until Python exits."""
    server = PageServer(setting("dashboard-address"))
    announce(server.url)
    atexit.register(server.linger)
    return server
