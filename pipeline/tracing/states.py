"""The things that a result can depend on, each with a state that can be taken again later."""

import glob
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

#: A file's size and time.
FILE = "file"
#: The names in a folder.
FOLDER = "folder"
#: The names that match a pattern.
PATTERN = "pattern"
#: All the files below a folder, with their sizes and times.
TREE = "tree"
#: A file that was opened for update, such as a database, with any write-ahead log.
UPDATABLE = "updatable"
#: A file that `setup` makes if it is not there.
MADE = "made"
#: A file that was written, and must still be there.
OUTPUT = "output"
#: A file that was added to. Nothing depends on it.
LOG = "log"
#: An environment variable. Only the driver fills in its state, as a worker's may be its own.
VARIABLE = "variable"

#: States by "kind:name", as JSON holds them. None is the state of something that is not there.
States = dict[str, Any]

#: In a record, the key of the folder that its run worked in.
WORKED_IN = "worked in:"
IS_FOLDER = "folder"
_MOST_FILES = 100_000


def key(kind: str, name: str) -> str:
    return f"{kind}:{name}"


def split(key: str) -> tuple[str, str]:
    kind, _, name = key.partition(":")
    return kind, name


def written_in(states: States) -> set[str]:
    return {path for kind, path in map(split, states) if kind in (OUTPUT, LOG)}


def files_in(states: States) -> set[str]:
    return {path for kind, path in map(split, states) if kind in (FILE, UPDATABLE, OUTPUT, LOG)}


def is_plain_path(value: Any) -> bool:
    """Our own, such as a `ScratchCopy`, are digested with the state of their source."""
    return isinstance(value, os.PathLike) and not type(value).__module__.startswith("shoal.")


def state_of_variable(value: str | None) -> str | None:
    """The value may be a secret, so it is not kept."""
    return None if value is None else digest([value])


def state_now(name: str, variables: Mapping[str, str]) -> Any:
    kind, subject = split(name)
    if kind == VARIABLE:
        return state_of_variable(variables.get(subject))
    return state_of(kind, subject)


def state_of(kind: str, path: str) -> Any:
    try:
        if kind == FOLDER:
            return digest(sorted(set(os.listdir(path)) - {"__pycache__"}))
        if kind == PATTERN:
            return digest(sorted(glob.glob(path, recursive=True, include_hidden=True)))
        if kind == TREE and os.path.isdir(path):
            files = islice(files_below(path), _MOST_FILES)
            return digest(f"{x.removeprefix(path)} {state_of(FILE, x)}" for x in files)
        if kind == UPDATABLE and (main := state_of(FILE, path)):
            log = state_of(FILE, f"{path}-wal")
            return [*main, *(log if log and log[0] else [])]
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISREG(status.st_mode):
        return [status.st_size, status.st_mtime_ns]
    return IS_FOLDER if stat.S_ISDIR(status.st_mode) else None


def state_after_a_move(kind: str, path: str, old: Any, old_folder: str | None) -> Any:
    """Libraries make paths absolute, so in a project that was moved or copied, look here too."""
    now = state_of(kind, path)
    if old_folder and old_folder != os.getcwd() and path.startswith(old_folder + os.sep):
        here = state_of(kind, os.path.relpath(path, old_folder))
        return now if here is None or (here == old and now is not None) else here
    return now


def content_of(path: str) -> str | None:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return None


def files_below(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", ".git"})
        yield from (os.path.join(parent, name) for name in sorted(names))


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:16]


def describe(key: str) -> str:
    kind, name = split(key)
    nouns = {
        UPDATABLE: "file",
        MADE: "file",
        TREE: "folder",
        OUTPUT: "output file",
        PATTERN: "files that match",
        VARIABLE: "environment variable",
    }
    return f"the {nouns.get(kind, kind)} {name}"
