"""Who may read a dashboard: the user who runs it, and whoever has its token.

A request without the token must call the machine localhost, or by its own address or name, and must
not come from another site's page.
"""

import functools
import os
import re
import secrets
import socket
import weakref
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from shoal._config import setting
from shoal._errors import InputError
from shoal.cluster.dashboard import peers

REFUSAL = (
    "This dashboard is private. Its owner can open it as 127.0.0.1, on its own machine or through "
    "ssh -L. Anyone else needs the link with its token: connection.shareable_url, or "
    '"Link to share" on the page.\n'
)
_TOKEN = r"[A-Za-z0-9_-]{16,}"

#: Asking the kernel takes milliseconds on a busy machine, and a page asks again and again.
_own_connections: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


class Invitation(NamedTuple):
    """What a driver needs to know to write a dashboard's address."""

    token: str
    #: The machine and user that need no token, if the kernel there can tell.
    owner: tuple[str, int] | None

    def for_anyone(self, page: str) -> str:
        # In the path and not the query, so that a program can append /runs.json.
        return f"{without_token(page).removesuffix('/shoal')}/token={self.token}/shoal"

    def for_us(self, page: str) -> str:
        """Add the token only where it is needed, since addresses end up in logs and notebooks."""
        is_owner = tuple(self.owner or ()) == _this_user()
        return page if is_owner and _is_own_name(urlsplit(page).netloc) else self.for_anyone(page)


class Guard:
    """Decides on each request to one server."""

    def __init__(self) -> None:
        self._token = chosen_token() or secrets.token_hex(16)

    def invitation(self) -> Invitation:
        return Invitation(self._token, _this_user() if peers.can_tell() else None)

    def admit(self, connection: socket.socket, uri: str, headers: Any) -> dict[str, str] | None:
        """Return the headers to add to the answer, or None to refuse."""
        port = connection.getsockname()[1]
        cookie = f"shoal-token-{port}"  # Browsers share cookies between a host's ports.
        granted = {"X-Shoal-Token": self._token}
        if self._is_in(r"[/?&]token=", uri):
            path = quote(headers.get("X-Forwarded-Prefix", "/"))
            kept = f"{cookie}={self._token}; Path={path}; HttpOnly; SameSite=Lax"
            return granted | {"Set-Cookie": kept}
        if self._is_in(r"(?i:^bearer +)", headers.get("Authorization", "")):
            return granted
        # What follows is true of any page in the reader's browser, and Dask's websockets take all.
        if _is_from_another_site(headers):
            return None
        if self._is_in(f"{cookie}=", headers.get("Cookie", "")):
            return granted
        # A site that points its own name at this machine (DNS rebinding) is not another site.
        is_named_rightly = _is_own_name(headers.get("Host", "")) or _is_through_hub(headers, port)
        return granted if is_named_rightly and _is_own(connection) else None

    def _is_in(self, before: str, text: str) -> bool:
        offered = re.findall(f"{before}({_TOKEN})", text)
        return any(secrets.compare_digest(token, self._token) for token in offered)


def chosen_token() -> str | None:
    token = setting("dashboard-token")
    if token is not None and not re.fullmatch(_TOKEN, str(token)):
        raise InputError(
            "The setting shoal.dashboard-token must be 16 or more letters, digits, - or _. "
            "`openssl rand -hex 16` makes one."
        )
    return None if token is None else str(token)


def without_token(address: str) -> str:
    return re.sub(f"/token={_TOKEN}", "", address)


def _this_user() -> tuple[str, int]:
    return socket.gethostname(), os.geteuid()


def _is_own(connection: socket.socket) -> bool:
    if connection not in _own_connections and peers.is_own(connection):
        _own_connections.add(connection)
    return connection in _own_connections


def _is_from_another_site(headers: Any) -> bool:
    if (origin := headers.get("Origin")) is None:
        return False
    asked_for = (headers.get("Host"), headers.get("X-Forwarded-Host"))
    return origin.partition("://")[2] not in filter(None, asked_for)


def _is_own_name(host: str) -> bool:
    """Tell a host that no stranger's name server answers for. A tunnel may have any port."""
    name = re.sub(r":\d*$", "", host).strip("[]").lower()
    with suppress(ValueError):
        return bool(ip_address(name))
    return name in ("", "localhost", socket.gethostname().lower()) or name == _full_name()


@functools.cache
def _full_name() -> str:
    return socket.getfqdn().lower()


def _is_through_hub(headers: Any, port: int) -> bool:
    """The user's own Jupyter server passes on the hub's name, which it does not tell us."""
    is_forwarded = "X-Forwarded-For" in headers or "X-Forwarded-Prefix" in headers
    is_direct = headers.get("Host", "").endswith(f":{port}")
    return "JUPYTERHUB_SERVICE_PREFIX" in os.environ and is_forwarded and not is_direct
