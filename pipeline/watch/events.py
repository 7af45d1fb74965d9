"""What each call that touches the world outside means for the record."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from shoal.pipeline.isolation.users_code import is_users_namespace
from shoal.pipeline.watch import ignored, readers
from shoal.pipeline.watch.named import may_be_an_input
from shoal.pipeline.watch.recorder import Recorder
from shoal.pipeline.watch.states import DATABASE, FILE, FOLDER, LOG, PATTERN, TREE

# What these modules do, they do for their caller.
_AGENTS = frozenset(
    ["os", "genericpath", "posixpath", "pathlib", "_collections_abc", "collections"]
)
# What these read is code, a cache or a copy of something that is watched.
_UNWATCHED = frozenset(
    ["importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport"]
)
_UNWATCHED |= {"linecache", "tokenize", "numba", "threadpoolctl", "logging"}
_IN_BULK = frozenset(["__iter__", "copy", "__repr__"])


class Access:
    """One call that touches the world outside."""

    def __init__(self, recorder: Recorder, frame: FrameType) -> None:
        self.recorder, self.frame = recorder, frame

    def libraries(self) -> Iterator[str]:
        """Yield the packages through which the user's code, or ours, made the call."""
        frame: FrameType | None = self.frame
        while frame and not is_users_namespace(frame.f_globals):
            name = frame.f_globals.get("__name__", "")
            if name == "shoal.pipeline.graph.execute":
                return
            yield name.partition(".")[0]
            frame = frame.f_back

    def is_direct(self) -> bool:
        return _AGENTS.issuperset(self.libraries())

    def path(self, given: Any) -> str | None:
        """Return a path as the driver can find it, or None if it does not count."""
        if isinstance(given, int):
            return None
        here, path = os.getcwd(), os.path.normpath(os.fsdecode(given))
        whole, libraries = os.path.join(here, path), set(self.libraries())
        if ignored.never_counts(whole) or not libraries.isdisjoint(_UNWATCHED):
            return None
        if not libraries <= _AGENTS and ignored.is_libraries_own(whole, here):
            return None
        return path if here == self.recorder.folder else os.path.normpath(whole)


def _on_open(access: Access, file: Any, mode: Any, flags: int) -> None:
    if path := access.path(file):
        if flags & os.O_APPEND:
            access.recorder.append(path)
        elif flags & (os.O_TRUNC | os.O_EXCL):
            access.recorder.write(path)
        elif flags & os.O_CREAT:
            access.recorder.hand_over(path)
        else:  # Also for an update in place, which is lost if the file is made anew.
            access.recorder.read(FILE, path)


def _on_list(access: Access, folder: Any) -> None:
    frame = access.frame  # A search for a pattern depends on its matches alone.
    is_search = frame.f_globals.get("__name__") == "glob" or frame.f_code.co_name == "_scandir"
    if not is_search and (path := access.path(folder or ".")):
        access.recorder.read(FOLDER, path)


def _on_glob(access: Access, pattern: Any, _: Any = None, root: Any = None, *rest: Any) -> None:
    if path := access.path(os.path.join(root or "", os.fsdecode(pattern))):
        access.recorder.read(PATTERN, path)


def _on_rename(access: Access, source: Any, target: Any, *_: Any) -> None:
    if (old := access.path(source)) and (new := access.path(target)):
        access.recorder.move(old, new)


def _on_change(access: Access, file: Any, *_: Any) -> None:
    if path := access.path(file):
        access.recorder.write(path)


def _on_database(access: Access, database: Any) -> None:
    name = os.fsdecode(database)
    if path := access.path(unquote(urlsplit(name).path) if name.startswith("file:") else name):
        access.recorder.hand_over(path, DATABASE)


def _on_program(access: Access, program: Any, words: Any, folder: Any = None, *_: Any) -> None:
    texts = [os.fsdecode(word) for word in ([words] if isinstance(words, str | bytes) else words)]
    if "-c" in texts[:-1]:
        with suppress(ValueError):
            texts += shlex.split(texts[texts.index("-c") + 1])
    texts.append(shutil.which(os.fsdecode(program or "")) or "")
    for text in {*texts, *(text.partition("=")[2] for text in texts)} - {""}:
        path = access.path(os.path.join(folder or "", text))
        if path and may_be_an_input(path):
            access.recorder.hand_over(path, if_changed=LOG)


def on_reader(access: Access, file: Any, use: str) -> None:
    # Libraries look for all kinds of files that they do not read.
    if (use == readers.LOOKS and not access.is_direct()) or not (path := access.path(file)):
        return
    if use == readers.WRITES:
        access.recorder.write(path)
    elif use == readers.EITHER:
        access.recorder.hand_over(path)
    else:
        access.recorder.read(TREE if use == readers.READS and os.path.isdir(path) else FILE, path)


def on_variable(access: Access, name: str) -> None:
    in_bulk = access.frame.f_code.co_name in _IN_BULK
    if not in_bulk and not ignored.tells_the_place(name) and access.is_direct():
        access.recorder.look_up(name)


HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "glob.glob/2": _on_glob,
    "pathlib.Path.glob": lambda access, root, pattern: _on_glob(access, pattern, root=root),
    "pathlib.Path.rglob": lambda access, root, x: _on_glob(access, f"**/{x}", root=root),
    "os.rename": _on_rename,
    "os.remove": _on_change,
    "os.mkdir": _on_change,
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_program,
    "os.system": lambda access, command: _on_program(access, None, ["-c", command]),
}
