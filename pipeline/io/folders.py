"""A checkpoint's folder: on this machine's file system, and closed to strangers.

A checkpoint holds pickles, so whoever can write to it can run code as whoever resumes it.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from shoal._errors import InputError
from shoal.pipeline.errors import CheckpointError
from shoal.pipeline.io.urls import local_path

_FOLDER_MODE = 0o775
#: What `pathlib` leaves of a URL.
_COLLAPSED_URL = re.compile(r"([A-Za-z][\w+.-]+:)/(?!/)")


def checkpoint_folder(given: Any) -> Path:
    """Return the absolute path that `checkpoint=` names, or refuse it."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or not text:
        raise InputError(f"checkpoint must be a folder's path, not {given!r}.")
    if text.startswith("file:/"):
        text = re.sub(r"^file:(//localhost(?=/)|//)?", "", unquote(text))
    collapsed = _COLLAPSED_URL.match(text)
    path = None if collapsed and not os.path.isdir(collapsed[1]) else local_path(text)
    if path is None:
        raise InputError(
            f"checkpoint must be a folder's path, and {os.fspath(given)} is a URL. A checkpoint "
            "needs a file system: name a local or a mounted folder."
        )
    return Path(path).absolute()


def store_place(given: Any) -> str:
    """Return the absolute path or the URL that `store=` names, or refuse it."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or not text:
        raise InputError(f"store must be a folder's path or a URL, not {given!r}.")
    if (collapsed := _COLLAPSED_URL.match(text)) and not os.path.isdir(collapsed[1]):
        text = f"{collapsed[1]}//{text[collapsed.end() :]}"
    if text.startswith("file:/") or local_path(text) is not None:
        return str(checkpoint_folder(text))
    if urlsplit(text).password or urlsplit(text).query:
        raise InputError(
            "store must be a URL with no password or query, since messages and checkpoints hold "
            "it. Put those in fsspec's configuration, or in the environment."
        )
    return text.rstrip("/")


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, none of them for everyone to write to."""
    if not folder.parent.exists():
        make_folder(folder.parent)
    folder.mkdir(_FOLDER_MODE, exist_ok=True)
    status = folder.stat()
    is_open = status.st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH
    if is_open and status.st_uid == os.geteuid() and not os.listdir(folder):
        close_to_others(folder)


def close_to_others(path: Path) -> None:
    with suppress(OSError):
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~stat.S_IWOTH)


def refuse_untrusted(folder: Path, contents: Iterable[Path]) -> None:
    """Refuse a checkpoint that anyone could have written, or that a stranger put in its place."""
    own = [folder, *contents]
    for path in own:
        with suppress(FileNotFoundError):  # Its driver may be removing a file.
            if path.stat().st_mode & stat.S_IWOTH:
                advice = f"If you trust what it holds, run `chmod -R o-w {folder}`."
                if folder.stat().st_mode & stat.S_ISVTX:
                    advice = "Name a folder of your own inside it."
                raise _untrusted(folder, f"everyone can write to {path}", advice)
    for path in (*own, *folder.parents, folder.resolve(), *folder.resolve().parents):
        with suppress(FileNotFoundError):
            if _is_planted(path, is_part=path in own):
                advice = "Use another folder, or a copy of this one if you trust its owner."
                raise _untrusted(folder, f"another user put {path} there", advice)


def _is_planted(path: Path, *, is_part: bool) -> bool:
    """Tell another user's entry that neither a group nor an administrator accounts for."""
    entry, parent = path.lstat(), path.parent.stat()
    if entry.st_uid in (os.geteuid(), 0, parent.st_uid):
        return False
    is_shared = entry.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP
    teams = set(os.getgroups()) - {os.getegid()}  # A primary group may have every user in it.
    if parent.st_mode & stat.S_IWOTH:
        return not (is_shared and entry.st_gid in teams)
    if not is_part or parent.st_mode & stat.S_IWGRP:
        return False
    is_allotted = parent.st_uid == 0 and parent.st_mode & stat.S_IXOTH and path.is_dir()
    return not (is_allotted or (is_shared and entry.st_gid in {*teams, os.getegid()}))


def _untrusted(folder: Path, reason: str, advice: str) -> CheckpointError:
    return CheckpointError(
        f"Cannot use the checkpoint {folder}: {reason}, and its pickles can run code. {advice}"
    )
