"""Which user holds the other end of a TCP connection, as Linux records it."""

import functools
import os
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

#: The kernel lists sockets a page at a time, and may skip one while others come and go.
_READINGS = 3


def is_own(connection: socket.socket) -> bool:
    """Tell whether this user opened the connection's other end, on this machine."""
    with suppress(OSError):
        theirs, ours = _spellings(connection.getpeername()), _spellings(connection.getsockname())
        for table in [*theirs] * _READINGS:
            if (user := _holder(table, f" {theirs[table]} {ours[table]} ")) is not None:
                return user == os.geteuid()
    return False


@functools.cache
def can_tell() -> bool:
    """Tell whether the kernel keeps the record. macOS has none, and some sandboxes an empty one."""
    with (
        suppress(OSError),
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()),
        server.accept()[0] as connection,
    ):
        return is_own(connection)
    return False


def _holder(table: str, ends: str) -> int | None:
    with suppress(FileNotFoundError), open(f"/proc/net/{table}") as sockets:
        for line in sockets:
            if ends in line:
                user, _, inode = line.split()[7:10]
                if inode != "0":  # A socket that was closed is listed as root's.
                    return int(user)
    return None


def _spellings(end: tuple[Any, ...]) -> dict[str, str]:
    """Spell an address as each table would. An IPv6 socket may be talking IPv4."""
    address = ip_address(end[0])
    packed = (getattr(address, "ipv4_mapped", None) or address).packed
    forms = {"tcp": packed, "tcp6": bytes(10) + b"\xff\xff" + packed}
    return {
        table: "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", form))
        + f":{end[1]:04X}"
        for table, form in (forms if len(packed) == 4 else {"tcp6": packed}).items()
    }
