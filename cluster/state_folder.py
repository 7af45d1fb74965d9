"""The user's folder for what a batch cluster's nodes must see."""

import os
from contextlib import suppress
from pathlib import Path

from shoal._config import setting


def path() -> Path:
    return Path(os.path.expanduser(setting("state-folder"))).absolute()


def marker() -> str | None:
    """Return a file that a node's own folder of the same name would lack, if there is a folder."""
    with suppress(OSError):
        if not (found := next(path().glob("*.id"), None)):
            (found := path() / f"{os.urandom(8).hex()}.id").touch()
        return str(found)
    return None
