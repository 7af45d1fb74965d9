"""Dask's scheduler file, with the path of the cluster's keys and its dashboard's address added."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shoal._atomic import replacing
from shoal._errors import InputError

FORMAT_VERSION = 1


def check_free(path: Path) -> None:
    """Refuse to replace a file that is not a dead cluster's."""
    if not path.exists():
        return
    try:
        host, _, port = json.loads(path.read_bytes())["address"].partition("://")[2].rpartition(":")
        socket.create_connection((host, int(port)), timeout=5).close()
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} exists, and is not a scheduler file. Name another.") from None
    except OSError:
        return
    raise InputError(f"The cluster of {path} is still running. Join it, or name another file.")


@contextmanager
def published(path: Path, client: Any) -> Iterator[None]:
    """Keep a file by which the user's other processes can join the client's cluster."""
    tls = client.security.get_tls_config_for_role("client")
    ours = {"version": FORMAT_VERSION, "dashboard": client.dashboard_link, "tls": tls}
    content = json.dumps({"type": "Scheduler", "address": client.scheduler.address, "shoal": ours})
    with replacing(path, mode=0o600) as file:
        file.write(content.encode())
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], str | None]:
    """Return the options with which a `Client` joins, and the link to Dask's dashboard if known."""
    try:
        content = json.loads(Path(path).read_bytes())
        options, ours = {"address": content["address"]}, content.get("shoal")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a scheduler file that can be read: {error!r}") from error
    if ours is None:
        return options, None
    if ours["version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer shoal. Upgrade shoal.")
    if options["address"].startswith("tls://"):
        from distributed import Security

        tls = ours["tls"]
        if "\n" not in tls["ca_file"] and not os.access(tls["ca_file"], os.R_OK):
            raise InputError(
                f"The keys that {path} names cannot be read: its cluster has ended, or it belongs "
                "to another user or machine. Start one with `shoal cluster start`."
            )
        options["security"] = Security(
            tls_ca_file=tls["ca_file"], tls_client_key=tls["key"], tls_client_cert=tls["cert"]
        )
    return options, ours["dashboard"]
