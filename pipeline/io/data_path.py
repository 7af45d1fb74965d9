"""Finding a file in the folders of DATA_PATH."""

import os
from collections.abc import Iterable
from pathlib import Path

from shoal._errors import InputError

Name = str | os.PathLike[str]


def find_file(name: Name, folders: Name | Iterable[Name] | None = None) -> Path:
    """Return the first `folder / name` that exists. An absolute name is returned as it is.

    By default, the folders are the working folder and then those of the variable DATA_PATH.
    """
    path = Path(name).expanduser()
    if path.is_absolute():
        return path
    if folders is None:
        listed = os.environ.get("DATA_PATH", "").split(os.pathsep)
        folders = [os.curdir, *filter(str.strip, listed)]
    elif isinstance(folders, str | os.PathLike):
        folders = [folders]
    tried = [Path(folder).expanduser().absolute() for folder in folders]
    for folder in tried:
        if os.path.exists(folder / path):
            return folder / path
    raise InputError(f"Cannot find {name}. The folders tried: {', '.join(map(str, tried))}.")
